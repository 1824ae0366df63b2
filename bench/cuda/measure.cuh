// Random data, timing and comparing on the GPU.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <mxq/cuda/dequantize.cuh>
#include <mxq/cuda/memory.hpp>
#include <mxq/cuda/quantize.cuh>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "report.hpp"

namespace bench {

namespace cuda = mxq::cuda;
using Matrix = cuda::Matrix<__nv_bfloat16>;
using ConstView = cuda::MatrixView<const mxq::BFloat16>;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

static __global__ void fill_gaussian(__nv_bfloat16* values, std::size_t count, std::uint64_t seed) {
  const std::size_t index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  std::uint64_t bits = (index + (seed << 40)) * 0x9E3779B97F4A7C15U;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9U;
  const float radius = sqrtf(-2 * logf(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  if (index < count) values[index] = radius * cospif(static_cast<float>(bits >> 16 & 0xFFFFFF) * 0x1p-23F);
}

inline Matrix gaussian(std::size_t rows, std::size_t cols) {
  static std::uint64_t seed = 0;
  Matrix matrix(rows, cols);
  fill_gaussian<<<static_cast<unsigned>((rows * cols + 255) / 256), 256>>>(matrix.data(), rows * cols, ++seed);
  check(cudaGetLastError());
  return matrix;
}

/// The number of copies of the weights that fill 256 MB, so that no call finds its weights in the L2 cache.
inline std::size_t copies_of(double bytes) { return static_cast<std::size_t>(std::ceil(256e6 / bytes)); }

/// The calls per graph: a multiple of `copies`, and at least 16 to amortize the graph's launch.
inline std::size_t calls_for(std::size_t copies) { return (15 / copies + 1) * copies; }

/// Returns `count` quantized copies of `values`, and replaces `values` by their dequantized form.
template <class F>
std::vector<cuda::QuantizedMatrix<F>> quantized_copies(Matrix& values, std::size_t count = 0) {
  if (count == 0) count = copies_of(static_cast<double>(values.rows() * values.cols()) * F::bits_per_value / 8);
  const cuda::Buffer workspace(cuda::quantize_workspace_size<F>());
  std::vector<cuda::QuantizedMatrix<F>> copies;
  while (copies.size() < count) {
    cuda::quantize_into(values.view(), copies.emplace_back(values.rows(), values.cols()),
                        cuda::QuantizeOptions{.workspace = workspace});
  }
  cuda::dequantize(copies[0], values.view());
  return copies;
}

/// The values of a corner of `matrix`, at most 64 x 1024: the last rows and columns.
inline std::vector<float> corner_of(ConstView matrix) {
  const std::size_t rows = std::min<std::size_t>(matrix.rows(), 64);
  const std::size_t cols = std::min<std::size_t>(matrix.cols(), 1024);
  std::vector<mxq::BFloat16> values(rows * cols);
  mxq::cuda::copy(matrix.slice_rows(matrix.rows() - rows, rows).slice_cols(matrix.cols() - cols, cols),
                  mxq::view(values, rows, cols));
  check(cudaDeviceSynchronize());
  return {values.begin(), values.end()};
}

/// A timing counts only if its result was right: the relative distance is at most `limit`.
inline void require_close(const std::string& job, const std::vector<float>& a, const std::vector<float>& b,
                          double limit) {
  double error = 0;
  double total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    error += std::pow(a[i] - b[i], 2);
    total += std::pow(b[i], 2);
  }
  if (!(std::sqrt(error / total) <= limit)) throw std::runtime_error(job + " gave a wrong result");
}

inline void require_close(const std::string& job, ConstView found, ConstView expected, double limit) {
  require_close(job, corner_of(found), corner_of(expected), limit);
}

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Returns the median microseconds per call of each job on the default stream. The jobs' samples are interleaved. A
/// sample is `calls` calls between two events, after an untimed call that keeps the GPU busy while they are queued.
inline std::vector<double> time_interleaved(const std::vector<std::function<void()>>& jobs, int calls = 8,
                                            int samples = 15) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  std::vector<std::vector<double>> times(jobs.size());
  for (int sample = 0; sample < samples; ++sample) {
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      jobs[job]();
      check(cudaEventRecord(start));
      for (int call = 0; call < calls; ++call) jobs[job]();
      check(cudaEventRecord(stop));
      check(cudaEventSynchronize(stop));
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start, stop));
      times[job].push_back(1e3 * milliseconds / calls);
    }
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  std::vector<double> medians(jobs.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

/// The benchmarks' graphs hold only kernels that wait for their inputs, so each call may overlap the next.
inline cuda::Stream overlapping(cudaStream_t stream) { return {stream, cuda::NextKernel::overlaps}; }

/// Returns the median microseconds per call, over 9 replays of a graph of `job(0, stream)` to `job(calls - 1, stream)`.
/// After heavy work a GPU keeps its clock low for a while, so this pauses first.
inline double time_graph(std::size_t calls, const std::function<void(std::size_t, cudaStream_t)>& job) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  check(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  for (std::size_t call = 0; call < calls; ++call) job(call, cudaStreamPerThread);
  check(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  check(cudaGraphInstantiate(&runnable, graph));
  check(cudaDeviceSynchronize());
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  const double time = time_interleaved({[&] { check(cudaGraphLaunch(runnable, nullptr)); }}, 1, 9)[0];
  check(cudaGraphExecDestroy(runnable));
  check(cudaGraphDestroy(graph));
  return time / static_cast<double>(calls);
}

}  // namespace bench
