#pragma once

#include <map>
#include <memory>
#include <typeindex>

namespace torchbpf {

// One value of each type, made on first use. It lets a module keep state in an object that does not know the module.
class TypeMap {
 public:
  template <typename T>
  T& Get() {
    std::shared_ptr<void>& slot = values_[typeid(T)];
    if (!slot) slot = std::make_shared<T>();
    return *static_cast<T*>(slot.get());
  }

 private:
  std::map<std::type_index, std::shared_ptr<void>> values_;
};

}  // namespace torchbpf
