// Recognises a thread that keeps finding the same file taken or missing, or keeps getting the same error. Such a loop
// never blocks for long, so no inspection of the thread's state can show it.
#pragma once

#include "common.h"

enum { ENOENT = 2, EIO = 5, EAGAIN = 11, EACCES = 13, EEXIST = 17, ENFILE = 23, EMFILE = 24, ENOSPC = 28, EROFS = 30 };
enum { ENOLCK = 37, ENOSYS = 38, EOPNOTSUPP = 95, ESTALE = 116, EDQUOT = 122 };
enum { BUSY_LOOP_NS = 100000000 };
enum { O_EXCL = 0200, LOCK_NB = 4, F_SETLK = 6, F_OFD_SETLK = 37, AT_FDCWD = -100 };

struct syscall {
  long nr;
  __u64 first, second, third, fourth;
  long result;
};

// A syscall's bearing on a file poll. `check` is FILE_CHECK_NONE for most.
struct file_event {
  enum file_check check;
  bool taken;
  bool acquired;
  __u64 subject;  // A path; a descriptor for FILE_CHECK_LOCK_FAILED; an error's number for FILE_CHECK_ERROR.
};

static __always_inline struct file_event exists_event(__u64 path, long result) {
  if (result == -ENOENT) return (struct file_event){FILE_CHECK_MISSING, 1, 0, path};
  return (struct file_event){FILE_CHECK_EXISTS, result == 0, 0, path};
}

static __always_inline struct file_event create_event(enum file_check check, __u64 path, long result) {
  return (struct file_event){check, result == -EEXIST, result >= 0, path};
}

static __always_inline struct file_event error_event(long result) {
  return (struct file_event){FILE_CHECK_ERROR, 1, 0, -result};
}

// Healthy programs get many other errors in every round.
static __always_inline bool is_lasting_error(long result) {
  return result == -EIO || result == -ENFILE || result == -EMFILE || result == -ENOSPC || result == -EROFS ||
         result == -ENOLCK || result == -ESTALE || result == -EDQUOT;
}

static __always_inline struct file_event lock_event(__u64 fd, long result) {
  if (result == -ENOSYS || result == -EOPNOTSUPP) return error_event(result);
  return (struct file_event){FILE_CHECK_LOCK_FAILED, result == -EAGAIN || result == -EACCES, result == 0, fd};
}

static __always_inline struct file_event file_event_of(const struct syscall* call) {
  const struct file_event none = {FILE_CHECK_NONE, 0, 0, 0};
  const __u64 first = call->first;
  const __u64 second = call->second;
  const __u64 third = call->third;
  const long result = call->result;
  if (is_lasting_error(result)) return error_event(result);
  switch (call->nr) {
    case NR_STAT:
    case NR_LSTAT:
    case NR_ACCESS:
      return exists_event(first, result);
    case NR_NEWFSTATAT:
    case NR_FACCESSAT:
    case NR_FACCESSAT2:
    case NR_STATX:
      return exists_event(second, result);
    case NR_MKDIR:  // Programs make sure of a folder by letting this fail, so it says no more than a stat.
      return create_event(FILE_CHECK_EXISTS, first, result);
    case NR_MKDIRAT:
      return create_event(FILE_CHECK_EXISTS, second, result);
    case NR_OPEN:
      return second & O_EXCL ? create_event(FILE_CHECK_CREATE_FAILED, first, result) : none;
    case NR_OPENAT:
      return third & O_EXCL ? create_event(FILE_CHECK_CREATE_FAILED, second, result) : none;
    case NR_LINK:
    case NR_SYMLINK:
      return create_event(FILE_CHECK_CREATE_FAILED, second, result);
    case NR_SYMLINKAT:
      return create_event(FILE_CHECK_CREATE_FAILED, third, result);
    case NR_LINKAT:
      return create_event(FILE_CHECK_CREATE_FAILED, call->fourth, result);
    case NR_UTIMENSAT:  // A thread that keeps a lock file fresh is its holder.
      return (struct file_event){FILE_CHECK_EXISTS, 0, result == 0, 0};
    case NR_FLOCK:
      return second & LOCK_NB ? lock_event(first, result) : none;
    case NR_FCNTL:
      return (__u32)second == F_SETLK || (__u32)second == F_OFD_SETLK ? lock_event(first, result) : none;
    default:
      return none;
  }
}

static __always_inline __s32 folder_of(const struct syscall* call) {
  switch (call->nr) {
    case NR_NEWFSTATAT:
    case NR_FACCESSAT:
    case NR_FACCESSAT2:
    case NR_STATX:
    case NR_MKDIRAT:
    case NR_OPENAT:
      return (__s32)call->first;
    case NR_SYMLINKAT:
      return (__s32)call->second;
    case NR_LINKAT:
      return (__s32)call->third;
    default:
      return AT_FDCWD;
  }
}

static __always_inline struct file* current_file(__u32 fd) {
  struct task_struct* task = current_task();
  struct fdtable* table = BPF_CORE_READ(task, files, fdt);
  void* file = NULL;
  if (fd < BPF_CORE_READ(table, max_fds)) bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(table, fd) + fd);
  return file;
}

// Without branches, so that the verifier has one path to follow.
static __always_inline __u32 mentions_lock(const char* path) {
  const __u64 lock = 'l' << 24 | 'o' << 16 | 'c' << 8 | 'k';
  __u32 window = 0;
  __u64 found = 0;
  for (int i = 0; i < POLLED_PATH_SIZE; ++i) {
    window = window << 8 | (__u8)path[i] | 0x20;
    __u64 difference = (window ^ lock) - 1;
    asm volatile("" : "+r"(difference));
    found |= difference;
  }
  return found >> 63;
}

static __always_inline void record_file_event(struct thread_history* history, const struct file_event* event,
                                              __s32 folder, __u64 site) {
  struct file_poll* poll = &history->poll;
  if (event->acquired) {
    poll->check = FILE_CHECK_NONE;
    return;
  }

  union {
    char text[POLLED_PATH_SIZE];
    __u64 words[POLLED_PATH_SIZE / 8];
  } path = {};
  __u64 inode = 0;
  __u32 device = folder;
  if (event->check == FILE_CHECK_LOCK_FAILED) {
    struct file* file = current_file(event->subject);
    inode = BPF_CORE_READ(file, f_inode, i_ino);
    device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
    bpf_probe_read_kernel_str(path.text, sizeof path, BPF_CORE_READ(file, f_path.dentry, d_name.name));
  } else if (event->check == FILE_CHECK_ERROR) {
    inode = event->subject;
  } else {
    bpf_probe_read_user_str(path.text, sizeof path, (const void*)event->subject);
  }
  if (path.text[0] == 0 && event->check != FILE_CHECK_ERROR) return;  // An fstat.
  __u64 hash = inode;
#pragma unroll
  for (__u32 i = 0; i < POLLED_PATH_SIZE / 8; ++i) hash = (hash ^ path.words[i] ^ (hash >> 29)) * 0x100000001b3ULL;

  const bool same = poll->check != FILE_CHECK_NONE && poll->hash == hash;
  if (!event->taken || (same && (poll->check == FILE_CHECK_MISSING) != (event->check == FILE_CHECK_MISSING))) {
    if (same) poll->check = FILE_CHECK_NONE;
    return;
  }
  const __u64 now = bpf_ktime_get_ns();
  const __u64 sleeps = history->sleeps - poll->sleeps_at_last;
  const bool lapsed =
      poll->check == FILE_CHECK_NONE || sleeps > 1 || (sleeps == 0 && now - poll->last_ns > BUSY_LOOP_NS);
  if (!same || sleeps > 1) {
    // One round of a loop may touch several files. The likeliest lock keeps the slot for as long as it recurs.
    const __u32 rank = 2 * event->check + mentions_lock(path.text);
    if (!lapsed && rank <= poll->rank) return;
    *poll = (struct file_poll){.hash = hash, .first_ns = now, .inode = inode, .device = device, .rank = rank};
    __builtin_memcpy(poll->path, path.text, sizeof path);
  }
  // The call that fails is the one that will succeed. Where two are alike, that could be either.
  if (event->check == poll->check && site != history->sites.check) history->sites.check = 0;
  if (event->check > poll->check) {
    poll->check = event->check;
    history->sites.check = site;
  }
  poll->last_ns = now;
  poll->sleeps_at_last = history->sleeps;
  ++poll->count;
}
