#include "runtimes/cuda/kernels.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "target/demangle.h"
#include "torchbpf/kernel_ledger.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxStreams = 32;

template <size_t kSize>
std::string Text(const std::array<char, kSize>& field) {
  return {field.data(), strnlen(field.data(), kSize)};
}

}  // namespace

std::vector<Kernel> UnfinishedKernels(const JobView& job, const ProcessView& process) {
  const Module* library = process.space->ModuleNamed(kLedgerLibrary);
  const std::optional<Address> address = library != nullptr ? library->Exported(kLedgerSymbol) : std::nullopt;
  if (!address) return {};
  const auto ledger = std::make_unique<KernelLedger>();
  const bool readable =
      process.memory->ReadBytes(*address, ledger.get(), sizeof *ledger) && ledger->version == KernelLedger::kVersion;
  if (!readable || ledger->recording == 0) {
    const std::string why = readable ? Text(ledger->refusal) : absl::StrCat(kLedgerLibrary, " is from another release");
    job.AddGap({GapCode::kKernelsUnknown,
                absl::StrCat("kernels cannot be named: ", why.empty() ? "CUDA has not started the library" : why),
                process.pid()});
    return {};
  }
  std::vector<const KernelLedger::Launch*> launches;
  for (const KernelLedger::Launch& launch : ledger->unfinished) {
    if (launch.number != 0) launches.push_back(&launch);
  }
  std::ranges::sort(launches, {}, &KernelLedger::Launch::number);
  std::vector<Kernel> kernels;
  for (const KernelLedger::Launch* launch : launches) {
    const auto stream = std::ranges::find(kernels, launch->stream, &Kernel::stream);
    if (stream != kernels.end()) {
      ++stream->behind;
    } else if (kernels.size() < kMaxStreams) {
      kernels.push_back({Demangle(Text(launch->name)), launch->stream, 0,
                         job.now - std::clamp<Nanos>(launch->launched_ns, 0, job.now)});
    }
  }
  return kernels;
}

}  // namespace torchbpf
