// Tests writing checkpoints: mxq's own convention, shards, and that no earlier file is lost.
#include <algorithm>
#include <tuple>

#include <mxq/compare.hpp>
#include <mxq/io/safetensors.hpp>
#include <mxq/io/writer.hpp>
#include <mxq/io/writing/shard_writer.hpp>
#include <mxq/mxq.hpp>

#include "io/files.hpp"

namespace mxq::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const std::vector<float> numbers = {1, 2, 3, 4};
const io::Tensor small("t", {2, 2}, numbers);
const io::WriteOptions replace{.existing = io::Existing::replace};

/// Visits the formats of the stored sample files. The list is fixed, even if more named formats are added.
template <class Visitor>
void for_each_sample_format(const Visitor& visit) {
  std::apply([&](auto... format) { (visit(format), ...); },
             std::tuple<MXFP8_E4M3, MXFP8_E5M2, MXFP6_E2M3, MXFP6_E3M2, MXFP4, MXINT8, NVFP4, PerRow<E4M3>,
                        PerTensor<E4M3>, PerTile<E4M3, 128, 128>>());
}

/// Two ragged matrices; every other format has its blocks along axis -2.
std::vector<io::WeightSpec> sample_specs() {
  std::vector<io::WeightSpec> specs = {{"t", {2, 2}, "F32"}};
  for_each_sample_format([&]<class F>(F /*format*/) {
    const std::string name(F::name);
    specs.push_back(specs.size() % 2 == 0 ? io::WeightSpec{name, {2, 37, 3}, name, io::Axis::second_last}
                                          : io::WeightSpec{name, {2, 3, 37}, name});
  });
  return specs;
}

template <class F>
QuantizedMatrix<F> sample_matrix(std::size_t index) {
  std::vector<float> values(3 * 37);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = (static_cast<float>(i * 37 % 101) - 50) / (index == 0 ? 16.0F : 3.0F);
  return reference::quantize<F>(view(values, 3, 37));
}

void write_sample(const fs::path& path, const io::WriteOptions& options = {}) {
  io::CheckpointWriter writer(path, sample_specs(), options);
  writer.write_bytes("t", small.bytes());
  for_each_sample_format([&]<class F>(F /*format*/) {
    for (const std::size_t index : {1U, 0U}) writer.write(std::string(F::name), sample_matrix<F>(index), index);
  });
  writer.commit();
}

template <class T, class U>
bool same_elements(MatrixView<T> a, MatrixView<U> b) {
  return a.size() == b.size() && std::equal(a.data(), a.data() + a.size(), b.data());
}

void expect_sample(const fs::path& path) {
  const io::Checkpoint model(path);
  ASSERT_EQ(model.weights().size(), sample_specs().size());
  for (const io::WeightSpec& spec : sample_specs()) {
    const io::Weight& weight = model.at(spec.name);
    EXPECT_TRUE(weight.shape() == spec.shape && weight.format() == spec.format && weight.axis() == spec.axis)
        << spec.name;
  }
  for_each_sample_format([&]<class F>(F /*format*/) {
    for (const std::size_t index : {0U, 1U}) {
      const auto found = model.at(F::name).template view<F>(index);
      const auto expected = sample_matrix<F>(index);
      EXPECT_TRUE(found.cols() == 37 && same_elements(found.elements(), expected.elements()) &&
                  same_elements(found.scales(), expected.scales()) && found.global_scale() == expected.global_scale())
          << F::name;
    }
  });
}

TEST(MxqConvention, EveryFormatSurvivesInOneFileAndInShards) {
  const TempFolder folder;
  write_sample(folder / "one.safetensors");
  expect_sample(folder / "one.safetensors");
  write_sample(folder / "many", {.max_shard_bytes = 1000});
  expect_sample(folder / "many");
  EXPECT_THAT(names_in(folder / "many"),
              ElementsAre("config.json", "model-00001-of-00004.safetensors", "model-00002-of-00004.safetensors",
                          "model-00003-of-00004.safetensors", "model-00004-of-00004.safetensors",
                          "model.safetensors.index.json"));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("many", "one.safetensors"));
}

// The file is write_sample's output in the first release. It must never be regenerated.
TEST(MxqConvention, ReadsAVersionOneFile) { expect_sample(fs::path(MXQ_TEST_DATA_DIR) / "convention_v1.safetensors"); }

// This file is write_sample's output in release 2.0. It must never be regenerated either.
TEST(MxqConvention, ReadsAVersionTwoFile) { expect_sample(fs::path(MXQ_TEST_DATA_DIR) / "convention_v2.safetensors"); }

TEST(MxqConvention, StoresInt8TilesAsBytesWithAFloatForEachBlock) {
  using F = PerTile<Int8, 1, 32>;
  const TempFolder folder;
  const QuantizedMatrix<F> matrix = sample_matrix<F>(0);
  io::CheckpointWriter writer(folder / "a.safetensors", {{"w", {3, 37}, "int8_tile_1x32"}});
  writer.write("w", matrix);
  writer.commit();

  const io::Checkpoint model(folder / "a.safetensors");
  const io::Weight& weight = model.at("w");
  EXPECT_EQ(weight.tensors()[1].dtype(), io::DType::f32);
  EXPECT_EQ(weight.tensors()[1].shape(), (io::Shape{3, 2}));
  EXPECT_TRUE(same_elements(weight.view<F>().elements(), matrix.elements()));
  EXPECT_TRUE(same_elements(weight.view<F>().scales(), matrix.scales()));
  EXPECT_THAT(io::why_not_stored({"l.weight", {4, 32}, "int8_tile_1x32"}, io::Convention::compressed_tensors),
              HasSubstr("does not store"));
}

TEST(MxqConvention, StoresAGlobalScaleForEachRowOfAStack) {
  const TempFolder folder;
  const QuantizedMatrix<NVFP4_ROW> matrices[] = {sample_matrix<NVFP4_ROW>(0), sample_matrix<NVFP4_ROW>(1)};
  io::CheckpointWriter writer(folder / "a.safetensors",
                              {{"w", {2, 3, 37}, "nvfp4_row"}, {"none", {0, 16}, "nvfp4_row"}});
  writer.write("w", matrices[1], 1);
  writer.write("w", matrices[0].slice_rows(1, 2), 0, 1);
  writer.write("w", matrices[0].slice_rows(0, 1), 0, 0);
  writer.commit();

  const io::Checkpoint model(folder / "a.safetensors");
  const io::Weight& weight = model.at("w");
  ASSERT_EQ(weight.tensors().size(), 3U);
  EXPECT_EQ(weight.tensors()[2].name(), "w.global_scale");
  EXPECT_EQ(weight.tensors()[2].shape(), (io::Shape{2, 3, 1}));
  EXPECT_TRUE(weight.view<NVFP4_ROW>(0) == matrices[0] && weight.view<NVFP4_ROW>().slice_rows(3, 3) == matrices[1]);
  EXPECT_EQ(model.at("none").view().rows(), 0U);
  for (const char* const format : {"nvfp4_row", "nvfp4_ue5m3"}) {
    EXPECT_THAT(io::why_not_stored({"l.weight", {4, 32}, format}, io::Convention::compressed_tensors),
                HasSubstr("does not store"));
  }
}

TEST(MxqConvention, PutsATensorOfTheWrongShapeWhereALoaderLooks) {
  const TempFolder folder;
  write_sample(folder / "a.safetensors");
  const io::SafetensorsFile file(folder / "a.safetensors");
  EXPECT_EQ(file.at("mxfp4").shape(), io::Shape{0});
}

TEST(MxqConvention, RefusesANewerVersionAndInconsistentMetadata) {
  const TempFolder folder;
  write_sample(folder / "a.safetensors");
  const std::string bytes = read_file(folder / "a.safetensors");
  const auto failure_with = [&](const std::string& old, const std::string& text) {
    const fs::path path = folder.put("b.safetensors", std::string(bytes).replace(bytes.find(old), old.size(), text));
    return failure_of([&] { const io::Checkpoint model(path); });
  };
  EXPECT_THAT(failure_with(R"("mxq.version":"2")", R"("mxq.version":"3")"),
              HasSubstr("version \"3\" of the mxq convention"));
  EXPECT_THAT(failure_with(R"(mxq.version)", R"(mxq.versiom)"), HasSubstr("no mxq.version"));
  EXPECT_THAT(failure_with(R"(\"mxfp4\")", R"(\"mxfp5\")"), HasSubstr("unknown format \"mxfp5\""));
  EXPECT_THAT(failure_with(R"([2,3,37])", R"([2,4,37])"), HasSubstr("needs U8 [2, 4, "));
  EXPECT_THAT(failure_with(R"(:-1,)", R"(:-3,)"), HasSubstr("axis -3"));
  EXPECT_THAT(failure_with("mxfp4.scales", "mxfp4.scalez"), HasSubstr("missing its tensor \"mxfp4.scales\""));
}

TEST(Writer, TakesStridedPiecesInAnyOrder) {
  const TempFolder folder;
  const auto dense = sample_matrix<MXFP4>(0);
  QuantizedMatrix<MXFP4> strided(3, 128, Storage::padded_scales);
  for (std::size_t row = 0; row < 3; ++row) {
    std::copy_n(&dense.elements()(row, 0), 32, &strided.elements()(row, 0));
    std::copy_n(&dense.scales()(row, 0), 2, &strided.scales()(row, 0));
  }
  io::CheckpointWriter writer(folder / "out", {{"w", {3, 64}, "mxfp4"}});
  writer.write("w", strided.slice_cols(0, 64).slice_rows(1, 2), 0, 1);
  writer.write("w", strided.slice_cols(0, 64).slice_rows(1, 1), 0, 1);
  EXPECT_THAT(failure_of<std::invalid_argument>([&] { writer.commit(); }), HasSubstr("unwritten from byte 0"));
  writer.write("w", strided.slice_cols(0, 64).slice_rows(0, 1));
  writer.commit();
  const io::Checkpoint model(folder / "out");
  EXPECT_TRUE(same_elements(model.at("w").view<MXFP4>().elements(), dense.elements()));
  EXPECT_TRUE(same_elements(model.at("w").view<MXFP4>().scales(), dense.scales()));
}

TEST(Writer, NamesMisuse) {
  const TempFolder folder;
  const auto misuse = [](const auto& action) { return failure_of<std::invalid_argument>(action); };
  const auto declaring = [&](const std::vector<io::WeightSpec>& specs,
                             io::Convention convention = io::Convention::mxq) {
    return misuse([&] { const io::CheckpointWriter writer(folder / "out", specs, {.convention = convention}); });
  };
  EXPECT_THAT(declaring({{"w", {2, 2}, "fp5"}}), HasSubstr("format \"fp5\""));
  EXPECT_THAT(declaring({{"w", {32}, "mxfp4"}}), HasSubstr("two or more dimensions"));
  EXPECT_THAT(declaring({{"w", {1, 32}, "mxfp4"}, {"w.scales", {1}, "U8"}}), HasSubstr("\"w.scales\" is taken"));
  EXPECT_THAT(declaring({{"\xFF", {1}, "U8"}}), HasSubstr("not UTF-8"));
  EXPECT_THAT(declaring({{"\xFF", {1, 32}, "mxfp4"}}), HasSubstr("not UTF-8"));
  EXPECT_THAT(declaring({{"a.weight", {1, 33}, "mxfp4"}}, io::Convention::compressed_tensors),
              HasSubstr("multiple of 32"));
  EXPECT_THAT(declaring({}, io::Convention::mlx), HasSubstr("expected mxq or compressed-tensors"));
  EXPECT_TRUE(names_in(folder.path()).empty());

  io::CheckpointWriter writer(folder / "out",
                              {{"w", {6, 37}, "nvfp4"}, {"tiled", {200, 37}, "fp8_tile"}, {"t", {1}, "U8"}});
  writer.write("w", sample_matrix<NVFP4>(0));
  EXPECT_THAT(misuse([&] { writer.write("w", sample_matrix<NVFP4>(1), 0, 3); }), HasSubstr("their own scale"));
  EXPECT_THAT(misuse([&] { writer.write("w", sample_matrix<NVFP4>(0), 0, 4); }),
              HasSubstr("expected whole rows within"));
  EXPECT_THAT(misuse([&] { writer.write("w", sample_matrix<MXFP4>(0)); }), HasSubstr("expected nvfp4"));
  EXPECT_THAT(misuse([&] { writer.write("tiled", sample_matrix<PerTile<E4M3, 128, 128>>(0)); }),
              HasSubstr("whole tiles"));
  EXPECT_THAT(misuse([&] { writer.write_bytes("t", small.bytes()); }), HasSubstr("at most 1"));
  EXPECT_THAT(misuse([&] { writer.write_bytes("u", small.bytes()); }), HasSubstr("not declared"));
}

TEST(Writer, AnEarlierOutputStaysUntilTheCommit) {
  for (const std::string name : {"out", "out.safetensors"}) {
    const TempFolder folder;
    write_sample(folder / name);
    EXPECT_THAT(failure_of([&] { io::write_safetensors(folder / name, {small}); }), HasSubstr("already exists"));
    {
      io::CheckpointWriter abandoned(folder / name, {{"t", {2, 2}, "F32"}}, replace);
      abandoned.write_bytes("t", small.bytes());
      EXPECT_THAT(failure_of([&] { io::write_safetensors(folder / name, {small}, replace); }),
                  HasSubstr("another process"));
    }
    expect_sample(folder / name);
    EXPECT_THAT(names_in(folder.path()), ElementsAre(name));

    folder.put("." + name + ".partial/output", "left by a killed process");
    io::write_safetensors(folder / name, {small}, replace);
    EXPECT_EQ(io::Checkpoint(folder / name).weights().size(), 1U);
    EXPECT_THAT(names_in(folder.path()), ElementsAre(name));
  }
}

TEST(Writer, ReplacingAFolderDropsOldShardsAndKeepsTheUsersFiles) {
  const TempFolder folder;
  write_sample(folder / "out", {.max_shard_bytes = 1000});
  folder.put("out/notes.txt", "mine");
  io::write_safetensors(folder / "out/", {small}, replace);
  EXPECT_THAT(names_in(folder / "out"), ElementsAre("model.safetensors", "notes.txt"));
  folder.put("out/photos/1.jpg", "mine");
  EXPECT_THAT(failure_of([&] { io::write_safetensors(folder / "out", {small}, replace); }),
              HasSubstr("holds the folder \"photos\""));
}

TEST(Writer, AShardEndsBeforeItsHeaderIsTooLargeToRead) {
  // Each tensor takes 22 JSON values: its object, its dtype, and two arrays of 16 and 2 numbers.
  const io::detail::TensorGroup thousand{{1000, {"w", io::DType::u8, io::Shape(16, 1)}}};
  const auto shards = io::detail::cut_into_shards({200, thousand}, {}, io::WriteOptions().max_shard_bytes);
  ASSERT_EQ(shards.size(), 2U);
  EXPECT_LT(shards[0].tensors.size() * 22, io::detail::max_json_values);
  EXPECT_EQ(shards[0].tensors.size() + shards[1].tensors.size(), 200'000U);
}

TEST(Writer, TheSourceIsNeverTheOutput) {
  const TempFolder folder;
  io::write_safetensors(folder / "blobs/1.safetensors", {small});
  fs::create_directory(folder / "model");
  fs::create_symlink("../blobs/1.safetensors", folder / "model/model.safetensors");
  fs::create_directory_symlink("model", folder / "link");
  const io::Checkpoint source(folder / "model");
  for (const char* name : {"model", "link", "model/../model/", "model/new/..", "blobs", "blobs/1.safetensors",
                           "link/model.safetensors", "model/new/../model.safetensors"}) {
    EXPECT_THAT(failure_of([&] {
                  io::write_safetensors(folder / name, {small}, {.existing = io::Existing::replace, .source = &source});
                }),
                HasSubstr("is the input"))
        << name;
  }
}

TEST(Writer, OneFileUnderAnyNameIsAsPrivateAsItsOtherInputs) {
  const TempFolder folder;
  const fs::path text = folder.put("text", "private");
  fs::permissions(text, fs::perms::owner_read | fs::perms::owner_write);
  const std::vector<float> values = {1, 2};
  const io::WriteOptions options{
      .existing = io::Existing::replace, .kind = io::OutputKind::file, .other_inputs = {text}};
  io::write_safetensors(folder / "statistics", {{"x", {2}, values}}, options);
  EXPECT_EQ(io::SafetensorsFile(folder / "statistics").tensors().size(), 1U);
  EXPECT_EQ(fs::status(folder / "statistics").permissions() & ~fs::perms::owner_all, fs::perms::none);
  EXPECT_THAT(failure_of([&] {
                io::write_safetensors(text, {{"x", {2}, values}}, options);
              }),
              HasSubstr("is the input"));
  EXPECT_EQ(read_file(text), "private");
}

}  // namespace
}  // namespace mxq::test
