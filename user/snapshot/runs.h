// A column of whole numbers, as runs in which each number is an earlier one plus a step. That stores once what repeats
// from thread to thread, from rank to rank or from inspection to inspection, and keeps what differs short.
#pragma once

#include <rapidjson/document.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/json_writer.h"

namespace torchbpf {

void WriteRuns(const std::vector<uint64_t>& numbers, JsonWriter& json);

// Nothing unless they are runs of exactly `count` numbers.
std::optional<std::vector<uint64_t>> ReadRuns(const rapidjson::Value& runs, size_t count);

}  // namespace torchbpf
