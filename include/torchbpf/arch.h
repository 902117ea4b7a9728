// All that torchbpf knows of the processor is in the header that this picks. BPF and user space both compile it.
#pragma once

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "torchbpf/x86_64.h"
#elif defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#include "torchbpf/aarch64.h"
#else
#error "torchbpf knows only x86-64 and aarch64. docs/development.md says what another processor needs."
#endif
