// What the kernel tells any user of the stream sockets in a network namespace.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "torchbpf/records.h"

namespace torchbpf {

// By inode. Only the fields that are for sockets are set.
using SocketTable = absl::flat_hash_map<uint64_t, file_record>;

// Of our own namespace, through sock_diag.
SocketTable OwnSockets();

// Of the namespace that `tid` is in, from the text in /proc. That has no counts of bytes, and no peers of unix sockets.
SocketTable SocketsSeenBy(int tid);

}  // namespace torchbpf
