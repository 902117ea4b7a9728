// Fills a Snapshot from the tree of its file. Format 1 has a JSON object for each record, and format 2 a column for
// each field.
#pragma once

#include <rapidjson/document.h>

#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr int kMaxRanks = 1 << 20;

// Throws std::runtime_error, as does ReadFields.
void Require(bool condition, absl::string_view problem);

// Null if it is missing or null, or `object` is none.
const rapidjson::Value* FieldOf(const rapidjson::Value& object, const char* name);

// `spent` is the memory that the tree takes, which counts towards kMaxSnapshotMemory.
Snapshot ReadFields(const rapidjson::Value& file, size_t spent);

}  // namespace torchbpf
