#include "runtimes/c10d/stores.h"

#include "absl/strings/strip.h"
#include "base/text.h"
#include "target/std_types.h"

namespace torchbpf {
namespace {

constexpr int kMaxNesting = 16;
constexpr Address kFirstFieldWithin = 64;

// Each kind of store starts with a string: its prefix, its file, or its host, which the port follows.
std::optional<StdString> FirstString(Memory& memory, Address store) {
  for (Address offset = 16; offset < kFirstFieldWithin; offset += 8) {
    if (std::optional<StdString> text = ReadStdString(memory, store + offset)) return text;
  }
  return std::nullopt;
}

}  // namespace

// Each prefix adds a level: a device, the group's name, then what the launcher has put around all groups.
std::string Store::GroupName() const {
  for (const std::string& prefix : prefixes) {
    const absl::string_view name = absl::StripSuffix(prefix, "/");
    if (!IsOneOf(name, {"cpu", "cuda", "xpu", "mps"})) return std::string(name);
  }
  return "0";
}

StoreId TcpStoreId(const ProcessView& process, absl::string_view host, uint64_t port) {
  if (!IsOneOf(host, {"localhost", "::1", "0.0.0.0"}) && !absl::StartsWith(host, "127.")) {
    return StoreId::Tcp(std::string(host), port);
  }
  return StoreId::Loopback(port, process.target->ReadKernelLink(ProcPath(process.live_tid(), "ns/net")));
}

Store ReadStore(const ProcessView& process, Rtti& rtti, Address store) {
  Memory& memory = *process.memory;
  Store result;
  for (int depth = 0; depth < kMaxNesting; ++depth) {
    const std::string& type = rtti.TypeOf(store);
    const std::optional<StdString> first = FirstString(memory, store);
    if (type == "N4c10d11PrefixStoreE") {
      if (first) result.prefixes.push_back(first->text);
      Address field = first ? first->end : store + 16;
      while (field < store + 2 * kFirstFieldWithin && !rtti.IsA(memory.Follow(field), "N4c10d5StoreE")) field += 8;
      store = memory.Follow(field);
      continue;
    }
    if (first && type == "N4c10d9FileStoreE") result.id = {StoreKind::kFile, first->text};
    if (first && type == "N4c10d8TCPStoreE") {
      result.id = TcpStoreId(process, first->text, memory.Read<uint16_t>(first->end).value_or(0));
    }
    break;
  }
  return result;
}

}  // namespace torchbpf
