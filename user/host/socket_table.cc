#include "host/socket_table.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/time.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxSocketTableSize = 64 << 20;
// The kernel's numbers, which <linux/tcp.h> lacks. A unix socket's state is one of these too.
constexpr uint16_t kEstablished = 1;
constexpr uint16_t kTimeWait = 6;
constexpr uint16_t kListening = 10;

// A structure that the kernel has sent, which may be older and shorter than ours.
template <typename T>
T Prefix(absl::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

using Attributes = std::map<int, absl::string_view>;

Attributes AttributesIn(absl::string_view bytes) {
  Attributes attributes;
  for (auto header = Prefix<rtattr>(bytes); header.rta_len >= sizeof header && header.rta_len <= bytes.size();
       header = Prefix<rtattr>(bytes)) {
    attributes[header.rta_type] = bytes.substr(sizeof header, header.rta_len - sizeof header);
    bytes.remove_prefix(std::min<size_t>(RTA_ALIGN(header.rta_len), bytes.size()));
  }
  return attributes;
}

// False if the kernel has no sock_diag for that family.
template <typename Answer, typename Request>
bool Dump(const Request& request, const std::function<void(const Answer&, Attributes)>& take) {
  const UniqueFd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    Request request;
  } message{{sizeof message, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP}, request};
  if (send(kernel.get(), &message, sizeof message, 0) < 0) return false;
  std::string buffer(1 << 16, '\0');
  for (size_t total = 0; total < kMaxSocketTableSize; total += buffer.size() / 16) {
    const ssize_t size = recv(kernel.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size <= 0) return false;
    for (absl::string_view rest(buffer.data(), size); !rest.empty();) {
      const auto header = Prefix<nlmsghdr>(rest);
      if (header.nlmsg_type == NLMSG_DONE) return Prefix<int>(rest.substr(sizeof header)) == 0;
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_len < sizeof header + sizeof(Answer)) return false;
      const absl::string_view body = rest.substr(sizeof header, header.nlmsg_len - sizeof header);
      take(Prefix<Answer>(body), AttributesIn(body.substr(sizeof(Answer))));
      rest.remove_prefix(std::min<size_t>(NLMSG_ALIGN(header.nlmsg_len), rest.size()));
    }
  }
  return false;
}

void SetAddress(uint8_t* to, int family, const uint32_t* words) {
  if (family == AF_INET) to[10] = to[11] = 0xff;
  std::memcpy(family == AF_INET ? to + 12 : to, words, family == AF_INET ? 4 : 16);
}

void SetQueue(file_record& socket, uint64_t undelivered, uint64_t unanswered_tries) {
  if (socket.remote_port != 0 && undelivered != 0) socket.flags |= FILE_UNDELIVERED;
  if (unanswered_tries >= 2) socket.flags |= FILE_UNANSWERED;
}

bool DumpTcp(uint8_t family, SocketTable& table) {
  const inet_diag_req_v2 request{family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, ~(1U << kTimeWait)};
  return Dump<inet_diag_msg>(request, [&](const inet_diag_msg& answer, Attributes attributes) {
    const auto info = Prefix<tcp_info>(attributes[INET_DIAG_INFO]);
    file_record& socket = table[answer.idiag_inode] = {.drained = info.tcpi_bytes_acked,
                                                       .sent = info.tcpi_bytes_acked + answer.idiag_wqueue,
                                                       .received = info.tcpi_bytes_received,
                                                       .family = family,
                                                       .state = answer.idiag_state,
                                                       .local_port = ntohs(answer.id.idiag_sport),
                                                       .remote_port = ntohs(answer.id.idiag_dport)};
    SetAddress(socket.local_address, family, answer.id.idiag_src);
    SetAddress(socket.remote_address, family, answer.id.idiag_dst);
    SetQueue(socket, answer.idiag_wqueue, info.tcpi_retransmits + info.tcpi_probes);
  });
}

bool DumpUnix(SocketTable& table) {
  const unix_diag_req request{
      .sdiag_family = AF_UNIX, .udiag_states = ~0U, .udiag_show = UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN};
  return Dump<unix_diag_msg>(request, [&](const unix_diag_msg& answer, Attributes attributes) {
    if (answer.udiag_type == SOCK_DGRAM) return;
    table[answer.udiag_ino] = {.peer_inode = Prefix<uint32_t>(attributes[UNIX_DIAG_PEER]),
                               .drained = Prefix<unix_diag_rqlen>(attributes[UNIX_DIAG_RQLEN]).udiag_wqueue,
                               .family = AF_UNIX,
                               .state = answer.udiag_state};
  });
}

void ForEachRow(int tid, absl::string_view name,
                const std::function<void(const std::vector<absl::string_view>&)>& take) {
  const std::string text = ReadFile(ProcPath(tid, name), kMaxSocketTableSize).value_or("");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    take(absl::StrSplit(line, absl::ByAnyChar(" :"), absl::SkipEmpty()));
  }
}

uint32_t HexValue(absl::string_view text) {
  uint32_t value = 0;
  return absl::SimpleHexAtoi(text, &value) ? value : 0;
}

// A row reads "number: address:port address:port state sending:receiving timer:when retransmits uid probes inode".
void ReadTcp(int tid, uint16_t family, SocketTable& table) {
  ForEachRow(tid, family == AF_INET ? "net/tcp" : "net/tcp6", [&](const std::vector<absl::string_view>& row) {
    uint64_t inode = 0;
    uint32_t probes = 0;
    if (row.size() < 14 || !absl::SimpleAtoi(row[13], &inode) || !absl::SimpleAtoi(row[12], &probes)) return;
    const uint32_t sending = HexValue(row[6]);
    // With nothing to count by, data must always seem to flow, and neither end to have had more than the other sent.
    file_record& socket = table[inode] = {.drained = sending != 0 ? sending : static_cast<uint64_t>(MonotonicNow()),
                                          .sent = uint64_t{1} << 52,
                                          .received = 1,
                                          .family = family,
                                          .state = static_cast<uint16_t>(HexValue(row[5])),
                                          .local_port = static_cast<uint16_t>(HexValue(row[2])),
                                          .remote_port = static_cast<uint16_t>(HexValue(row[4]))};
    for (const auto& [text, address] : {std::pair(row[1], &socket.local_address[0]), {row[3], socket.remote_address}}) {
      std::array<uint32_t, 4> words{};
      for (size_t i = 0; i < std::min(text.size() / 8, words.size()); ++i) {
        words.at(i) = HexValue(text.substr(8 * i, 8));
      }
      SetAddress(address, family, words.data());
    }
    SetQueue(socket, sending, HexValue(row[10]) + probes);
  });
}

// A row reads "address: references protocol flags type state inode [path]". The two ends of a socketpair() have no
// path and get inodes in a row, so a run of those that has an even length is taken to be made of such pairs.
void ReadUnix(int tid, SocketTable& table) {
  constexpr uint32_t kAcceptsFlag = 1 << 16;
  constexpr uint32_t kConnected = 3;
  std::set<uint64_t> unnamed;
  ForEachRow(tid, "net/unix", [&](const std::vector<absl::string_view>& row) {
    uint64_t inode = 0;
    if (row.size() < 7 || !absl::SimpleAtoi(row[6], &inode) || HexValue(row[4]) == SOCK_DGRAM) return;
    table[inode] = {.family = AF_UNIX, .state = (HexValue(row[3]) & kAcceptsFlag) != 0 ? kListening : kEstablished};
    if (row.size() == 7 && HexValue(row[5]) == kConnected) unnamed.insert(inode);
  });
  for (const uint64_t first : unnamed) {
    if (unnamed.contains(first - 1)) continue;
    uint64_t length = 1;
    while (unnamed.contains(first + length)) ++length;
    for (uint64_t i = 0; i < length && length % 2 == 0; ++i) table[first + i].peer_inode = first + (i ^ 1);
  }
}

}  // namespace

SocketTable OwnSockets() {
  SocketTable table;
  for (const uint8_t family : {AF_INET, AF_INET6}) {
    if (!DumpTcp(family, table)) ReadTcp(getpid(), family, table);
  }
  if (!DumpUnix(table)) ReadUnix(getpid(), table);
  return table;
}

SocketTable SocketsSeenBy(int tid) {
  SocketTable table;
  for (const uint16_t family : {AF_INET, AF_INET6}) ReadTcp(tid, family, table);
  ReadUnix(tid, table);
  return table;
}

}  // namespace torchbpf
