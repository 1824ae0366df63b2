// Counts what a test program takes from operator new.
#pragma once

#include <cstddef>

namespace mxq::test {

/// The bytes that all threads have asked for so far.
std::size_t allocated_bytes();

}  // namespace mxq::test
