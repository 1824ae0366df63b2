// The output folder: what travels into it, and what becomes of what it held.
#include <unistd.h>

#include "program/shell.hpp"

namespace mxq::test {
namespace {

using io::detail::join;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Output : public Program {
 protected:
  Output() {
    folder.put("in/model.safetensors", weights);
    folder.put("in/config.json", R"({"model_type":"llama"})");
  }

  const std::string weights = safetensors_bytes({{"a.weight", "F32", {4, 32}, f32({1, 2, 3})}});
  const std::string quantize = "quantize in -o out --format mxfp4 --force";
};

TEST_F(Output, NothingOfAnEarlierModelStays) {
  folder.put("first/config.json", R"({"_class_name":"FluxTransformer2DModel"})");
  folder.put("first/diffusion_pytorch_model.safetensors", weights);
  for (const std::string name : {"vocab.txt", "tokenizer.model", "LICENSE", "additional_chat_templates/tools.jinja"})
    folder.put("first/" + name, "first");
  succeed("quantize first -o out --format mxfp4");
  EXPECT_THAT(names_in(folder / "out"),
              ElementsAre("LICENSE", "additional_chat_templates", "config.json", "diffusion_pytorch_model.safetensors",
                          "tokenizer.model", "vocab.txt"));
  folder.put("out/notes.txt", "mine");
  succeed(quantize);
  EXPECT_THAT(names_in(folder / "out"), ElementsAre("config.json", "model.safetensors", "notes.txt"));
}

TEST_F(Output, AUsersFileIsNeverOverwritten) {
  folder.put("in/LICENSE", "theirs");
  folder.put("out/LICENSE", "mine");
  expect_failure(1, quantize, "\"LICENSE\", which mxq did not write");
  fs::remove(folder / "out/LICENSE");
  succeed(quantize);
  succeed(quantize);
  folder.put("out/LICENSE", "edited");
  expect_failure(1, quantize, "\"LICENSE\"");
  EXPECT_EQ(read_file(folder / "out/LICENSE"), "edited");
}

TEST_F(Output, AFolderKeepsItsModeAndGroup) {
  for (const std::string mode : {"700", "2770"}) {
    ASSERT_EQ(shell("rm -rf out && mkdir -m " + mode + " out && { chgrp 12345 out || :; }").code, 0);
    const std::string before = shell("ls -dn out | awk '{print $1, $4}'").out;
    for (int run = 0; run < 2; ++run) succeed(quantize);
    EXPECT_EQ(shell("ls -dn out | awk '{print $1, $4}'").out, before);
  }
}

TEST_F(Output, AWriteProtectedFolderIsRefusedBeforeAnyChange) {
  // The superuser may write anywhere, until it gives that right up.
  const std::string user = ::geteuid() == 0 ? "setpriv --bounding-set=-dac_override " : "";
  if (shell(user + "true").code != 0) GTEST_SKIP() << "cannot give up the superuser's rights";
  succeed(quantize);
  fs::permissions(folder / "out", fs::perms::owner_read | fs::perms::owner_exec);
  for (int run = 0; run < 2; ++run) EXPECT_THAT(shell(user + "\"$MXQ\" " + quantize).err, HasSubstr("write-protected"));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("in", "out"));
  fs::permissions(folder / "out", fs::perms::owner_all);
}

TEST_F(Output, OnlyAModelsOwnFilesTravel) {
  folder.put("in/lone.safetensors", weights);
  for (const std::string name : {"wandb_config.json", "vocabulary_homework.docx", "vocab.txt", "1_Pooling/config.json"})
    folder.put("in/" + name, "{}");
  folder.put("in/modules.json", R"([{"path":""},{"path":"1_Pooling"},{"path":"../in"}])");
  succeed("quantize in/lone.safetensors -o lone --format mxfp4 --fake");
  EXPECT_THAT(names_in(folder / "lone"), ElementsAre("model.safetensors"));
  EXPECT_THAT(succeed(quantize), AllOf(HasSubstr("Not copied"), HasSubstr("vocabulary_homework.docx")));
  EXPECT_THAT(names_in(folder / "out"),
              ElementsAre("1_Pooling", "config.json", "model.safetensors", "modules.json", "vocab.txt"));
  EXPECT_THAT(names_in(folder / "out/1_Pooling"), ElementsAre("config.json"));
}

TEST_F(Output, OneShardDoesNotPassForAModel) {
  folder.put("in/model.safetensors", safetensors_bytes({{"a", "F32", {4, 32}}, {"b", "F32", {4, 32}}}));
  succeed("dequantize in -o parts --shard-size 1");
  const std::string command = "quantize parts/model-00001-of-00002.safetensors --format mxfp4 -o ";
  expect_failure(1, command + "out", "model.safetensors.index.json");
  succeed(command + "part.safetensors");
}

TEST_F(Output, ManyShardsNeedFewOpenFiles) {
  std::vector<RawTensor> tensors;
  for (std::size_t i = 0; i < 100; ++i) tensors.push_back({join({"w", i}), "F32", {1, 32}});
  folder.put("in/model.safetensors", safetensors_bytes(tensors));
  const std::string write = "\"$MXQ\" " + quantize + " --shard-size 1 && ";
  const Outcome outcome = shell("ulimit -n 32 && " + write + write + "\"$MXQ\" dequantize out -o plain");
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_EQ(names_in(folder / "out").size(), tensors.size() + 2);
}

TEST_F(Output, LetterCaseDoesNotMatter) {
  folder.put("loud/MODEL.SAFETENSORS", weights);
  succeed("quantize loud -o OUT.SAFETENSORS --format MXFP4 --layout MXQ");
  EXPECT_TRUE(fs::is_regular_file(folder / "OUT.SAFETENSORS"));
}

}  // namespace
}  // namespace mxq::test
