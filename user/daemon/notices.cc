#include "daemon/notices.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/packed_text.h"
#include "base/random_name.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// What is read from the folder ends up in the names of files.
bool IsPlainWord(absl::string_view text) { return std::ranges::all_of(text, absl::ascii_isalnum); }

}  // namespace

Notices::Notices(SharedFolder& folder, const IncidentName& own_incident) : folder_(folder), member_(RandomName()) {
  const IncidentName name = folder.Whole(own_incident);
  below_ = absl::StrCat(".hosts-uid", folder.uid());
  if (!name.slurm_job.empty()) absl::StrAppend(&below_, "-slurm", name.slurm_job, "-restart", name.restarts);
}

absl::StatusOr<std::map<std::string, Notice>> Notices::Read() {
  const absl::StatusOr<SharedFolder::Files> files = folder_.Get(below_, IsPlainWord);
  if (!files.ok()) return files.status();
  std::map<std::string, Notice> notices;
  for (const auto& [judge, packed] : *files) {
    Notice notice;
    absl::string_view members;
    absl::string_view order;
    Unpack(packed, notice.question, notice.judged, members, notice.kind, notice.hang, order);
    notice.members = absl::StrSplit(members, ' ', absl::SkipEmpty());
    notice.end = order == "end";
    if (IsPlainWord(notice.question) && IsPlainWord(notice.kind)) notices[judge] = std::move(notice);
  }
  return notices;
}

absl::Status Notices::Post(const Notice& notice) {
  return folder_.Put(below_, member_,
                     Pack({notice.question, notice.judged, absl::StrJoin(notice.members, " "), notice.kind, notice.hang,
                           notice.end ? "end" : ""}));
}

absl::Status Notices::Answer(const std::string& judge, const std::string& question, const HostAnswer& answer) {
  answered_.insert(judge);
  return folder_.Put(AnswersOf(judge), absl::StrCat(question, "-", member_),
                     Pack({answer.incident, absl::StrCat(answer.inspection_time), absl::StrCat(answer.kill_after),
                           absl::StrCat(answer.own_ranks)}));
}

std::map<std::string, HostAnswer> Notices::Answers(const std::string& question, const SharedFolder::Filter& is_known) {
  const std::string prefix = question + "-";
  const auto is_new = [&](absl::string_view name) { return absl::ConsumePrefix(&name, prefix) && !is_known(name); };
  std::map<std::string, HostAnswer> answers;
  for (const auto& [name, packed] : folder_.Get(AnswersOf(member_), is_new).value_or(SharedFolder::Files())) {
    HostAnswer answer;
    absl::string_view inspection_time;
    absl::string_view kill_after;
    absl::string_view own_ranks;
    Unpack(packed, answer.incident, inspection_time, kill_after, own_ranks);
    if (absl::SimpleAtoi(inspection_time, &answer.inspection_time) &&
        absl::SimpleAtoi(kill_after, &answer.kill_after) && absl::SimpleAtoi(own_ranks, &answer.own_ranks)) {
      answers[name.substr(prefix.size())] = std::move(answer);
    }
  }
  return answers;
}

void Notices::ClearAnswers() {
  folder_.Clear(AnswersOf(member_), [](absl::string_view /*name*/) { return true; });
}

void Notices::Withdraw() {
  folder_.Clear(below_, [&](absl::string_view name) { return name == member_; });
}

void Notices::ClearOwnAnswers() {
  for (const std::string& judge : std::exchange(answered_, {})) {
    folder_.Clear(AnswersOf(judge), [&](absl::string_view name) { return absl::EndsWith(name, member_); });
  }
}

}  // namespace torchbpf
