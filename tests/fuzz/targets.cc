#include "targets.h"

#include <cstring>

#include "../replay/mutation.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "analysis/analysis.h"
#include "analysis/profile.h"
#include "base/duration_text.h"
#include "base/host_list.h"
#include "base/secrets.h"
#include "base/time.h"
#include "cluster/merge.h"
#include "dumps/dumped_ranks.h"
#include "host/mapped_file.h"
#include "report/flame_tree.h"
#include "report/graph.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "report/text.h"
#include "runtimes/cpython/code_tables.h"
#include "runtimes/cpython/frames.h"
#include "runtimes/cpython/locals.h"
#include "runtimes/cpython/loops.h"
#include "runtimes/cpython/submodules.h"
#include "runtimes/cpython/values.h"
#include "slow/verdict.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/unpack.h"
#include "snapshot/upgrade.h"
#include "target/accessors.h"
#include "target/demangle.h"
#include "target/proc_text.h"
#include "target/rtti.h"
#include "target/std_types.h"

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
  const Report report = Judge(snapshot);
  RenderText(report, {.stacks = true});
  RenderJson(report, false);
  RenderDot(report);
  RenderHtml(report, ProfileOf(snapshot, /*wall=*/true), "", false);
}

// The input is the dump of each of three ranks, or with a line of dashes in it, of the first and then of the others.
void FuzzDumps(absl::string_view input) {
  const std::pair<absl::string_view, absl::string_view> files = absl::StrSplit(input, absl::MaxSplits("\n---\n", 1));
  std::vector<RankDump> dumps;
  for (const char* name : {"trace_0", "trace_1", "trace_2"}) {
    absl::StatusOr<RankDump> dump = ParseDump(name, dumps.empty() || files.second.empty() ? files.first : files.second);
    if (dump.ok()) dumps.push_back(*std::move(dump));
  }
  Snapshot snapshot{.threshold_ns = kSecond};
  if (dumps.empty() || !AddDumps(std::move(dumps), 0, snapshot).ok()) return;
  const Report report = Judge(snapshot);
  RenderText(report, {.stacks = true});
  RenderJson(report, false);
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

void FuzzUnpack(absl::string_view input) {
  for (Unpacker bytes(input, 1 << 20); !bytes.exhausted();) bytes.Take();
  FindSnapshot(input);
}

void FuzzElf(absl::string_view input) {
  std::unique_ptr<ElfFile> image = ElfFile::FromImage(std::string(input));
  if (!image) return;
  DebugInfo debug_info(*image, "/job", [](const std::string& /*path*/) { return nullptr; });
  const auto file = std::make_unique<MappedFile>(ElfFile::FromImage(std::string(input)), "/job");
  Block memory(input.substr(input.size() - std::min<size_t>(input.size(), 256)));
  user_registers registers{};
  std::fill(std::begin(registers.value), std::end(registers.value), Block::kStart);
  AccessesOf(*file, "main", 4);
  file->AddressOfCodeMapping(0x1000);
  const uint64_t start = file->Find("main").value_or(Symbol{.address = 0x1000}).address;
  for (uint64_t offset = 0; offset < 0x400; offset += 0x18) {
    Demangle(file->FunctionAt(start + offset).value_or(Symbol{}).name);
    file->VariableAt(start + offset);
    StepToCaller(file->FrameRulesAt(start + offset).value_or(FrameRules()), registers, memory);
    debug_info.PlacesAt(start + offset);
  }
  debug_info.MembersOf("Cache", start);
}

void FuzzObjects(absl::string_view input) {
  Block memory(input);
  python::Objects objects(memory, *python::LayoutFor(static_cast<int>(9 + input.size() % 7), input.size() % 14 > 10));
  python::Frames frames(objects);
  python::ObjectReader object_reader(objects);
  python::ValueReader values(object_reader, frames, 3);
  std::vector<python::PyFrame> stack = frames.StackOf(Block::kStart).value_or(std::vector<python::PyFrame>());
  stack.resize(std::min<size_t>(stack.size(), 3));
  stack.push_back({.address = Block::kStart, .code = Block::kStart + 64});
  for (const python::PyFrame& frame : stack) {
    frames.Managers(frame);
    frames.References(frame);
    frames.Local(frame, "self");
    values.AddFrame(frame, 0, {}, {});
    values.AddGlobals(frame, 0);
    python::LocalsOf(object_reader, frames, frame, 0);
    python::PositionsOfLoops(frames, objects, frame, 2);
  }
  values.Finish();
  python::SubmoduleOf(object_reader, frames, stack, values.instances());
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

// The first byte picks a recording of a real job, and the rest damage it.
void FuzzOneOf(const std::vector<std::string>& paths, absl::string_view input) {
  static std::map<std::string, replay::Recording> loaded;
  if (input.empty()) return;
  const auto [slot, is_new] = loaded.try_emplace(paths[static_cast<uint8_t>(input[0]) % paths.size()]);
  if (is_new) slot->second = replay::Load(slot->first).value();
  replay::Recording recording = slot->second;
  replay::Mutate(input.substr(1), recording);
  replay::ReportOf(replay::TakeInspections(recording, nullptr, [] {}).value());
}

void FuzzRecordings(absl::string_view input) {
  static const std::vector<std::string> kPaths = replay::KeptRecordings();
  FuzzOneOf(kPaths, input);
}

// These recordings are small, and mostly of what the readers of values and bytecode ask for.
void FuzzValues(absl::string_view input) {
  static const std::vector<std::string> kPaths = [] {
    std::vector<std::string> paths = replay::KeptRecordings();
    std::erase_if(paths, [](const std::string& path) { return !absl::StrContains(path, "python_values"); });
    return paths;
  }();
  FuzzOneOf(kPaths, input);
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
  ParseStoreName(input);
  MaskSecrets(input);
  python::PlaceIn(input);
  Demangle(input);
  Escaped(Shortened(Wrap(Printable(input), "  ", 20), 30));
}

void FuzzHostList(absl::string_view input) { ExpandHostList(input).IgnoreError(); }

}  // namespace

const std::map<std::string, FuzzTarget>& FuzzTargets() {
  static const std::map<std::string, FuzzTarget> kTargets = {
      {"snapshots", FuzzSnapshots},    {"dumps", FuzzDumps},  {"numbers", FuzzNumbers},
      {"unpack", FuzzUnpack},          {"elf", FuzzElf},      {"objects", FuzzObjects},
      {"code_tables", FuzzCodeTables}, {"text", FuzzText},    {"host_list", FuzzHostList},
      {"recordings", FuzzRecordings},  {"values", FuzzValues}};
  return kTargets;
}

}  // namespace torchbpf
