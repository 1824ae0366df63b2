add_library(wrapper INTERFACE)
target_link_libraries(wrapper INTERFACE $<BUILD_INTERFACE:mxq::cuda>)
add_library(indirect OBJECT ${source})
target_link_libraries(indirect PRIVATE wrapper)
