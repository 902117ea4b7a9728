// The sections of the page that say where a job's time goes.
#pragma once

#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

std::string RenderPaceHtml(const Pace& pace, bool many_hosts, bool all_lines);

}  // namespace torchbpf
