// What the probe on ProcessGroupGloo::enqueue sends. Both sides compile this file.
#pragma once

#include "torchbpf/records.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): also compiled as C.

enum {
  GROUP_WORDS = 48,
  TENSOR_WORDS = 24,
  // The part of a work object in which the vector of its output tensors lies, in words.
  FIRST_OUTPUTS_WORD = 18,
  OUTPUTS_WORDS = 16,
};

// A collective as it is issued. Layouts differ by build, so the objects are copied for user space to decode.
struct collective_record {
  __u64 group;
  __u64 work_vtable;
  __u64 group_words[GROUP_WORDS];
  __u64 tensor_words[TENSOR_WORDS];  // The header of its first tensor, and none of the data.
};

// NOLINTEND(modernize-avoid-c-arrays)

TORCHBPF_ASSERT_SIZE(collective_record, 592);
