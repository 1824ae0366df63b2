// Reads the importance matrix (imatrix) that llama-imatrix writes. For a weight NAME, the tensor NAME.in_sum2 has the
// sum of the squares of each input, for each matrix. NAME.counts has the number of tokens, for each matrix or for all.
// So the sums are multiples of the Hessians' diagonals, and nothing that uses a diagonal depends on its scale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "../checkpoint.hpp"
#include "../conventions/gguf.hpp"
#include "calibration_file.hpp"

namespace mxq::io::detail {

inline CalibrationFile read_imatrix(const fs::path& path) {
  CalibrationFile file{utf8(path)};
  file.imatrix = std::make_shared<const GgufFile>(path);
  if (find_text(file.imatrix->metadata(), "general.type") != "imatrix")
    fail(file.name, {"is a GGUF file, but no imatrix; llama-imatrix writes one"});
  return file;
}

[[noreturn]] inline void refuse_other_model(const CalibrationFile& file, const Checkpoint& model,
                                            std::initializer_list<MessagePart> cause) {
  fail(file.name, {"has the statistics of another model than ", model.name(), ": ", join(cause)});
}

/// Adds the diagonals of `weight` to `file`. An expert that no token reached gets none.
inline void add_diagonals(CalibrationFile& file, const Weight& weight, const Tensor& sums) {
  const StackShape stack = stack_of(weight.shape(), Axis::last);
  const Tensor& counts = file.imatrix->at(weight.name() + ".counts").data;
  if (sums.dtype() != DType::f32 || counts.dtype() != DType::f32 ||
      (counts.size() != 1 && counts.size() != stack.matrices))
    fail(file.name, {"the entry of ", quote(weight.name()), " needs F32 sums, and an F32 count for each matrix"});
  CalibratedWeight& entry = file.weights[weight.name()] = {weight.shape()};
  for (std::size_t matrix = 0; matrix < stack.matrices; ++matrix) {
    const InputHessian* input = nullptr;
    if (counts.values<float>()[counts.size() == 1 ? 0 : matrix] > 0) {
      const std::size_t size = stack.cols * sizeof(float);
      const Tensor diagonal(sums.name(), DType::f32, {stack.cols}, sums.bytes().subspan(matrix * size, size));
      input = &file.inputs->emplace(join({weight.name(), ".", matrix}), InputHessian{diagonal, 1}).first->second;
    }
    entry.groups.push_back({{0, stack.rows, input}});
  }
}

/// An imatrix holds nothing of the weights, so only their names and widths can show that it is of another model.
inline CalibrationFile imatrix_for(const Checkpoint& model, const CalibrationFile& given) {
  if (!model.is_gguf())
    fail(given.name, {"is an imatrix, which serves only a GGUF model, but ", model.name(), " is none"});
  constexpr std::string_view ending = ".in_sum2";
  CalibrationFile file{given.name};
  file.imatrix = given.imatrix;
  for (const GgufTensor& sums : file.imatrix->tensors()) {
    if (!sums.name().ends_with(ending)) continue;
    const std::string name = with_ending(sums.name(), ending, "");
    const Weight* const weight = model.find(name);
    if (weight == nullptr && !name.starts_with("blk.")) continue;  // Such as a head that is tied to the embedding.
    if (weight == nullptr)
      refuse_other_model(file, model, {"it has the weight ", quote(name), ", which the model lacks"});
    const StackShape stack = stack_of(weight->shape(), Axis::last);
    if (weight->size() == 0 || extent_product(sums.shape) != stack.matrices * stack.cols) {
      refuse_other_model(
          file, model, {"weight ", quote(name), " had inputs of the shape ", sums.shape, ", and is ", weight->shape()});
    }
    add_diagonals(file, *weight, sums.data);
  }
  if (file.weights.empty()) refuse_other_model(file, model, {"they have no weight in common"});
  return file;
}

}  // namespace mxq::io::detail
