#include "capture/thread_progress.h"

#include <algorithm>

#include "base/data_rate.h"

namespace torchbpf {
namespace {

constexpr size_t kPlacesKept = 16;
constexpr int kBusyAtOneIn = 10;
constexpr int kWakesOfALoop = 2;

}  // namespace

// A loop that polls comes back to the same few places, with the same things in its variables.
bool ThreadProgress::ShowsASign(const ThreadView& view, Nanos elapsed, bool busy, bool in_same_loop) const {
  const bool flows = IsFasterThanALog(view.facts.io_bytes - io_bytes_, elapsed);
  // Nothing else can be seen of native code.
  const bool computes = busy && (view.script.empty() || view.signs.library_lines != signs_.library_lines);
  const bool changes = std::ranges::count(places_, view.place) == 0 || view.signs.counters != signs_.counters ||
                       view.signs.objects != signs_.objects;
  return flows || computes || (changes && !in_same_loop);
}

void ThreadProgress::Update(const ThreadView& view, Nanos now, bool served, bool in_same_loop, Thread& thread) {
  const bool first = last_inspection_ == 0;
  const Nanos elapsed = std::max<Nanos>(now - std::exchange(last_inspection_, now), 1);
  const bool running = view.state() == ThreadState::kRunning;
  // Under a CPU limit, a thread that never sleeps may still get little time.
  thread.busy = first ? running : (running && was_running_) || (view.facts.cpu_ns - cpu_ns_) * kBusyAtOneIn >= elapsed;
  const bool spins =
      thread.wait && (thread.wait->must_end || (thread.wait->polls && thread.busy)) && thread.wait->first_seen_ns < now;
  const bool sign = !first && (served || (view.ran && !spins && ShowsASign(view, elapsed, thread.busy, in_same_loop)));
  // A writer sleeps on while its pipe is being drained.
  const bool drained = served && !view.ran;
  if (first || sign) quiet_since_ = drained ? now : now - view.facts.asleep_ns;
  moved_ = moved_ || sign;
  wakes_ = first || sign ? 0 : std::min(wakes_ + static_cast<int>(view.ran), kWakesOfALoop);
  thread.quiet_ns = now - quiet_since_;
  thread.moved = moved_;
  thread.loops = wakes_ == kWakesOfALoop;

  was_running_ = running;
  cpu_ns_ = view.facts.cpu_ns;
  io_bytes_ = view.facts.io_bytes;
  signs_ = view.signs;
  std::erase(places_, view.place);
  if (places_.size() == kPlacesKept) places_.erase(places_.begin());
  places_.push_back(view.place);
}

}  // namespace torchbpf
