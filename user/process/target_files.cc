#include "process/target_files.h"

#include <fcntl.h>
#include <gelf.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>

#include "base/text.h"
#include "process/mounts.h"
#include "process/patient_reads.h"

namespace torchbpf {
namespace {

constexpr uint64_t kMaxElfCopy = 512 << 20;

// File access as another user, for the calling thread only: the raw syscalls leave the other threads alone.
class ActAs {
 public:
  explicit ActAs(const TaskStatus& user) : groups_(std::max(getgroups(0, nullptr), 0)) {
    getgroups(static_cast<int>(groups_.size()), groups_.data());
    syscall(SYS_capget, &header_, capabilities_.data());
    const bool is_us = user.uid == geteuid();
    const bool grouped = groups_ == user.groups || syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0;
    setfsgid(user.gid);
    setfsuid(user.uid);
    // The kernel does this by itself only when root becomes someone else.
    auto fewer = capabilities_;
    if (user.uid != 0) fewer[0].effective &= ~(CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH));
    succeeded_ = syscall(SYS_capset, &header_, fewer.data()) == 0 && static_cast<uid_t>(setfsuid(-1)) == user.uid &&
                 (is_us || (grouped && static_cast<gid_t>(setfsgid(-1)) == user.gid));
  }
  ~ActAs() {
    setfsuid(geteuid());
    setfsgid(getegid());
    syscall(SYS_setgroups, groups_.size(), groups_.data());
    syscall(SYS_capset, &header_, capabilities_.data());
  }
  ActAs(const ActAs&) = delete;
  ActAs& operator=(const ActAs&) = delete;

  bool succeeded() const { return succeeded_; }

 private:
  std::vector<gid_t> groups_;
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities_{};
  bool succeeded_ = false;
};

// With `at_once`, it opens only a local file whose path is cached, and gives nothing where that is not enough to tell.
std::optional<UniqueFd> OpenAs(int tid, const std::string& absolute, bool at_once) {
  const std::optional<TaskStatus> status = ReadStatus(tid);
  const UniqueFd root(open(ProcPath(tid, "root").c_str(), O_PATH | O_CLOEXEC));
  if (!status || !root) return UniqueFd();
  open_how how{.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  if (at_once) how.resolve |= RESOLVE_CACHED;
  UniqueFd handle;
  if (const ActAs user(*status); user.succeeded()) {
    handle = UniqueFd(static_cast<int>(syscall(SYS_openat2, root.get(), absolute.c_str(), &how, sizeof how)));
    if (!handle && at_once && (errno == EAGAIN || errno == EINVAL)) return std::nullopt;
  }
  if (handle && at_once && !IsLocalFile(tid, handle.get())) return std::nullopt;
  const ActAs user(*status);
  return user.succeeded() ? ReopenRegular(handle) : UniqueFd();
}

using Copier = std::function<bool(Courier&, int file)>;

UniqueFd OpenOrCopy(int tid, const std::string& path, bool essential, const Copier& copy) {
  const std::string absolute = absl::StartsWith(path, "/") ? path : ReadLink(ProcPath(tid, "cwd")) + "/" + path;
  if (std::optional<UniqueFd> file = OpenAs(tid, absolute, /*at_once=*/true)) return *std::move(file);
  // A link can lead from a local folder to a dead mount.
  const Mount mount = MountOfPath(tid, absolute);
  const std::string place = mount.IsLocal() ? std::string(Dirname(absolute)) : absl::StrCat("device ", mount.device);
  return Courier::Send({tid, absolute, place, essential}, [&](Courier& courier) {
    const UniqueFd file = *OpenAs(tid, absolute, /*at_once=*/false);
    return file && copy(courier, file.get());
  });
}

// The headers, symbols, unwind rules and debug information. Code and data are most of a library, and stay behind.
bool CopyElf(Courier& courier, int file) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file, ELF_C_READ, nullptr), elf_end);
  struct stat info {};
  GElf_Ehdr header;
  if (fstat(file, &info) != 0 || gelf_getehdr(elf.get(), &header) == nullptr) return false;
  uint64_t room = kMaxElfCopy;
  const auto copy = [&](uint64_t offset, uint64_t size) {
    return size > room || ((room -= size), courier.Copy(file, offset, size));
  };
  bool whole = courier.Resize(info.st_size) && copy(0, sizeof header) &&
               copy(header.e_phoff, header.e_phnum * sizeof(GElf_Phdr)) &&
               copy(header.e_shoff, header.e_shnum * sizeof(GElf_Shdr));
  if (header.e_shnum == 0) return whole && copy(0, info.st_size);
  for (const bool debug : {false, true}) {
    for (Elf_Scn* section = nullptr; whole && (section = elf_nextscn(elf.get(), section)) != nullptr;) {
      GElf_Shdr about;
      const char* name =
          gelf_getshdr(section, &about) ? elf_strptr(elf.get(), header.e_shstrndx, about.sh_name) : nullptr;
      if (name == nullptr || about.sh_type == SHT_NOBITS) continue;
      const bool wanted = debug ? StartsWithAny(name, {".debug", ".zdebug"})
                                : StartsWithAny(name, {".eh_frame", ".gnu_debug", ".note"}) ||
                                      about.sh_type == SHT_STRTAB || about.sh_type == SHT_SYMTAB ||
                                      about.sh_type == SHT_DYNSYM;
      if (wanted) whole = copy(about.sh_offset, about.sh_size);
    }
  }
  return whole;
}

}  // namespace

std::string ReadAsProcess(int tid, const std::string& path, size_t limit) {
  const UniqueFd file =
      OpenOrCopy(tid, path, false, [limit](Courier& courier, int from) { return courier.Copy(from, 0, limit + 1); });
  return file ? ReadAll(file.get(), limit).value_or("") : "";
}

std::unique_ptr<ElfFile> OpenElfAsProcess(int tid, const std::string& path, bool essential) {
  return ElfFile::Open(OpenOrCopy(tid, path, essential, CopyElf));
}

std::unique_ptr<ElfFile> OpenMappedElf(int tid, const Mapping& mapping) {
  const std::string link =
      ProcPath(tid, absl::StrCat("map_files/", absl::Hex(mapping.start), "-", absl::Hex(mapping.end)));
  const auto find = [&] { return UniqueFd(open(link.c_str(), O_PATH | O_CLOEXEC)); };
  if (IsLocalDevice(tid, mapping.device)) {
    const UniqueFd handle = find();
    if (handle) return ElfFile::Open(ReopenRegular(handle));
  } else {
    // Mapped as it is, it could block us at any later touch.
    const auto copy = [&](Courier& courier) {
      const UniqueFd file = ReopenRegular(find());
      return file && CopyElf(courier, file.get());
    };
    UniqueFd part = Courier::Send({tid, mapping.path, absl::StrCat("device ", mapping.device), true}, copy);
    if (part) return ElfFile::Open(std::move(part), find());
  }
  // Without the right to follow that link, or to use a FUSE mount, there is only the name. It must still mean that
  // file.
  return mapping.deleted ? nullptr : OpenElfAsProcess(tid, mapping.path, /*essential=*/true);
}

}  // namespace torchbpf
