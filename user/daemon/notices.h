// How the hosts of a job that has stopped come to one verdict, through the folder that they share.
//
// The host of rank 0 is the judge. It keeps one notice there, with a question and its last verdict. The others read
// only notices. To answer, each takes two more inspections, saves those as its incident, and tells the judge that
// file's name. So an answer is known to be fresh without any clock.
#pragma once

#include <map>
#include <set>
#include <string>

#include "daemon/shared_folder.h"

namespace torchbpf {

struct Notice {
  std::string question;           // A new name each time that the judge asks.
  std::string judged;             // The question whose answers the rest is about.
  std::set<std::string> members;  // Those who gave them.
  std::string kind;               // Of the first finding, if any.
  std::string hang;               // As Ruling has it.
  bool end = false;               // All members are to end their part of the job.
};

struct HostAnswer {
  std::string incident;       // The name of its file.
  Nanos inspection_time = 0;  // Of the last inspection in it. NFS may show an older file of that name.
  Nanos kill_after = 0;
  size_t own_ranks = 0;  // How many of those in it the member would end.
};

// One member's way to them. A member is one `run` or `watch`, for as long as its job stays stopped.
class Notices {
 public:
  // Only those of one start of one Slurm job meet, and all that are of none. The folder has to outlive it.
  Notices(SharedFolder& folder, const IncidentName& own_incident);

  const std::string& member() const { return member_; }

  // By judge.
  absl::StatusOr<std::map<std::string, Notice>> Read();
  absl::Status Answer(const std::string& judge, const std::string& question, const HostAnswer& answer);

  // These are for a judge. The answers are by member, and leave out those for which `is_known`.
  absl::Status Post(const Notice& notice);
  std::map<std::string, HostAnswer> Answers(const std::string& question, const SharedFolder::Filter& is_known);
  void ClearAnswers();
  void Withdraw();

  // Takes back those that no judge has cleared.
  void ClearOwnAnswers();

 private:
  std::string AnswersOf(const std::string& judge) const { return below_ + "-" + judge; }

  SharedFolder& folder_;
  std::string below_;
  std::string member_;
  std::set<std::string> answered_;  // Judges.
};

}  // namespace torchbpf
