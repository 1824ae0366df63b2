// libFuzzer entry point for the round trip of GgufWriter and GgufFile, and for converting GGUF to GGUF.
//
// The input is read in two ways. As a file: if the reader takes it, then a copy of it must read the same, and so must
// the keys and the plain tensors of a quantized copy. As a description of keys and tensors: if the writer takes it, the
// reader must return it.
#include <fuzzer/FuzzedDataProvider.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <mxq/io/containers/gguf_cursor.hpp>
#include <mxq/io/convert.hpp>
#include <mxq/io/gguf_writer.hpp>

namespace {

namespace io = mxq::io;
namespace fs = std::filesystem;
using Bytes = std::span<const std::uint8_t>;

struct Contents {
  std::vector<io::GgufKey> keys;
  std::vector<io::GgufTensorSpec> tensors;
  std::vector<Bytes> data;
};

struct OwnFolder {
  OwnFolder() { fs::create_directory(path); }
  OwnFolder(const OwnFolder&) = delete;
  OwnFolder& operator=(const OwnFolder&) = delete;
  ~OwnFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  const fs::path path = fs::temp_directory_path() / ("mxq-fuzz-" + std::to_string(::getpid()));
};

fs::path own_file(const char* name) {
  static const OwnFolder folder;
  return folder.path / name;
}

void require(bool holds) {
  if (!holds) std::abort();
}

Contents contents_of(const io::GgufFile& file) {
  const std::size_t count = file.tensors().size();
  Contents contents{file.keys(), std::vector<io::GgufTensorSpec>(count), std::vector<Bytes>(count)};
  for (const io::GgufTensor& tensor : file.tensors()) {
    contents.tensors[tensor.position] = {tensor.name(), tensor.shape, std::string(tensor.type)};
    contents.data[tensor.position] = tensor.data.bytes();
  }
  return contents;
}

void write_and_read(const Contents& given, const fs::path& path) {
  io::GgufWriter writer(path, given.keys, given.tensors, {io::Existing::replace});
  for (std::size_t index = given.tensors.size(); index-- > 0;) {
    const std::size_t half = given.data[index].size() / 2;
    writer.write_bytes(given.tensors[index].name, given.data[index].subspan(half), half);
    writer.write_bytes(given.tensors[index].name, given.data[index].first(half));
  }
  writer.commit();
  const io::GgufFile file(path);
  const Contents found = contents_of(file);
  const auto is_same = [](const auto& a, const auto& b) {
    return a.name == b.name && a.shape == b.shape && a.type == b.type;
  };
  require(found.keys == given.keys && std::ranges::equal(found.tensors, given.tensors, is_same) &&
          std::ranges::equal(found.data, given.data, std::ranges::equal));
}

void convert(const fs::path& path, const char* format) {
  const fs::path output = own_file("quantized.gguf");
  io::Conversion done;
  try {
    done = io::quantize_checkpoint(io::Checkpoint(path), output,
                                   [&](const io::Weight&) { return io::Choice{.format = format}; },
                                   {.write = {.existing = io::Existing::replace}, .requantize = io::Requantize::allow});
  } catch (const io::Error&) {
    return;
  }
  const io::GgufFile before(path);
  const io::GgufFile after(output);
  const std::vector<io::GgufKey> keys = after.keys();
  for (const io::GgufKey& key : before.keys()) {
    const auto starts_with = [&](const char* start) { return key.name().starts_with(start); };
    const auto updated = {"general.file_type", "general.tensor_extra.", "split.", "mxq."};
    require(std::ranges::any_of(updated, starts_with) || std::ranges::count(keys, key) == 1);
  }
  for (const auto& [reason, names] : done.left) {
    for (const std::string& name : names)
      require(std::ranges::equal(before.at(name).data.bytes(), after.at(name).data.bytes()));
  }
  for (const std::string& name : done.converted) require(before.at(name).shape == after.at(name).shape);
}

void read_as_file(Bytes bytes) {
  const io::GgufFile file(bytes, "input");
  const auto* const alignment = io::detail::find_value<std::uint64_t>(file.metadata(), "general.alignment");
  const Contents contents = contents_of(file);
  if (alignment != nullptr) {  // The writer takes only the type that ggml takes, and the padding must stay small.
    const io::GgufKey usual("general.alignment", static_cast<std::uint32_t>(*alignment));
    if (*alignment > 4096 || std::ranges::count(contents.keys, usual) == 0) return;
  }
  write_and_read(contents, own_file("copy.gguf"));
  convert(own_file("copy.gguf"), bytes.size() % 2 == 0 ? "mxfp4" : "nvfp4");
}

Contents described_by(Bytes bytes) {
  static const std::vector<std::uint8_t> zeros(1 << 20);
  FuzzedDataProvider input(bytes.data(), bytes.size());
  const auto text = [&] { return input.ConsumeRandomLengthString(24); };
  Contents contents;
  contents.keys = {{"general.architecture", input.ConsumeBool() ? "llama" : text()},
                   {"general.alignment", std::uint32_t{input.ConsumeIntegralInRange<std::uint8_t>(1, 4)} * 16},
                   {text(), input.ConsumeIntegral<std::int16_t>()},
                   {"general.tensor_extra.name", std::vector{text(), text()}},
                   {"general.tensor_extra.prec_a4", std::vector<bool>(input.ConsumeIntegralInRange(0U, 3U), true)}};
  for (int count = input.ConsumeIntegralInRange(0, 5); count > 0; --count) {
    const std::string layer = input.PickValueInArray({"blk.0.attn_q", "blk.1.ffn_up_exps", "token_embd", "output", ""});
    const std::string leaf = input.PickValueInArray({".weight", ".scale", ".bias", ""});
    const io::detail::GgmlType& type = input.ConsumeBool()
                                           ? io::detail::ggml_types[0]
                                           : io::detail::ggml_types[input.ConsumeIntegralInRange<std::size_t>(
                                                 0, std::size(io::detail::ggml_types) - 1)];
    io::Shape shape(input.ConsumeIntegralInRange(0U, 4U));
    for (std::size_t& extent : shape) extent = input.ConsumeIntegralInRange(0U, 3U);
    if (!shape.empty()) shape.back() *= input.PickValueInArray({1U, 32U, 64U, 256U});
    const std::size_t size = type.bytes_of(io::detail::extent_product(shape));
    contents.tensors.push_back({layer + (leaf.empty() ? text() : leaf), shape, std::string(type.name)});
    contents.data.push_back((size <= bytes.size() ? bytes : Bytes(zeros)).first(size));
  }
  return contents;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes bytes(data, size);
  bool is_file = true;
  try {
    const io::GgufFile file(bytes, "input");
  } catch (const io::Error&) {
    is_file = false;
  }
  if (is_file) {
    read_as_file(bytes);
    return 0;
  }
  try {
    write_and_read(described_by(bytes), own_file("described.gguf"));
  } catch (const std::invalid_argument&) {
    return 0;
  }
  convert(own_file("described.gguf"), size % 2 == 0 ? "mxfp4" : "nvfp4");
  return 0;
}
