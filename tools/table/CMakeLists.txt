add_library(mxq_table STATIC format_table.cpp)
target_include_directories(mxq_table PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(mxq_table PUBLIC mxq_development)
