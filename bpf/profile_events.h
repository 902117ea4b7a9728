// The profiler's ring buffer. It exists only while a profile can be recorded.
#pragma once

#include "common.h"

const volatile bool has_profiler __weak = 0;

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 16 << 20);
} profile_events SEC(".maps") __weak;
