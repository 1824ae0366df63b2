// Owners of device memory, and copies to and from the host. Nothing else in mxq::cuda allocates or waits.
// A host compiler can include this header.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "../core/quantized_matrix.hpp"
#include "../core/raw_quantized.hpp"
#include "common/copy.hpp"
#include "error.hpp"
#include "view.hpp"

namespace mxq::cuda {
inline namespace MXQ_ABI {

/// Copies between host and device memory in any direction. Like cudaMemcpyAsync, it may return early: synchronize the
/// stream before the host reads the result. Throws std::invalid_argument unless the shapes agree, and the matrices are
/// both row-major or both column-major.
template <class In, class From, class Out, class To>
void copy(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination, cudaStream_t stream = nullptr) {
  static_assert(std::is_same_v<std::remove_const_t<In>, Out>, "mxq: copy needs a writable view of the same type");
  detail::gpu::copy_matrix(detail::raw_matrix_of(source), detail::raw_matrix_of(destination), stream);
}

}  // namespace MXQ_ABI

/// Owns zero-initialized bytes on the current device. It converts to a Workspace.
class Buffer {
 public:
  Buffer() = default;

  MXQ_HOST_MEMBER explicit Buffer(std::size_t size) : size_(size) {
    if (size == 0) return;
    void* data = nullptr;
    detail::gpu::check("cuda::Buffer", "allocating", cudaMalloc(&data, size));
    data_.reset(data);
    detail::gpu::check("cuda::Buffer", "clearing", cudaMemsetAsync(data, 0, size, cudaStreamPerThread));
    detail::gpu::wait("cuda::Buffer", cudaStreamPerThread);
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::uint8_t* data() const noexcept { return static_cast<std::uint8_t*>(data_.get()); }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return data_ ? size_ : 0; }
  MXQ_HOST_MEMBER operator Workspace() const& noexcept { return {data(), size()}; }
  operator Workspace() const&& = delete;  // It would dangle.

 private:
  struct Free {
    // A destructor cannot throw, so the next checked CUDA call reports a failure.
    MXQ_HOST_MEMBER void operator()(void* data) const noexcept { static_cast<void>(cudaFree(data)); }
  };

  std::unique_ptr<void, Free> data_;
  std::size_t size_ = 0;
};

/// Owns a dense row-major matrix on the current device. It can be moved, which leaves it empty, but not copied.
template <class T>
class Matrix {
 public:
  using value_type = typename detail::Viewed<T>::type;

  Matrix() = default;

  /// A matrix of zeros.
  MXQ_HOST_MEMBER Matrix(std::size_t rows, std::size_t cols)
      : buffer_(detail::checked_area("cuda::Matrix", detail::checked_area("cuda::Matrix", rows, cols), sizeof(T))),
        rows_(rows),
        cols_(cols) {}

  /// Copies a row-major host matrix, and waits until the copy is complete.
  MXQ_HOST_MEMBER explicit Matrix(mxq::MatrixView<const value_type> host) : Matrix(host.rows(), host.cols()) {
    cuda::copy(host, view(), cudaStreamPerThread);
    detail::gpu::wait("cuda::Matrix", cudaStreamPerThread);
  }

  MXQ_HOST_MEMBER Matrix(Matrix&& other) noexcept { *this = std::move(other); }
  MXQ_HOST_MEMBER Matrix& operator=(Matrix&& other) noexcept {
    buffer_ = std::move(other.buffer_);
    rows_ = std::exchange(other.rows_, 0);
    cols_ = std::exchange(other.cols_, 0);
    return *this;
  }

  /// Copies to the host after the work on `stream`, and waits for that.
  MXQ_HOST_MEMBER void to_host(mxq::MatrixView<value_type> host, cudaStream_t stream = nullptr) const {
    cuda::copy(view(), host, stream);
    detail::gpu::wait("cuda::Matrix::to_host", stream);
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return rows_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return cols_; }
  [[nodiscard]] MXQ_HOST_MEMBER T* data() noexcept { return reinterpret_cast<T*>(buffer_.data()); }
  [[nodiscard]] MXQ_HOST_MEMBER const T* data() const noexcept { return reinterpret_cast<const T*>(buffer_.data()); }
  [[nodiscard]] MXQ_HOST_MEMBER MatrixView<T> view() & noexcept { return cuda::view(data(), rows_, cols_); }
  [[nodiscard]] MXQ_HOST_MEMBER MatrixView<const T> view() const& noexcept { return cuda::view(data(), rows_, cols_); }
  void view() const&& = delete;  // It would dangle.

 private:
  Buffer buffer_;
  std::size_t rows_ = 0;
  std::size_t cols_ = 0;
};

/// Owns a quantized matrix on the current device, with the same memory layout as the host's owner. It can be moved,
/// which leaves it empty, but not copied. Use it through the aliases QuantizedMatrix, SwizzledMatrix and DynamicMatrix.
template <class F, ScaleLayout Layout>
class BasicQuantizedMatrix {
  using Info = typename detail::FormatStorage<F>::Info;
  static constexpr bool is_dynamic = std::is_same_v<F, DynamicFormat>;

 public:
  using format_type = typename detail::FormatStorage<F>::Type;
  using memory_type = Device;
  using View = BasicQuantizedView<F, Layout, Device>;
  using ConstView = BasicQuantizedView<const F, Layout, Device>;
  using HostMatrix = mxq::BasicQuantizedMatrix<F, Layout>;

  BasicQuantizedMatrix() = default;

  /// Sets all bytes to zero, so the matrix dequantizes to zeros.
  MXQ_HOST_MEMBER BasicQuantizedMatrix(std::size_t rows, std::size_t cols,
                                       Storage storage = Storage::dense) requires(!is_dynamic)
      : BasicQuantizedMatrix(Info{}, rows, cols, storage) {}

  /// The same for a run-time format, whose FormatInfo is `format`.
  MXQ_HOST_MEMBER BasicQuantizedMatrix(const Info& format, std::size_t rows, std::size_t cols,
                                       Storage storage = Storage::dense)
      : format_(format),
        allocation_(detail::Allocation::of("cuda::QuantizedMatrix", format_, Layout, {rows, cols}, storage)),
        buffer_(allocation_.size) {}

  /// Copies a host matrix, and waits until the copy is complete.
  MXQ_HOST_MEMBER explicit BasicQuantizedMatrix(const HostMatrix& host)
      : BasicQuantizedMatrix(host.view(), host.storage()) {}

  /// Copies a host view, which must be column-major for Storage::padded_columns and row-major otherwise.
  MXQ_HOST_MEMBER explicit BasicQuantizedMatrix(typename HostMatrix::ConstView host, Storage storage = Storage::dense)
      : BasicQuantizedMatrix(info_of(host.format()), host.rows(), host.cols(), storage) {
    // The host's global scales may be fixed or strided, and a copy to the device cannot gather them.
    std::vector<float> scales(view().global_scales().rows());
    for (std::size_t row = 0; row < scales.size(); ++row) scales[row] = host.global_scale(row);
    copy_parts(host, detail::raw_matrix_of(scales.data(), scales.size(), 1, 1), view(), cudaStreamPerThread);
  }

  MXQ_HOST_MEMBER BasicQuantizedMatrix(BasicQuantizedMatrix&& other) noexcept { *this = std::move(other); }
  MXQ_HOST_MEMBER BasicQuantizedMatrix& operator=(BasicQuantizedMatrix&& other) noexcept {
    format_ = other.format_;
    buffer_ = std::move(other.buffer_);
    allocation_ = std::exchange(other.allocation_, detail::Allocation::empty(format_, Layout));
    return *this;
  }

  /// Copies to the host after the work on `stream`, and waits for that.
  [[nodiscard]] MXQ_HOST_MEMBER HostMatrix to_host(cudaStream_t stream = nullptr) const {
    HostMatrix host(format_, rows(), cols(), storage());
    if (buffer_.size() != 0) copy_parts(view(), detail::raw_matrix_of(view().global_scales()), host.view(), stream);
    return host;
  }

  [[nodiscard]] MXQ_HOST_MEMBER View view() & {
    return allocation_.template view<F, Layout, Device>(buffer_.data(), format_);
  }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView view() const& {
    return allocation_.template view<F, Layout, Device>(buffer_.data(), format_);
  }
  void view() const&& = delete;  // It would dangle.

  [[nodiscard]] MXQ_HOST_MEMBER const FormatInfo& format() const& noexcept { return format_; }
  [[nodiscard]] MXQ_HOST_MEMBER FormatInfo format() const&& noexcept { return format_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return allocation_.rows; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return allocation_.cols; }
  [[nodiscard]] MXQ_HOST_MEMBER Storage storage() const noexcept { return allocation_.storage; }

 private:
  MXQ_HOST_MEMBER static Info info_of([[maybe_unused]] const FormatInfo& format) noexcept {
    if constexpr (is_dynamic) {
      return format;
    } else {
      return {};
    }
  }

  template <class From, class To>
  MXQ_HOST_MEMBER static void copy_parts(const From& from, const detail::RawMatrix& global_scales, const To& to,
                                         cudaStream_t stream) {
    const detail::RawQuantized source = detail::raw_quantized_of(from, "cuda::QuantizedMatrix");
    const detail::RawQuantized destination = detail::raw_quantized_of(to);
    detail::gpu::copy_matrix(source.elements, destination.elements, stream);
    if (!source.scales.memory().empty()) {  // An empty matrix may have no memory for its scales.
      detail::gpu::copy_matrix(source.scales.memory(), destination.scales.memory(), stream);
    }
    detail::gpu::copy_matrix(global_scales, destination.stored_global_scales(), stream);
    detail::gpu::wait("cuda::QuantizedMatrix", stream);
  }

  Info format_ = detail::FormatStorage<F>::initial();
  detail::Allocation allocation_ = detail::Allocation::empty(format_, Layout);
  Buffer buffer_;
};

template <class F>
using QuantizedMatrix = BasicQuantizedMatrix<F, ScaleLayout::plain>;

template <class F>
using SwizzledMatrix = BasicQuantizedMatrix<F, ScaleLayout::swizzled>;

/// A QuantizedMatrix whose format is a run-time value.
using DynamicMatrix = QuantizedMatrix<DynamicFormat>;

}  // namespace mxq::cuda
