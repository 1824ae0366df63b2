// Run mxq on your own threads. mxq::ThreadPool from <mxq/threads.hpp>, and mxq::openmp() from <mxq/openmp.hpp>, give
// such a Context ready-made.
#include <cstdio>
#include <thread>
#include <vector>

#include <mxq/mxq.hpp>

int main() {
  // A real program would hand task(0) to task(count - 1) to its pool, and wait for them.
  const mxq::Context context{.threads = 4, .parallel_for = [](std::size_t count, mxq::Task task) {
                               std::vector<std::thread> workers;
                               for (std::size_t i = 1; i < count; ++i) workers.emplace_back(task, i);
                               task(0);
                               for (std::thread& worker : workers) worker.join();
                             }};

  std::vector<float> values(1024 * 1024, 0.3F);
  const auto matrix = mxq::view(values, 1024, 1024);
  mxq::fake_quantize<mxq::MXFP4>(matrix, matrix, {}, context);
  std::printf("0.3 became %g, on %s\n", values.back(), mxq::isa_name(context.isa));
  return values.back() == 0.25F ? 0 : 1;
}
