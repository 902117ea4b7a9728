#include "daemon/incidents.h"

#include <algorithm>
#include <filesystem>

#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFiles = 1 << 20;
constexpr size_t kMaxUnsaved = 128 << 20;

}  // namespace

absl::StatusOr<std::vector<IncidentName>> ListIncidents(const std::string& folder) {
  std::vector<IncidentName> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end && names.size() < kMaxFiles; entry.increment(error)) {
    if (std::optional<IncidentName> name = IncidentName::Parse(entry->path().filename().string())) {
      names.push_back(*std::move(name));
    }
  }
  if (error) return ErrnoStatus(error.value());
  std::ranges::sort(names, {}, &IncidentName::time);
  return names;
}

absl::StatusOr<std::string> IncidentStore::Save(const IncidentName& name, std::string data) {
  Forget(name);
  absl::StatusOr<std::string> path = Write(name, data);
  if (path.ok()) return path;
  unsaved_.push_back({name, std::move(data)});
  size_t total = 0;
  for (const Unsaved& kept : unsaved_) total += kept.data.size();
  while (total > kMaxUnsaved && unsaved_.size() > 1) {
    auto first = std::ranges::find(unsaved_, kDied, [](const Unsaved& kept) { return kept.name.kind; });
    if (first == unsaved_.end()) first = unsaved_.begin();
    total -= first->data.size();
    unsaved_.erase(first);
  }
  return path;
}

void IncidentStore::Forget(const IncidentName& name) {
  unsaved_.remove_if([&](const Unsaved& old) { return old.name.time == name.time; });
}

std::vector<std::pair<IncidentName, std::string>> IncidentStore::SaveKept() {
  std::vector<std::pair<IncidentName, std::string>> written;
  bool failed = false;
  unsaved_.remove_if([&](const Unsaved& kept) {
    if (failed || kept.data.size() > folder_.largest()) return false;
    absl::StatusOr<std::string> path = Write(kept.name, kept.data);
    failed = !path.ok();
    if (!failed) written.emplace_back(kept.name, *std::move(path));
    return !failed;
  });
  return written;
}

absl::StatusOr<std::string> IncidentStore::Write(const IncidentName& name, absl::string_view data) {
  const bool is_new = std::ranges::count(folder_.List(), name.time, &IncidentName::time) == 0;
  absl::StatusOr<std::string> path = folder_.Write(name, data);
  failures_ += static_cast<uint64_t>(!path.ok());
  saved_ += static_cast<uint64_t>(path.ok() && is_new);
  return path;
}

std::vector<IncidentName> IncidentStore::List() const {
  std::vector<IncidentName> names = folder_.List();
  for (const Unsaved& kept : unsaved_) {
    std::erase_if(names, [&](const IncidentName& name) { return name.time == kept.name.time; });
    names.push_back(kept.name);
  }
  std::ranges::stable_sort(names, {}, &IncidentName::time);
  return names;
}

absl::StatusOr<Snapshot> IncidentStore::Read(const IncidentName& name) const {
  for (const Unsaved& kept : unsaved_) {
    if (kept.name.File() == name.File()) return ParseSnapshot(kept.data);
  }
  const absl::StatusOr<std::string> bytes = folder_.Read(name);
  return bytes.ok() ? ParseSnapshot(*bytes) : bytes.status();
}

}  // namespace torchbpf
