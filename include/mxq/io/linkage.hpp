// Whether the readers, the writer and the converter are compiled in every file that uses them, or once.
//
// A documented header declares its large functions with MXQ_IO_API, and its last lines include the .inl file that
// defines them. By default they are inline. The CMake target mxq::io_compiled defines MXQ_IO_COMPILED, and then only
// src/io.cpp sees the definitions and the internal headers that they need.
#pragma once

#include "../base/config.hpp"

#ifdef MXQ_IO_COMPILED
#define MXQ_IO_API
#else
#define MXQ_IO_API inline
#define MXQ_IO_DEFINITIONS
#endif
