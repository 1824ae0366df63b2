// One weight of a checkpoint, under its logical name and shape, however it is stored.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/quantized_view.hpp"
#include "../../format/scale.hpp"
#include "../containers/tensor.hpp"
#include "../error.hpp"
#include "convention.hpp"
#include "stored_rows.hpp"

namespace mxq::io {
namespace detail {
struct WeightAccess;
}

/// The views of a weight stay valid as long as its checkpoint or any copy of the weight exists. Threads may share a
/// weight.
class Weight {
 public:
  explicit Weight(detail::StoredWeight stored) : state_(std::make_shared<State>()) {
    state_->stored = std::move(stored);
  }

  /// The name and the shape that the weight has in an unquantized checkpoint.
  [[nodiscard]] const std::string& name() const noexcept { return stored().name; }
  [[nodiscard]] const Shape& shape() const noexcept { return stored().shape; }
  /// The number of values.
  [[nodiscard]] std::size_t size() const noexcept { return detail::extent_product(shape()); }

  /// Whether the weight is in one of mxq's formats. If so, view() works unless there is a fault().
  [[nodiscard]] bool is_quantized() const noexcept { return detail::is_viewable(stored()); }
  /// Whether the weight is one ordinary tensor, so that tensor() works. A weight in another project's format, such as
  /// ggml's integers, is neither plain nor quantized.
  [[nodiscard]] bool is_plain() const noexcept { return convention() == Convention::none; }
  /// The name of one of mxq's formats ("mxfp4"), of a plain tensor's dtype ("BF16"), or of another format ("q8_0").
  [[nodiscard]] std::string_view format() const noexcept { return stored().format_name; }
  [[nodiscard]] Convention convention() const noexcept { return stored().convention; }
  /// The axis that blocks run along. With Axis::second_last, a view is the transpose of the weight's matrix.
  [[nodiscard]] Axis axis() const noexcept { return stored().axis; }
  /// The product of all extents but the last two: 1 for a matrix, E for experts of shape [E, N, K].
  [[nodiscard]] std::size_t matrix_count() const noexcept { return detail::extent_product(shape(), 2); }

  /// What mxq does not understand about the weight, or "". With a fault its values are unknown, so view() and
  /// conversions throw Error.
  [[nodiscard]] const std::string& fault() const noexcept { return stored().fault.cause; }

  /// The tensors that store the weight: the values or elements first, and then any scales.
  [[nodiscard]] const std::vector<Tensor>& tensors() const noexcept { return stored().tensors; }

  [[nodiscard]] std::size_t stored_bytes() const noexcept {
    std::size_t bytes = 0;
    for (const Tensor& part : tensors()) bytes += part.bytes().size();
    return bytes;
  }

  /// Throws std::invalid_argument unless is_plain().
  [[nodiscard]] const Tensor& tensor() const {
    if (!is_plain()) detail::misuse({"weight ", detail::quote(name()), " is ", format(), ", expected a plain tensor"});
    return tensors().front();
  }

  /// Returns matrix `index` of a stack. Throws std::invalid_argument if there is no such matrix, or unless
  /// is_quantized().
  [[nodiscard]] ConstDynamicView view(std::size_t index) const& {
    require_format(format());
    if (index >= matrix_count()) {
      detail::misuse({"weight ", detail::quote(name()), ": index is ", index, ", expected less than ", matrix_count()});
    }
    return read(index, detail::stack_of(shape(), axis()).rows);
  }

  /// Returns the whole weight, with a stack's matrices below one another. Throws std::invalid_argument unless
  /// is_quantized(). It also throws for a stack in a format whose scales span rows (nvfp4, fp8_tensor, fp8_tile), which
  /// needs view(index).
  [[nodiscard]] ConstDynamicView view() const& {
    require_format(format());
    if (matrix_count() != 1 &&
        (stored().format->block_rows != 1 || stored().format->global_scale == GlobalScale::per_tensor)) {
      detail::misuse({"weight ", detail::quote(name()), " is a stack of ", matrix_count(), " ", format(),
                      " matrices, which do not fold into one; expected the index of a matrix"});
    }
    return read(0, matrix_count() * detail::stack_of(shape(), axis()).rows);
  }

  /// These two return typed views. They also throw if F is not the weight's format.
  template <Format F>
  [[nodiscard]] QuantizedView<const F> view(std::size_t index) const& {
    require_format(F::name);
    return view(index).template as<F>();
  }

  template <Format F>
  [[nodiscard]] QuantizedView<const F> view() const& {
    require_format(F::name);
    return view().template as<F>();
  }

  // A temporary weight may be the last owner of what its views point to.
  void view(std::size_t index = 0) const&& = delete;
  template <Format F>
  void view(std::size_t index = 0) const&& = delete;

 private:
  friend struct detail::WeightAccess;

  struct Converted {
    detail::RowScratch scratch;
    ConstDynamicView rows;
  };

  struct State {
    detail::StoredWeight stored;
    std::mutex mutex;
    std::map<std::pair<std::size_t, std::size_t>, Converted> converted;  // By matrix and row count.
  };

  [[nodiscard]] const detail::StoredWeight& stored() const noexcept { return state_->stored; }

  void require_format(std::string_view wanted) const {
    if (!fault().empty()) detail::raise<Error>(fault());
    if (is_quantized() && wanted == format()) return;
    detail::misuse({"weight ", detail::quote(name()), " is ", format(), ", but was viewed as ",
                    wanted == format() ? "a quantized matrix" : wanted});
  }

  [[nodiscard]] ConstDynamicView read(std::size_t matrix, std::size_t rows) const {
    const std::lock_guard lock(state_->mutex);
    const auto found = state_->converted.find({matrix, rows});
    if (found != state_->converted.end()) return found->second.rows;
    Converted fresh;
    fresh.rows = detail::read_rows(stored(), matrix, 0, rows, fresh.scratch).view;
    return state_->converted.emplace(std::pair(matrix, rows), std::move(fresh)).first->second.rows;
  }

  std::shared_ptr<State> state_;
};

namespace detail {

struct WeightAccess {
  static const StoredWeight& stored(const Weight& weight) noexcept { return weight.stored(); }
};

inline const StoredWeight& stored_of(const Weight& weight) noexcept { return WeightAccess::stored(weight); }

}  // namespace detail

}  // namespace mxq::io
