#include "redact/redact.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "analysis/ignored.h"
#include "base/text.h"
#include "redact/code_names.h"
#include "redact/treatments.h"
#include "rules/advice_text.h"
#include "snapshot/fields.h"
#include "snapshot/upgrade.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kMark = "+redacted.";
constexpr absl::string_view kIgnoredSuffix = " (ignored)";
constexpr size_t kMaxBusIds = 256;

template <typename T>
concept Text = String<T> || std::is_same_v<T, std::vector<std::string>>;
template <typename T>
concept Pointer = requires {
  typename T::element_type;
};
template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, SharedList<int>>;
template <typename T>
using ElementOf = std::remove_cvref_t<decltype(*std::declval<T>().begin())>;

// Builds each struct afresh, so that a field which it does not know is left out.
class Redactor {
 public:
  Redactor(const UserCode& user_code, const RedactionKey& key, const Inspection& last)
      : key_(key), phrases_(key), classifier_(UserCodeOf(last, user_code)) {}

  template <typename T>
  T Copy(const T& value) {
    if constexpr (Plain<T>) {
      return value;
    } else if constexpr (kIsOpenEnum<T>) {
      return value.IsKnown() ? value : T::FromName(phrases_.Rewritten("called", value.name()));
    } else if constexpr (Optional<T>) {
      return value ? T(Copy(*value)) : T();
    } else if constexpr (std::ranges::range<T>) {
      std::vector<ElementOf<T>> copies;
      copies.reserve(value.size());
      for (const auto& element : value) copies.push_back(Copy(element));
      return copies;
    } else {
      Enter(value);
      T copy{};
      ForEachField<T>(
          [&](const char* /*name*/, auto member) { CopyField(TreatmentOf(member), value.*member, copy.*member); });
      Finish(value, copy);
      return copy;
    }
  }

 private:
  template <typename T>
  void CopyField(absl::string_view form, const T& value, T& copy) {
    if (form == kDropped || form == kRebuilt || (Text<T> && form.empty())) return;
    if constexpr (String<T>) {
      copy = phrases_.Rewritten(form, value);
    } else if constexpr (Text<T>) {
      for (const std::string& text : value) copy.push_back(phrases_.Rewritten(form, text));
    } else if constexpr (!std::is_same_v<T, Values>) {
      copy = Copy(value);
    }
  }

  StoreId Copy(const StoreId& store) { return ParseStoreName(phrases_.Rewritten("store", store.name())); }

  // What was shared stays so, or a large job would not fit.
  Stack Copy(const Stack& stack) {
    if (!stack) return nullptr;
    Stack& copy = stacks_[{own_, stack.get()}];
    if (!copy) copy = std::make_shared<const std::vector<Frame>>(Copy(*stack));
    return copy;
  }
  Interned<Decision> Copy(const Interned<Decision>& decision) {
    const Decision copy = Copy(*decision);
    return decisions_.try_emplace(copy, std::make_shared<const Decision>(copy)).first->second;
  }
  SharedList<Operation> Copy(const SharedList<Operation>& history) {
    const auto [slot, is_new] = histories_.try_emplace(history.begin());
    if (is_new) slot->second = Copy(std::vector(history.begin(), history.end()));
    return slot->second;
  }

  template <typename T>
  void Enter(const T& /*value*/) {}
  void Enter(const Thread& thread) { EnterProcess(thread.pid); }
  void Enter(const Timeline& timeline) { EnterProcess(timeline.pid); }
  void EnterProcess(int pid) { own_ = classifiers_.try_emplace(pid, &classifier_).first->second; }
  void Enter(const Inspection& inspection) {
    for (const Process& process : inspection.processes) {
      classifiers_[process.pid] = &classifier_.With(process.library_paths);
    }
    for (const Device& device : inspection.devices) {
      if (bus_ids_.size() < kMaxBusIds && phrases_.Keeps("hex", device.bus_id)) bus_ids_.insert(device.bus_id);
    }
  }

  template <typename T>
  void Finish(const T& /*value*/, T& /*copy*/) {}
  void Finish(const Frame& frame, Frame& copy) { RedactCodeNames(frame, *own_, phrases_, copy); }
  void Finish(const Branch& branch, Branch& copy) { NameCode(branch, copy); }
  void Finish(const Decision& decision, Decision& copy) { NameCode(decision, copy); }
  static void Finish(const Connection& connection, Connection& copy) { copy.peer_pid = connection.peer_pid; }

  template <typename Place>
  void NameCode(const Place& place, Place& copy) {
    Frame frame;
    RedactCodeNames({.function = place.function, .file = place.file, .python = true}, *own_, phrases_, frame);
    copy.file = frame.file;
    copy.function = frame.function;
  }

  // The code "text" is for the words of the user's own rules.
  static void Finish(const Advice& advice, Advice& copy) {
    copy.code = advice.code;
    if (advice.code == "text" || Worded(Advice{advice.code}).empty()) copy = {};
  }

  // NCCL takes "Ring" and "RING" alike.
  void Finish(const Setting& setting, Setting& copy) {
    copy.value = phrases_.Rewritten("setting_value", absl::AsciiStrToLower(setting.value));
  }

  // The analysis finds a GPU's events by its address in their text.
  void Finish(const HostEvent& event, HostEvent& copy) {
    for (const std::string& bus_id : bus_ids_) {
      const std::string in_domain = absl::StrCat("[", absl::StripPrefix(bus_id, "0000:"), "]");
      const auto names_it = [&](const std::string& text) {
        return ContainsAny(text, {absl::StripSuffix(bus_id, ".0"), in_domain});
      };
      if (names_it(event.text) && !names_it(copy.text)) absl::StrAppend(&copy.text, " ", bus_id);
    }
  }

  void Finish(const Resource& resource, Resource& copy) {
    if (copy.what.empty() || resource.kind == WaitKind::kCustom) {
      copy.what = absl::StrCat(phrases_.Rewritten("name", resource.what), " (", copy.kind.name(), ")");
    }
    // Even a number may be one of the program's values here.
    for (const Advice& reason : resource.reasons) {
      Advice told = Copy(reason);
      std::ranges::fill(told.arguments, "***");
      if (!told.empty()) copy.reasons.push_back(std::move(told));
    }
  }

  void Finish(const Process& process, Process& copy) {
    copy.user_paths = {kRedactedUserFolder};
    copy.from_dump = process.from_dump;
    if (process.uid) copy.uid = static_cast<uint32_t>(key_.Hash(absl::StrCat("uid ", *process.uid)));
  }

  void Finish(const Gap& gap, Gap& copy) {
    if (copy.message.empty()) {
      copy.message = absl::StrReplaceAll(copy.code.name(), {{"_", " "}}) + " (the details are redacted)";
    }
    copy.host = phrases_.Rewritten("host", gap.host);
  }

  void Finish(const Inspection& inspection, Inspection& copy) {
    if (!inspection.origins) return;
    Origins origins{.ids = inspection.origins->ids};
    for (const Origins::Source& source : inspection.origins->sources) {
      origins.sources.push_back({phrases_.Rewritten("host", source.host), source.elapsed_ns});
    }
    for (const std::string& host : inspection.origins->hosts) origins.hosts.push_back(phrases_.Rewritten("host", host));
    std::ranges::sort(origins.hosts);
    copy.origins = std::make_shared<const Origins>(std::move(origins));
  }

  void Finish(const Snapshot& snapshot, Snapshot& copy) {
    const std::string version =
        phrases_.Rewritten("hex", snapshot.captured_by.substr(0, snapshot.captured_by.find('+')));
    copy.captured_by = absl::StrCat(version.empty() ? "unknown" : version, kMark, key_.Digest(kMark));
  }

  RedactionKey key_;
  Phrases phrases_;
  Classifier classifier_;
  absl::flat_hash_map<int, Classifier*> classifiers_;
  Classifier* own_ = &classifier_;  // Of the process whose frames are being copied.
  std::set<std::string> bus_ids_;
  std::map<std::pair<const Classifier*, const std::vector<Frame>*>, Stack> stacks_;
  std::map<const Operation*, SharedList<Operation>> histories_;
  std::map<Decision, Interned<Decision>> decisions_;
};

// The patterns hold names, and would fit no stand-in. So the threads that they fit get a mark that a new one fits.
void MarkIgnored(const std::vector<std::string>& patterns, const Inspection& inspection, Inspection& copy) {
  const auto has_patterns = [](const Process& process) { return !process.ignored.empty(); };
  if (patterns.empty() && std::ranges::none_of(inspection.processes, has_patterns)) return;
  Inspection after = inspection;
  IgnoreWaits(patterns, after);
  for (size_t i = 0; i < inspection.threads.size(); ++i) {
    const Thread& was = inspection.threads[i];
    const Thread& is = after.threads[i];
    if ((was.task && !is.task) || (was.wait && is.wait && was.wait->resource != is.wait->resource)) {
      copy.threads[i].name = absl::StrCat(copy.threads[i].name, kIgnoredSuffix);
    }
  }
  for (Process& process : copy.processes) process.ignored = {absl::StrCat("*", kIgnoredSuffix)};
}

template <typename T>
void FindUntreated(const std::string& path, std::vector<std::string>& found) {
  if constexpr (Text<T>) {
    found.push_back(path);
  } else if constexpr (Optional<T>) {
    FindUntreated<typename T::value_type>(path, found);
  } else if constexpr (Pointer<T>) {
    FindUntreated<std::remove_const_t<typename T::element_type>>(path, found);
  } else if constexpr (std::ranges::range<T>) {
    FindUntreated<ElementOf<T>>(path, found);
  } else if constexpr (!Plain<T> && !kIsOpenEnum<T> && !std::is_same_v<T, StoreId>) {
    ForEachField<T>([&]<typename Field>(const char* name, Field T::*member) {
      const absl::string_view form = TreatmentOf(member);
      if (form == kDropped || form == kRebuilt || (Text<Field> && Phrases::IsForm(form))) return;
      FindUntreated<Field>(absl::StrCat(path, ".", name), found);
    });
  }
}

}  // namespace

Snapshot Redact(const Snapshot& snapshot, const UserCode& user_code, const RedactionKey& key) {
  Snapshot copy = Redactor(user_code, key, snapshot.inspections.back()).Copy(snapshot);
  for (size_t i = 0; i < copy.inspections.size(); ++i) {
    copy.inspections[i].folded_threads = snapshot.inspections[i].folded_threads;
    MarkIgnored(user_code.ignored, snapshot.inspections[i], copy.inspections[i]);
  }
  return copy;
}

std::string RedactedHost(absl::string_view host, const RedactionKey& key) {
  return Phrases(key).Rewritten("host", host);
}

absl::string_view RedactionMarkOf(const Snapshot& snapshot) {
  const absl::string_view version = snapshot.captured_by;
  return version.substr(std::min(version.find(kMark), version.size()));
}

std::vector<std::string> FieldsWithoutTreatment() {
  std::vector<std::string> found;
  FindUntreated<Snapshot>("snapshot", found);
  return found;
}

}  // namespace torchbpf
