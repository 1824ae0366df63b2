// Wrong usage, bad input, a full disk, a kill, and the memory limit.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "program/shell.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Safety : public Program {
 protected:
  Safety() { folder.put("in/model.safetensors", safetensors_bytes({{"a.weight", "F32", {256, 256}, f32({1, 2, 3})}})); }

  /// Writes a matrix of zeros as a sparse file, which takes no disk space.
  void put_sparse(const std::string& name, std::size_t rows, std::size_t cols) const {
    const std::string header = with_header(io::detail::join(
        {R"({"w":{"dtype":"F32","shape":)", io::Shape{rows, cols}, R"(,"data_offsets":[0,)", rows * cols * 4, "]}}"}));
    fs::resize_file(folder.put(name, header), header.size() + rows * cols * 4);
  }

  /// The program's peak resident memory, in MiB.
  [[nodiscard]] long peak_memory(const std::string& arguments) const {
    const std::string line = "cd '" + folder.path().native() + "' && exec '" MXQ_PROGRAM "' >/dev/null " + arguments;
    const pid_t child = ::fork();
    if (child == 0) {
      ::execl("/bin/sh", "sh", "-c", line.c_str(), nullptr);
      ::_exit(127);
    }
    int status = -1;
    rusage usage = {};
    EXPECT_EQ(::wait4(child, &status, 0, &usage), child);
    EXPECT_EQ(status, 0) << arguments;
    return usage.ru_maxrss / 1024;
  }

  void expect_little_memory(const std::string& name) const {
    if (MXQ_SANITIZED == 1) GTEST_SKIP() << "a sanitizer takes memory of its own";
    for (const char* const format : {"mxfp4", "nvfp4", "fp8_tile"})
      EXPECT_LT(peak_memory(io::detail::join({"quantize ", name, " -o ", format, " --format ", format})), 24) << format;
  }
};

TEST_F(Safety, WrongUsageIsExitCodeTwo) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "Examples:"},
      {"frobnicate", "frobnicate"},
      {"report", "MODEL is required"},
      {"report in --format fp5", "is not one of mxfp8_e4m3"},
      {"report in --axis 0", "is not one of -1, -2"},
      {"report in --threads 0", "--threads"},
      {"report in --include '('", "not a regular expression"},
      {"report in --format nvfp4 --scale-rule even", "only to MX formats"},
      {"quantize in --format mxfp4", "--output is required"},
      {"quantize in -o '' --format mxfp4", "--output"},
      {"quantize in -o out --format mxfp4 --format nvfp4", "--format is given more than once"},
      {"quantize in -o out --form mxfp4", "--form was not expected"},
      {"quantize in more -o out --format mxfp4", "\"more\" was not expected"},
      {"quantize in --format mxfp4 -o", "-o needs a value"},
      {"quantize in -o out --format mxfp4 --shard-size 5XB", "is not a size"},
      {"quantize in -o out --format nvfp4 --activations static", "needs --data"},
      {"quantize in -o out --format nvfp4 --data text --calibration stats", "does not go with"},
      {"quantize in -o out --format nvfp4 --data text --bits five", "is not a positive number"},
      {"quantize in -o out --format mxint8 --layout compressed-tensors", "does not store mxint8"},
      {"quantize in -o out --format mxfp4 --layout compressed-tensors --axis -2", "last axis"},
      {"vectors --format mxfp4 -o out.gguf", "not GGUF"},
  };
  for (const auto& [arguments, cause] : cases) expect_failure(2, arguments, cause);
  EXPECT_THAT(succeed("quantize --help"), AllOf(HasSubstr("--requantize"), HasSubstr("Examples:")));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("in"));
}

TEST_F(Safety, FailuresAreExitCodeOneAndWriteNothing) {
  const std::string input = read_file(folder / "in/model.safetensors");
  folder.put("cut.safetensors", input.substr(0, 1000));
  folder.put("q4.gguf", gguf_bytes({}, {gguf_tensor("b", {1, 32}, 2, 0)}, std::string(18, 'x')));
  expect_failure(1, "inspect missing", "missing: cannot open");
  expect_failure(1, "dequantize cut.safetensors -o out", "cut.safetensors: is cut off");
  expect_failure(1, "dequantize q4.gguf -o out", "q4_0");
  expect_failure(1, "quantize in -o out --format mxfp4 --include typo", "does not match --include (1)");
  expect_failure(1, "quantize in -o in --format mxfp4 --force", "is the input");
  expect_failure(1, "dequantize in -o in/model.safetensors --force", "is the input");
  expect_failure(1, "dequantize in -o cut.safetensors", "--force");
  expect_failure(1, "dequantize in -o . --force", "is the input, or holds it");
  EXPECT_THAT(shell("mkdir here && cd here && \"$MXQ\" dequantize ../in -o . --force; rmdir ../here").err,
              HasSubstr("current folder"));
  EXPECT_THAT(names_in(folder.path()), ElementsAre("cut.safetensors", "in", "q4.gguf"));
  EXPECT_EQ(read_file(folder / "in/model.safetensors"), input);
}

TEST_F(Safety, NamesCannotControlTheTerminal) {
  folder.put("evil.safetensors",
             safetensors_bytes({{R"(a\u001b[2J\u009b)", "F32", {2, 32}}, {R"(b\u001b)", "F32", {2}}}));
  for (const std::string command :
       {"inspect", "inspect --json", "report", "report --json", "quantize -o out --format mxfp4"}) {
    EXPECT_THAT(succeed(command + " evil.safetensors"),
                AllOf(HasSubstr("1b"), Not(HasSubstr("\x1b")), Not(HasSubstr("\x9b"))));
  }
}

TEST_F(Safety, RawTensorsOfAQuantizedModelAreListedButNotRewritten) {
  succeed("quantize in -o out --format mxfp4");
  EXPECT_THAT(succeed("inspect out --convention none"), HasSubstr("a.weight.scales"));
  expect_failure(1, "dequantize out -o plain --convention none", "lose their meaning");
}

TEST_F(Safety, OnlyATerminalGetsAProgressBar) {
  EXPECT_EQ(mxq("quantize in -o out --format mxfp4").err, "");
  const io::detail::os::File terminal(::posix_openpt(O_RDWR | O_NOCTTY));
  if (terminal.get() < 0 || ::grantpt(terminal.get()) != 0 || ::unlockpt(terminal.get()) != 0)
    GTEST_SKIP() << "no terminal";
  succeed(std::string("quantize in -o out --format mxfp4 --force 2>") + ::ptsname(terminal.get()));
  std::string shown;
  for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1;) shown += letter;
  EXPECT_THAT(shown, HasSubstr("###] 100%"));
}

TEST_F(Safety, AFullDiskKeepsTheEarlierOutput) {
  succeed("quantize in -o out --format mxfp4");
  const std::string earlier = read_file(folder / "out/model.safetensors");
  const Outcome outcome = shell("ulimit -f 16; \"$MXQ\" quantize in -o out --format mxint8 --force");
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("out/model.safetensors: cannot write"));
  EXPECT_EQ(read_file(folder / "out/model.safetensors"), earlier);
  EXPECT_THAT(names_in(folder.path()), ElementsAre("in", "out"));
}

TEST_F(Safety, AKillKeepsTheEarlierOutput) {
  succeed("quantize in -o out --format mxfp4");
  const std::string earlier = read_file(folder / "out/model.safetensors");
  put_sparse("big.safetensors", 1 << 14, 1 << 14);
  for (const std::string signal : {"KILL", "TERM"}) {
    const Outcome outcome = shell(
        "\"$MXQ\" quantize big.safetensors -o out --format nvfp4 --force &\n"
        "until [ -e .out.partial/output/model.safetensors ] || ! kill -0 $!; do :; done; kill -" +
        signal + " $!; wait $!");
    EXPECT_GT(outcome.code, 128);
    EXPECT_EQ(read_file(folder / "out/model.safetensors"), earlier);
    EXPECT_EQ(fs::exists(folder / ".out.partial"), signal == "KILL");
    succeed("quantize in -o out --format mxfp4 --force");
    EXPECT_THAT(names_in(folder.path()), ElementsAre("big.safetensors", "in", "out"));
  }
}

TEST_F(Safety, MemoryDoesNotGrowWithATensor) {
  put_sparse("big.safetensors", 1 << 14, 10'000);  // The file has 625 MiB.
  expect_little_memory("big.safetensors");
}

TEST_F(Safety, ChunksAcrossTheRowsStayUnder64MiB) {
  if (MXQ_SANITIZED == 1) GTEST_SKIP() << "a sanitizer takes memory of its own";
  ASSERT_EQ(shell("\"$GENERATE\" big.safetensors 768M").code, 0);
  EXPECT_LT(peak_memory("quantize big.safetensors -o turned --format mxfp4 --axis -2"), 64);
  EXPECT_LT(peak_memory("quantize turned -o back --format nvfp4 --requantize"), 64);
}

TEST_F(Safety, ReportTakesOneLongRowInLimitedMemory) {
  if (MXQ_SANITIZED == 1) GTEST_SKIP() << "a sanitizer takes memory of its own";
  put_sparse("row.safetensors", 1, 1 << 25);
  const Outcome outcome = shell("ulimit -v 1000000; \"$MXQ\" report row.safetensors --format mxfp4");
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  put_sparse("row.safetensors", 1, 1 << 27);  // The file has 512 MiB.
  EXPECT_THAT(shell("ulimit -v 570000; \"$MXQ\" report row.safetensors").err,
              HasSubstr("not enough memory for the rows of weight \"w\""));
}

TEST_F(Safety, MemoryDoesNotGrowWithTensorsStoredOutOfOrder) {
  constexpr std::size_t count = 1000;
  constexpr std::size_t size = std::size_t{200} * 512 * sizeof(float);
  std::string entries;
  for (std::size_t i = 0; i < count; ++i) {
    entries += io::detail::join({i == 0 ? "" : ",", R"("w)", 2 * count - i, R"(":{"dtype":"F32","shape":[200,512],)",
                                 R"("data_offsets":[)", i * size, ",", (i + 1) * size, "]}"});
  }
  // An odd length leaves the floats unaligned, so that each tensor takes a buffer as well.
  const std::string header = with_header("{" + entries + (entries.size() % 2 == 0 ? "} " : "}"));
  fs::resize_file(folder.put("reversed.safetensors", header), header.size() + count * size);
  expect_little_memory("reversed.safetensors");
}

TEST_F(Safety, TheGeneratorReplacesOnlyItsOwnFiles) {
  EXPECT_EQ(shell(R"("$GENERATE" a.safetensors 64K && "$GENERATE" a.safetensors 2M)").code, 0);
  EXPECT_THAT(succeed("inspect a.safetensors"), HasSubstr("2.0 MiB"));
  EXPECT_EQ(shell("\"$GENERATE\" in/model.safetensors").code, 1);
  EXPECT_EQ(shell("\"$GENERATE\" b.safetensors 3X").code, 2);
}

}  // namespace
}  // namespace mxq::test
