#pragma once

#include <memory>
#include <optional>
#include <utility>

namespace torchbpf {

// A std::optional that keeps its value on the heap, for something large that most records lack.
template <typename T>
class Boxed {
 public:
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard library's name.

  Boxed() = default;
  Boxed(std::nullopt_t /*unused*/) {}
  Boxed(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Boxed(std::optional<T> value) : value_(value ? std::make_unique<T>(*std::move(value)) : nullptr) {}
  Boxed(const Boxed& other) : value_(other ? std::make_unique<T>(*other) : nullptr) {}
  Boxed(Boxed&& other) noexcept = default;
  Boxed& operator=(Boxed other) noexcept {
    value_.swap(other.value_);
    return *this;
  }
  ~Boxed() = default;

  explicit operator bool() const { return value_ != nullptr; }
  const T& operator*() const { return *value_; }
  T& operator*() { return *value_; }
  const T* operator->() const { return &**this; }
  T* operator->() { return &**this; }
  bool operator==(const Boxed& other) const { return value_ && other ? *value_ == *other : !value_ && !other; }

  // NOLINTBEGIN(readability-identifier-naming): the standard library's names.
  bool has_value() const { return value_ != nullptr; }
  T& emplace(T value = {}) { return *(value_ = std::make_unique<T>(std::move(value))); }
  void reset() { value_.reset(); }
  // NOLINTEND(readability-identifier-naming)

 private:
  std::unique_ptr<T> value_;
};

}  // namespace torchbpf
