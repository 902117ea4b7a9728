#pragma once

#include <functional>
#include <span>

// One launch of NCCL's kernel, as a step of the stand-in's GPU. `function_ids` is NCCL's ncclDevFuncRowToId.
std::function<bool()> NcclKernel(std::span<const char> arguments, std::span<const int> function_ids);
