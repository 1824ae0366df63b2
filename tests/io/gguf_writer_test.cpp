// GgufWriter, against files that ggml wrote and bytes that are built by hand.
#include <array>
#include <list>
#include <stdexcept>

#include <mxq/io/gguf_writer.hpp>

#include "io/files.hpp"

namespace mxq::test {
namespace {

using io::detail::as_bytes;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(GgufWriter, RepeatsAFileOfGgmlByteForByte) {
  const TempFolder folder;
  const io::GgufFile source(reference_files / "ggml.gguf");
  std::vector<io::GgufTensorSpec> specs(source.tensors().size());
  for (const io::GgufTensor& one : source.tensors())
    specs[one.position] = {one.name(), one.shape, std::string(one.type)};
  io::GgufWriter writer(folder / "copy.gguf", source.keys(), specs);
  for (const io::GgufTensor& one : source.tensors()) {
    writer.write_bytes(one.name(), one.data.bytes().subspan(5), 5);
    writer.write_bytes(one.name(), one.data.bytes().first(5));
  }
  EXPECT_FALSE(fs::exists(folder / "copy.gguf"));
  writer.commit();
  EXPECT_EQ(read_file(folder / "copy.gguf"), read_file(reference_files / "ggml.gguf"));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("copy.gguf"));
}

TEST(GgufWriter, AKeyHasTheTypeOfItsValue) {
  const auto encoded = [](const auto& value) { return io::GgufKey("k", value).encoded(); };
  EXPECT_EQ(encoded(std::uint8_t{7}), u32(0) + "\7");
  EXPECT_EQ(encoded(std::int8_t{-1}), u32(1) + "\xFF");
  EXPECT_EQ(encoded(std::uint16_t{0x102}), u32(2) + "\2\1");
  EXPECT_EQ(encoded(std::int16_t{-1}), u32(3) + "\xFF\xFF");
  EXPECT_EQ(encoded(std::uint32_t{7}), u32(4) + u32(7));
  EXPECT_EQ(encoded(std::int32_t{7}), u32(5) + u32(7));
  EXPECT_EQ(encoded(0.5F), u32(6) + f32({0.5F}));
  EXPECT_EQ(encoded(true), u32(7) + "\1");
  EXPECT_EQ(encoded("text"), u32(8) + gguf_string("text"));
  EXPECT_EQ(encoded(std::uint64_t{7}), u32(10) + u64(7));
  EXPECT_EQ(encoded(std::int64_t{7}), u32(11) + u64(7));
  EXPECT_EQ(encoded(2.0), u32(12) + u64(0x4000000000000000));
  EXPECT_EQ(encoded(std::vector{true, true}), u32(9) + u32(7) + u64(2) + "\1\1");
  EXPECT_EQ(encoded(std::list<std::string>{"a", ""}), u32(9) + u32(8) + u64(2) + gguf_string("a") + gguf_string(""));
  EXPECT_EQ(encoded(std::array<std::vector<float>, 1>{}), u32(9) + u32(9) + u64(1) + u32(6) + u64(0));
}

TEST(GgufWriter, PadsEveryTensorToTheAlignment) {
  const TempFolder folder;
  io::GgufWriter writer(folder / "a.gguf", {{"general.alignment", std::uint32_t{256}}},
                        {{"b", {3}, "i8"}, {"empty", {0, 32}, "q8_0"}, {"a", {}, "f16"}});
  writer.write_bytes("a", as_bytes("aa"));
  writer.write_bytes("b", as_bytes("bbb"));
  writer.commit();
  std::string expected =
      gguf_bytes({gguf_string("general.alignment") + u32(4) + u32(256)},
                 {gguf_tensor("b", {3}, 24, 0), gguf_tensor("empty", {0, 32}, 8, 256), gguf_tensor("a", {}, 1, 256)});
  expected.resize(768);
  EXPECT_EQ(read_file(folder / "a.gguf"), expected.replace(256, 3, "bbb").replace(512, 2, "aa"));
}

TEST(GgufWriter, MisuseIsLoudAndLeavesNothing) {
  const TempFolder folder;
  const auto refusal = [&](const std::vector<io::GgufKey>& keys, const std::vector<io::GgufTensorSpec>& tensors) {
    return failure_of<std::invalid_argument>([&] { io::GgufWriter(folder / "a.gguf", keys, tensors).commit(); });
  };
  EXPECT_THAT(refusal({{"k", 1}, {"k", 2}}, {}), HasSubstr("two keys"));
  EXPECT_THAT(refusal({{"general.alignment", std::uint32_t{48}}}, {}), HasSubstr("power of two"));
  EXPECT_THAT(refusal({{"general.alignment", std::uint64_t{64}}}, {}), HasSubstr("std::uint32_t"));
  EXPECT_THAT(refusal({}, {{"t", {0}, "f32"}, {"t", {0}, "f16"}}), HasSubstr("two tensors"));
  EXPECT_THAT(refusal({}, {{"t", {32}, "fp4"}}), HasSubstr("one of ggml's"));
  EXPECT_THAT(refusal({}, {{"t", {2, 32}, "nvfp4"}}), HasSubstr("multiple of 64"));
  EXPECT_THAT(refusal({}, {{"t", {}, "mxfp4"}}), HasSubstr("multiple of 32"));
  EXPECT_THAT(refusal({}, {{"t", {1, 1, 1, 1, 1}, "f32"}}), HasSubstr("rank 5"));
  EXPECT_THAT(refusal({}, {{"t", {1}, "f32"}}), HasSubstr("unwritten from byte 0"));
  EXPECT_THAT(names_in(folder.path()), IsEmpty());

  io::GgufWriter writer(folder / "a.gguf", {}, {{"t", {2}, "i8"}});
  const auto writing = [&](const char* name, std::size_t offset) {
    return failure_of<std::invalid_argument>([&] { writer.write_bytes(name, as_bytes("ab"), offset); });
  };
  EXPECT_THAT(writing("other", 0), HasSubstr("not declared"));
  EXPECT_THAT(writing("t", 1), HasSubstr("at most 2"));
  writer.write_bytes("t", as_bytes("ab"));
  writer.commit();
  EXPECT_THAT(writing("t", 0), HasSubstr("already committed"));
}

TEST(GgufWriter, ReplacesAFileOnlyIfAskedAndNeverAnInput) {
  const TempFolder folder;
  const fs::path path = folder.put("a.gguf", "old");
  const auto write = [&](const io::GgufWriteOptions& options) { io::GgufWriter(path, {}, {}, options).commit(); };
  EXPECT_THAT(failure_of([&] { write({}); }), HasSubstr("already exists"));
  EXPECT_THAT(failure_of([&] { write({io::Existing::replace, {path}}); }), HasSubstr("is the input"));
  EXPECT_EQ(read_file(path), "old");
  write({io::Existing::replace});
  EXPECT_EQ(read_file(path), gguf_bytes({}, {}));
}

}  // namespace
}  // namespace mxq::test
