find_package(Python3 REQUIRED COMPONENTS Interpreter)

if(TARGET mxq_program AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(system windows macos)
    add_test(NAME program_on_${system} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/other_systems.py ${system}
                                               $<TARGET_FILE:mxq_program> ${MXQ_WARNINGS})
    set_tests_properties(program_on_${system} PROPERTIES LABELS toolchains COST 200 SKIP_RETURN_CODE 77
                                                         ENVIRONMENT "${toolchain_environment}")
  endforeach()
endif()
