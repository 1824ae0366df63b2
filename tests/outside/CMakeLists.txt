mxq_add_test(outside_test SOURCES outside_test.cpp LIBRARIES mxq_table mxq::io)
