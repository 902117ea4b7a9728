#include "daemon/spells.h"

#include <algorithm>

namespace torchbpf {
namespace {

constexpr uint64_t kRoundsToTell = 3;
constexpr Nanos kLongestQuestion = 16 * kSecond;  // Three of the longest sleeps that count as a poll.
constexpr Nanos kLongestRest = 600 * kSecond;
constexpr int kRestPerSpell = 120;
constexpr size_t kMaxPlaces = 4096;

}  // namespace

bool Spells::Settled(const Look& look, const Doubt& doubt) const {
  const Doubt& asked = asked_.at(doubt.tid);
  const Nanos elapsed = look.time_ns - *started_;
  if (doubt.in_place_since != asked.in_place_since) return true;
  if (doubt.switches - asked.switches <= kRoundsToTell && elapsed < kLongestQuestion) return false;
  // A wait that has not been satisfied since the spell began is followed until it is past the threshold.
  const auto thread = std::ranges::find(look.threads, doubt.tid, &Thread::tid);
  return !doubt.retries || thread == look.threads.end() || !thread->wait ||
         thread->wait->age_ns < elapsed - 3 * kSecond || elapsed > threshold_ + 5 * kSecond;
}

void Spells::Update(const Look& look, const std::vector<Doubt>& doubts) {
  const Nanos now = look.time_ns;
  if (started_) {
    // A thread that has slept since the last look is no doubt in this one, and has not answered either.
    std::erase_if(open_, [&](int tid) {
      const auto doubt = std::ranges::find(doubts, tid, &Doubt::tid);
      if (doubt != doubts.end()) {
        const bool settled = Settled(look, *doubt);
        if (settled && !doubt->retries && doubt->in_place_since == asked_.at(tid).in_place_since) {
          plain_sleeps_.insert(doubt->place);
        }
        return settled;
      }
      const auto thread = std::ranges::find(look.threads, tid, &Thread::tid);
      return thread == look.threads.end() || thread->in_place_ns < now - *started_ ||
             (thread->wait && thread->wait->must_end && !asked_.at(tid).retries) ||
             now - *started_ > (asked_.at(tid).retries ? threshold_ + 5 * kSecond : kLongestQuestion);
    });
    if (!open_.empty()) return;
    spent_ += now - *started_;
    rest_until_ = now + std::min({kRestPerSpell * (now - *started_), kLongestRest, 5 * threshold_});
    started_.reset();
    return;
  }
  std::erase_if(asked_,
                [&](const auto& entry) { return std::ranges::count(look.threads, entry.first, &Thread::tid) == 0; });
  if (plain_sleeps_.size() > kMaxPlaces) plain_sleeps_.clear();
  for (const Doubt& doubt : doubts) {
    const auto asked = asked_.find(doubt.tid);
    const bool answered = (asked != asked_.end() && asked->second.in_place_since == doubt.in_place_since) ||
                          (!doubt.retries && plain_sleeps_.contains(doubt.place));
    if (now < rest_until_ || answered || now - doubt.in_place_since < threshold_ / 4) continue;
    asked_[doubt.tid] = doubt;
    open_.insert(doubt.tid);
    started_ = now;
  }
}

}  // namespace torchbpf
