find_package(Eigen3 REQUIRED NO_MODULE)
find_package(PkgConfig REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
find_package(Threads REQUIRED)

include(program/sources.cmake)
add_executable(mxq_program ${mxq_program_sources} program/main.cpp)
# Parsing the headers takes most of the time, so the commands are compiled as one file.
set_target_properties(mxq_program PROPERTIES OUTPUT_NAME mxq UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(program/calibration.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(mxq_program PRIVATE mxq_development mxq::io_compiled PkgConfig::RE2 Eigen3::Eigen Threads::Threads)

add_executable(mxq_generate generate/generate.cpp)
target_link_libraries(mxq_generate PRIVATE mxq_development mxq::io_compiled)

# The work on weights is done in the compiled libraries and in calibration.cpp. The commands only parse arguments and
# print, so a build for testing does not spend time on optimizing them.
if(MXQ_BUILD_TESTS AND NOT CMAKE_BUILD_TYPE)
  target_compile_options(mxq_program PRIVATE -O0)
  set_source_files_properties(program/calibration.cpp PROPERTIES COMPILE_OPTIONS -O2)
  # The linker keeps the first copy of an inline function, so the converter's optimized copies come first.
  target_link_options(mxq_program PRIVATE $<TARGET_OBJECTS:mxq_io_compiled>)
  target_compile_options(mxq_generate PRIVATE -O1)
endif()
