#include "host/target_files.h"

#include <fcntl.h>
#include <gelf.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "absl/time/time.h"
#include "base/text.h"
#include "host/job_user.h"
#include "host/mounts.h"
#include "host/path_in_root.h"
#include "host/timed_reads.h"

namespace torchbpf {
namespace {

constexpr uint64_t kMaxElfCopy = 512 << 20;

using Copier = std::function<bool(ReaderProcess&, int file)>;

UniqueFd HandleOf(const std::string& link) { return UniqueFd(open(link.c_str(), O_PATH | O_CLOEXEC)); }

// The way to a file of a process. It has links of /proc and no descriptors, so that a ReaderProcess can go it too.
struct JobFile {
  TaskStatus user;
  std::string user_namespace;
  std::string start;   // The process's root or, without a path, the file itself.
  std::string path;    // Absolute.
  uint64_t inode = 0;  // If it is known which file the path has to mean.

  static std::optional<JobFile> Of(int tid, const std::string& entry, std::string path = "", uint64_t inode = 0) {
    std::optional<TaskStatus> user = ReadStatus(tid);
    if (!user) return std::nullopt;
    return JobFile{*std::move(user), ProcPath(tid, "ns/user"), ProcPath(tid, entry), std::move(path), inode};
  }

  // A library can be replaced from another host, or mounted over, and its mapping is then not marked as deleted. An
  // overlay has several numbers for one file, and some file systems keep only the low half.
  UniqueFd Reopen(const UniqueFd& handle) const {
    struct stat info {};
    struct statfs disk {};
    const bool meant = inode == 0 ||
                       (fstat(handle.get(), &info) == 0 && static_cast<uint32_t>(info.st_ino ^ inode) == 0) ||
                       (fstatfs(handle.get(), &disk) == 0 && disk.f_type == OVERLAYFS_SUPER_MAGIC);
    return meant ? ReopenRegular(handle) : UniqueFd();
  }

  UniqueFd OpenUnchecked(const UniqueFd& origin) const {
    return path.empty() ? ReopenRegular(origin) : Reopen(FindInRoot(origin, path));
  }

  // What the process has mapped it could read. What it merely names, it may have no right to.
  UniqueFd OpenFrom(const UniqueFd& origin) const {
    if (path.empty()) return OpenUnchecked(origin);
    const ActAs acting(user);
    return acting.succeeded() ? OpenUnchecked(origin) : UniqueFd();
  }

  std::optional<UniqueFd> FindCached() const {
    const UniqueFd root = HandleOf(start);
    const ActAs acting(user);
    return root && acting.succeeded() ? FindCachedInRoot(root, path) : UniqueFd();
  }

  // Only a local file whose path is cached. Nothing where that is not enough to tell.
  std::optional<UniqueFd> OpenAtOnce(int tid) const {
    const std::optional<UniqueFd> handle = FindCached();
    if (!handle || (*handle && !IsLocalFile(tid, handle->get()))) return std::nullopt;
    const ActAs acting(user);
    return acting.succeeded() ? Reopen(*handle) : UniqueFd();
  }

  UniqueFd Copy(const ReadRequest& request, const Copier& copy) const {
    return ReaderProcess::Run(request, [&](ReaderProcess& reader) {
      const UniqueFd origin = HandleOf(start);
      if (!origin) return false;
      if (const UniqueFd file = OpenFrom(origin); file && copy(reader, file.get())) return true;
      if (!reader.Become(user, user_namespace)) return false;
      const UniqueFd file = OpenUnchecked(origin);
      return file && copy(reader, file.get());
    });
  }
};

std::optional<JobFile> NamedBy(int tid, const std::string& path) {
  return JobFile::Of(tid, "root", absl::StartsWith(path, "/") ? path : ReadLink(ProcPath(tid, "cwd")) + "/" + path);
}

// A link can lead from a local folder to a dead mount.
ReadRequest RequestFor(int tid, const std::string& absolute, bool essential) {
  const std::string place = IsLocalPath(tid, absolute) ? std::string(Dirname(absolute))
                                                       : absl::StrCat("device ", MountOfPath(tid, absolute).device);
  return {tid, absolute, place, essential};
}

UniqueFd OpenOrCopy(int tid, const std::string& path, const Copier& copy) {
  const std::optional<JobFile> file = NamedBy(tid, path);
  if (!file) return {};
  if (std::optional<UniqueFd> local = file->OpenAtOnce(tid)) return *std::move(local);
  return file->Copy(RequestFor(tid, file->path, /*essential=*/false), copy);
}

// The headers, symbols, unwind rules and debug information. Code and data are most of a library, and stay behind.
bool CopyElf(ReaderProcess& reader, int file) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file, ELF_C_READ, nullptr), elf_end);
  struct stat info {};
  GElf_Ehdr header;
  if (fstat(file, &info) != 0 || gelf_getehdr(elf.get(), &header) == nullptr) return false;
  uint64_t room = kMaxElfCopy;
  const auto copy = [&](uint64_t offset, uint64_t size) {
    return size > room || ((room -= size), reader.Copy(file, offset, size));
  };
  bool whole = reader.Resize(info.st_size) && copy(0, sizeof header) &&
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

// Mapped as it is, a library on a remote mount could block us at any later touch. Its code is fetched when it is asked
// for, which can be after this process has gone, so the way to it then starts at descriptors of ours.
std::unique_ptr<ElfFile> CopyLibrary(JobFile file, const ReadRequest& request) {
  UniqueFd part = file.Copy(request, CopyElf);
  if (!part) return nullptr;
  UniqueFd original = file.path.empty() ? HandleOf(file.start) : file.FindCached().value_or(UniqueFd());
  const auto held = std::make_shared<std::vector<UniqueFd>>();
  for (std::string* link : {&file.start, &file.user_namespace}) {
    *link = ProcPath(getpid(), absl::StrCat("fd/", held->emplace_back(HandleOf(*link)).get()));
  }
  const auto read_code = [file, held, place = request.place](uint64_t offset, size_t size) {
    const UniqueFd copy = file.Copy({.what = "a library's code", .place = place},
                                    [&](ReaderProcess& reader, int from) { return reader.Copy(from, offset, size); });
    std::string code(size, '\0');
    code.resize(std::max<ssize_t>(pread(copy.get(), code.data(), size, static_cast<off_t>(offset)), 0));
    return code;
  };
  return ElfFile::OpenCopy(std::move(part), std::move(original), read_code);
}

// The entry of /proc/PID that leads to the very file. Following one in map_files takes a capability.
std::string LinkTo(int tid, const Mapping& mapping) {
  const std::string program = ReadLink(ProcPath(tid, "exe"));
  if (program == (mapping.deleted ? mapping.path + " (deleted)" : mapping.path)) return "exe";
  return absl::StrCat("map_files/", absl::Hex(mapping.start), "-", absl::Hex(mapping.end));
}

// After a chroot, the kernel gives us paths that begin with the root's own.
std::string PathInsideRoot(int tid, absl::string_view path) {
  const std::string root = ReadLink(ProcPath(tid, "root"));
  if (absl::StartsWith(path, root + "/")) path.remove_prefix(root.size());
  return std::string(path);
}

}  // namespace

std::string ReadAsProcess(int tid, const std::string& path, size_t limit) {
  const UniqueFd file =
      OpenOrCopy(tid, path, [limit](ReaderProcess& reader, int from) { return reader.Copy(from, 0, limit + 1); });
  return file ? ReadAll(file.get(), limit).value_or("") : "";
}

std::string ReadEndAsProcess(int tid, const std::string& path, size_t size) {
  const auto start_in = [size](int file) {
    return std::max<off_t>(lseek(file, 0, SEEK_END) - static_cast<off_t>(size), 0);
  };
  const UniqueFd file =
      OpenOrCopy(tid, path, [&](ReaderProcess& reader, int from) { return reader.Copy(from, start_in(from), size); });
  std::string text(size, '\0');
  text.resize(file ? std::max<ssize_t>(pread(file.get(), text.data(), size, start_in(file.get())), 0) : 0);
  return text;
}

FileStamp StampAsProcess(int tid, const std::string& path) {
  const auto stamp_of = [](int file) {
    struct stat info {};
    const auto nanos = [](const timespec& time) { return absl::ToInt64Nanoseconds(absl::DurationFromTimespec(time)); };
    return fstat(file, &info) == 0 ? FileStamp{info.st_dev, info.st_ino, nanos(info.st_mtim), nanos(info.st_ctim)}
                                   : FileStamp();
  };
  const std::optional<JobFile> file = NamedBy(tid, path);
  if (!file) return {};
  if (const std::optional<UniqueFd> local = file->OpenAtOnce(tid)) return stamp_of(local->get());
  const UniqueFd copy =
      file->Copy(RequestFor(tid, file->path, /*essential=*/false), [&](ReaderProcess& reader, int from) {
        const FileStamp stamp = stamp_of(from);
        return reader.Write({reinterpret_cast<const char*>(&stamp), sizeof stamp});
      });
  FileStamp stamp;
  return pread(copy.get(), &stamp, sizeof stamp, 0) == sizeof stamp ? stamp : FileStamp();
}

std::unique_ptr<ElfFile> OpenElfAsProcess(int tid, const std::string& path) {
  return ElfFile::Open(OpenOrCopy(tid, path, CopyElf));
}

std::unique_ptr<ElfFile> OpenMappedElf(int tid, const Mapping& mapping) {
  const std::string link = LinkTo(tid, mapping);
  const bool local = IsLocalDevice(tid, mapping.device);
  const ReadRequest request{tid, mapping.path, absl::StrCat("device ", mapping.device), /*essential=*/true};
  if (local) {
    if (UniqueFd file = ReopenRegular(HandleOf(ProcPath(tid, link)))) return ElfFile::Open(std::move(file));
  } else if (const std::optional<JobFile> linked = JobFile::Of(tid, link)) {
    if (std::unique_ptr<ElfFile> file = CopyLibrary(*linked, request)) return file;
  }
  if (mapping.deleted) return nullptr;
  const std::optional<JobFile> named = JobFile::Of(tid, "root", PathInsideRoot(tid, mapping.path), mapping.inode);
  if (!named) return nullptr;
  if (std::optional<UniqueFd> file = named->OpenAtOnce(tid)) return ElfFile::Open(*std::move(file));
  // Kernels before 5.12 cannot tell us beforehand. Copying every library would be slow, and a job of our own user is
  // trusted not to turn a local path into one that leads to a dead mount.
  if (local && named->user.uid == geteuid() && IsLocalPath(tid, named->path)) {
    return ElfFile::Open(named->OpenFrom(HandleOf(named->start)));
  }
  return CopyLibrary(*named, local ? RequestFor(tid, named->path, /*essential=*/true) : request);
}

}  // namespace torchbpf
