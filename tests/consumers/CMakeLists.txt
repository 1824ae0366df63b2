set(ways add_subdirectory fetch_content bare_include)
if(MXQ_INSTALL AND TARGET mxq_program)
  list(APPEND ways find_package pkg_config cpack dynamic)
  if(CMAKE_CUDA_COMPILER)
    list(APPEND ways cuda)
  endif()
endif()
foreach(way IN LISTS ways)
  add_test(NAME consumer_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh ${way} ${PROJECT_BINARY_DIR})
  set_tests_properties(consumer_${way} PROPERTIES LABELS compiles
                                                  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CUDACXX=${CMAKE_CUDA_COMPILER}")
endforeach()
if(TEST consumer_dynamic)
  set_tests_properties(consumer_dynamic PROPERTIES LABELS toolchains)  # It compiles every format twice.
endif()

mxq_list_for_tools(consumer_sources project/main.cpp project/io.cpp project/plugin.cpp project/dynamic.cpp)
