// What a user who asks at the daemon's socket is told.
#pragma once

#include <list>

#include "daemon/host_source.h"
#include "daemon/incidents.h"
#include "daemon/owners_socket.h"
#include "monitor/monitor.h"

namespace torchbpf {

// Takes three inspections, and gives each client that has no answer yet a snapshot of its own processes in the last
// two. One that has none gets an empty line.
absl::Status AnswerOwners(Monitor& monitor, HostSource& source, std::list<OwnersSocket::Client>& clients);

// For the second of the sockets. A line with nothing on it if the user has no such incident.
std::string AnswerAboutIncidents(const IncidentStore& store, uid_t uid, const std::string& request);

}  // namespace torchbpf
