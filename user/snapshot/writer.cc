#include <algorithm>
#include <array>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "base/json_writer.h"
#include "snapshot/fields.h"
#include "snapshot/runs.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr ptrdiff_t kShortestRun = 5;

template <typename T>
using Rows = std::vector<const T*>;

template <typename T>
bool GoesWithoutSaying(const T& value, const T& usual) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return value == usual;
  } else if constexpr (Optional<T> || std::is_same_v<T, Stack>) {
    return !value;
  } else if constexpr (requires { value.empty(); }) {
    return value.empty();
  } else {
    return false;
  }
}

template <TextField T>
absl::string_view TextOf(const T& value) {
  if constexpr (String<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return NameOf(value);
  } else {
    return value.name();
  }
}

// Orders by what the rows hold, also through pointers and lists.
struct ByContents {
  template <typename T>
  bool operator()(const T* left, const T* right) const {
    if constexpr (SharedPointer<T>) {
      return *left != *right && (*this)(left->get(), right->get());
    } else if constexpr (std::ranges::range<T>) {
      const auto less = [this](const auto& one, const auto& other) { return (*this)(&one, &other); };
      return left->begin() != right->begin() && std::ranges::lexicographical_compare(*left, *right, less);
    } else {
      return *left < *right;
    }
  }
};

// The inspections are written as columns: one for each field, across all the threads, ranks or resources.
class Writer {
 public:
  std::string WriteFile(const Snapshot& snapshot) && {
    json_.StartObject();
    // First, because the gather of version 0.1.0 finds a host's snapshot by that.
    json_.String("format");
    json_.String(kSnapshotFormat);
    json_.String("version");
    json_.Signed(kSnapshotVersion);
    WriteFields(snapshot);
    json_.EndObject();
    return std::move(json_).Finish();
  }

 private:
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      json_.Scalar(value);
    } else if constexpr (TextField<T>) {
      json_.String(TextOf(value));
    } else if constexpr (std::is_same_v<T, std::vector<Inspection>>) {
      WriteColumn<T>({&value});
    } else if constexpr (std::is_same_v<T, SharedList<int>>) {
      WriteRanks(value);
    } else if constexpr (Optional<T>) {
      Write(*value);
    } else if constexpr (std::ranges::range<T>) {
      json_.StartList();
      for (const auto& element : value) Write(element);
      json_.EndList();
    } else {
      json_.StartObject();
      WriteFields(value);
      json_.EndObject();
    }
  }

  template <typename T>
  void WriteFields(const T& value) {
    ForEachField<T>([&](const char* name, auto member) {
      static const T kDefault{};
      if (!std::is_arithmetic_v<std::remove_cvref_t<decltype(value.*member)>> &&
          GoesWithoutSaying(value.*member, kDefault.*member)) {
        return;
      }
      json_.String(name);
      Write(value.*member);
    });
  }

  // Evenly spaced ranks become [first, count, step], or each host's file would grow with the whole job.
  void WriteRanks(const SharedList<int>& ranks) {
    json_.StartList();
    for (const int* first = ranks.begin(); first != ranks.end();) {
      const int* end = first + 1;
      while (end != ranks.end() && first[1] > first[0] && end[0] - end[-1] == first[1] - first[0]) ++end;
      if (end - first < kShortestRun) {
        Write(*first++);
      } else {
        Write(std::array<ptrdiff_t, 3>{*first, end - first, first[1] - first[0]});
        first = end;
      }
    }
    json_.EndList();
  }

  template <typename T>
  void WriteColumn(const Rows<T>& rows) {
    if constexpr (std::is_same_v<T, bool>) {
      WritePlainChoices(rows, [](bool flag) { return flag; });
    } else if constexpr (std::is_integral_v<T>) {
      WriteNumbers(rows);
    } else if constexpr (TextField<T>) {
      WritePlainChoices(rows, TextOf<T>);
    } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, SharedList<int>>) {
      json_.StartObject();
      WritePlain(rows);
      json_.EndObject();
    } else if constexpr (Optional<T> || std::is_same_v<T, Stack>) {
      WriteOptionals(rows);
    } else if constexpr (SharedPointer<T>) {
      WriteChoices(Each(rows, [](const T& row) { return row.get(); }));
    } else if constexpr (Vector<T>) {
      WriteLists(rows);
    } else if constexpr (std::ranges::range<T> || std::is_same_v<T, Frame>) {
      WriteChoices(rows);
    } else {
      WriteRecords(rows);
    }
  }

  template <typename T, typename Getter>
  static auto Each(const Rows<T>& rows, Getter get) -> std::vector<decltype(get(*rows[0]))> {
    std::vector<decltype(get(*rows[0]))> parts(rows.size());
    std::ranges::transform(rows, parts.begin(), [&](const T* row) { return get(*row); });
    return parts;
  }

  template <typename T>
  void WriteNumbers(const Rows<T>& rows) {
    if (!rows.empty() && std::ranges::all_of(rows, [&](const T* row) { return *row == *rows[0]; })) {
      json_.Scalar(*rows[0]);
    } else {
      WriteRuns(Each(rows, [](T number) { return static_cast<uint64_t>(number); }), json_);
    }
  }

  template <typename T>
  void WritePlain(const Rows<T>& rows) {
    json_.String(kPlainKey);
    json_.StartList();
    for (const T* row : rows) Write(*row);
    json_.EndList();
  }

  // Returns the distinct ones, in the order in which they first come.
  template <typename T, typename Map, typename KeyOf>
  static Rows<T> Number(const Rows<T>& rows, Map known, KeyOf key_of, std::vector<uint64_t>& choices) {
    Rows<T> distinct;
    for (const T* row : rows) {
      const auto [slot, is_new] = known.try_emplace(key_of(*row), distinct.size());
      if (is_new) distinct.push_back(row);
      choices.push_back(slot->second);
    }
    return distinct;
  }

  void StartColumn(const char* key, const std::vector<uint64_t>& numbers) {
    json_.StartObject();
    json_.String(key);
    WriteRuns(numbers, json_);
  }

  template <typename T, typename KeyOf>
  void WritePlainChoices(const Rows<T>& rows, KeyOf key_of) {
    std::vector<uint64_t> choices;
    const Rows<T> distinct = Number(rows, absl::flat_hash_map<decltype(key_of(*rows[0])), size_t>(), key_of, choices);
    if (distinct.size() == 1) return Write(*distinct[0]);
    StartColumn(kChoicesKey, choices);
    WritePlain(distinct);
    json_.EndObject();
  }

  template <typename T>
  void WriteOptionals(const Rows<T>& rows) {
    StartColumn(kPresentKey, Each(rows, [](const T& row) { return row ? uint64_t{1} : 0; }));
    json_.String(kElementsKey);
    Rows<std::remove_cvref_t<decltype(**rows[0])>> present;
    for (const T* row : rows) {
      if (*row) present.push_back(&**row);
    }
    if constexpr (Optional<T>) {
      WriteColumn(present);
    } else {
      WriteChoices(present);
    }
    json_.EndObject();
  }

  template <typename T>
  void WriteChoices(const Rows<T>& rows) {
    std::vector<uint64_t> choices;
    const auto address = [](const T& row) { return &row; };
    const Rows<T> distinct = Number(rows, std::map<const T*, size_t, ByContents>(), address, choices);
    StartColumn(kChoicesKey, choices);
    json_.String(kElementsKey);
    if constexpr (std::ranges::range<T>) {
      WriteLists(distinct);
    } else {
      WriteRecords(distinct);
    }
    json_.EndObject();
  }

  template <typename T>
  void WriteLists(const Rows<T>& rows) {
    StartColumn(kSizesKey, Each(rows, [](const T& row) { return uint64_t{row.size()}; }));
    json_.String(kElementsKey);
    Rows<std::ranges::range_value_t<T>> elements;
    for (const T* row : rows) {
      for (const auto& element : *row) elements.push_back(&element);
    }
    WriteColumn(elements);
    json_.EndObject();
  }

  template <typename T>
  void WriteRecords(const Rows<T>& rows) {
    json_.StartObject();
    ForEachField<T>([&](const char* name, auto member) {
      static const T kDefault{};
      const auto is_usual = [&](const T* row) { return GoesWithoutSaying(row->*member, kDefault.*member); };
      if (std::ranges::all_of(rows, is_usual)) return;
      json_.String(name);
      WriteColumn(Each(rows, [&](const T& row) { return &(row.*member); }));
    });
    json_.EndObject();
  }

  JsonWriter json_;
};

}  // namespace

std::string SerializeSnapshot(const Snapshot& snapshot) { return Writer().WriteFile(snapshot); }

}  // namespace torchbpf
