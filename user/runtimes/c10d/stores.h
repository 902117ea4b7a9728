// c10d's stores. The ranks of a job share one, which makes it the job's name.
#pragma once

#include <string>
#include <vector>

#include "target/job_view.h"
#include "target/rtti.h"

namespace torchbpf {

struct Store {
  StoreId id;                         // Empty for a kind of store that we do not know.
  std::vector<std::string> prefixes;  // Of the PrefixStores around it, outermost first.

  std::string GroupName() const;
};

Store ReadStore(const ProcessView& process, Rtti& rtti, Address store);

StoreId TcpStoreId(const ProcessView& process, absl::string_view host, uint64_t port);

}  // namespace torchbpf
