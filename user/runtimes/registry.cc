#include "runtimes/autograd/autograd.h"
#include "runtimes/cpython/cpython.h"
#include "runtimes/cuda/cuda.h"
#include "runtimes/dataloader/dataloader.h"
#include "runtimes/glibc/glibc.h"
#include "runtimes/gloo/gloo.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/nccl/nccl.h"
#include "runtimes/openmp/openmp.h"
#include "runtimes/ranks/ranks.h"
#include "runtimes/runtime.h"

namespace torchbpf {

std::optional<ProbeSite> SiteOf(const ProcessView& process, const Module& library, probe_id probe,
                                absl::string_view symbol) {
  ElfFile& file = library.binary->file();
  const std::optional<Symbol> function = file.Find(symbol);
  const std::optional<uint64_t> offset = function ? file.FileOffsetOf(function->address) : std::nullopt;
  if (!offset) return std::nullopt;
  return ProbeSite{probe,
                   process.live_tid(),
                   static_cast<Nanos>(process.leader.process_start_ns),
                   file.fd(),
                   *offset,
                   {process.pid(), function->address + library.bias}};
}

std::vector<std::unique_ptr<Runtime>> MakeRuntimes() {
  std::vector<std::unique_ptr<Runtime>> runtimes;
  for (const auto make : {MakeDataLoader, MakeCPython, MakeGloo, MakeNccl, MakeRanks, MakeCuda, MakeAutograd,
                          MakeOpenMp, MakeGlibc, MakeIpc}) {
    runtimes.push_back(make());
  }
  return runtimes;
}

}  // namespace torchbpf
