// The three functions of libstdc++ that the library calls. Its own would bring the whole C++ runtime into the job,
// and with it the need for a recent glibc.
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <mutex>

// NOLINTBEGIN(bugprone-reserved-identifier)
namespace std {

chrono::steady_clock::time_point chrono::steady_clock::now() noexcept {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time_point(seconds(time.tv_sec) + nanoseconds(time.tv_nsec));
}

// Called if locking a std::mutex fails, which glibc's plain mutex never does.
void __throw_system_error(int /*error*/) { abort(); }

void __glibcxx_assert_fail(const char* /*file*/, int /*line*/, const char* /*function*/,
                           const char* /*condition*/) noexcept {
  abort();
}

}  // namespace std
// NOLINTEND(bugprone-reserved-identifier)
