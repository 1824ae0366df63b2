# The program without its host. tools/CMakeLists.txt and python/CMakeLists.txt each add a host; see host.hpp.
set(mxq_program_sources
    calibration.cpp command_line.cpp compare.cpp conversion.cpp convert.cpp inspect.cpp model.cpp options.cpp parser.cpp
    pattern.cpp report.cpp selection.cpp system.cpp table.cpp terminal.cpp test_inputs.cpp vectors.cpp)
list(TRANSFORM mxq_program_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
