// The ranks of a job share a store, so a job is known by that.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchbpf/open_enum.h"
#include "torchbpf/shared_string.h"

namespace torchbpf {

enum class StoreKind {
  kOther,  // Not known, or known only by a name that says nothing to this release.
  kTcp,
  kLoopback,
  kFile,
  kCommunicator,  // A job without a store goes by its largest communicator.
};

struct StoreKindRow {
  StoreKind value{};
  const char* prefix = "";
  bool same_on_every_host = true;
};

inline constexpr auto kStoreKinds = std::to_array<StoreKindRow>({
    {StoreKind::kOther, ""},
    {StoreKind::kTcp, "tcp:"},
    {StoreKind::kLoopback, "loopback:", false},
    {StoreKind::kFile, "file:"},
    {StoreKind::kCommunicator, "communicator:"},
});
static_assert(IsInEnumOrder(kStoreKinds));
constexpr const auto& TableOf(StoreKind /*unused*/) { return kStoreKinds; }

// Empty if the store is not known. Two are equal if their names are.
class StoreId {
 public:
  static constexpr const char* kInNamespace = " in ";
  static constexpr const char* kUnderLauncher = " under pid ";

  StoreId() = default;
  // For a kind that has no port. `place` is a path, a communicator's id, or the whole name.
  StoreId(StoreKind kind, const std::string& place)
      : kind_(kind), name_(RowOf(kind).prefix + place), own_size_(name_.size()) {}

  static StoreId Tcp(const std::string& host, uint16_t port) {
    return StoreId(StoreKind::kTcp, host + ":" + std::to_string(port)).At(port);
  }
  static StoreId Loopback(uint16_t port, const std::string& network_namespace) {
    return StoreId(StoreKind::kLoopback, std::to_string(port) + kInNamespace + network_namespace).At(port);
  }
  // For where the store alone does not tell a job from another of the host.
  StoreId UnderLauncher(int pid) const {
    StoreId id = *this;
    id.name_ = absl::StrCat(name_, kUnderLauncher, pid);
    return id;
  }

  StoreKind kind() const { return kind_; }
  std::optional<int> port() const { return port_; }
  bool empty() const { return name_.empty(); }
  // As snapshots and metrics spell it.
  const std::string& name() const { return name_; }
  // "node1:29500", "localhost:29500" or a path.
  std::string Address() const {
    if (kind_ == StoreKind::kLoopback) return "localhost:" + std::to_string(port_.value_or(0));
    return name().substr(std::string_view(RowOf(kind_).prefix).size());
  }

  bool SameOnEveryHost() const { return !empty() && RowOf(kind_).same_on_every_host && own_size_ == name_.size(); }
  // Whether the two could be one store. Its own host may know it by another address than the rest.
  bool MayBe(const StoreId& other) const {
    return port_ || other.port_ ? port_ == other.port_ : WithoutLauncher() == other.WithoutLauncher();
  }

  bool operator==(const StoreId& other) const { return name_ == other.name_; }
  std::strong_ordering operator<=>(const StoreId& other) const { return name_ <=> other.name_; }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const StoreId& id) {
    return Hash::combine(std::move(hash), id.name_);
  }

 private:
  StoreId At(uint16_t port) && {
    port_ = port;
    return std::move(*this);
  }
  std::string_view WithoutLauncher() const { return {name().data(), own_size_}; }

  StoreKind kind_ = StoreKind::kOther;
  std::optional<uint16_t> port_;
  SharedString name_;
  size_t own_size_ = 0;
};

}  // namespace torchbpf
