find_package(GTest REQUIRED)
include(GoogleTest)

set(MXQ_REFERENCE_DIR ${PROJECT_SOURCE_DIR}/../shared/reference
    CACHE PATH "A larger set of other implementations' results; its tests are skipped where it is missing")

# mxq_add_test(name SOURCES ... [LIBRARIES ...]) builds a GoogleTest program and registers it as one CTest test.
function(mxq_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE mxq_development GTest::gmock_main ${ARG_LIBRARIES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE MXQ_REFERENCE_DIR="${MXQ_REFERENCE_DIR}"
                                             MXQ_TEST_DATA_DIR="${PROJECT_SOURCE_DIR}/tests/data")
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# Each folder with a CMakeLists.txt is one area of tests.
file(GLOB areas CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(area IN LISTS areas)
  cmake_path(GET area PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
