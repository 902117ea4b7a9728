// Spends its time where Arm has no unwind rules: in the vDSO and in PLT stubs, inside a signal handler that has
// interrupted a leaf function. The two callers of Spin differ in nothing but their return addresses.
// marks: 1
#include <sys/time.h>

#include <array>
#include <csignal>
#include <cstring>
#include <ctime>

#include "hang.h"

volatile int never = 0;

[[gnu::noipa]] void Spin() {
  std::array<char, 300> room{};
  timespec now{};
  for (int i = 0; i < 1000; ++i) {
    clock_gettime(CLOCK_MONOTONIC, &now);
    room.at(std::strlen(room.data()) + 1) = static_cast<char>(now.tv_nsec);
  }
}

[[gnu::noipa]] int Left() { return Spin(), never; }
[[gnu::noipa]] int Right() { return Spin(), never; }

void Handler(int /*number*/) {
  HANG_STEADY();
  while (Left() + Right() == 0) {
  }
}

[[gnu::noipa]] void Leaf() {
  while (never == 0) {
  }
}

[[gnu::noipa]] int Outer() { return Leaf(), never; }

int main() {
  std::signal(SIGVTALRM, Handler);
  const itimerval once{.it_value = {.tv_usec = 200'000}};
  setitimer(ITIMER_VIRTUAL, &once, nullptr);
  return Outer() + never;
}
