// Small loads for the benchmarks. Each prints `step_ms N` once a second, for ever.
// With `best`, it prints the nanoseconds of a step in the fastest of many short batches, and ends.
// usage: loops threads COUNT | best getppid | best pipe
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

[[noreturn]] void ReportSteps(const std::function<void()>& step) {
  constexpr int kBatch = 100;
  while (true) {
    const Clock::time_point start = Clock::now();
    double steps = 0;
    for (; Clock::now() - start < std::chrono::seconds(1); steps += kBatch) {
      for (int i = 0; i < kBatch; ++i) step();
    }
    std::printf("step_ms %.9f\n", std::chrono::duration<double, std::milli>(Clock::now() - start).count() / steps);
    std::fflush(stdout);
  }
}

int ReportBest(const std::function<void()>& step) {
  constexpr int kBatch = 500;
  Clock::duration best = Clock::duration::max();
  for (const Clock::time_point end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kBatch; ++i) step();
    best = std::min(best, Clock::now() - start);
  }
  std::printf("%f\n", std::chrono::duration<double, std::nano>(best).count() / kBatch);
  return 0;
}

int PipePingPong() {
  std::array<int, 2> ping{};
  std::array<int, 2> pong{};
  char byte = 0;
  if (pipe(ping.data()) != 0 || pipe(pong.data()) != 0) return 2;
  if (fork() == 0) {
    close(ping[1]);
    while (read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1) {
    }
    return 0;
  }
  return ReportBest([&] {
    if (write(ping[1], &byte, 1) != 1 || read(pong[0], &byte, 1) != 1) std::abort();
  });
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const std::string what = arguments[2];
  if (std::string(arguments[1]) == "best") return what == "pipe" ? PipePingPong() : ReportBest(getppid);
  static sem_t never;
  sem_init(&never, 0, 0);
  for (int i = std::stoi(what); i > 1; --i) std::thread(sem_wait, &never).detach();
  ReportSteps([] { usleep(10'000); });
}
