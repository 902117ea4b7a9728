#include "runtimes/cpython/object_reader.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "runtimes/tensor_impl.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxClassesSearched = 32;
constexpr size_t kMaxDimensions = 8;
constexpr int kDigitsOfASmallInteger = 2;
constexpr uint64_t kLongestLength = uint64_t{1} << 48;

// The same in every version. The first is from a type's flags, and the others from the object's header.
constexpr int kFlagsToMappingMethods = -56;
constexpr int kSetSize = 8;
constexpr int kRangeLength = 24;
constexpr int kArrayDimensionCount = 8;
constexpr int kArrayDimensions = 16;

// The first that a class is or descends from decides.
constexpr auto kKindsOfClasses = std::to_array<std::pair<absl::string_view, ObjectKind>>({
    {"NoneType", ObjectKind::kNone},
    {"Enum", ObjectKind::kEnum},
    {"int", ObjectKind::kInteger},
    {"numpy.int64", ObjectKind::kInteger},
    {"numpy.int32", ObjectKind::kInteger},
    {"numpy.bool", ObjectKind::kInteger},
    {"numpy.bool_", ObjectKind::kInteger},
    {"float", ObjectKind::kFloat},
    {"str", ObjectKind::kString},
    {"bytes", ObjectKind::kBytes},
    {"torch.Size", ObjectKind::kSize},
    {"list", ObjectKind::kSequence},
    {"tuple", ObjectKind::kSequence},
    {"dict", ObjectKind::kDict},
    {"set", ObjectKind::kCollection},
    {"frozenset", ObjectKind::kCollection},
    {"collections.deque", ObjectKind::kCollection},
    {"range", ObjectKind::kCollection},
    {"torch._C.TensorBase", ObjectKind::kTensor},
    {"torch._C._TensorBase", ObjectKind::kTensor},
    {"numpy.ndarray", ObjectKind::kArray},
    {"PurePath", ObjectKind::kPath},
    {"Module", ObjectKind::kTorchModule},
    {"type", ObjectKind::kCode},
    {"module", ObjectKind::kCode},
    {"function", ObjectKind::kCode},
    {"method", ObjectKind::kCode},
    {"builtin_function_or_method", ObjectKind::kCode},
    {"types.SimpleNamespace", ObjectKind::kInstance},
});

std::optional<int64_t> AsLength(std::optional<uint64_t> word) {
  return word && *word < kLongestLength ? std::optional<int64_t>(*word) : std::nullopt;
}

}  // namespace

ObjectKind ObjectReader::KindOfClass(Address object) {
  const Layout& layout = objects_.layout();
  std::vector<std::string> names;
  for (const Address base :
       objects_.Elements(memory_.Follow(objects_.TypeOf(object), layout.type_bases), kMaxClassesSearched)) {
    names.push_back(memory_.CString(memory_.Follow(base, layout.type_name), 256).value_or(""));
  }
  for (const auto& [name, kind] : kKindsOfClasses) {
    if (std::ranges::count(names, name) > 0) return kind;
  }
  return objects_.HasPythonClass(object) ? ObjectKind::kInstance : ObjectKind::kOpaque;
}

ObjectKind ObjectReader::KindOf(Address object) {
  if (objects_.TypeName(object).empty()) return ObjectKind::kUnreadable;
  const auto known = kinds_.find(objects_.TypeOf(object));
  return known != kinds_.end() ? known->second : kinds_[objects_.TypeOf(object)] = KindOfClass(object);
}

std::string ObjectReader::Scalar(Address object) {
  const ObjectKind kind = KindOf(object);
  const std::string& type = objects_.TypeName(object);
  if (kind == ObjectKind::kEnum) {
    const std::string& name = objects_.String(objects_.Attribute(object, "_name_"));
    return name.empty() ? "" : absl::StrCat(type, ".", name);
  }
  if (kind == ObjectKind::kSize) {
    std::vector<int64_t> sizes;
    for (const Address size : objects_.Elements(object, kMaxDimensions + 1)) {
      sizes.push_back(objects_.Signed(size).value_or(-1));
    }
    return sizes.size() <= kMaxDimensions && std::ranges::count(sizes, -1) == 0 ? FormatShape(sizes) : "";
  }
  if (kind != ObjectKind::kInteger) return "";
  const Address body = object + objects_.layout().body;
  const bool boolean = absl::StrContains(type, "bool");
  std::optional<int64_t> value = objects_.Signed(object, kDigitsOfASmallInteger);
  if (type == "numpy.int64") value = memory_.Read<int64_t>(body);
  if (type == "numpy.int32") value = memory_.Read<int32_t>(body);
  if (boolean && type != "bool") value = memory_.Read<uint8_t>(body);
  return !value ? "" : !boolean ? absl::StrCat(*value) : *value != 0 ? "True" : "False";
}

std::optional<double> ObjectReader::Float(Address object) {
  return KindOf(object) == ObjectKind::kFloat ? memory_.Read<double>(object + objects_.layout().body) : std::nullopt;
}

const std::string& ObjectReader::Text(Address object) {
  return objects_.String(KindOf(object) == ObjectKind::kPath ? objects_.Attribute(object, "_str") : object);
}

std::optional<std::vector<int64_t>> ObjectReader::Shape(Address object) {
  const Address body = object + objects_.layout().body;
  if (KindOf(object) == ObjectKind::kArray) {
    const size_t count = memory_.Read<uint32_t>(body + kArrayDimensionCount).value_or(kMaxDimensions + 1);
    if (count > kMaxDimensions) return std::nullopt;
    const std::vector<uint64_t> sizes = memory_.Words(memory_.Follow(body, kArrayDimensions), count);
    return sizes.size() == count ? std::optional(std::vector<int64_t>(sizes.begin(), sizes.end())) : std::nullopt;
  }
  if (KindOf(object) != ObjectKind::kTensor) return std::nullopt;
  // Older versions have a flag before the pointer.
  for (const Address tensor : memory_.Words(body, 2)) {
    if (!rtti_.IsA(tensor, "N3c1010TensorImplE")) continue;
    if (std::optional<TensorImpl> header = ParseTensorImpl(memory_.Words(tensor, kTensorImplWords))) {
      return std::move(header->sizes);
    }
  }
  return std::nullopt;
}

ObjectReader::ClassMember ObjectReader::Lookup(Address type, absl::string_view name) {
  const Layout& layout = objects_.layout();
  for (const Address base : objects_.Elements(memory_.Follow(type, layout.type_bases), kMaxClassesSearched)) {
    const auto [slot, is_new] = members_.try_emplace(base);
    for (const auto& [key, value] : is_new ? objects_.OwnAttributesOfClass(base) : Items()) {
      slot->second[objects_.String(key)] = value;
    }
    if (const auto found = slot->second.find(name); found != slot->second.end()) return {found->second, base};
  }
  return {};
}

std::pair<Address, std::string> ObjectReader::Follow(Address function, Address self, int steps) {
  if (objects_.TypeName(function) != "function") return {};
  const Address code = memory_.Follow(function, objects_.layout().function_code);
  const std::optional<Getter> getter = GetterIn(ReadInstructions(objects_, code).value_or(Instructions()));
  if (!getter) return {};
  const std::vector<Address> names = objects_.Elements(memory_.Follow(code, objects_.layout().code_names));
  const auto name = [&](int index) -> const std::string& {
    return objects_.String(index >= 0 && index < std::ssize(names) ? names[index] : 0);
  };
  // Each attribute gets a share of the steps, so that getters which call one another cost no more than a chain.
  const int share = (steps - 1) / static_cast<int>(getter->attributes.size());
  for (const int attribute : getter->attributes) self = Member(self, name(attribute), share);
  return {self, getter->function == kNowhere ? "" : name(getter->function).empty() ? "?" : name(getter->function)};
}

Address ObjectReader::Member(Address object, absl::string_view name, int steps) {
  const ObjectKind kind = KindOf(object);
  if (objects_.IsClass(object)) return Lookup(object, name).value;
  if (kind == ObjectKind::kCode) return objects_.Attribute(object, name);
  if (kind != ObjectKind::kInstance && kind != ObjectKind::kTorchModule && kind != ObjectKind::kDict) return 0;
  const Items own = objects_.Attributes(object);
  if (const Address value = objects_.ValueOf(own, name)) return value;
  const Address shared = Lookup(objects_.TypeOf(object), name).value;
  if (objects_.TypeName(shared) == "property") {
    if (steps <= 0) return 0;
    const auto [value, function] = Follow(objects_.FirstField(shared), object, steps);
    return function.empty() ? value : 0;
  }
  // Anything else in a class may be a descriptor, which stands for something else.
  if (shared != 0) return objects_.IsScalar(shared) || KindOf(shared) == ObjectKind::kEnum ? shared : 0;
  for (const char* table : {"_modules", "_parameters", "_buffers"}) {
    const Address value = kind == ObjectKind::kTorchModule ? objects_.DictValue(objects_.ValueOf(own, table), name) : 0;
    if (value != 0) return value;
  }
  return 0;
}

// Those classes of torch.utils.data whose __len__ does more than pass one on.
std::optional<int64_t> ObjectReader::LengthInTorch(Address object, absl::string_view owner, int steps) {
  const auto part = [&](absl::string_view name) { return objects_.Attribute(object, name); };
  if (owner == "DataLoader" && objects_.Signed(part("_dataset_kind")) == 0) {
    return Length(part(KindOf(part("batch_sampler")) != ObjectKind::kNone ? "batch_sampler" : "sampler"), steps - 1);
  }
  if (owner == "RandomSampler") {
    return KindOf(part("_num_samples")) == ObjectKind::kNone ? Length(part("data_source"), steps - 1)
                                                             : AsLength(objects_.Unsigned(part("_num_samples")));
  }
  if (const std::vector<Address> tensors = objects_.Elements(part("tensors"), 1);
      owner == "TensorDataset" && !tensors.empty()) {
    return Length(tensors[0], steps - 1);
  }
  if (owner != "BatchSampler") return std::nullopt;
  const std::optional<int64_t> samples = Length(part("sampler"), steps - 1);
  const std::optional<int64_t> size = AsLength(objects_.Unsigned(part("batch_size")));
  const std::optional<int64_t> drops = objects_.Signed(part("drop_last"));
  if (!samples || !size || *size == 0 || !drops) return std::nullopt;
  return (*samples + (*drops != 0 ? 0 : *size - 1)) / *size;
}

std::optional<int64_t> ObjectReader::Length(Address object, int steps) {
  const Layout& layout = objects_.layout();
  const ObjectKind kind = KindOf(object);
  const Address body = object + layout.body;
  if (kind == ObjectKind::kTensor || kind == ObjectKind::kArray) {
    const std::vector<int64_t> sizes = Shape(object).value_or(std::vector<int64_t>());
    return sizes.empty() ? std::nullopt : AsLength(sizes[0]);
  }
  // The first of a type's methods as a mapping is the one for its length.
  const bool sized =
      memory_.Follow(memory_.Follow(objects_.TypeOf(object), layout.type_flags + kFlagsToMappingMethods)) != 0;
  const ClassMember method = sized && steps > 0 && objects_.HasPythonClass(object)
                                 ? Lookup(objects_.TypeOf(object), "__len__")
                                 : ClassMember();
  if (objects_.TypeName(method.value) == "function") {
    const auto [value, function] = Follow(method.value, object, steps);
    if (value != 0 && function.empty()) return AsLength(objects_.Unsigned(value));
    if (value != 0 && function == "len") return Length(value, steps - 1);
    const Address code = memory_.Follow(method.value, layout.function_code);
    if (!absl::StrContains(objects_.String(memory_.Follow(code, layout.code_file)), "/torch/utils/data/")) {
      return std::nullopt;
    }
    return LengthInTorch(object, memory_.CString(memory_.Follow(method.owner, layout.type_name), 256).value_or(""),
                         steps);
  }
  if (kind == ObjectKind::kCollection && objects_.TypeName(object) == "range") {
    return AsLength(objects_.Unsigned(memory_.Follow(body, kRangeLength)));
  }
  if (kind == ObjectKind::kCollection && !objects_.IsInstance(object, "collections.deque")) {
    return AsLength(memory_.Read<uint64_t>(body + kSetSize));
  }
  const bool built_in = kind == ObjectKind::kString || kind == ObjectKind::kBytes || kind == ObjectKind::kSequence ||
                        kind == ObjectKind::kDict || kind == ObjectKind::kCollection;
  return built_in && steps > 0 ? AsLength(memory_.Read<uint64_t>(body)) : std::nullopt;
}

std::string FormatShape(const std::vector<int64_t>& sizes) {
  return absl::StrCat("(", absl::StrJoin(sizes, ", "), sizes.size() == 1 ? ",)" : ")");
}

}  // namespace torchbpf::python
