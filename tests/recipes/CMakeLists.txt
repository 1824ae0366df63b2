find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_test(NAME recipes COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/follow_recipes.py ${CMAKE_CXX_COMPILER}
                              $<$<BOOL:${CMAKE_CUDA_COMPILER}>:${CMAKE_CUDA_COMPILER}>
         COMMAND_EXPAND_LISTS)
set_tests_properties(recipes PROPERTIES LABELS toolchains COST 200)
