#include "snapshot/field_reader.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "snapshot/fields.h"
#include "snapshot/list_table.h"
#include "snapshot/pool.h"
#include "snapshot/runs.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/upgrade.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Json = rapidjson::Value;
using Numbers = std::vector<uint64_t>;
template <typename T>
using Targets = std::vector<T*>;

template <typename T>
Targets<T> TargetsIn(std::vector<T>& elements) {
  Targets<T> rows(elements.size());
  std::ranges::transform(elements, rows.begin(), [](T& element) { return &element; });
  return rows;
}

template <typename T>
T InRange(uint64_t number) {
  // Signed values stay far enough from the limit that sums and differences of them cannot overflow.
  constexpr uint64_t kLimit = std::is_same_v<T, Nanos> ? uint64_t{1} << 61 : std::numeric_limits<T>::max();
  if (number > kLimit) Require(false, "not a whole number in range");
  return static_cast<T>(number);
}

const Json& PartOf(const Json& column, const char* key) {
  const Json* part = FieldOf(column, key);
  Require(part != nullptr, "a part of a column is missing");
  return *part;
}

size_t BytesOf(const Frame& frame) {
  return sizeof frame + frame.function.size() + frame.file.size() + frame.module.size() + frame.source.size() +
         frame.scope.size();
}

class Reader {
 public:
  // Only format 1 has tables beside its inspections.
  Reader(const Json& file, size_t spent) : spent_(spent) {
    TableFor<Frame> table = ReadTable<Frame>(file, "frames");
    std::vector<Numbers> stacks;
    ReadField(file, "stacks", stacks);
    for (const Numbers& places : stacks) stacks_.push_back(ListOf<Stack>(table, places));
    values_ = ReadTable<Value>(file, "values");
    decisions_ = ReadTable<Decision>(file, "decisions");
  }

  template <typename T>
  void Read(const Json& json, T& value) {
    if (json.IsString()) Spend(json.GetStringLength());
    if constexpr (std::is_same_v<T, bool>) {
      Require(json.IsBool(), "not true or false");
      value = json.GetBool();
    } else if constexpr (std::is_same_v<T, double>) {
      Require(json.IsNumber(), "not a number");
      value = json.GetDouble();
    } else if constexpr (String<T>) {
      Require(json.IsString(), "not a string");
      value = std::string(json.GetString(), json.GetStringLength());
    } else if constexpr (kIsOpenEnum<T>) {
      Require(json.IsString(), "not a string");
      value = T::FromName({json.GetString(), json.GetStringLength()});
    } else if constexpr (std::is_same_v<T, StoreId>) {
      Require(json.IsString(), "not a string");
      value = ParseStoreName({json.GetString(), json.GetStringLength()});
    } else if constexpr (std::is_integral_v<T>) {
      Require(json.IsUint64(), "not a whole number in range");
      value = InRange<T>(json.GetUint64());
    } else if constexpr (std::is_enum_v<T>) {
      const auto names = NamesOf(value);
      const auto found = std::ranges::find_if(names, [&](const char* name) { return json == name; });
      Require(found != names.end(), "not one of the known values");
      value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_same_v<T, Stack>) {
      Require(json.IsUint64() && json.GetUint64() < stacks_.size(), "there is no such stack");
      value = stacks_[json.GetUint64()];
    } else if constexpr (std::is_same_v<T, Values>) {
      value = ListOf<T>(values_, ReadAs<Numbers>(json));
    } else if constexpr (std::is_same_v<T, SharedList<Interned<Decision>>>) {
      value = ListOf<T>(decisions_, ReadAs<Numbers>(json));
    } else if constexpr (std::is_same_v<T, SharedList<int>>) {
      value = ReadRanks(json);
    } else if constexpr (std::is_same_v<T, SharedList<Operation>>) {
      value = T(Pool<std::vector<Operation>>::Share(ReadAs<std::vector<Operation>>(json)));
    } else if constexpr (Optional<T>) {
      Read(json, value.emplace());
    } else if constexpr (Vector<T>) {
      if constexpr (std::is_same_v<T, std::vector<Inspection>>) {
        if (json.IsObject()) return ReadColumn<T>(json, {&value});
      }
      Require(json.IsArray(), "not a list");
      Spend(json.Size() * sizeof(typename T::value_type));
      value.reserve(json.Size());
      for (const Json& element : json.GetArray()) Read(element, value.emplace_back());
    } else {
      Require(json.IsObject(), "not an object");
      ForEachField<T>([&](const char* name, auto member) { ReadField(json, name, value.*member); });
      if constexpr (requires { value.advice; }) ReadAdviceInWords(json, value.advice);
    }
  }

 private:
  void Spend(size_t bytes) {
    if ((spent_ += bytes) > kMaxSnapshotMemory) Require(false, kTooMuchMemory);
  }

  template <typename T>
  T ReadAs(const Json& json) {
    T value{};
    Read(json, value);
    return value;
  }

  // An error gets the field's name.
  template <typename Action>
  static void WithField(const Json& object, const char* name, Action action) {
    try {
      if (const Json* field = FieldOf(object, name)) action(*field);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(absl::StrCat(name, ": ", error.what()));
    }
  }

  template <typename T>
  void ReadField(const Json& object, const char* name, T& value) {
    WithField(object, name, [&](const Json& field) { Read(field, value); });
  }

  template <typename T>
  TableFor<T> ReadTable(const Json& file, const char* name) {
    std::vector<T> elements;
    ReadField(file, name, elements);
    return TableFor<T>(std::move(elements));
  }

  template <typename List, typename T, typename Element>
  List ListOf(ListTable<T, Element>& table, std::span<const uint64_t> places) {
    Spend(places.size() * (sizeof(Element) + sizeof(uint64_t)));
    if constexpr (std::is_same_v<List, Values>) {
      return Values::Build(std::ssize(places), [&](ptrdiff_t first, ptrdiff_t end) {
        return table.ListOf(places.subspan(first, end - first));
      });
    } else {
      if constexpr (std::is_same_v<T, Frame>) {
        for (const uint64_t place : places) Spend(2 * BytesOf(table.At(place)));
      }
      return List(table.ListOf(places));
    }
  }

  // Version 0.1.0 saved the words.
  void ReadAdviceInWords(const Json& object, Advice& advice) {
    std::string words;
    ReadField(object, "advice", words);
    if (!words.empty()) advice = {"text", {words}};
  }

  // Each element is a rank, or [first, count, step].
  SharedList<int> ReadRanks(const Json& json) {
    Require(json.IsArray(), "not a list");
    std::vector<std::array<int, 3>> runs;
    size_t size = 0;
    for (const Json& element : json.GetArray()) {
      auto& [first, count, step] = runs.emplace_back(std::array{0, 1, 1});
      const bool is_run = element.IsArray() && element.Size() == runs.back().size();
      for (unsigned i = 0; i < (is_run ? element.Size() : 1); ++i) Read(is_run ? element[i] : element, runs.back()[i]);
      Require(count > 0 && step > 0 && first + int64_t{count - 1} * step < kMaxRanks && (size += count) <= kMaxRanks,
              "a rank is out of range");
    }
    Spend(size * sizeof(int));
    return SharedList<int>(Pool<std::vector<int>>::ByKey(runs, [&] {
      std::vector<int> ranks;
      for (const auto& [first, count, step] : runs) {
        for (int i = 0; i < count; ++i) ranks.push_back(first + i * step);
      }
      return ranks;
    }));
  }

  Numbers ReadNumbers(const Json& runs, size_t count) {
    Spend(count);
    std::optional<Numbers> numbers = ReadRuns(runs, count);
    Require(numbers.has_value(), "a column has too few or too many numbers");
    return *std::move(numbers);
  }

  // The sum of a column's sizes, once there is known to be room for so many elements.
  template <typename T>
  size_t Afford(const Numbers& sizes) {
    size_t total = 0;
    for (const uint64_t size : sizes) {
      Spend(std::min<uint64_t>(size, kMaxSnapshotMemory) * (sizeof(T) + 2 * sizeof(T*)));
      total += size;
    }
    return total;
  }

  // How many there are to choose from.
  template <typename T>
  size_t AffordChoices(const Numbers& choices) {
    const uint64_t highest = choices.empty() ? 0 : std::ranges::max(choices);
    Require(highest <= choices.size(), "it names one that is not there");
    return Afford<T>({choices.empty() ? 0 : highest + 1});
  }

  template <typename T>
  void ReadColumn(const Json& column, const Targets<T>& rows) {
    if constexpr (TextField<T> || std::is_same_v<T, bool>) {
      ReadPlainChoices(column, rows);
    } else if constexpr (std::is_integral_v<T>) {
      if (!column.IsArray()) return Fill(ReadAs<T>(column), rows);
      const Numbers numbers = ReadNumbers(column, rows.size());
      for (size_t i = 0; i < rows.size(); ++i) *rows[i] = InRange<T>(numbers[i]);
    } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, SharedList<int>>) {
      const Json& plain = PartOf(column, kPlainKey);
      Require(plain.IsArray() && plain.Size() == rows.size(), "a column has too few or too many values");
      for (unsigned i = 0; i < plain.Size(); ++i) Read(plain[i], *rows[i]);
    } else if constexpr (Optional<T> || std::is_same_v<T, Stack>) {
      ReadOptionals(column, rows);
    } else if constexpr (Vector<T>) {
      ReadLists(column, rows);
    } else if constexpr (std::ranges::range<T>) {
      ReadSharedLists(column, rows);
    } else {
      Require(column.IsObject(), "not an object");
      if (column.ObjectEmpty()) return;
      ForEachField<T>([&]<typename Field>(const char* name, Field T::*member) {
        WithField(column, name, [&](const Json& part) {
          Targets<Field> fields(rows.size());
          std::ranges::transform(rows, fields.begin(), [&](T* row) { return &(row->*member); });
          ReadColumn(part, fields);
        });
      });
    }
  }

  template <typename T>
  static void Fill(const T& value, const Targets<T>& rows) {
    for (T* row : rows) *row = value;
  }

  template <typename T>
  void ReadPlainChoices(const Json& column, const Targets<T>& rows) {
    const auto bytes_of = [](const Json& value) { return value.IsString() ? value.GetStringLength() : 0; };
    if (!column.IsObject()) {
      Spend(rows.size() * bytes_of(column));
      return Fill(ReadAs<T>(column), rows);
    }
    const Numbers choices = ReadNumbers(PartOf(column, kChoicesKey), rows.size());
    const Json& plain = PartOf(column, kPlainKey);
    Require(plain.IsArray(), "not a list");
    // Each is read where it is first chosen, and copied from there.
    Targets<T> first(plain.Size());
    for (size_t i = 0; i < rows.size(); ++i) {
      if (choices[i] >= first.size()) Require(false, "it names one that is not there");
      const Json& value = plain[static_cast<unsigned>(choices[i])];
      if (T*& known = first[choices[i]]; known == nullptr) {
        Read(value, *(known = rows[i]));
      } else {
        Spend(bytes_of(value));
        *rows[i] = *known;
      }
    }
  }

  template <typename T>
  void ReadOptionals(const Json& column, const Targets<T>& rows) {
    const Numbers has = ReadNumbers(PartOf(column, kPresentKey), rows.size());
    if constexpr (Optional<T>) {
      Targets<typename T::value_type> present;
      for (size_t i = 0; i < rows.size(); ++i) {
        if (has[i] != 0) present.push_back(&rows[i]->emplace());
      }
      ReadColumn(PartOf(column, kElementsKey), present);
    } else {
      Targets<T> present;
      for (size_t i = 0; i < rows.size(); ++i) {
        if (has[i] != 0) present.push_back(rows[i]);
      }
      ReadSharedLists(PartOf(column, kElementsKey), present);
    }
  }

  template <typename T>
  void ReadLists(const Json& column, const Targets<std::vector<T>>& rows) {
    const Numbers sizes = ReadNumbers(PartOf(column, kSizesKey), rows.size());
    Targets<T> elements;
    elements.reserve(Afford<T>(sizes));
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i]->resize(sizes[i]);
      for (T& element : *rows[i]) elements.push_back(&element);
    }
    ReadColumn(PartOf(column, kElementsKey), elements);
  }

  // The distinct records that a column chooses from.
  template <typename T>
  std::vector<T> ReadDistinct(const Json& column, const Numbers& choices) {
    std::vector<T> distinct(AffordChoices<T>(choices));
    ReadColumn(PartOf(column, kElementsKey), TargetsIn(distinct));
    return distinct;
  }

  // The elements of such lists are choices in turn.
  template <typename List, typename Element>
  std::vector<List> ReadListsOfChoices(const Json& column, size_t count) {
    const Numbers sizes = ReadNumbers(PartOf(column, kSizesKey), count);
    const Json& elements = PartOf(column, kElementsKey);
    const Numbers places = ReadNumbers(PartOf(elements, kChoicesKey), Afford<uint64_t>(sizes));
    TableFor<Element> table(ReadDistinct<Element>(elements, places));
    std::vector<List> lists;
    size_t first = 0;
    for (const uint64_t size : sizes) {
      lists.push_back(ListOf<List>(table, std::span(places).subspan(std::exchange(first, first + size), size)));
    }
    return lists;
  }

  template <typename List>
  void ReadSharedLists(const Json& column, const Targets<List>& rows) {
    const Numbers choices = ReadNumbers(PartOf(column, kChoicesKey), rows.size());
    std::vector<List> lists;
    if constexpr (std::is_same_v<List, SharedList<Operation>>) {
      for (auto& history : ReadDistinct<std::vector<Operation>>(column, choices)) {
        lists.emplace_back(Pool<std::vector<Operation>>::Share(std::move(history)));
      }
    } else {
      using Element = std::conditional_t<std::is_same_v<List, Stack>, Frame,
                                         std::conditional_t<std::is_same_v<List, Values>, Value, Decision>>;
      lists = ReadListsOfChoices<List, Element>(PartOf(column, kElementsKey), AffordChoices<List>(choices));
    }
    for (size_t i = 0; i < rows.size(); ++i) *rows[i] = lists[choices[i]];
  }

  std::vector<Stack> stacks_;
  TableFor<Value> values_;
  TableFor<Decision> decisions_;
  size_t spent_;
};

}  // namespace

void Require(bool condition, absl::string_view problem) {
  if (!condition) throw std::runtime_error(std::string(problem));
}

const Json* FieldOf(const Json& object, const char* name) {
  if (!object.IsObject()) return nullptr;
  const auto field = object.FindMember(name);
  return field != object.MemberEnd() && !field->value.IsNull() ? &field->value : nullptr;
}

Snapshot ReadFields(const Json& file, size_t spent) {
  Snapshot snapshot;
  Reader(file, spent).Read(file, snapshot);
  return snapshot;
}

}  // namespace torchbpf
