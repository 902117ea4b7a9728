#include "runtimes/nccl/library.h"

#include <algorithm>

#include "base/gpu_libraries.h"
#include "runtimes/nccl/probe_record.h"
#include "target/accessors.h"

namespace torchbpf::nccl {
namespace {

constexpr absl::string_view kAccessor = "ncclCommUserRank";
constexpr size_t kMaxLibraries = 4;
constexpr uint64_t kMaxOffset = 1 << 26;
constexpr int kFirstWithMagic = 22100;

struct KnownLayout {
  bool sought = false;
  std::optional<Layout> layout;
};

struct KnownLibraries {
  int space_version = -1;
  std::vector<Address> code;
};

int VersionOf(ObjectFile& file) {
  const std::vector<uint64_t> constants = AccessesOf(file, "ncclGetVersion", 4).constants;
  const auto version = std::ranges::find_if(constants, [](uint64_t code) { return code >= 20000 && code < 100000; });
  return version != constants.end() ? static_cast<int>(*version) : 0;
}

// An accessor checks the communicator, and then loads its one field.
uint64_t FieldOf(ObjectFile& file, absl::string_view accessor) {
  const std::vector<uint64_t> loads = AccessesOf(file, accessor, 4).loads;
  return loads.empty() ? 0 : std::ranges::max(loads);
}

std::optional<Layout> FromDwarf(ObjectFile& file, uint64_t anchor, int tid, int version) {
  std::map<std::string, uint64_t> members = file.MembersOf("ncclComm", anchor, tid);
  if (!members.contains("rank") || !members.contains("nRanks") || !members.contains("commHash")) return std::nullopt;
  Layout layout{.version = version,
                .source = "dwarf",
                .has_magic = members.contains("startMagic"),
                .rank = members["rank"],
                .size = members["nRanks"],
                .device = members["cudaDev"],
                .hash = members["commHash"],
                .end_magic = members["endMagic"],
                .bus_id = members["busId"],
                .nvml_device = members["nvmlDev"],
                .error = members["asyncResult"],
                .proxy = members["proxyState"],
                .proxy_error = file.MembersOf("ncclProxyState", anchor, tid)["asyncResult"],
                .nodes = members["nNodes"],
                .node = members["node"],
                .graph_references = std::max(members["localPersistentRefs"], members["persistentRefs"])};
  // Before 2.26, only a profiler plugin made seqNumber count.
  const bool by_kind = members.contains("seqNumber") && (version == 0 || version >= 22600);
  layout.counters = members[by_kind ? "seqNumber" : "collOpCount"];
  layout.counter_count = layout.counters == 0 ? 0 : by_kind ? MAX_LAUNCH_COUNTERS : 1;
  return layout;
}

// The three fields have always been neighbours, after the hash. That they still are is the check on the decoding.
std::optional<Layout> FromAccessors(ObjectFile& file, int version) {
  const uint64_t rank = FieldOf(file, kAccessor);
  if (rank < 8 || FieldOf(file, "ncclCommCount") != rank + 4 || FieldOf(file, "ncclCommCuDevice") != rank + 8) {
    return std::nullopt;
  }
  return Layout{.version = version,
                .source = "accessors",
                .has_magic = version >= kFirstWithMagic,
                .rank = rank,
                .size = rank + 4,
                .device = rank + 8,
                .hash = rank - 8};
}

}  // namespace

std::vector<const Module*> Libraries(const ProcessView& process) {
  auto& known = process.State<KnownLibraries>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) {
    known.code.clear();
    const Module* program = process.space->Executable();
    for (const Mapping& mapping : process.space->mappings()) {
      const absl::string_view name = Basename(mapping.path);
      const bool likely = IsNccl(name) || absl::StrContains(name, "nccl") || IsTorchForGpus(name) ||
                          (program != nullptr && mapping.path == program->binary->path());
      const Module* module =
          likely && known.code.size() < kMaxLibraries ? process.space->ModuleAt(mapping.start) : nullptr;
      if (module != nullptr && module->Find("ncclAllReduce")) known.code.push_back(mapping.start);
    }
  }
  std::vector<const Module*> libraries;
  for (const Address code : known.code) {
    if (const Module* module = process.space->ModuleAt(code)) libraries.push_back(module);
  }
  return libraries;
}

const Module* TorchForGpus(const ProcessView& process) {
  for (const Mapping& mapping : process.space->mappings()) {
    if (mapping.executable && IsTorchForGpus(Basename(mapping.path))) return process.space->ModuleAt(mapping.start);
  }
  return nullptr;
}

const Layout* LayoutOf(const ProcessView& process, const Module& library) {
  auto& known = library.binary->State<KnownLayout>();
  ObjectFile& file = library.binary->file();
  if (!std::exchange(known.sought, true)) {
    const int version = VersionOf(file);
    const Symbol anchor = file.Find(kAccessor).value_or(file.Find("ncclAllReduce").value_or(Symbol{}));
    known.layout = FromDwarf(file, anchor.address, process.live_tid(), version);
    if (!known.layout) known.layout = FromAccessors(file, version);
    if (known.layout && std::max(known.layout->rank, known.layout->counters) > kMaxOffset) known.layout.reset();
  }
  return known.layout ? &*known.layout : nullptr;
}

std::string VersionText(int version) {
  return version == 0 ? "" : absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace torchbpf::nccl
