// What the probe on NCCL's functions is told, and what it sends. Both sides compile this file.
#pragma once

#include "torchbpf/records.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): also compiled as C.

enum { MAX_LAUNCH_COUNTERS = 5 };

// What user space tells the NCCL probe about the function that it is attached to.
union nccl_cookie {
  __u64 value;
  struct {
    __u32 counters_offset;  // Of the launch counters in a communicator.
    __u8 counters;
    __u8 function;
    __u8 communicator;  // Which argument it is. CALL_ARGUMENTS for none.
  } fields;
};

// A call into NCCL. User space knows which argument is which.
struct nccl_record {
  __u32 function;
  __u32 counted;   // Whether `launched` could be read.
  __u64 launched;  // The communicator's collectives before this call.
  __u64 arguments[CALL_ARGUMENTS];
};

// NOLINTEND(modernize-avoid-c-arrays)

TORCHBPF_ASSERT_SIZE(nccl_record, 80);
