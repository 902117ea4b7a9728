#pragma once

#include <initializer_list>
#include <memory>
#include <vector>

namespace torchbpf {

// A list that never changes, so that its copies cost nothing. Every rank of a job names all the others.
template <typename T>
class SharedList {
 public:
  SharedList() = default;
  SharedList(std::vector<T> elements) : elements_(std::make_shared<const std::vector<T>>(std::move(elements))) {}
  explicit SharedList(std::shared_ptr<const std::vector<T>> elements) : elements_(std::move(elements)) {}
  SharedList(std::initializer_list<T> elements) : SharedList(std::vector<T>(elements)) {}

  // Equal for copies of one list.
  const T* begin() const { return elements_ ? elements_->data() : nullptr; }
  const T* end() const { return begin() + size(); }
  size_t size() const { return elements_ ? elements_->size() : 0; }
  bool empty() const { return size() == 0; }

 private:
  std::shared_ptr<const std::vector<T>> elements_;
};

}  // namespace torchbpf
