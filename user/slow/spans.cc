#include "slow/spans.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/sorted.h"

namespace torchbpf {
namespace {

class SpanWriter {
 public:
  SpanWriter(const Schedule& schedule, const ThreadSchedule& thread) : schedule_(schedule), thread_(thread) {
    if (const auto found = schedule.processes.find(thread.pid); found != schedule.processes.end()) {
      process_ = &found->second;
    }
  }

  std::vector<Span> Write() && {
    Nanos awake_since = schedule_.start;
    auto first = thread_.off_cpu.begin();
    for (auto off = first; off != thread_.off_cpu.end(); ++off) {
      if (off->woken == off->start) continue;
      AddAwake(awake_since, off->start, {first, off}, off->site.get());
      const Site* site = off->site.get();
      const TimeUse use = site != nullptr ? site->use : TimeUse::kOtherWait;
      Add({off->start, off->woken, use, site, use == TimeUse::kSleep ? 0 : off->waker});
      AddRunnable({off->woken, off->end, use, site}, off->rival);
      awake_since = off->end;
      first = off + 1;
    }
    AddAwake(awake_since, schedule_.end, {first, thread_.off_cpu.end()}, nullptr);
    InheritWakers();
    return std::move(spans_);
  }

 private:
  void Add(Span span) {
    span.start = std::max(span.start, spans_.empty() ? schedule_.start : spans_.back().end);
    span.end = std::min(span.end, schedule_.end);
    if (span.end > span.start) spans_.push_back(span);
  }

  // With neither a rival nor a limit, it is the time that an idle CPU takes to wake up.
  void AddRunnable(Span span, const Rival* rival) {
    if (process_ != nullptr && !process_->cpu_limit.empty()) {
      span.use = TimeUse::kNoCpu;
      span.rival = &process_->cpu_limit;
    } else if (rival != nullptr) {
      span.use = rival->in_job ? TimeUse::kSharedCpu : TimeUse::kNoCpu;
      span.rival = &rival->name;
    }
    Add(span);
  }

  // The last call into NCCL in that time. Those are timed exactly, and so bound a wait for the GPU.
  std::optional<Nanos> CallBetween(Nanos after, Nanos until) const {
    return process_ != nullptr ? LastBetween(process_->nccl_calls, after, until) : std::nullopt;
  }

  // The time between two sleeps is divided evenly among its samples: going by the nearest would halve what is brief and
  // next to a sleep. A run that is too short to have a sample is like the last one of about its length before the same
  // sleep that had, or else is on that sleep's line.
  void AddAwake(Nanos start, Nanos end, std::span<const OffCpu> preemptions, const Site* next_sleep) {
    const auto add_until = [&](Nanos until, TimeUse use, const Site* site) {
      AddRunning({std::exchange(start, until), until, use, site}, preemptions);
    };
    const auto first = std::ranges::lower_bound(thread_.samples, start, {}, &TimerSample::time);
    const auto last = std::ranges::lower_bound(thread_.samples, end, {}, &TimerSample::time);
    const std::pair<const Site*, uint64_t> kind(next_sleep, std::bit_width(static_cast<uint64_t>(end - start)));
    const auto like = short_runs_.find(kind);
    if (first >= last && like != short_runs_.end()) return add_until(end, like->second->use, like->second);
    if (last - first == 1 && first->site && RowOf(first->site->use).loss != Loss::kWaited) {
      short_runs_[kind] = first->site.get();
    }
    const Nanos each = (end - start) / std::max<ptrdiff_t>(last - first, 1);
    for (auto sample = first; sample < last; ++sample) {
      const Site* site = sample->site.get();
      const TimeUse use = site != nullptr ? site->use : TimeUse::kCompute;
      const Nanos next = sample + 1 == last ? end : sample[1].time;
      if (use == TimeUse::kGpu) add_until(CallBetween(start, sample->time).value_or(start), TimeUse::kCompute, site);
      const Nanos even = std::clamp(end - each * (last - sample - 1), sample->time, next);
      add_until(CallBetween(sample->time, next).value_or(even), use, site);
    }
    add_until(end, TimeUse::kCompute, next_sleep);
  }

  // A thread that spins for others loses nothing by being preempted.
  void AddRunning(const Span& span, std::span<const OffCpu> preemptions) {
    const bool spins = RowOf(span.use).loss == Loss::kWaited && span.use != TimeUse::kGpuLaunch;
    for (auto off = std::ranges::upper_bound(preemptions, span.start, {}, &OffCpu::end);
         !spins && off != preemptions.end() && off->start < span.end; ++off) {
      Add({span.start, off->start, span.use, span.site});
      AddRunnable({off->start, std::min(off->end, span.end), span.use, span.site}, off->rival);
    }
    Add(span);
  }

  // Waits for the GIL and for input time out and begin again, and only the last round of each has a waker.
  void InheritWakers() {
    const auto inherit = [](auto first, auto last) {
      std::map<const Site*, int> wakers;
      for (; first != last; ++first) {
        Span& span = *first;
        const bool waits = span.site != nullptr && span.site->sleeps && span.use == span.site->use;
        if (!waits || span.use == TimeUse::kSleep || (span.use != TimeUse::kGil && !span.site->gets_input)) continue;
        int& known = wakers[span.site];
        known = span.waker = span.waker != 0 ? span.waker : known;
      }
    };
    inherit(spans_.rbegin(), spans_.rend());
    inherit(spans_.begin(), spans_.end());
  }

  const Schedule& schedule_;
  const ThreadSchedule& thread_;
  const ProcessSchedule* process_ = nullptr;
  std::vector<Span> spans_;
  // By the sleep that ended them, and the logarithm of their length.
  std::map<std::pair<const Site*, uint64_t>, const Site*> short_runs_;
};

}  // namespace

std::vector<Span> SpansOf(const Schedule& schedule, const ThreadSchedule& thread) {
  return SpanWriter(schedule, thread).Write();
}

}  // namespace torchbpf
