// What the converter needs of an output, whichever its container.
#pragma once

#include <cstddef>
#include <string>

#include "../weights/stored_rows.hpp"

namespace mxq::io::detail {

class WeightSink {
 public:
  WeightSink() = default;
  WeightSink(const WeightSink&) = delete;
  WeightSink& operator=(const WeightSink&) = delete;
  virtual ~WeightSink() = default;

  /// Writes part of one tensor, from byte `offset` on.
  virtual void write_bytes(const std::string& name, Bytes bytes, std::size_t offset) = 0;
  /// Writes some rows of one matrix of a quantized weight.
  virtual void write_rows(const std::string& name, const StoredRows& rows, std::size_t matrix,
                          std::size_t first_row) = 0;
  virtual void commit() = 0;
};

}  // namespace mxq::io::detail
