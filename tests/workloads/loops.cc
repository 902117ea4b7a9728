// Small loads for the benchmarks. Each prints `step_ms N` once a second, for ever.
// usage: loops getppid | ping-pong | threads COUNT
#include <semaphore.h>
#include <unistd.h>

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

}  // namespace

int main(int count, char** arguments) {
  const std::string load = count > 1 ? arguments[1] : "";
  sem_t ping;
  sem_t pong;
  sem_init(&ping, 0, 0);
  sem_init(&pong, 0, 0);
  if (load == "getppid") ReportSteps(getppid);
  if (load == "threads" && count > 2) {
    for (int i = std::atoi(arguments[2]); i > 1; --i) std::thread(sem_wait, &ping).detach();
    ReportSteps([] { usleep(10'000); });
  }
  if (load != "ping-pong") return 2;
  std::thread([&] {
    while (sem_wait(&ping) == 0) sem_post(&pong);
  }).detach();
  ReportSteps([&] {
    sem_post(&ping);
    sem_wait(&pong);
  });
}
