// Runs the CUDA tests. Exits with 77, CTest's code for a skipped test, if some tests needed a GPU and there is none.
#include <cuda_runtime_api.h>

#include "support.hpp"

namespace {

bool lacks_gpu = false;

/// Makes a failed ASSERT end the test even inside a helper, which would otherwise go on through thousands of cases.
class EndTestOnFatalFailure : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    // GoogleTest reports an uncaught exception without a file, after the test has already ended.
    if (result.fatally_failed() && result.file_name() != nullptr) throw testing::AssertionException(result);
  }
};

}  // namespace

// The linker's --wrap routes the calls of cublasLtGetVersion() here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" std::size_t __real_cublasLtGetVersion();
extern "C" std::size_t __wrap_cublasLtGetVersion() {
  return test::pretended_blas_version != 0 ? test::pretended_blas_version : __real_cublasLtGetVersion();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

void test::Cuda::SetUp() {
  cudaDeviceProp device{};
  const cudaError_t status = cudaGetDeviceProperties(&device, 0);
  if (status == cudaSuccess && device.major >= 8) return;
  lacks_gpu = true;
  GTEST_SKIP() << "no GPU of compute capability 8.0 or later (" << cudaGetErrorString(status) << ")";
}

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  tests.listeners().Append(new EndTestOnFatalFailure);
  if (RUN_ALL_TESTS() != 0 || tests.test_to_run_count() == 0) return 1;
  return lacks_gpu ? 77 : 0;
}
