#include "capture/unreadable_files.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

// Generated code can lie in a file too, and a 32-bit program has a gap of its own. The process's memory tells.
bool MayBeLibrary(const ProcessView& process, const Mapping& code) {
  constexpr std::array<char, 5> kElf64 = {'\x7f', 'E', 'L', 'F', 2};
  if (code.inode == 0 || code.shared) return false;
  const std::vector<Mapping>& mappings = process.space->mappings();
  const auto head = std::ranges::find_if(mappings, [&](const Mapping& mapping) {
    return mapping.inode == code.inode && mapping.device == code.device && mapping.offset == 0;
  });
  return head == mappings.end() || process.memory->Read<std::array<char, 5>>(head->start).value_or(kElf64) == kElf64;
}

const Mapping* FindUnreadableCode(const ProcessView& process) {
  absl::flat_hash_set<const void*> checked;
  for (const auto& [tid, thread] : process.threads) {
    for (const NativeFrame& frame : thread.native.frames) {
      if (frame.binary && !checked.insert(frame.binary.get()).second) continue;
      const Mapping* code = process.space->MappingAt(frame.registers.value[REG_IP]);
      if (code == nullptr || !code->executable || !checked.insert(code).second) continue;
      const Module* module = process.space->ModuleAt(code->start);
      const bool readable = module != nullptr && module->binary->file().AddressOfCodeMapping(code->offset);
      if (!readable && MayBeLibrary(process, *code)) return code;
    }
  }
  return nullptr;
}

// No file can be opened for a process that is just ending, so one inspection does not count.
struct UnreadableBefore {
  bool seen = false;
};

}  // namespace

bool NoteUnreadableFiles(const JobView& job, const ProcessView& process) {
  const Mapping* code = process.readable() ? FindUnreadableCode(process) : nullptr;
  if (code == nullptr || !std::exchange(process.State<UnreadableBefore>().seen, true)) return false;
  const char* remedy = code->deleted
                           ? "It has been deleted or replaced since it was loaded, and only root can open such a file"
                           : "Check that it is unchanged. If the job is in a container, run torchbpf inside it";
  job.AddGap({GapCode::kStackUnreadable,
              absl::StrCat("pid ", process.pid(), " runs code in ", code->path, ", which cannot be read. ", remedy),
              process.pid()});
  return true;
}

}  // namespace torchbpf
