// What the text of a report puts first, how it names things, and what it cuts down to a line.
#include <gmock/gmock.h>

#include "analysis/location.h"
#include "job_builder.h"
#include "report/rows.h"
#include "report/text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

using testing::HasSubstr;
using testing::Not;

class ReportText : public testing::Test, protected JobBuilder {
 protected:
  static Frame Own(const std::string& function, const std::string& file = "/home/ada/train.py") {
    return {.function = function, .file = file, .line = 7, .python = true};
  }
  static Frame Standard(const std::string& function, const std::string& file) {
    return Own(function, "/env/lib/python3.12/" + file);
  }
  static Frame Installed(const std::string& function, const std::string& file) {
    return Standard(function, "site-packages/" + file);
  }
  static Stack StackOf(std::vector<Frame> frames) {
    Classifier().MarkUserFrames(frames);
    return std::make_shared<const std::vector<Frame>>(std::move(frames));
  }
  static std::string Inside(std::vector<Frame> frames, bool has_wait) {
    return FrameworkFrameOf(StackOf(std::move(frames)), has_wait).value_or(Frame{}).function;
  }

  Thread& At(int tid, std::vector<Frame> frames) {
    Thread& thread = Runs(tid);
    thread.stack = StackOf(std::move(frames));
    thread.whole_stack = true;
    return thread;
  }
  void TracksResources(int pid, int parent) {
    Waits(pid, {ByProcess(parent)}).kind = WaitKind::kPipeRead;
    At(pid, {Standard("main", "multiprocessing/resource_tracker.py")});
  }
  std::string Text(const TextOptions& options = {}) const {
    return RenderText(Analyze(inspection, inspection, kThreshold), options);
  }
};

TEST_F(ReportText, AFrameOutsideTheUsersCodeNamesItsPackage) {
  const auto where = [](const Frame& frame) { return Where(StackOf({frame})->at(0)); };
  EXPECT_EQ(where(Own("step")), "train.py:7");
  EXPECT_EQ(where(Installed("run", "acme/io/core.py")), "acme/io/core.py:7");
  EXPECT_EQ(where(Standard("emit", "logging/__init__.py")), "logging/__init__.py:7");
  EXPECT_EQ(where({.file = "../select.c", .line = 69, .module = "/lib/libc.so.6"}), "select.c:69 (libc.so.6)");
  EXPECT_EQ(where(Own("<module>", "/tmp/ipykernel_41/719769286.py")), "notebook cell:7");
  EXPECT_EQ(where(Own("<module>", "/home/ada/ipykernel_notes/train.py")), "train.py:7");
}

TEST_F(ReportText, ALibrarysThreadIsThatOfItsOutermostCode) {
  const Frame start = Standard("run", "threading.py");
  EXPECT_EQ(LibraryOf(StackOf({Installed("send", "urllib3/x.py"), Installed("loop", "mlflow/x.py"), start})), "mlflow");
  EXPECT_EQ(LibraryOf(StackOf({Standard("_feed", "multiprocessing/queues.py"), start})), "multiprocessing");
  EXPECT_EQ(LibraryOf(StackOf({{.module = "/env/site-packages/polars/polars.abi3.so"}, {.module = "/lib/libc.so.6"}})),
            "polars");
  EXPECT_EQ(LibraryOf(StackOf({{.module = "/lib/_queue.so"}, Standard("get", "queue.py"), start})), "");
}

TEST_F(ReportText, InsideIsAFrameworksStageAndNotItsPlumbing) {
  const Frame sync = Installed("_sync_ddp", "lightning/fabric/utilities/distributed.py");
  const Frame exists = Installed("file_exists", "lightning/pytorch/callbacks/model_checkpoint.py");
  const Frame hook = Installed("on_train_epoch_end", "lightning/pytorch/callbacks/model_checkpoint.py");
  const Frame fit = Installed("fit", "lightning/pytorch/trainer/trainer.py");
  EXPECT_EQ(Inside({sync, exists, hook, fit, Own("main")}, true), "on_train_epoch_end");
  EXPECT_EQ(Inside({sync, exists, fit, Own("main")}, true), "file_exists");
  EXPECT_EQ(Inside({sync, sync, fit, Own("main")}, true), "") << "the user's line says as much";
}

TEST_F(ReportText, AThreadThatRunsIsInsideAnyLibrary) {
  const std::vector frames = {Standard("write", "gzip.py"), Standard("add", "tarfile.py"), Own("save")};
  EXPECT_EQ(Inside(frames, /*has_wait=*/false), "write");
  EXPECT_EQ(Inside(frames, /*has_wait=*/true), "");
}

TEST_F(ReportText, AFindingOpensWithTheUsersWaitAndEndsWithThoseThatLookOn) {
  Locks(100, {ByThread(200)});
  At(100, {Own("main")});
  At(200, {Own("work")});
  TracksResources(300, 100);
  const std::string text = Text();
  EXPECT_THAT(text, HasSubstr("STALL  pid 100 has waited 1m 0s for pid 200  (proven)\n\n  pid 100 "));
  EXPECT_THAT(text, HasSubstr("Also held up:\n  pid 300        multiprocessing/resource_tracker.py:7  waits for"));
  EXPECT_THAT(Text({.all_threads = true}), Not(HasSubstr("Also held up")));
}

TEST_F(ReportText, AThreadOfTheUsersThatOnlyWatchesDoesNotComeFirst) {
  Locks(100, {ByThread(200)});
  At(100, {Own("main")});
  Waits(101, {ByThread(100)}).kind = WaitKind::kPipeRead;
  At(101, {Own("monitor")});
  At(200, {Own("work")});
  EXPECT_THAT(Text(), HasSubstr("pid 100 has waited 1m 0s for pid 200  (proven)\n\n  pid 100 "));
  EXPECT_THAT(Text(), HasSubstr("Also held up:\n  thread 101 "));
}

TEST_F(ReportText, ProcessesAreCalledProcesses) {
  Locks(100, {ByThread(200)});
  Locks(200, {ByThread(100)});
  EXPECT_THAT(Text(), HasSubstr("DEADLOCK  2 processes wait for each other"));
}

TEST_F(ReportText, AGetFromAQueueIsNotCalledAPipe) {
  Waits(100, {ByOutside()}).kind = WaitKind::kPipeRead;
  const Frame receive = Standard("_recv", "multiprocessing/connection.py");
  At(100, {receive, Standard("get", "multiprocessing/queues.py"), Own("main")});
  EXPECT_THAT(Text(), HasSubstr("Queue.get()"));
  At(100, {receive, Own("__setstate__"), Standard("get", "multiprocessing/queues.py"), Own("main")});
  EXPECT_THAT(Text(), Not(HasSubstr("Queue.get()")));
}

TEST_F(ReportText, AnIdleJobTakesAFewLinesAndHasEveryMainThread) {
  for (int pid = 100; pid <= 900; pid += 100) {
    Waits(pid, {ByOutside()}).kind = WaitKind::kSleep;
    At(pid, {pid == 500 ? Own("serve") : Installed("run", absl::StrCat("acme/helper", pid, ".py"))});
  }
  const std::string text = Text();
  EXPECT_THAT(text, testing::StartsWith("IDLE"));
  EXPECT_LT(text.find("pid 500"), text.find("pid 100"));
  for (const Process& process : inspection.processes) EXPECT_THAT(text, HasSubstr(absl::StrCat("pid ", process.pid)));
  EXPECT_LE(std::ranges::count(text, '\n'), 13);
}

TEST_F(ReportText, AMovingJobShowsTheChainToTheThreadThatWorks) {
  Waits(100, {ByThread(101)});
  At(100, {Own("main")});
  Waits(101, {ByThread(200)});
  At(101, {Installed("relay", "acme/pool.py")});
  Moves(200);
  At(200, {Installed("compress", "acme/worker.py")});
  const std::string text = Text();
  EXPECT_THAT(text, testing::StartsWith("MOVING"));
  EXPECT_THAT(text, testing::ContainsRegex("needs +thread 101"));
  EXPECT_THAT(text, testing::ContainsRegex("needs +pid 200"));
  EXPECT_THAT(text, HasSubstr("acme/pool.py:7  in relay  (a thread of acme)"));
  EXPECT_THAT(text, HasSubstr("acme/worker.py:7  in compress"));
}

TEST_F(ReportText, LongNamesKeepWithinTheColumns) {
  Locks(100, {ByThread(101)});
  At(100, {Own("main")});
  At(101, {{.function = std::string(1760, 'f'), .module = "/lib/libacme.so"}, Own("work")}).name =
      std::string(300, 'n');
  const std::string text = Text({.stacks = true});
  EXPECT_THAT(text, HasSubstr("\n  pid 100        train.py:7  in main\n"));
  EXPECT_THAT(text, HasSubstr("n…\"\n                 train.py:7  in work"));
  EXPECT_THAT(text, Not(HasSubstr(std::string(65, 'f'))));
}

TEST_F(ReportText, AJobGoesByTheUsersScriptAndNotByItsLauncher) {
  At(100, {Installed("main", "torch/distributed/run.py"), Own("<module>", "/env/bin/torchrun")});
  At(200, {Own("<module>")});
  inspection.processes[0].title = "torchrun";
  inspection.processes[1].title = "train.py";
  EXPECT_EQ(TitleOfJob(inspection, {&inspection.processes.front(), &inspection.processes.back()}), "train.py");
  EXPECT_EQ(TitleOfJob(inspection, {&inspection.processes.front()}), "torchrun");
}

}  // namespace
}  // namespace torchbpf
