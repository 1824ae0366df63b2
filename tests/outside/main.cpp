// mxq_check, the program behind `./run check`: compares mxq with the recorded results of other implementations.
#include <cstdio>
#include <exception>
#include <filesystem>

#include "comparisons.hpp"

namespace outside {
namespace {

void compare_recipes(Report& report, DataFile& file) {
  compare_roundings(report, file);
  compare_training_recipes(report, file);
}

constexpr struct {
  const char* name;
  void (*compare)(Report&, DataFile&);
} data_files[] = {
    {"outside/decode.safetensors", compare_decode},
    {"outside/encode.safetensors", compare_encode_with_ml_dtypes},
    {"outside/fp8_scaled.safetensors", compare_scaled_fp8},
    {"outside/mx_blocks.safetensors", compare_mx_blocks},
    {"outside/mxint8.safetensors", compare_mxint8},
    {"outside/numbers.safetensors", compare_numbers},
    {"outside/nvfp4.safetensors", compare_nvfp4},
    {"outside/one_level.safetensors", compare_one_level_scales},
    {"outside/products.safetensors", compare_gemm},
    {"outside/swizzle.safetensors", compare_swizzle_with_torchao},
    {"collected/encode.safetensors", compare_encode_with_cuda},
    {"collected/ggml_blocks.safetensors", compare_ggml_blocks},
    {"collected/mx_blocks.safetensors", compare_collected_mx_blocks},
    {"collected/mx_special.safetensors", compare_special_blocks},
    {"collected/mxint4.safetensors", compare_mxint4},
    {"collected/mxint8.safetensors", compare_collected_mxint8},
    {"collected/recipes.safetensors", compare_recipes},
    {"collected/swizzle.safetensors", compare_collected_swizzles},
};

Report compare_all(const std::filesystem::path& folder) {
  Report report;
  for (const auto& [name, compare] : data_files) {
    const std::string prefix = std::string(name) + ": ";
    try {
      DataFile file(folder / name);
      compare(report, file);
      for (const std::string& tensor : file.unread()) report.require(false, prefix + tensor + " was not compared");
    } catch (const std::exception& error) {
      report.require(false, prefix + error.what());
    }
  }
  return report;
}

}  // namespace
}  // namespace outside

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fprintf(stderr, "Usage: mxq_check [FOLDER]    FOLDER holds outside/ and collected/; the default is %s\n",
                 MXQ_TEST_DATA_DIR);
    return 2;
  }
  const outside::Report report = outside::compare_all(argc == 2 ? argv[1] : MXQ_TEST_DATA_DIR);
  report.print();
  // make_values.py records no results of torchao 0.18 for these cases, so the table cannot count them.
  std::printf(
      "\nNot recorded: torchao 0.18 on rceil's thresholds and under scale byte 0, where it is known to differ from "
      "mxq.\n"
      "tests/data/README.md says where each result comes from.\n\n%s\n",
      report.passed() ? "PASSED: no difference other than those by design." : "FAILED: see the failures above.");
  return report.passed() ? 0 : 1;
}
