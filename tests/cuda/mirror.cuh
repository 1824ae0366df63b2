// Matrices with one copy on the host and one on the device. The reference writes the host's copy and the kernels write
// the device's. Comparing the whole buffers also shows any byte that was written outside a view, or left unwritten
// inside it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mxq/cuda/memory.hpp>
#include <mxq/reference.hpp>
#include <random>
#include <vector>

#include "support.hpp"

namespace test {

using mxq::detail::Shape2D;

inline std::mt19937& random_bits() {
  static std::mt19937 engine(2718);
  return engine;
}

inline unsigned below(unsigned limit) { return static_cast<unsigned>(random_bits()() % limit); }

inline void check(cudaError_t status) { ASSERT_EQ(status, cudaSuccess) << cudaGetErrorString(status); }

inline std::size_t free_gigabytes() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes >> 30;
}

/// The CUDA graph that `work(stream)` queues. Capturing fails if the work allocates, waits or uses the default stream.
class Graph {
 public:
  template <class Work>
  explicit Graph(Work work) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamCreate(&stream_));
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    try {
      work(stream_);
    } catch (...) {
      cudaStreamEndCapture(stream_, &graph);  // Otherwise the following tests would fail too.
      throw;
    }
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphGetNodes(graph, nullptr, &node_count_));
    check(cudaGraphInstantiate(&runnable_, graph));
    check(cudaGraphDestroy(graph));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    cudaGraphExecDestroy(runnable_);
    cudaStreamDestroy(stream_);
  }

  std::size_t node_count() const { return node_count_; }

  void run() const {
    check(cudaGraphLaunch(runnable_, stream_));
    check(cudaStreamSynchronize(stream_));
  }

 private:
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t runnable_ = nullptr;
  std::size_t node_count_ = 0;
};

/// Captures and runs `work`, and returns the number of nodes in its graph.
template <class Work>
std::size_t run_as_graph(Work work) {
  const Graph graph(work);
  graph.run();
  return graph.node_count();
}

/// How a matrix lies in its buffer.
enum class Order {
  dense,
  rows,       ///< Aligned rows with gaps.
  columns,    ///< Aligned columns with gaps.
  unaligned,  ///< Dense, but offset by one element.
  scattered,  ///< Backwards on both axes, with gaps.
};

template <class T>
class Mirror {
 public:
  /// Filled with random bytes.
  Mirror(Shape2D shape, Order order) : shape_(shape) {
    const auto rows = static_cast<std::ptrdiff_t>(shape.rows);
    const auto cols = static_cast<std::ptrdiff_t>(shape.cols);
    row_stride_ = order == Order::rows ? cols / 16 * 16 + 16 : cols;
    if (order == Order::columns) row_stride_ = 1, col_stride_ = rows / 16 * 16 + 16;
    if (order == Order::scattered) row_stride_ = -2 * cols - 1, col_stride_ = -2;
    if (rows == 0 || cols == 0) return;
    const std::ptrdiff_t span = std::abs((rows - 1) * row_stride_ + (cols - 1) * col_stride_);
    first_ = order == Order::scattered ? span : (order == Order::unaligned ? 1 : 0);
    bytes_.resize(static_cast<std::size_t>(span + (order == Order::unaligned ? 2 : 1)) * sizeof(T));
    for (std::uint8_t& byte : bytes_) byte = static_cast<std::uint8_t>(random_bits()());
    buffer_ = mxq::cuda::Buffer(bytes_.size());
    upload();
  }

  template <class Memory>
  mxq::MatrixView<T, Memory> in() {
    T* const base = reinterpret_cast<T*>(std::is_same_v<Memory, mxq::Host> ? bytes_.data() : buffer_.data());
    return {base + first_, shape_.rows, shape_.cols, row_stride_, col_stride_};
  }
  mxq::MatrixView<T> host() { return in<mxq::Host>(); }
  mxq::cuda::MatrixView<T> device() { return in<mxq::Device>(); }

  void upload() { check(cudaMemcpy(buffer_.data(), bytes_.data(), bytes_.size(), cudaMemcpyHostToDevice)); }
  void download() { check(cudaMemcpy(bytes_.data(), buffer_.data(), bytes_.size(), cudaMemcpyDeviceToHost)); }
  const std::vector<std::uint8_t>& bytes() const { return bytes_; }
  std::uint8_t* buffer() { return buffer_.data(); }

  template <class Generator>
  void fill(Generator generate) {
    for (std::size_t row = 0; row < shape_.rows; ++row) {
      for (std::size_t col = 0; col < shape_.cols; ++col) host()(row, col) = static_cast<T>(generate(row, col));
    }
    upload();
  }

  void check_same(const char* name) {
    const std::vector<std::uint8_t> expected = bytes_;
    download();
    const auto [found, wanted] = std::mismatch(bytes_.begin(), bytes_.end(), expected.begin());
    ASSERT_TRUE(found == bytes_.end()) << name << " at byte " << found - bytes_.begin() << ": " << +*found
                                       << ", expected " << +*wanted;
  }

 private:
  Shape2D shape_;
  std::ptrdiff_t first_ = 0;
  std::ptrdiff_t row_stride_ = 0;
  std::ptrdiff_t col_stride_ = 1;
  std::vector<std::uint8_t> bytes_;
  mxq::cuda::Buffer buffer_;
};

template <class F, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain>
struct QuantizedMirror {
  static constexpr bool is_plain = Layout == mxq::ScaleLayout::plain;

  Shape2D shape;
  Shape2D blocks{mxq::scale_rows<F>(shape.rows), mxq::scale_cols<F>(shape.cols)};
  Mirror<std::uint8_t> elements;
  Mirror<typename F::scale_type> scales;
  Mirror<float> global_scale{{mxq::detail::has_row_scales<F> ? shape.rows : 1, 1}, Order::dense};

  QuantizedMirror(Shape2D size, Order order)
      : shape(size),
        elements({size.rows, mxq::row_bytes<F>(size.cols)}, order),
        scales(is_plain ? blocks : Shape2D{1, mxq::swizzled_size(blocks.rows, blocks.cols)},
               is_plain || order == Order::unaligned ? order : Order::dense) {}

  template <class Memory>
  mxq::BasicQuantizedView<F, Layout, Memory> in() {
    const auto stored = scales.template in<Memory>();
    typename mxq::BasicQuantizedView<F, Layout, Memory>::Scales view;
    if constexpr (is_plain) {
      view = stored;
    } else {
      view = {stored.data(), stored.size(), blocks.rows, blocks.cols};
    }
    if constexpr (mxq::detail::has_global_scale<F>) {
      return {elements.in<Memory>(), view, shape.cols, global_scale.in<Memory>()};
    } else {
      return {elements.in<Memory>(), view, shape.cols};
    }
  }
  auto host() { return in<mxq::Host>(); }
  auto device() { return in<mxq::Device>(); }

  void upload() {
    elements.upload();
    scales.upload();
    global_scale.upload();
  }

  void check_same() {
    global_scale.check_same("global scale");
    scales.check_same("scales");
    elements.check_same("elements");
  }
};

template <class... Types, class Visitor>
void for_each_type(Visitor visitor) {
  (visitor(Types{}), ...);
}

}  // namespace test
