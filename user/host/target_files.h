// Opening the files that a process maps or names. It chooses them, and may mean harm.
#pragma once

#include <memory>
#include <string>

#include "host/elf_file.h"
#include "host/procfs.h"
#include "target/target.h"

namespace torchbpf {

// These four open a regular file as the process would: inside its root, and with its user's rights, so that it cannot
// make root read out a file for it. They give nothing if it cannot be read, or not in time.
std::string ReadAsProcess(int tid, const std::string& path, size_t limit);
std::string ReadEndAsProcess(int tid, const std::string& path, size_t size);
FileStamp StampAsProcess(int tid, const std::string& path);
std::unique_ptr<ElfFile> OpenElfAsProcess(int tid, const std::string& path);

// The very file that is mapped, in whichever mount namespace. A library that was deleted takes CAP_CHECKPOINT_RESTORE.
std::unique_ptr<ElfFile> OpenMappedElf(int tid, const Mapping& mapping);

}  // namespace torchbpf
