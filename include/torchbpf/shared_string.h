#pragma once

#include <atomic>
#include <compare>
#include <concepts>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// A string that never changes. It takes one pointer, and its copies share the text, as the ranks of a job mostly have
// the same names, versions and waits.
class SharedString {
 public:
  SharedString() = default;
  SharedString(std::string text) : shared_(text.empty() ? nullptr : new Shared{std::move(text)}) {}
  SharedString(absl::string_view text) : SharedString(std::string(text)) {}
  SharedString(const char* text) : SharedString(std::string(text)) {}

  SharedString(const SharedString& other) : shared_(other.shared_) {
    if (shared_ != nullptr) shared_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  SharedString(SharedString&& other) noexcept : shared_(std::exchange(other.shared_, nullptr)) {}
  SharedString& operator=(SharedString other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~SharedString() {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): it does not follow the count.
    if (shared_ != nullptr && shared_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) delete shared_;
  }

  const std::string& str() const { return shared_ != nullptr ? shared_->text : kEmpty; }
  operator const std::string&() const { return str(); }
  operator absl::string_view() const { return str(); }
  operator absl::AlphaNum() const { return str(); }
  bool empty() const { return shared_ == nullptr; }
  size_t size() const { return str().size(); }

  bool operator==(const SharedString& other) const { return shared_ == other.shared_ || str() == other.str(); }
  std::strong_ordering operator<=>(const SharedString& other) const { return str() <=> other.str(); }
  template <std::convertible_to<absl::string_view> Other>
  bool operator==(const Other& other) const {
    return absl::string_view(str()) == absl::string_view(other);
  }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const SharedString& text) {
    return Hash::combine(std::move(hash), text.str());
  }

 private:
  struct Shared {
    const std::string text;
    std::atomic<size_t> owners = 1;
  };
  static inline const std::string kEmpty;

  Shared* shared_ = nullptr;
};

}  // namespace torchbpf
