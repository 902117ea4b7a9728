#include "capture/results.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "rules/rules.h"
#include "runtimes/cpython/failures.h"
#include "runtimes/cpython/finite_loops.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/ipc/outputs.h"
#include "runtimes/lasting.h"

namespace torchbpf {
namespace {

struct WatchedThread {
  Nanos since = 0;
  Nanos inspected_at = 0;
  uint64_t io_bytes = 0;
  bool awaited_subtasks = false;
  uint64_t modules = 0;
  python::FiniteLoops loops;
  Advice result;
  Nanos result_at = 0;
};

struct WatchedThreads {
  absl::flat_hash_map<int, WatchedThread> by_tid;
  Outputs outputs;
  std::optional<Outputs::Growth> growth;
  Nanos growth_at = 0;
};

bool IsHeldUp(const Thread& thread) {
  const bool for_answer = thread.wait && !thread.wait->idle && (thread.wait->must_end || thread.wait->request);
  return (for_answer && thread.wait->age_ns >= kLastingLoop) || (thread.task && thread.task->age_ns >= kLastingLoop);
}

class ResultReader {
 public:
  ResultReader(const Readings& readings, const Inspection& inspection, const ThreadView& view, Thread& thread)
      : job_(readings.job),
        inspection_(inspection),
        view_(view),
        thread_(thread),
        python_(readings.python.Of(*view.process)),
        frames_(python_ != nullptr ? python_->ThreadOf(view) : nullptr),
        process_(view.process->State<WatchedThreads>()),
        watched_(process_.by_tid.try_emplace(view.tid(), WatchedThread{job_.now, job_.now, view.facts.io_bytes})
                     .first->second) {}

  void Read() {
    const bool fresh = frames_ != nullptr && frames_->fresh && view_.ran;
    if (fresh) watched_.loops.Update(*python_, *frames_, job_.now);
    const python::Failure failure = frames_ != nullptr ? RepeatedFailure(*python_, *frames_) : python::Failure();
    const bool retries =
        failure.retries || Awaits({WaitKind::kRetry, WaitKind::kFilePoll, WaitKind::kLockFile, WaitKind::kFileLock});
    // Each of these has to see every inspection.
    for (const Advice& result : {Import(), KnownWork(), Subtasks(), Output()}) {
      if (!result.empty()) std::tie(watched_.result, watched_.result_at) = std::tie(result, job_.now);
    }
    watched_.inspected_at = job_.now;
    thread_.error = failure.error;
    thread_.results_watched_ns = std::max(job_.now - watched_.since, thread_.asleep_ns);
    // A loop may only be counting the tries.
    if (const auto advance = watched_.loops.Latest(); advance && !retries && advance->at > watched_.result_at) {
      thread_.result = Result{{"loop_advances", {advance->place}}, job_.now - advance->at};
    } else if (!watched_.result.empty()) {
      thread_.result = Result{watched_.result, job_.now - watched_.result_at};
    }
  }

 private:
  bool Awaits(std::initializer_list<WaitKind> kinds) const {
    return thread_.wait && inspection_.resources[thread_.wait->resource].kind.IsOneOf(kinds);
  }

  Advice Output() {
    const uint64_t bytes = view_.facts.io_bytes - std::exchange(watched_.io_bytes, view_.facts.io_bytes);
    if (bytes == 0) return {};
    if (std::exchange(process_.growth_at, job_.now) != job_.now) {
      process_.growth = process_.outputs.Update(job_, *view_.process);
    }
    // Several threads may share the writing of one file, but not one that only keeps a heartbeat.
    constexpr uint64_t kMostWriters = 64;
    const bool wrote_it = process_.growth && bytes * kMostWriters >= process_.growth->bytes;
    return wrote_it ? Advice{"output_grows", {process_.growth->path}} : Advice();
  }

  // A wait for a pool grows younger when one of its tasks ends. One that times out does so by itself.
  Advice Subtasks() {
    const bool awaits =
        Awaits({WaitKind::kFuture, WaitKind::kPoolWork}) && (!thread_.wait->timed || thread_.wait->polls);
    if (!std::exchange(watched_.awaited_subtasks, awaits) || !awaits) return {};
    const Resource& resource = inspection_.resources[thread_.wait->resource];
    const bool served = thread_.wait->first_seen_ns == job_.now ||
                        resource.unchanged_ns.value_or(job_.now) < job_.now - watched_.inspected_at;
    return served && !resource.parties.empty() ? Advice{"subtasks_finish"} : Advice();
  }

  Advice KnownWork() const {
    if (!thread_.busy || thread_.wait) return {};
    if (frames_ != nullptr) return ResultByRule(*python_, *frames_);
    const std::string& program = view_.process->leader.name;
    return view_.process->classifier->rules().Lists(NameList::kCompilers, program) ? Advice{"compiler_runs", {program}}
                                                                                   : Advice();
  }

  Advice Import() {
    const auto imports = [](const python::PyFrame& frame) { return frame.function == "_find_and_load"; };
    if (!view_.ran || frames_ == nullptr || std::ranges::none_of(frames_->stack, imports)) return {};
    const uint64_t modules = python_->objects().FirstField(python_->ModuleGlobal("sys", "modules"));
    const uint64_t before = std::exchange(watched_.modules, std::max(modules, watched_.modules));
    return before != 0 && modules > before ? Advice{"imports_finish"} : Advice();
  }

  const JobView& job_;
  const Inspection& inspection_;
  const ThreadView& view_;
  Thread& thread_;
  python::Interpreter* python_;
  const python::PyThread* frames_;
  WatchedThreads& process_;
  WatchedThread& watched_;
};

const ThreadView& ViewOf(const JobView& job, const Thread& thread) {
  const ProcessView& process = job.processes.at(thread.pid);
  return (thread.runs_on != 0 ? process.coroutines : process.threads).at(thread.tid);
}

// A child's result is also that of the thread which waits for the child, and so outlasts it. A build is many children.
void InheritFromChildren(const JobView& job, Inspection& inspection) {
  absl::flat_hash_map<int, const Advice*> by_pid;  // What each process, or one below it, has just shown.
  for (const Thread& thread : inspection.threads) {
    const ProcessView* process = thread.result && thread.result->age_ns == 0 ? job.FindProcess(thread.pid) : nullptr;
    while (process != nullptr && by_pid.try_emplace(process->pid(), &thread.result->what).second) {
      process = job.FindProcess(process->parent_pid());
    }
  }
  for (const Thread& thread : inspection.threads) {
    auto& watched = job.processes.at(thread.pid).State<WatchedThreads>().by_tid;
    if (by_pid.empty() || !thread.wait || !watched.contains(thread.tid)) continue;
    const Resource& resource = inspection.resources[thread.wait->resource];
    if (resource.kind != WaitKind::kChild && !(resource.kind == WaitKind::kPipeRead && thread.wait->request)) continue;
    for (const Party& party : resource.parties) {
      if (!by_pid.contains(party.pid) || job.processes.at(party.pid).parent_pid() != thread.pid) continue;
      watched.at(thread.tid).result = *by_pid.at(party.pid);
      watched.at(thread.tid).result_at = job.now;
    }
  }
}

}  // namespace

void AddResults(const Readings& readings, InspectionBudget& budget, Inspection& inspection) {
  const JobView& job = readings.job;
  const bool someone_waits = std::ranges::any_of(inspection.threads, IsHeldUp);
  absl::flat_hash_set<int> still;  // Pids.
  for (const Thread& thread : inspection.threads) {
    if (!thread.library_thread && thread.quiet_ns >= kLastingLoop) still.insert(thread.pid);
  }
  for (Thread& thread : inspection.threads) {
    const ThreadView& view = ViewOf(job, thread);
    if (!view.process->readable() || !budget.HasTime(*view.process)) continue;
    const bool wanted =
        someone_waits || (thread.library_thread ? still.contains(thread.pid) : thread.quiet_ns >= kLastingLoop);
    // Most of a library's threads never run.
    const bool rests =
        thread.library_thread && !view.ran && !view.process->State<WatchedThreads>().by_tid.contains(thread.tid);
    if (python::Interpreter* python = readings.python.Of(*view.process)) WatchForFailures(*python, view);
    if (wanted && !rests) ResultReader(readings, inspection, view, thread).Read();
  }
  InheritFromChildren(job, inspection);
  for (const auto& [pid, process] : job.processes) {
    auto& watched = process.State<WatchedThreads>();
    absl::erase_if(watched.by_tid, [&](const auto& entry) { return entry.second.inspected_at != job.now; });
    if (watched.by_tid.empty()) watched = {};
  }
}

}  // namespace torchbpf
