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
  CollectiveKind operation;
  absl::string_view arguments;
  bool counted = false;  // NCCL counts it among a communicator's collectives.
};

// The id comes before the rank. It is a struct, which takes no register where it goes on the stack.
constexpr absl::string_view kInitArguments = LARGE_STRUCTS_BY_REFERENCE != 0 ? ".z.k" : ".zk";

constexpr std::array kFunctions = {
    Function{"ncclAllReduce", CollectiveKind::kAllReduce, "..nt.cs", true},
    Function{"ncclReduce", CollectiveKind::kReduce, "..nt.rcs", true},
    Function{"ncclReduceScatter", CollectiveKind::kReduceScatter, "..nt.cs", true},
    Function{"ncclAllGather", CollectiveKind::kAllGather, "..ntcs", true},
    Function{"ncclBroadcast", CollectiveKind::kBroadcast, "..ntrcs", true},
    Function{"ncclBcast", CollectiveKind::kBroadcast, ".ntrcs", true},
    Function{"ncclAlltoAll", CollectiveKind::kAllToAll, "..ntcs"},
    Function{"ncclGather", CollectiveKind::kGather, "..ntrcs"},
    Function{"ncclScatter", CollectiveKind::kScatter, "..ntrcs"},
    Function{"ncclAllReduceConfig", CollectiveKind::kAllReduce, "..nt.cs", true},
    Function{"ncclReduceConfig", CollectiveKind::kReduce, "..nt.rcs", true},
    Function{"ncclReduceScatterConfig", CollectiveKind::kReduceScatter, "..nt.cs", true},
    Function{"ncclAllGatherConfig", CollectiveKind::kAllGather, "..ntcs", true},
    Function{"ncclBroadcastConfig", CollectiveKind::kBroadcast, "..ntrcs", true},
    Function{"ncclAlltoAllConfig", CollectiveKind::kAllToAll, "..ntcs"},
    Function{"ncclGatherConfig", CollectiveKind::kGather, "..ntrcs"},
    Function{"ncclScatterConfig", CollectiveKind::kScatter, "..ntrcs"},
    Function{"ncclSend", CollectiveKind::kSend, ".ntpcs"},
    Function{"ncclRecv", CollectiveKind::kRecv, ".ntpcs"},
    Function{"ncclGroupStart", CollectiveKind::kGroupStart, ""},
    Function{"ncclGroupEnd", CollectiveKind::kGroupEnd, ""},
    Function{"ncclCommInitRank", CollectiveKind::kInit, kInitArguments},
    Function{"ncclCommInitRankConfig", CollectiveKind::kInit, kInitArguments},
    Function{"ncclCommInitRankScalable", CollectiveKind::kInit, ".zk"},
    Function{"ncclCommInitAll", CollectiveKind::kInit, ".z"},
    Function{"ncclCommSplit", CollectiveKind::kSplit, "clk"},
    Function{"ncclCommShrink", CollectiveKind::kShrink, "c.n"},
    Function{"ncclCommAbort", CollectiveKind::kAbort, "c"},
    Function{"ncclCommDestroy", CollectiveKind::kDestroy, "c"},
};

std::string TypeName(uint32_t type) {
  static constexpr std::array kNames = {"int8",    "uint8",   "int32",   "uint32",   "int64",         "uint64",
                                        "float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"};
  return type < kNames.size() ? kNames.at(type) : absl::StrCat("dtype ", type);
}

NcclCall Decode(int tid, const nccl_record& record, const Function& function) {
  NcclCall call{.function = function.name, .tid = tid, .operation = {.kind = function.operation}};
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

std::vector<ProbeSite> ProbeSitesOf(const ProcessView& process, const Module& library) {
  const Layout* layout = LayoutOf(process, library);
  std::vector<ProbeSite> sites;
  for (size_t number = 0; number < kFunctions.size(); ++number) {
    nccl_cookie cookie{};
    cookie.fields = {.counters_offset = static_cast<uint32_t>(layout != nullptr ? layout->counters : 0),
                     .counters = static_cast<uint8_t>(layout != nullptr ? layout->counter_count : 0),
                     .function = static_cast<uint8_t>(number),
                     .communicator = static_cast<uint8_t>(
                         std::min<size_t>(kFunctions.at(number).arguments.find('c'), CALL_ARGUMENTS))};
    for (ProbeSite& site :
         SiteAt(kCallProbe, process, &library, kFunctions.at(number).name, std::bit_cast<uint64_t>(cookie))) {
      // A linker may fold two functions into one.
      if (std::ranges::count(sites, site.address, &ProbeSite::address) == 0) sites.push_back(std::move(site));
    }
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

void CallLog::Add(int tid, const nccl_record& record) {
  if (record.function >= kFunctions.size()) return;
  const Function& function = kFunctions.at(record.function);
  NcclCall call = Decode(tid, record, function);
  const nccl_record before = std::exchange(last_, record);
  // Some entry points only pass the call on to another, as ncclBcast does.
  if (!calls_.empty() && calls_.back().tid == tid && before.function != record.function &&
      before.launched == record.launched && before.arguments[0] == record.arguments[0] &&
      calls_.back().communicator == call.communicator && calls_.back().operation.kind == call.operation.kind &&
      calls_.back().operation.count == call.operation.count && call.operation.count) {
    return;
  }
  const OpenEnum<CollectiveKind>& kind = call.operation.kind;
  if (kind == CollectiveKind::kGroupStart) ++group_depths_[call.tid];
  if (kind == CollectiveKind::kGroupEnd) group_depths_[call.tid] = std::max(group_depths_[call.tid] - 1, 0);
  if (kind.IsOneOf({CollectiveKind::kInit, CollectiveKind::kSplit, CollectiveKind::kShrink})) ++unclaimed_births_;
  if (kind.IsOneOf({CollectiveKind::kAbort, CollectiveKind::kDestroy})) counts_.erase(call.communicator);
  if (function.counted) Number(record, call);
  if (calls_.size() == kMaxCalls) calls_.pop_front();
  calls_.push_back(std::move(call));
}

void CallLog::Update(const ProcessView& process) {
  if (counts_.size() > kMaxTracked || group_depths_.size() > kMaxTracked) *this = {};
  ProbeInbox& inbox = process.inboxes[kCallProbe.name];
  missed_ = missed_ || inbox.incomplete;
  for (const ProbeRecord& record : std::exchange(inbox.records, {})) Add(record.tid, record.As<nccl_record>());
}

std::optional<int64_t> CallLog::Counted(Address communicator) const {
  const auto found = counts_.find(communicator);
  return found != counts_.end() && found->second.from_birth && !missed_ ? std::optional(found->second.since)
                                                                        : std::nullopt;
}

}  // namespace torchbpf::nccl
