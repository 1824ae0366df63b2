// ThreadPool, alone and under the ops. CI also runs this file under ThreadSanitizer.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <thread>
#include <vector>

#include <mxq/mxq.hpp>
#include <mxq/threads.hpp>

namespace mxq::test {
namespace {

using namespace std::chrono_literals;

/// Returns whether `is_done` became true within a minute.
template <class Condition>
bool wait_until(const Condition& is_done) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!is_done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  return is_done();
}

/// The counters are not atomic, so that ThreadSanitizer reports a task that is not ordered with its caller.
bool runs_each_once(ThreadPool& pool, std::size_t count) {
  std::vector<int> runs(count);
  pool.run(count, [&](std::size_t index) { ++runs[index]; });
  return runs == std::vector<int>(count, 1);
}

TEST(ThreadPool, RunsEachIndexOnce) {
  for (const std::size_t threads : {1U, 2U, 5U}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.size(), threads);
    EXPECT_EQ(pool.context().threads, threads);
    for (std::size_t call = 0; call < 600; ++call) {
      ASSERT_TRUE(runs_each_once(pool, call % 100 == 99 ? 1000 : call % 7));
      if (call % 150 == 0) std::this_thread::sleep_for(2ms);  // Long enough for the threads to fall asleep.
    }
  }
  EXPECT_EQ(ThreadPool().size(), std::max(std::thread::hardware_concurrency(), 1U));
  EXPECT_THROW(ThreadPool(0), std::invalid_argument);
  EXPECT_THROW(ThreadPool(-1), std::invalid_argument);
}

TEST(ThreadPool, WakesAllItsThreads) {
  ThreadPool pool(4);
  std::this_thread::sleep_for(5ms);
  std::atomic<int> arrived{0};
  pool.run(4, [&](std::size_t /*index*/) {
    ++arrived;
    EXPECT_TRUE(wait_until([&] { return arrived == 4; }));
  });
}

TEST(ThreadPool, OtherThreadsDoTheWorkBehindALongTask) {
  ThreadPool pool(2);
  for (const std::size_t long_task : {0U, 1U, 7U}) {
    std::atomic<int> done{0};
    pool.run(50, [&](std::size_t index) {
      if (index == long_task) {
        EXPECT_TRUE(wait_until([&] { return done == 49; }));
      }
      ++done;
    });
  }
}

TEST(ThreadPool, IdleThreadsUseNoCpu) {
  ThreadPool pool(4);
  ASSERT_TRUE(runs_each_once(pool, 4));
  EXPECT_TRUE(wait_until([] {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(50ms);
    return std::clock() - before < CLOCKS_PER_SEC / 200;
  }));
}

TEST(ThreadPool, RethrowsAfterEveryRunningTaskHasEnded) {
  ThreadPool pool(3);
  for (std::size_t thrower = 0; thrower < 40; ++thrower) {
    std::atomic<int> running{0};
    const auto task = [&](std::size_t index) {
      if (index == thrower % 8 || index == 7) throw std::range_error("a task failed");
      ++running;
      std::this_thread::sleep_for(100us);
      --running;
    };
    EXPECT_THROW(pool.run(8, task), std::range_error);
    EXPECT_EQ(running, 0);
    EXPECT_TRUE(runs_each_once(pool, 8));
  }
}

TEST(ThreadPool, TasksMayUseThePool) {
  ThreadPool pool(4);
  for (std::size_t call = 0; call < 100; ++call) {
    pool.run(2 + call % 4, [&](std::size_t /*outer*/) {
      pool.run(3, [&](std::size_t /*inner*/) { EXPECT_TRUE(runs_each_once(pool, 5)); });
    });
  }
  const auto throw_within = [&](std::size_t /*outer*/) {
    pool.run(3, [](std::size_t /*inner*/) { throw std::range_error("a task failed"); });
  };
  EXPECT_THROW(pool.run(2, throw_within), std::range_error);
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (std::size_t call = 0; call < 300; ++call) EXPECT_TRUE(runs_each_once(pool, call % 6));
    });
  }
  for (std::thread& caller : callers) caller.join();
}

std::vector<float> irregular_values(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i * 2654435761U % 4093) / 1021 - 2;
  return values;
}

/// The sizes are large enough for the tasks to take ranges from each other.
TEST(ThreadPool, GivesTheOpsTheResultsOfOneThread) {
  const std::vector<float> values = irregular_values(4096 * 520);
  const auto results = [&](const Context& context) {
    const auto pair = quantize_both<MXFP4>(view(values, 4096, 520), {}, context);
    const auto tall = quantize<MXFP4>(view(values.data(), 16384, 96), {}, context);
    std::vector<float> all(values.size() + 4096 + 2 * 96);
    dequantize(pair.columnwise, view(all.data(), 520, 4096), {}, context);
    gemm_nt(view(values.data(), 1, 520), pair.rowwise, view(&all[values.size()], 1, 4096), {}, context);
    gemm_nn(view(values.data(), 2, 16384), tall, view(&all[values.size() + 4096], 2, 96), {}, context);
    return all;
  };
  const std::vector<float> expected = results({});
  for (const int threads : {2, 3}) {
    ThreadPool pool(threads);
    EXPECT_TRUE(results(pool.context()) == expected) << threads << " threads";
  }
}

/// The first task runs alone, as if every other thread were stuck. It must then do all the work.
TEST(Balancing, ATaskTakesOverTheRangesOfLateTasks) {
  const std::vector<float> values = irregular_values(4096 * 1024);
  const auto expected = quantize<MXFP4>(view(values, 4096, 1024));
  QuantizedMatrix<MXFP4> found(4096, 1024);
  const auto first_alone = [&](std::size_t count, Task task) {
    task(0);
    EXPECT_TRUE(std::equal(found.elements().data(), found.elements().data() + found.elements().size(),
                           expected.elements().data()));
    for (std::size_t index = 1; index < count; ++index) task(index);
  };
  quantize_into(view(values, 4096, 1024), found, {}, {.threads = 2, .parallel_for = first_alone});
}

TEST(Balancing, AttentionValuesAreSplitAlongK) {
  const std::vector<float> values = irregular_values(8192 * 128);
  const auto cache = quantize<MXFP4>(view(values, 8192, 128));
  std::vector<float> y(128);
  std::size_t tasks = 1;
  const auto count_tasks = [&](std::size_t count, Task task) {
    tasks = count;
    for (std::size_t index = 0; index < count; ++index) task(index);
  };
  gemm_nn(view(values.data(), 1, 8192), cache, view(y, 1, 128), {}, {.threads = 4, .parallel_for = count_tasks});
  EXPECT_EQ(tasks, 4U);
}

}  // namespace
}  // namespace mxq::test
