find_package(CLI11 2.1 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
find_package(OpenMP COMPONENTS CXX)

add_executable(mxq_program program/convert.cpp program/inspect.cpp program/main.cpp program/pattern.cpp
                           program/report.cpp program/selection.cpp program/terminal.cpp program/test_inputs.cpp
                           program/vectors.cpp)
set_target_properties(mxq_program PROPERTIES OUTPUT_NAME mxq)
target_link_libraries(mxq_program PRIVATE mxq_development mxq::dynamic mxq::io CLI11::CLI11 PkgConfig::RE2
                                          $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

add_executable(mxq_generate generate/generate.cpp)
target_link_libraries(mxq_generate PRIVATE mxq_development mxq::io)

# Nothing in these is worth the time that full optimization takes.
if(MXQ_BUILD_TESTS AND NOT CMAKE_BUILD_TYPE)
  set_source_files_properties(program/inspect.cpp program/main.cpp program/selection.cpp program/test_inputs.cpp
                              program/vectors.cpp generate/generate.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
