#include "slow/findings.h"

#include <algorithm>
#include <set>

#include "analysis/location.h"
#include "base/rank_text.h"
#include "base/sorted.h"
#include "base/text.h"
#include "base/time.h"
#include "slow/wastes.h"

namespace torchbpf {
namespace {

constexpr size_t kMostRanksNamed = 16;
constexpr double kMostLossExtrapolated = 0.95;

Advice AdviceFor(const LostTime& loss) {
  switch (loss.use) {
    case TimeUse::kInput:
      return {"slow_input"};
    case TimeUse::kGc:
      return {"slow_gc"};
    case TimeUse::kGil:
      return {"slow_gil"};
    case TimeUse::kLock:
      return {"slow_lock"};
    case TimeUse::kNoCpu:
    case TimeUse::kSharedCpu:
      return {"slow_without_cpu"};
    case TimeUse::kOversubscribed:
      return {"slow_too_many_threads"};
    case TimeUse::kCompile:
      return {"slow_recompiles"};
    case TimeUse::kCheckpoint:
      return {"slow_checkpoints"};
    case TimeUse::kSynchronisation:
      return {"slow_synchronises"};
    case TimeUse::kDevice:
      return {"slow_device"};
    case TimeUse::kCollective:
      return {"slow_collective"};
    case TimeUse::kCompute:
      return loss.in_turns ? Advice{"slow_in_turns"} : Advice{"slow_extra_work"};
    default:
      return {"slow_other_wait"};
  }
}

std::string Summary(const LostTime& loss, const std::vector<RankTime>& world) {
  std::vector<int> ranks;
  for (const Offender& offender : loss.offenders) ranks.push_back(offender.rank->rank.value_or(0));
  const std::string cost = absl::StrCat("the job ", Percent(loss.share), " of its time");
  const std::string who = ranks.size() <= kMostRanksNamed ? FormatRanks(ranks) : Count(ranks.size(), "rank");
  const std::string doing = RowOf(loss.use).doing;
  std::string text = ranks.empty()                         ? "moving data between the ranks costs " + cost
                     : world.size() == 1 && !world[0].rank ? absl::StrCat(doing, " costs ", cost)
                     : loss.in_turns     ? absl::StrCat(who, " take turns to be late, ", doing, ", which costs ", cost)
                     : ranks.size() == 1 ? absl::StrCat(who, ", ", doing, ", costs ", cost)
                                         : absl::StrCat(who, ", ", doing, ", cost ", cost);
  if (const std::optional<double> rate = StepRate(world)) {
    absl::StrAppend(&text, ": ", Rounded(*rate), Rounded(*rate) == "1" ? " step" : " steps", " a second");
    // The estimate would be mostly its own error.
    if (loss.share < kMostLossExtrapolated) {
      absl::StrAppend(&text, ", and ", Rounded(*rate / (1 - loss.share)), " without that");
    }
  }
  return text;
}

// What has kept the rank from a CPU for longest, on whichever line.
std::string RivalOf(const Offender& offender, TimeUse use) {
  std::map<std::string, Nanos> times;
  for (const Slice& slice : offender.rank->slices) {
    if (slice.use == use && !slice.occupation->rival.empty()) times[slice.occupation->rival] += slice.duration;
  }
  return offender.occupation->rival.empty() || times.empty() ? "" : KeyOfLargest(times);
}

std::string StateOf(const LostTime& loss, const Offender& offender) {
  const Occupation& occupation = *offender.occupation;
  // These uses say more than what the thread does at that moment.
  if (loss.use == TimeUse::kDevice || IsJudgement(loss.use)) return RowOf(loss.use).doing;
  const std::string rival = RivalOf(offender, loss.use);
  return absl::StrCat(
      EndInWords(occupation), rival.empty() ? "" : ", because of ", rival,
      occupation.end_tid == offender.rank->timeline->tid && loss.use == TimeUse::kInput ? ", for its input" : "");
}

std::vector<Reason> WhyItRecompiles(const RankTime& rank) {
  const Recompilation read = rank.timeline->recompilation.value_or(Recompilation());
  if (!read.function || read.function->empty()) {
    return {{absl::StrCat("It kept compiling for all of the ", FormatDuration(rank.duration), " that were recorded"),
             "recompilation"}};
  }
  const Frame& function = read.function->front();
  // torch.compile puts a function of its own around a module that is one of PyTorch's.
  const std::string name = HasRole{FrameRole::kTensorLibrary}(function) && IsWrapper(function)
                               ? "the module that this line calls"
                               : absl::StrCat(function.function, "() of ", LineInWords(function));
  std::vector<Reason> why = {{absl::StrCat("torch.compile has compiled ", name, " ", Count(read.count, "time"), ", ",
                                           read.while_recording, " of them during the recording"),
                              "recompilation", function}};
  if (!read.guard.empty()) why.push_back({absl::StrCat("The guard that failed last: ", read.guard), "guard"});
  return why;
}

Reason HowOftenItSaves(const RankTime& rank) {
  const int64_t steps = rank.steps.value_or(0);
  const int64_t times = TimesIn(rank, Phase::kCheckpoint);
  return {absl::StrCat("It was seen to save ", Count(std::min(times, steps > 0 ? steps : times), "time"), " in ",
                       steps > 0 ? Count(steps, "step") : FormatDuration(rank.duration)),
          "frequency"};
}

std::vector<Reason> WhoWantsItsCpus(const RankTime& rank) {
  const CpuDemand demand = rank.timeline->demand.value_or(CpuDemand());
  if (demand.threads <= demand.cpus) return {};
  return {{absl::StrCat(Count(demand.threads, "busy thread"),
                        demand.processes > 1 ? absl::StrCat(" in ", Count(demand.processes, "process")) : "", " share ",
                        Count(demand.cpus, "CPU"), demand.limited ? ", which is all that a cgroup allows" : "",
                        demand.pool_threads > 0 && demand.processes > 1
                            ? absl::StrCat(". One process alone computes with ", demand.pool_threads + 1)
                            : ""),
           "threads"}};
}

std::vector<Reason> ReasonsFor(TimeUse use, const RankTime& rank) {
  if (use == TimeUse::kCompile) return WhyItRecompiles(rank);
  if (use == TimeUse::kCheckpoint) return {HowOftenItSaves(rank)};
  if (RowOf(use).column == TimeColumn::kNoCpu) return WhoWantsItsCpus(rank);
  if (use != TimeUse::kSynchronisation) return {};
  return {{absl::StrCat("In every step this line waits until the GPU has finished. The GPU then has nothing to do for ",
                        FormatInterval(WorstSynchronisation(rank).value_or(Synchronisation()).idle_ns),
                        ", until the next step begins"),
           "synchronisation"}};
}

}  // namespace

FindingWriter::FindingWriter(const Inspection& inspection) : inspection_(inspection) {
  for (const Process& process : inspection.processes) processes_[process.pid] = &process;
  for (const Device& device : inspection.devices) gpus_[device.pid] = device.gpu;
}

Finding FindingWriter::Describe(const LostTime& loss, const std::vector<RankTime>& world) const {
  Finding finding{.kind = FindingKind::kSlow, .summary = Summary(loss, world), .cause = RowOf(loss.use).cause};
  finding.lost_share = loss.share;
  finding.advice = {AdviceLine{AdviceFor(loss)}};
  if (loss.together) finding.advice.push_back({Advice{"slow_together"}});
  if (!loss.offenders.empty()) finding.why = ReasonsFor(loss.use, *loss.offenders[0].rank);
  std::set<const RankTime*> offenders;
  for (const Offender& offender : loss.offenders) offenders.insert(offender.rank);
  for (const RankTime& rank : world) {
    if (!offenders.contains(&rank)) AddWaiter(rank, finding);
  }
  for (const Offender& offender : loss.offenders) AddCulprit(loss, offender, finding);
  return finding;
}

void FindingWriter::AddCulprit(const LostTime& loss, const Offender& offender, Finding& finding) const {
  const RankTime* rank = offender.rank;
  const Occupation* occupation = offender.occupation;
  Entry culprit = EntryOf(*rank, occupation->stack, loss.use);
  culprit.share = RowOf(loss.use).loss == Loss::kApart ? loss.share : At(rank->exposed, loss.use);
  if (occupation->end_tid != rank->timeline->tid && BlamesOtherThread(*occupation)) {
    const Entry& own = finding.waiters.emplace_back(std::move(culprit));
    culprit = EntryOf(occupation->end_pid, occupation->end_tid, occupation->end_stack, occupation->end_use);
    culprit.label = absl::StrCat(occupation->end_label, rank->rank ? " of " + own.label : "");
    culprit.rank = occupation->end_pid == own.pid ? rank->rank : std::nullopt;
    culprit.host = own.host;
    culprit.share = offender.share;
  }
  culprit.state = StateOf(loss, offender);
  finding.culprits.push_back(std::move(culprit));
}

Entry FindingWriter::EntryOf(int pid, int tid, const Stack& stack, const OpenEnum<TimeUse>& use) const {
  Entry entry{.pid = pid, .tid = tid, .host_pid = inspection_.HostId(pid), .host_tid = inspection_.HostId(tid)};
  if (const auto process = processes_.find(pid); process != processes_.end()) {
    entry.local_pid = process->second->local_pid;
    entry.host = process->second->host;
    entry.title = process->second->title;
  }
  if (gpus_.contains(pid)) entry.gpu = gpus_.at(pid);
  entry.stack = stack;
  entry.location = Share(LocationOf(stack));
  entry.inside = Share(FrameworkFrameOf(stack, /*has_wait=*/use != TimeUse::kCompute));
  return entry;
}

Entry FindingWriter::EntryOf(const RankTime& rank, const Stack& stack, TimeUse use) const {
  Entry entry = EntryOf(rank.timeline->pid, rank.timeline->tid, stack, use);
  entry.rank = rank.rank;
  entry.label = rank.rank ? FormatRanks({*rank.rank}) : absl::StrCat("pid ", entry.host_pid);
  entry.state = RowOf(use).doing;
  return entry;
}

// Where it waits longest for the others.
void FindingWriter::AddWaiter(const RankTime& rank, Finding& finding) const {
  std::map<std::pair<const Occupation*, TimeUse>, Nanos> times;
  for (const Slice& slice : rank.slices) {
    if (RowOf(slice.use).loss == Loss::kWaited) times[{slice.occupation, slice.use}] += slice.duration;
  }
  if (times.empty()) return;
  const auto [occupation, use] = KeyOfLargest(times);
  Entry& entry = finding.waiters.emplace_back(EntryOf(rank, occupation->stack, use));
  entry.share = rank.shares.at(use);
  if (!occupation->operation.empty()) entry.state = "waiting in " + occupation->operation;
}

}  // namespace torchbpf
