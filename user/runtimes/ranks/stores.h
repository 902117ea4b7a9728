// c10d's stores. The ranks of a job share one, which makes it the job's name.
#pragma once

#include <string>
#include <vector>

#include "base/store_names.h"
#include "process/rtti.h"
#include "runtimes/scene.h"

namespace torchbpf {

struct Store {
  std::string key;                    // Empty for a kind of store that we do not know.
  std::vector<std::string> prefixes;  // Of the PrefixStores around it, outermost first.

  std::string GroupName() const;
};

Store ReadStore(const ProcessView& process, Rtti& rtti, Address store);

std::string TcpStoreKey(const ProcessView& process, absl::string_view host, uint64_t port);

}  // namespace torchbpf
