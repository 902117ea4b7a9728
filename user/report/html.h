// One page that needs no network, to attach to a ticket.
#pragma once

#include <string>

#include "torchbpf/finding.h"
#include "torchbpf/profile.h"

namespace torchbpf {

// `subtitle` says where and when it was seen.
std::string RenderHtml(const Report& report, const Profile& profile, const std::string& subtitle, bool all_threads);

}  // namespace torchbpf
