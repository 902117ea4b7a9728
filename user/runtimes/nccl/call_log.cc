#include "runtimes/nccl/call_log.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "runtimes/runtime.h"

namespace torchbpf::nccl {
namespace {

constexpr size_t kMaxCalls = 512;
constexpr size_t kMaxTracked = 1024;

// Each letter stands for an argument that is passed in a register or in one word of the stack:
// (n) count, (t)ype, (r)oot, (p)eer, (c)ommunicator, (s)tream, si(z)e, ran(k), co(l)or.
struct Function {
  const char* name;
  const char* operation;
  absl::string_view arguments;
  bool counted = false;  // NCCL counts it among a communicator's collectives.
};

constexpr std::array kFunctions = {
    Function{"ncclAllReduce", "all_reduce", "..nt.cs", true},
    Function{"ncclReduce", "reduce", "..nt.rcs", true},
    Function{"ncclReduceScatter", "reduce_scatter", "..nt.cs", true},
    Function{"ncclAllGather", "all_gather", "..ntcs", true},
    Function{"ncclBroadcast", "broadcast", "..ntrcs", true},
    Function{"ncclBcast", "broadcast", ".ntrcs", true},
    Function{"ncclAlltoAll", "all_to_all", "..ntcs"},
    Function{"ncclGather", "gather", "..ntrcs"},
    Function{"ncclScatter", "scatter", "..ntrcs"},
    Function{"ncclAllReduceConfig", "all_reduce", "..nt.cs", true},
    Function{"ncclReduceConfig", "reduce", "..nt.rcs", true},
    Function{"ncclReduceScatterConfig", "reduce_scatter", "..nt.cs", true},
    Function{"ncclAllGatherConfig", "all_gather", "..ntcs", true},
    Function{"ncclBroadcastConfig", "broadcast", "..ntrcs", true},
    Function{"ncclAlltoAllConfig", "all_to_all", "..ntcs"},
    Function{"ncclGatherConfig", "gather", "..ntrcs"},
    Function{"ncclScatterConfig", "scatter", "..ntrcs"},
    Function{"ncclSend", "send", ".ntpcs"},
    Function{"ncclRecv", "recv", ".ntpcs"},
    Function{"ncclGroupStart", "group_start", ""},
    Function{"ncclGroupEnd", "group_end", ""},
    Function{"ncclCommInitRank", "init", ".zk"},  // The id is a struct, which goes on the stack.
    Function{"ncclCommInitRankConfig", "init", ".zk"},
    Function{"ncclCommInitRankScalable", "init", ".zk"},
    Function{"ncclCommInitAll", "init", ".z"},
    Function{"ncclCommSplit", "split", "clk"},
    Function{"ncclCommShrink", "shrink", "c.n"},
    Function{"ncclCommAbort", "abort", "c"},
    Function{"ncclCommDestroy", "destroy", "c"},
};

std::string TypeName(uint32_t type) {
  static constexpr std::array kNames = {"int8",    "uint8",   "int32",   "uint32",   "int64",         "uint64",
                                        "float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"};
  return type < kNames.size() ? kNames.at(type) : absl::StrCat("dtype ", type);
}

NcclCall Decode(const nccl_record& record, const Function& function) {
  NcclCall call{
      .function = function.name, .tid = static_cast<int>(record.tid), .operation = {.name = function.operation}};
  for (size_t i = 0; i < function.arguments.size(); ++i) {
    const uint64_t word = record.arguments[i];
    const std::optional<int> number =
        static_cast<int>(word) >= 0 ? std::optional(static_cast<int>(word)) : std::nullopt;
    switch (function.arguments[i]) {
      case 'n':
        call.operation.count = function.arguments[0] == 'c' ? number.value_or(0) : word % (uint64_t{1} << 60);
        break;
      case 't':
        call.operation.dtype = TypeName(word);
        break;
      case 'r':
        call.operation.root = number;
        break;
      case 'p':
        call.operation.peer = number;
        break;
      case 'c':
        call.communicator = word;
        break;
      case 's':
        call.stream = word;
        break;
      case 'z':
        call.size = number;
        break;
      case 'k':
        call.rank = number;
        break;
      case 'l':
        call.color = number;
        break;
      default:
        break;
    }
  }
  return call;
}

}  // namespace

std::vector<ProbeSite> ProbeSitesOf(ProcessView& process, const Module& library) {
  const Layout* layout = LayoutOf(process, library);
  std::vector<ProbeSite> sites;
  for (size_t number = 0; number < kFunctions.size(); ++number) {
    std::optional<ProbeSite> site = SiteOf(process, library, PROBE_NCCL, kFunctions.at(number).name);
    // A linker may fold two functions into one.
    if (!site || std::ranges::count(sites, site->offset, &ProbeSite::offset) > 0) continue;
    nccl_cookie cookie{};
    cookie.fields = {.counters_offset = static_cast<uint32_t>(layout != nullptr ? layout->counters : 0),
                     .counters = static_cast<uint8_t>(layout != nullptr ? layout->counter_count : 0),
                     .function = static_cast<uint8_t>(number),
                     .communicator = static_cast<uint8_t>(
                         std::min<size_t>(kFunctions.at(number).arguments.find('c'), CALL_ARGUMENTS))};
    site->cookie = std::bit_cast<uint64_t>(cookie);
    sites.push_back(*std::move(site));
  }
  return sites;
}

// NCCL counts a collective when it launches it, which within a group is at the group's end.
void CallLog::Number(const nccl_record& record, NcclCall& call) {
  const auto [slot, is_new] = counts_.try_emplace(call.communicator);
  Count& count = slot->second;
  if (is_new && unclaimed_births_ > 0) {
    --unclaimed_births_;
    count.from_birth = true;
  }
  if (record.counted != 0 && (record.launched != count.launched || group_depths_[call.tid] == 0)) {
    count = {.launched = record.launched % (uint64_t{1} << 48)};
  }
  ++count.since;
  if (record.counted != 0 || (count.from_birth && !missed_)) {
    call.operation.sequence = static_cast<int64_t>(count.launched) + count.since;
  }
}

void CallLog::Add(const nccl_record& record) {
  if (record.function >= kFunctions.size()) return;
  const Function& function = kFunctions.at(record.function);
  NcclCall call = Decode(record, function);
  const nccl_record before = std::exchange(last_, record);
  // Some entry points only pass the call on to another, as ncclBcast does.
  if (!calls_.empty() && before.tid == record.tid && before.function != record.function &&
      before.launched == record.launched && before.arguments[0] == record.arguments[0] &&
      calls_.back().communicator == call.communicator && calls_.back().operation.name == call.operation.name &&
      calls_.back().operation.count == call.operation.count && call.operation.count) {
    return;
  }
  const std::string& name = call.operation.name;
  if (name == "group_start") ++group_depths_[call.tid];
  if (name == "group_end") group_depths_[call.tid] = std::max(group_depths_[call.tid] - 1, 0);
  if (IsOneOf(name, {"init", "split", "shrink"})) ++unclaimed_births_;
  if (IsOneOf(name, {"abort", "destroy"})) counts_.erase(call.communicator);
  if (function.counted) Number(record, call);
  if (calls_.size() == kMaxCalls) calls_.pop_front();
  calls_.push_back(std::move(call));
}

void CallLog::Update(ProcessView& process) {
  if (counts_.size() > kMaxTracked || group_depths_.size() > kMaxTracked) *this = {};
  missed_ = missed_ || process.nccl_calls_missed;
  for (const nccl_record& record : std::exchange(process.nccl_calls, {})) Add(record);
}

std::optional<int64_t> CallLog::Counted(Address communicator) const {
  const auto found = counts_.find(communicator);
  return found != counts_.end() && found->second.from_birth && !missed_ ? std::optional(found->second.since)
                                                                        : std::nullopt;
}

}  // namespace torchbpf::nccl
