find_package(Python3 REQUIRED COMPONENTS Interpreter)

if(TARGET mxq_program)
  add_test(NAME example_llama COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/llama_test.py)
  set_tests_properties(example_llama PROPERTIES ENVIRONMENT
    "MXQ=$<TARGET_FILE:mxq_program>;DECODER=$<TARGET_FILE:example_llama>")
endif()
