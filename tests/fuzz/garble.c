// Preloaded into a sanitized torchbpf, this changes words of what it reads from a job. The readers of Gloo, NCCL,
// autograd, glibc and CPython then meet real structures that have gone wrong. GARBLE is the seed.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static uint64_t next(void) {
  static uint64_t state;
  if (state == 0) state = strtoull(getenv("GARBLE"), NULL, 10) * 0x9e3779b97f4a7c15 + 1;
  state ^= state << 13;
  state ^= state >> 7;
  return state ^= state << 17;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec* local, unsigned long locals, const struct iovec* remote,
                         unsigned long remotes, unsigned long flags) {
  static uint64_t one_in;
  if (one_in == 0) one_in = 16 << next() % 6;
  const ssize_t size = syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
  char* bytes = local->iov_base;
  const uint64_t words = size > 0 ? size / 8 : 0;
  for (uint64_t index = next() % one_in; index < words; index += 1 + next() % (2 * one_in)) {
    uint64_t word = 0;
    memcpy(&word, bytes + 8 * index, 8);
    const uint64_t own = (uintptr_t)remote->iov_base + 8 * index;
    const uint64_t choices[] = {0,
                                ~0ULL,
                                word + 1,
                                word + 8,
                                word ^ 1ULL << next() % 64,
                                next() >> next() % 64,
                                own - 8 * (next() % 8),
                                word | 0x7fffffff};
    memcpy(bytes + 8 * index, &choices[next() % 8], 8);
  }
  return size;
}
