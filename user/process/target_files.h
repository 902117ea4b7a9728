// Opening the files that a process maps or names. It chooses them, and may mean harm.
#pragma once

#include <memory>
#include <string>

#include "process/elf_file.h"
#include "process/procfs.h"

namespace torchbpf {

// These two open a regular file as the process would: inside its root, and with its user's rights, so that it cannot
// make root read out a file for it. They give nothing if it cannot be read, or not in time.
std::string ReadAsProcess(int tid, const std::string& path, size_t limit);
std::unique_ptr<ElfFile> OpenElfAsProcess(int tid, const std::string& path, bool essential = false);

// The very file that is mapped, even if it was deleted or lies in another mount namespace.
std::unique_ptr<ElfFile> OpenMappedElf(int tid, const Mapping& mapping);

}  // namespace torchbpf
