// libFuzzer entry point for the GGUF reader (MXQ_FUZZ_GGUF=1) or the safetensors reader and the conventions (0).
// Any input must give either an io::Error, or weights whose every byte can be read.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

#include <mxq/io/checkpoint.hpp>

namespace {

namespace io = mxq::io;
using Bytes = std::span<const std::uint8_t>;

void touch(Bytes bytes) {
  [[maybe_unused]] const volatile unsigned sum = std::accumulate(bytes.begin(), bytes.end(), 0U);
}

template <class T>
void touch(mxq::MatrixView<const T> dense) {
  touch({reinterpret_cast<const std::uint8_t*>(dense.data()), dense.size() * sizeof(T)});
}

void read_weight(const io::Weight& weight) {
  for (const io::Tensor& tensor : weight.tensors()) {
    touch(tensor.bytes());
    if (tensor.dtype() == io::DType::f32) touch(tensor.matrix<float>());
  }
  if (!weight.is_quantized() || weight.matrix_count() == 0) return;
  mxq::visit_format(weight.format(), [&]<class F>(F /*format*/) {
    for (const std::size_t index : {std::size_t{0}, weight.matrix_count() - 1}) {
      const auto view = weight.view<F>(index);
      if (view.rows() * view.cols() * weight.matrix_count() != weight.size()) std::abort();
      touch(view.elements());
      touch(view.scales());
    }
  });
}

void read_gguf(Bytes bytes) {
  const io::GgufFile file(bytes, "input");
  for (const io::GgufTensor& tensor : file.tensors()) read_weight(io::Weight(io::detail::gguf_weight(tensor)));
}

void read_config(Bytes bytes) {
  io::detail::Json config = io::detail::parse_json_file(bytes, "input");
  io::detail::declared_convention(config, "input");
  io::detail::check_settings(config, "input");
  io::detail::remove_quantization(config);
  io::detail::json_file_text(config);
}

/// The last byte, which is tensor data, stands in for the convention that a config would declare.
void read_safetensors(Bytes bytes) {
  const io::SafetensorsFile file(bytes, "input");
  const io::Convention declared = io::all_conventions[bytes.back() % std::size(io::all_conventions)];
  for (auto& weight : io::detail::Recognizer(file.tensors(), declared, "input").recognize(file.metadata())) {
    read_weight(io::Weight(std::move(weight)));
  }
}

void allow_refusal(void (*read)(Bytes), Bytes bytes) {
  try {
    read(bytes);
  } catch (const io::Error& error) {
    if (io::printable(error.what()) != error.what()) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  allow_refusal(MXQ_FUZZ_GGUF ? read_gguf : read_safetensors, {data, size});
  if (!MXQ_FUZZ_GGUF) allow_refusal(read_config, {data, size});
  return 0;
}
