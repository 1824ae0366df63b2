find_package(Python3 REQUIRED COMPONENTS Interpreter)

foreach(test layers public_api_only documented_types conformance_tests links)
  add_test(NAME ${test} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/structure_tests.py ${test})
endforeach()
