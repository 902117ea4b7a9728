// The ends of the job's TCP connections to other hosts, by which snapshots are joined.
#pragma once

#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

std::vector<Connection> ListConnections(Scene& scene, const std::vector<Rank>& ranks);

}  // namespace torchbpf
