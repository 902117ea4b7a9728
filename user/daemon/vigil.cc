#include "daemon/vigil.h"

#include <sys/syscall.h>

#include <algorithm>

#include "base/text.h"

namespace torchbpf {
namespace {

constexpr Nanos kLongestInterval = 20 * kSecond;
constexpr Nanos kLeastBetweenSurprises = 2 * kSecond;
constexpr Nanos kPastThreshold = 20 * kMillisecond;
constexpr int kLooksPerThreshold = 6;
constexpr int kCostsBetweenRegularLooks = 1200;
constexpr int kCostsBetweenFamiliarChanges = 3000;
constexpr int kCostsBetweenSurprises = 50;
constexpr int kDozingShare = 20;
constexpr size_t kGenerationSize = 4096;

}  // namespace

Vigil::Pace Vigil::PaceOf(const pulse_record& pulse, const Past& past, Nanos elapsed) {
  const bool asleep = (pulse.flags & PULSE_ASLEEP) != 0;
  if (pulse.sleeps == past.sleeps) return asleep && past.asleep ? Pace::kAsleep : Pace::kUnbroken;
  return static_cast<Nanos>(pulse.cpu_ns - past.cpu_ns) * kDozingShare < elapsed ? Pace::kDozing : Pace::kLively;
}

void Vigil::OnChange(Nanos now, const pulse_record& pulse, Pace pace) {
  const bool asleep = pace == Pace::kAsleep;
  const uint64_t change = Fingerprint(pace, asleep ? pulse.place : pulse.tid);
  if (familiar_.size() >= kGenerationSize) fading_ = std::exchange(familiar_, {});
  if (familiar_.insert(change).second && !fading_.contains(change)) {
    LookBy(std::max(now, last_look_ + std::max(kLeastBetweenSurprises, kCostsBetweenSurprises * cost_.usual())));
    return;
  }
  // Only a sleep with no timeout can close a deadlock. The others can wait for the next regular look.
  const bool timed = pulse.syscall == SYS_futex ? pulse.timeout != 0 : pulse.syscall == SYS_clock_nanosleep;
  if (!asleep || !timed) LookBy(std::max(now, last_look_ + kCostsBetweenFamiliarChanges * cost_.usual()));
}

void Vigil::OnPulse(Nanos now, const std::vector<pulse_record>& pulses) {
  const Nanos elapsed = now - std::exchange(last_pulse_, now);
  ++pulses_;
  size_t watched = 0;
  for (const pulse_record& pulse : pulses) {
    if ((pulse.flags & PULSE_WATCHED) == 0) continue;
    ++watched;
    const auto [slot, is_new] = threads_.try_emplace(pulse.tid);
    const Pace pace = is_new ? Pace::kNew : PaceOf(pulse, slot->second, elapsed);
    if (pace != slot->second.pace && pace != Pace::kLively) OnChange(now, pulse, pace);
    slot->second = {pulse.sleeps, pulse.cpu_ns, pace, (pulse.flags & PULSE_ASLEEP) != 0, pulses_};
  }
  if (threads_.size() == watched) return;
  // An exit can leave others waiting, or end a job.
  absl::erase_if(threads_, [this](const auto& thread) { return thread.second.seen_in != pulses_; });
  LookBy(watched == 0 ? now : std::max(now, last_look_ + kCostsBetweenFamiliarChanges * cost_.usual()));
}

void Vigil::OnLook(const Look& look, Nanos cost) {
  cost_.Add(cost);
  last_look_ = look.time_ns;
  const Nanos interval = std::clamp(threshold_ / kLooksPerThreshold, 500 * kMillisecond, kLongestInterval);
  const Nanos affordable = std::min(kCostsBetweenRegularLooks * cost_.usual(), threshold_ / 2);
  next_look_ = look.time_ns + (look.threads.empty() ? kLongestInterval : std::max(interval, affordable));
  const auto by_threshold = [&](Nanos age) {
    if (age < threshold_) {
      LookBy(look.time_ns + std::max(threshold_ - age + kPastThreshold, std::min(kSecond, interval)));
    }
  };
  for (const Thread& thread : look.threads) {
    if (thread.task) by_threshold(thread.task->age_ns);
    if (!thread.wait || !thread.wait->must_end) continue;
    by_threshold(std::min(thread.wait->age_ns,
                          look.resources[thread.wait->resource].unchanged_ns.value_or(thread.wait->age_ns)));
  }
}

}  // namespace torchbpf
