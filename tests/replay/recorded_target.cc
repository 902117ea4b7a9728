#include "recorded_target.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codec.h"

namespace torchbpf::replay {
namespace {

class Answers {
 public:
  Answers(Recording& recording, bool has_source) : recording_(recording), has_source_(has_source) {}

  // For what never changes.
  template <typename Ask>
  auto Always(const std::string& question, Ask ask) {
    auto answer = recording_.answers.find(question);
    if (answer == recording_.answers.end()) {
      if (!has_source_) return decltype(ask())();
      answer = recording_.answers.emplace(question, Encode(ask())).first;
    }
    return Decode<decltype(ask())>(answer->second);
  }

  template <typename Ask>
  auto Now(absl::string_view question, Ask ask) {
    return Always(absl::StrCat("look ", inspection, ": ", question), ask);
  }

  // An error is kept without its code.
  template <typename Ask>
  auto NowOrError(absl::string_view question, Ask ask) -> decltype(ask()) {
    auto answer = Now(question, [&] {
      auto result = ask();
      return result.ok() ? std::optional(*std::move(result)) : std::nullopt;
    });
    if (!answer) return absl::NotFoundError("it is not in the recording");
    return *std::move(answer);
  }

  std::map<Address, std::string>& MemoryOf(int tid) { return recording_.memory[{inspection, tid}]; }

  int inspection = 0;

 private:
  Recording& recording_;
  bool has_source_;
};

class RecordedMemory : public Memory {
 public:
  RecordedMemory(Answers& answers, int tid, std::unique_ptr<Memory> source)
      : answers_(answers), tid_(tid), source_(std::move(source)) {}

  bool ReadBytes(Address address, void* into, size_t size) override {
    std::map<Address, std::string>& runs = answers_.MemoryOf(tid_);
    for (char* next = static_cast<char*>(into); size > 0;) {
      const auto after = runs.upper_bound(address);
      auto run = after == runs.begin() ? runs.end() : std::prev(after);
      if (run == runs.end() || address - run->first >= run->second.size()) {
        if (!source_) return false;
        std::string bytes(after == runs.end() ? size : std::min(size, after->first - address), '\0');
        if (!source_->ReadBytes(address, bytes.data(), bytes.size())) return false;
        if (run == runs.end() || address - run->first > run->second.size()) run = runs.try_emplace(address).first;
        run->second += bytes;
      }
      const size_t copied = run->second.copy(next, size, address - run->first);
      next += copied;
      address += copied;
      size -= copied;
    }
    return true;
  }

 private:
  Answers& answers_;
  int tid_;
  std::unique_ptr<Memory> source_;
};

class RecordedFile : public ObjectFile {
 public:
  RecordedFile(Answers& answers, std::string name, std::unique_ptr<ObjectFile> source)
      : answers_(answers), name_(std::move(name)), source_(std::move(source)) {}

  std::optional<Symbol> FunctionAt(uint64_t address) override {
    return answers_.Always(About("FunctionAt", address), [&] { return source_->FunctionAt(address); });
  }
  std::optional<Symbol> VariableAt(uint64_t address) override {
    return answers_.Always(About("VariableAt", address), [&] { return source_->VariableAt(address); });
  }
  std::optional<Symbol> Exported(absl::string_view name) override {
    return answers_.Always(About("Exported", name), [&] { return source_->Exported(name); });
  }
  std::optional<Symbol> Find(absl::string_view name) override {
    return answers_.Always(About("Find", name), [&] { return source_->Find(name); });
  }
  std::optional<uint64_t> AddressOfCodeMapping(uint64_t offset) override {
    return answers_.Always(About("AddressOf", offset), [&] { return source_->AddressOfCodeMapping(offset); });
  }
  std::string CodeAt(uint64_t address, size_t size) override {
    return answers_.Always(About("CodeAt", address), [&] { return source_->CodeAt(address, size); });
  }
  std::optional<FrameRules> FrameRulesAt(uint64_t address) override {
    return answers_.Always(About("FrameRulesAt", address), [&] { return source_->FrameRulesAt(address); });
  }
  std::vector<SourcePlace> PlacesAt(uint64_t address, int tid) override {
    return answers_.Always(About("PlacesAt", address), [&] { return source_->PlacesAt(address, tid); });
  }
  std::map<std::string, uint64_t> MembersOf(absl::string_view type, uint64_t address, int tid) override {
    return answers_.Always(About("MembersOf", type), [&] { return source_->MembersOf(type, address, tid); });
  }

 private:
  std::string About(absl::string_view question, const absl::AlphaNum& subject) const {
    return absl::StrCat(name_, ": ", question, " ", subject);
  }

  Answers& answers_;
  std::string name_;
  std::unique_ptr<ObjectFile> source_;
};

class RecordedBreakpoint : public Breakpoint {
 public:
  RecordedBreakpoint(Answers& answers, std::string name, std::unique_ptr<Breakpoint> source)
      : answers_(answers), name_(std::move(name)), source_(std::move(source)) {}

  bool WasHit() const override {
    return answers_.Now(name_ + ": WasHit", [&] { return source_->WasHit(); });
  }

 private:
  Answers& answers_;
  std::string name_;
  std::unique_ptr<Breakpoint> source_;
};

class RecordedTarget : public Target {
 public:
  RecordedTarget(Recording& recording, Target* source) : answers_(recording, source != nullptr), source_(source) {}

  HostFacts Host() override { return Ask("Host", &Target::Host); }
  Nanos MonotonicTime() override { return Ask("MonotonicTime", &Target::MonotonicTime); }
  Nanos WallTime() override { return Ask("WallTime", &Target::WallTime); }
  std::vector<int> ListPids() override { return Ask("ListPids", &Target::ListPids); }
  bool MappingsAreLocked(int tid) override { return Ask("MappingsAreLocked", &Target::MappingsAreLocked, tid); }
  std::string ReadEnvironment(int tid) override { return Ask("ReadEnvironment", &Target::ReadEnvironment, tid); }
  std::vector<TimedOutRead> TakeTimeouts() override { return Ask("TakeTimeouts", &Target::TakeTimeouts); }
  SyscallTracing Tracing() override { return Ask("Tracing", &Target::Tracing); }
  Mount MountOf(int tid, const std::string& path) override { return Ask("MountOf", &Target::MountOf, tid, path); }
  std::string ReadKernelLink(const std::string& path) override {
    return Ask("ReadKernelLink", &Target::ReadKernelLink, path);
  }
  bool IsLocalDevice(int tid, uint64_t device) override {
    return Ask("IsLocalDevice", &Target::IsLocalDevice, tid, device);
  }
  std::string ReadKernelFile(const std::string& path, size_t limit) override {
    return answers_.Now("ReadKernelFile " + path, [&] { return source_->ReadKernelFile(path, limit); });
  }
  std::string ReadJobFile(int tid, const std::string& path, size_t limit) override {
    return answers_.Always("ReadJobFile " + path, [&] { return source_->ReadJobFile(tid, path, limit); });
  }
  std::string ReadEndOfJobFile(int tid, const std::string& path, size_t size) override {
    return answers_.Always("ReadEndOfJobFile " + path, [&] { return source_->ReadEndOfJobFile(tid, path, size); });
  }
  FileStamp StampOfJobFile(int tid, const std::string& path) override {
    return answers_.Always("StampOfJobFile " + path, [&] { return source_->StampOfJobFile(tid, path); });
  }
  // The kernel's log is the host's, and no part of the job.
  std::vector<HostEvent> ReadHostEvents(Nanos /*since*/, const std::vector<GpuUser>& /*users*/) override { return {}; }

  void Watch(int pid) override {
    if (source_ != nullptr) source_->Watch(pid);
  }

  Events TakeEvents() override {
    return answers_.Always(absl::StrCat("TakeEvents ", ++takings_), [&] { return source_->TakeEvents(); });
  }

  absl::StatusOr<std::vector<ThreadFacts>> ListThreads() override {
    ++answers_.inspection;
    return answers_.NowOrError("ListThreads", [&] { return source_->ListThreads(); });
  }
  absl::StatusOr<std::vector<file_record>> ListFiles() override {
    return answers_.NowOrError("ListFiles", [&] { return source_->ListFiles(); });
  }
  absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid) override {
    return answers_.NowOrError(absl::StrCat("ReadMappings ", tid), [&] { return source_->ReadMappings(tid); });
  }
  std::map<int, StackCopy> CopyStacks(const std::vector<int>& tids) override {
    return answers_.Now("CopyStacks", [&] { return source_->CopyStacks(tids); });
  }

  std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings, const std::vector<uint64_t>& words,
                                size_t limit) override {
    return answers_.Now(absl::StrCat("ScanHeap ", tid, " ", absl::StrJoin(words, " ")),
                        [&] { return source_->ScanHeap(tid, mappings, words, limit); });
  }

  std::unique_ptr<Memory> OpenMemory(int tid, BackingOf backing) override {
    return std::make_unique<RecordedMemory>(
        answers_, tid, source_ != nullptr ? source_->OpenMemory(tid, std::move(backing)) : nullptr);
  }

  std::unique_ptr<ObjectFile> OpenObjectFile(int tid, const Mapping& mapping) override {
    auto file = source_ != nullptr ? source_->OpenObjectFile(tid, mapping) : nullptr;
    const std::string name = absl::StrCat("file ", mapping.device, ":", mapping.inode);
    if (!answers_.Always(name, [&] { return file != nullptr; })) return nullptr;
    return std::make_unique<RecordedFile>(answers_, name, std::move(file));
  }

  std::unique_ptr<Breakpoint> SetBreakpoint(int tid, Address instruction) override {
    auto breakpoint = source_ != nullptr ? source_->SetBreakpoint(tid, instruction) : nullptr;
    const std::string name = absl::StrCat("breakpoint ", tid, " ", instruction);
    if (!answers_.Now(name, [&] { return breakpoint != nullptr; })) return nullptr;
    return std::make_unique<RecordedBreakpoint>(answers_, name, std::move(breakpoint));
  }

 private:
  template <typename Answer, typename... Parameters, typename... Arguments>
  Answer Ask(std::string question, Answer (Target::*method)(Parameters...), const Arguments&... arguments) {
    (absl::StrAppend(&question, " ", arguments), ...);
    return answers_.Now(question, [&] { return (source_->*method)(arguments...); });
  }

  Answers answers_;
  Target* source_;
  int takings_ = 0;
};

}  // namespace

std::unique_ptr<Target> MakeRecordedTarget(Recording& recording, Target* source) {
  return std::make_unique<RecordedTarget>(recording, source);
}

}  // namespace torchbpf::replay
