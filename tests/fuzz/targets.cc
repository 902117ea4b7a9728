#include "targets.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "analysis/analysis.h"
#include "analysis/profile.h"
#include "base/secrets.h"
#include "base/store_names.h"
#include "base/time.h"
#include "cluster/host_list.h"
#include "cluster/merge.h"
#include "process/accessors.h"
#include "process/cgroups.h"
#include "process/debug_info.h"
#include "process/mounts.h"
#include "process/procfs.h"
#include "process/rtti.h"
#include "process/std_types.h"
#include "report/flame_tree.h"
#include "report/graph.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "report/text.h"
#include "runtimes/cpython/code_tables.h"
#include "runtimes/cpython/frames.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/unpack.h"

namespace torchbpf {
namespace {

// Each byte is one word. Most point back into the block, which makes cycles and plausible headers.
class Block : public Memory {
 public:
  static constexpr Address kStart = 0x100000;

  explicit Block(absl::string_view input) {
    for (const uint8_t byte : input) {
      words_.push_back(byte < 160 ? kStart + 8 * byte : byte < 224 ? byte - 160 : ~uint64_t{0} >> 2 * (byte - 224));
    }
  }

  bool ReadBytes(Address address, void* into, size_t size) override {
    const size_t whole = 8 * words_.size();
    if (size == 0 || size > whole || address - kStart > whole - size) return size == 0;
    std::memcpy(into, reinterpret_cast<const char*>(words_.data()) + (address - kStart), size);
    return true;
  }

 private:
  std::vector<uint64_t> words_;
};

// One snapshot a line.
void FuzzSnapshots(absl::string_view input) {
  std::vector<Snapshot> snapshots;
  for (const absl::string_view line : absl::StrSplit(input, '\n')) {
    if (absl::StatusOr<Snapshot> one = ParseSnapshot(line); one.ok()) snapshots.push_back(*std::move(one));
  }
  if (snapshots.empty()) return;
  const Snapshot snapshot = snapshots.size() == 1 ? snapshots[0] : Merge(snapshots, snapshots[0].threshold_ns);
  const Report report = Analyze(snapshot, snapshot.threshold_ns);
  RenderText(report, {.stacks = true});
  RenderJson(report, false);
  RenderDot(report);
  RenderHtml(report, ProfileOf(snapshot, /*wall=*/true), "", false);
}

// Changed bytes seldom get past the parser. Here each three change one number in the real snapshots of a job.
void FuzzNumbers(absl::string_view input) {
  static constexpr std::array kJobs = {"link_cut", "mismatch", "never_joins", "straggler"};
  static constexpr std::array kLarge = {"1048575", "2147483647", "2305843009213693952", "18446744073709551615"};
  std::string text;
  for (const char* host : {"node1", "node2", "node3"}) {
    text +=
        ReadFile(absl::StrCat(TEST_DATA "/hosts/", kJobs.at(input.size() % kJobs.size()), "/", host, ".json"), 1 << 20)
            .value();
  }
  std::map<size_t, std::string> edits;
  for (; input.size() >= 3; input.remove_prefix(3)) {
    const auto byte = [&](size_t index) -> size_t { return static_cast<uint8_t>(input[index]); };
    size_t at = (byte(0) << 8 | byte(1)) * text.size() >> 16;
    while (at + 1 < text.size() && !(absl::StrContains(":[,", text[at]) && absl::ascii_isdigit(text[at + 1]))) ++at;
    edits[at + 1] = byte(2) < 224 ? absl::StrCat(byte(2) % 32) : kLarge.at(byte(2) % kLarge.size());
  }
  for (auto edit = edits.rbegin(); edit != edits.rend(); ++edit) {
    text.replace(edit->first, text.find_first_not_of("0123456789", edit->first) - edit->first, edit->second);
  }
  FuzzSnapshots(text);
}

void FuzzUnpack(absl::string_view input) { Unpack(input, 1 << 20).IgnoreError(); }

void FuzzElf(absl::string_view input) {
  const std::unique_ptr<ElfFile> file = ElfFile::FromImage(std::string(input));
  if (!file) return;
  Block memory(input.substr(input.size() - std::min<size_t>(input.size(), 256)));
  user_registers registers{};
  std::fill(std::begin(registers.value), std::end(registers.value), Block::kStart);
  DebugInfo debug_info(*file, "/job", [](const std::string& /*path*/) { return nullptr; });
  AccessesOf(*file, "main", 4);
  file->AddressOfCodeMapping(0x1000);
  const uint64_t start = file->Find("main").value_or(Symbol{.address = 0x1000}).address;
  for (uint64_t offset = 0; offset < 0x400; offset += 0x18) {
    Demangle(file->FunctionAt(start + offset).value_or(Symbol{}).name);
    file->VariableAt(start + offset);
    file->call_frames().Step(start + offset, registers, memory);
    debug_info.PlacesAt(start + offset);
  }
  debug_info.MembersOf("Cache", start);
}

void FuzzObjects(absl::string_view input) {
  Block memory(input);
  python::Objects objects(memory, *python::LayoutFor(static_cast<int>(9 + input.size() % 6)));
  python::Frames frames(objects);
  std::vector<python::PyFrame> stack = frames.StackOf(Block::kStart).value_or(std::vector<python::PyFrame>());
  stack.resize(std::min<size_t>(stack.size(), 3));
  stack.push_back({.address = Block::kStart, .code = Block::kStart + 64});
  for (const python::PyFrame& frame : stack) {
    frames.Managers(frame);
    frames.References(frame);
    frames.Local(frame, "self");
  }
  frames.FrameOfGenerator(Block::kStart);
  objects.Attributes(Block::kStart);
  objects.DictItems(Block::kStart);
  objects.Elements(Block::kStart);
  objects.String(Block::kStart);
  objects.Unsigned(Block::kStart);
  Rtti(memory).IsA(Block::kStart, "4Node");
  ReadStdString(memory, Block::kStart);
  ReadStdVector(memory, Block::kStart, 1024);
  ReadStdDeque(memory, Block::kStart, 1024);
}

void FuzzCodeTables(absl::string_view input) {
  for (int version = 9; version <= 14; ++version) python::LineAt(version, std::string(input), 1, 40);
  python::HandlerDepthAt(std::string(input), 40);
}

void FuzzText(absl::string_view input) {
  JobLabels labels;
  AddCgroupLabels(input, labels);
  ParseMappings(input);
  ParseMounts(input);
  NumbersOnLine(input, "Uid:");
  ParseDuration(input).IgnoreError();
  PortOfStore(input);
  MaskSecrets(input);
  Demangle(input);
  Escaped(Shortened(Wrap(Printable(input), "  ", 20), 30));
}

void FuzzHostList(absl::string_view input) { ExpandHostList(input).IgnoreError(); }

}  // namespace

const std::map<std::string, FuzzTarget>& FuzzTargets() {
  static const std::map<std::string, FuzzTarget> kTargets = {
      {"snapshots", FuzzSnapshots}, {"numbers", FuzzNumbers},
      {"unpack", FuzzUnpack},       {"elf", FuzzElf},
      {"objects", FuzzObjects},     {"code_tables", FuzzCodeTables},
      {"text", FuzzText},           {"host_list", FuzzHostList}};
  return kTargets;
}

}  // namespace torchbpf
