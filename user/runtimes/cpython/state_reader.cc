#include "runtimes/cpython/state_reader.h"

#include <algorithm>
#include <set>

#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/decisions.h"
#include "runtimes/cpython/locals.h"
#include "runtimes/cpython/loops.h"
#include "runtimes/cpython/submodules.h"
#include "runtimes/cpython/values.h"
#include "target/source_files.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxFramesCompared = 96;
constexpr size_t kMaxFramesOnLines = 4;
constexpr size_t kMaxFramesWithLocals = 32;
constexpr size_t kMaxBranches = 192;
constexpr size_t kMaxBytesRead = 128 << 20;
constexpr size_t kMaxInstructionsInFrames = 100'000;
constexpr int kAttributesDeep = 3;
constexpr int kReadingsOfWhatChanges = 8;

struct NumberedFrame {
  const PyFrame* raw = nullptr;
  const Frame* shown = nullptr;
  int number = 0;
};

// Innermost first, without those that a fork has copied. None if the thread's two stacks are not of one moment.
std::vector<NumberedFrame> FramesOf(const PyThread& thread) {
  std::vector<NumberedFrame> frames;
  for (const Frame& frame : *thread.view->stack) {
    if (!frame.python) continue;
    if (frames.size() == thread.stack.size() || thread.stack[frames.size()].line != frame.line) return {};
    frames.push_back({&thread.stack[frames.size()], &frame, static_cast<int>(thread.stack.size() - frames.size()) - 1});
  }
  if (frames.size() != thread.stack.size()) return {};
  frames.erase(std::ranges::find_if(frames, [](const NumberedFrame& frame) { return StartsProcess(*frame.shown); }),
               frames.end());
  return frames;
}

// Outermost first. A dataset's __getitem__ has the sample's index, whoever has written it.
std::vector<NumberedFrame> WorthReading(std::vector<NumberedFrame> frames, Detail detail) {
  std::erase_if(frames, [&](const NumberedFrame& one) {
    const Frame& frame = *one.shown;
    if (frame.user) return false;
    if (detail != Detail::kAll) return frame.function != "__getitem__" || IsStandardLibrary(frame.file);
    return IsStandardLibrary(frame.file) || HasRole{FrameRole::kWrapper}(frame) ||
           HasRole{FrameRole::kCallsCollective}(frame);
  });
  frames.resize(std::min(frames.size(), detail == Detail::kAll     ? kMaxFramesCompared
                                        : detail == Detail::kLines ? kMaxFramesOnLines
                                                                   : 0));
  std::ranges::reverse(frames);
  return frames;
}

class StateReader {
 public:
  StateReader(Interpreter& python, const PyThread& thread, const Request& request)
      : python_(python),
        memory_(python.memory(), kMaxBytesRead),
        objects_(memory_, python.layout()),
        stacks_(objects_),
        object_reader_(objects_),
        thread_(thread),
        request_(request),
        frames_(FramesOf(thread)) {
    size_t decoded = 0;
    for (const NumberedFrame& frame : WorthReading(frames_, request.detail)) {
      std::optional<Instructions> instructions =
          decoded < kMaxInstructionsInFrames ? ReadInstructions(objects_, frame.raw->code) : std::nullopt;
      decoded += instructions ? instructions->size() : 0;
      // PyTorch's own tests are many, and are rarely what the user has to change.
      const bool has_turns =
          request.detail == Detail::kAll && (frame.shown->user || !HasRole{FrameRole::kTensorLibrary}(*frame.shown));
      std::optional<std::vector<Turn>> turns =
          instructions && has_turns ? TurnsBefore(*instructions, frame.raw->offset) : std::nullopt;
      all_turns_known_ = all_turns_known_ && (turns || !has_turns || !frame.shown->user);
      decoded_.push_back(
          {frame, std::move(instructions).value_or(Instructions()), std::move(turns).value_or(std::vector<Turn>())});
    }
  }

  PythonState Read() {
    PythonState state;
    if (frames_.empty()) return state;
    std::vector<Value> values = ReadValues(object_reader_);
    if (request_.detail == Detail::kAll) {
      state.branches = ReadBranches();
      state.decisions = ReadDecisions(python_.process(), objects_, stacks_, thread_.stack, instances_, request_.sites,
                                      std::bind_front(&StateReader::TextOfLine, this));
      state.submodule = SubmoduleOf(object_reader_, stacks_, thread_.stack, instances_);
    }
    const auto may_run = [](const auto& thread) { return thread.second.view->ran || !thread.second.view->blocked(); };
    if (std::ranges::any_of(python_.threads(), may_run)) KeepWhatHolds(values, state);
    std::vector<Interned<Value>> shared;
    shared.reserve(values.size());
    for (Value& value : values) shared.push_back(std::make_shared<const Value>(std::move(value)));
    state.values = shared;
    return state;
  }

 private:
  struct DecodedFrame {
    NumberedFrame frame;
    Instructions instructions;
    std::vector<Turn> turns;  // Innermost first.
    std::map<int, std::vector<std::string>> uses;
  };

  std::vector<Value> ReadValues(ObjectReader& object_reader) {
    ValueReader reader(object_reader, stacks_, request_.detail == Detail::kAll ? kAttributesDeep : 0);
    for (DecodedFrame& decoded : decoded_) {
      std::set<int> tests;
      for (const Turn& turn : decoded.turns) tests.insert(turn.line);
      decoded.uses = reader.AddFrame(*decoded.frame.raw, decoded.frame.number, decoded.instructions, tests);
      if (decoded.frame.shown->user && request_.detail == Detail::kAll) {
        reader.AddGlobals(*decoded.frame.raw, decoded.frame.number);
      }
    }
    std::vector<Value> values = reader.Finish();
    instances_ = reader.instances();
    size_t shown = 0;
    for (const NumberedFrame& frame : frames_) {
      if (!request_.locals || !frame.shown->user || ++shown > kMaxFramesWithLocals) continue;
      std::ranges::move(LocalsOf(object_reader, stacks_, *frame.raw, frame.number), std::back_inserter(values));
    }
    return values;
  }

  // Returns whether it has dropped any.
  bool DropWhatHasChanged(std::vector<Value>& values) {
    python_.memory().Refresh();
    Objects objects(memory_, python_.layout());  // The first has kept the strings that it read.
    ObjectReader object_reader(objects);
    const std::vector<Value> again = ReadValues(object_reader);
    const std::set<Value> confirmed(again.begin(), again.end());
    return std::erase_if(values, [&](const Value& value) { return !confirmed.contains(value); }) > 0;
  }

  // An object can be freed and used again between reading its address and reading it. A loop does that in the same way
  // each time, so two readings can agree on something that never was. And a frame that has returned still looks whole.
  void KeepWhatHolds(std::vector<Value>& values, PythonState& state) {
    const int further = DropWhatHasChanged(values) ? kReadingsOfWhatChanges : 0;
    for (int reading = 0; reading < further; ++reading) DropWhatHasChanged(values);
    python_.memory().Refresh();
    const std::vector<PyFrame> now = thread_.view->runs_on != 0
                                         ? thread_.stack
                                         : python_.frames().StackOf(thread_.state).value_or(std::vector<PyFrame>());
    const auto same = [](const PyFrame& one, const PyFrame& other) {
      return one.address == other.address && one.code == other.code;
    };
    const auto lasting =
        std::mismatch(now.rbegin(), now.rend(), thread_.stack.rbegin(), thread_.stack.rend(), same).first -
        now.rbegin();
    std::erase_if(values, [&](const Value& value) { return value.frame >= lasting; });
    if (lasting < std::ssize(thread_.stack)) state.submodule.clear();
    if (!state.branches) return;
    // Its loops' slots hold something else once it has moved on.
    for (Branch& branch : *state.branches) {
      if (branch.frame >= lasting || now.rbegin()[branch.frame].offset != thread_.stack.rbegin()[branch.frame].offset) {
        branch.taken = branch.left = std::nullopt;
      }
    }
  }

  std::string TextOfLine(const std::string& file, const std::string& function, Address code, int line) {
    const int first_line = python_.memory().Read<int32_t>(code + python_.layout().code_first_line).value_or(0);
    const ScriptFrame script{{.function = function, .file = file, .line = line, .python = true}, 0, code, first_line};
    Frame frame = script.frame;
    python_.process().State<SourceFiles>().Quote(python_.process(), &script, frame, &last_file_);
    // A notebook's cell is in no file.
    return frame.source.empty() && !frame.source_changed ? TidyLine(python_.CachedLine(file, line)) : frame.source;
  }

  // All of the user's or nothing, because the analysis concludes from a branch that a rank lacks.
  std::optional<std::vector<Branch>> ReadBranches() {
    std::vector<Branch> branches;
    for (auto decoded = decoded_.rbegin(); decoded != decoded_.rend(); ++decoded) {
      const auto& [raw, shown, number] = decoded->frame;
      if (branches.size() + decoded->turns.size() > kMaxBranches) return std::nullopt;
      const auto loops = static_cast<size_t>(std::ranges::count(decoded->turns, true, &Turn::iterates));
      std::vector<LoopPosition> positions = PositionsOfLoops(stacks_, objects_, *raw, loops);
      for (const Turn& turn : decoded->turns) {
        Branch& branch = branches.emplace_back(Branch{shown->file, shown->function, turn.line, turn.next_line,
                                                      TextOfLine(raw->file, raw->function, raw->code, turn.line),
                                                      number, turn.kind, decoded->uses[turn.line]});
        if (!turn.iterates) continue;
        std::tie(branch.taken, branch.left) = std::tie(positions.back().taken, positions.back().left);
        positions.pop_back();
      }
    }
    return all_turns_known_ && decoded_.size() < kMaxFramesCompared ? std::optional(std::move(branches)) : std::nullopt;
  }

  Interpreter& python_;
  LimitedMemory memory_;
  Objects objects_;
  Frames stacks_;
  ObjectReader object_reader_;
  const PyThread& thread_;
  const Request& request_;
  std::vector<NumberedFrame> frames_;
  std::vector<DecodedFrame> decoded_;  // Outermost first.
  bool all_turns_known_ = true;
  std::vector<Address> instances_;
  SourceFiles::Text last_file_;
};

}  // namespace

PythonState ReadPythonState(Interpreter& python, const PyThread& thread, const Request& request) {
  return StateReader(python, thread, request).Read();
}

}  // namespace torchbpf::python
