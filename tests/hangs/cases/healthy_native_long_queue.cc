// Sixty threads queue for one mutex and each keeps it for half a second. The last ones sleep far past the threshold
// without once waking, but the mutex keeps changing hands. Beside them, a pool is idle and a spin lock is contended.
// expect: healthy
// marks: 1
#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex device_mutex, pool_mutex;
std::condition_variable work;
pthread_spinlock_t counter_lock;

void UseDevice() {
  const std::lock_guard lock(device_mutex);
  usleep(500'000);
}

void Idle() {
  for (std::unique_lock lock(pool_mutex);;) work.wait(lock);
}

void Tally() {
  for (;;) {
    pthread_spin_lock(&counter_lock);
    usleep(1000);
    pthread_spin_unlock(&counter_lock);
    usleep(300);
  }
}

int main() {
  pthread_spin_init(&counter_lock, 0);
  for (int i = 0; i < 60; ++i) std::thread(UseDevice).detach();
  for (int i = 0; i < 2; ++i) std::thread(Tally).detach();
  std::thread pool(Idle);
  // The one that gave the pool its work has long gone.
  std::thread([] {
    for (int i = 0; i < 10 && usleep(5000) == 0; ++i) work.notify_one();
  }).join();
  HANG_STEADY();
  pool.join();
}
