find_package(CLI11 2.1 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(PkgConfig REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
find_package(OpenMP COMPONENTS CXX)

add_executable(mxq_program program/compare.cpp program/convert.cpp program/inspect.cpp program/main.cpp
                           program/model.cpp program/pattern.cpp program/report.cpp program/selection.cpp
                           program/system.cpp program/table.cpp program/terminal.cpp program/test_inputs.cpp
                           program/vectors.cpp)
# The headers take most of the time to compile, so all but the command line is one file.
set_target_properties(mxq_program PROPERTIES OUTPUT_NAME mxq UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(program/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(mxq_program PRIVATE mxq_development mxq::dynamic mxq::io CLI11::CLI11 PkgConfig::RE2
                                          Eigen3::Eigen $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

add_executable(mxq_generate generate/generate.cpp)
target_link_libraries(mxq_generate PRIVATE mxq_development mxq::io)

# Nothing in these is worth the time that full optimization takes.
if(MXQ_BUILD_TESTS AND NOT CMAKE_BUILD_TYPE)
  set_source_files_properties(program/main.cpp generate/generate.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
