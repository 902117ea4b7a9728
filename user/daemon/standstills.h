// One host cannot judge a job of many, but must save its share of the evidence before a timeout ends the job.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

class Standstills {
 public:
  explicit Standstills(Nanos threshold) : threshold_(threshold) {}

  // A pid of each job that has ranks elsewhere, and whose ranks here have just come to having got nowhere for the
  // threshold. On the culprit's host no one need be waiting: there, no more collectives are issued.
  std::vector<int> Update(const Look& look);

  // When the next could come to that.
  std::optional<Nanos> next() const;

 private:
  struct Past {
    uint64_t progress = 0;
    Nanos since = 0;
    bool saved = false;
    bool waited = false;
  };

  Nanos threshold_;
  std::map<std::string, Past> jobs_;
};

}  // namespace torchbpf
