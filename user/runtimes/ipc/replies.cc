#include "runtimes/ipc/replies.h"

#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/ipc/handlers.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

using python::EndedChild;
using python::Interpreter;
using python::PyThread;

constexpr size_t kFramesOfARead = 5;

// The user's own functions and files may have any names.
template <typename Test>
bool AnyLibraryFrame(const ThreadView& thread, Test test) {
  const auto end = thread.script.begin() + static_cast<ptrdiff_t>(std::min(thread.script.size(), kFramesOfARead));
  return std::any_of(thread.script.begin(), end, [&](const ScriptFrame& script) {
    return test(script.frame) && !thread.process->IsUserSource(script.frame.file);
  });
}

bool IsInFunction(const ThreadView& thread, Names functions) {
  return AnyLibraryFrame(thread, [&](const Frame& frame) { return IsOneOf(frame.function, functions); });
}

void MakeRequest(const ThreadView& reader, SeenWait& wait) {
  wait.request = true;
  wait.idle = reader.library_thread;
}

// input() without a prompt is also how filters read their data.
bool JudgePrompt(const Readings& readings, const ThreadView& reader, const file_record& file, SeenWait& wait) {
  Interpreter* python = readings.python.Of(*reader.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(reader) : nullptr;
  if (thread == nullptr || thread->stack.empty()) return false;
  const python::PyFrame& caller = thread->stack[0];
  const bool debugger = thread->Find("/pdb.py", {"interaction"}) != nullptr && caller.In("/cmd.py");
  const bool asks = caller.In("/getpass.py") ||
                    (python->frames().Mentions(caller, {"input", "visible_prompt_func"}) &&
                     !python->frames().Mentions(caller, {"stdin"}) && python->frames().ArgumentCount(caller) > 0);
  if (!debugger && (!asks || file.fd != STDIN_FILENO)) return false;
  const auto path_of = [&](int fd) { return PathOfDescriptor(readings.job.target, reader.tid(), fd); };
  const auto is_terminal = [&](int fd) { return StartsWithAny(path_of(fd), {"/dev/pts/", "/dev/tty"}); };

  wait.resource.kind = WaitKind::kPrompt;
  wait.resource.what = absl::StrCat("an answer to ", debugger ? "a debugger's" : "a", " prompt on standard input");
  wait.resource.advice = debugger ? Advice{"at_breakpoint"}
                                  : Advice{is_terminal(STDOUT_FILENO) ? "question_on_terminal" : "question_in_output",
                                           {path_of(STDOUT_FILENO)}};
  if (!is_terminal(STDIN_FILENO) || !is_terminal(STDOUT_FILENO)) MakeRequest(reader, wait);
  return true;
}

bool ReadsResponse(const Readings& readings, const ThreadView& reader) {
  Interpreter* python = readings.python.Of(*reader.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(reader) : nullptr;
  return thread != nullptr && thread->Find(HasRole{FrameRole::kReadsResponse}) != nullptr;
}

// Only for a wait that has lasted, as finding them means reading the server's objects.
void NarrowToHandlers(const Readings& readings, const ThreadView& reader, const file_record& file, Resource& resource) {
  if (reader.library_thread || reader.facts.asleep_ns < kLastingLoop) return;
  std::set<Party> handlers;
  std::set<Party> readers;
  for (const file_record* peer : Descriptors::Of(readings.job).PeersOf(file, Direction::kRead)) {
    if (peer->state == TCP_LISTEN) resource.advice = {"connection_not_accepted"};
    std::ranges::copy(BusyHandlersOf(readings, *peer), std::inserter(handlers, handlers.end()));
    std::ranges::copy(ReadersOf(readings.job, *peer), std::inserter(readers, readers.end()));
  }
  handlers.erase(reader.AsParty());
  if (!handlers.empty()) {
    resource.basis = "the other end's socket among its variables";
  } else if (!readers.empty() && ReadsResponse(readings, reader)) {
    handlers = std::move(readers);
    resource.basis = "its own read of the other end";
    resource.advice = {"response_incomplete"};
  } else {
    return;
  }
  resource.parties.assign(handlers.begin(), handlers.end());
  resource.evidence = Evidence::kWeak;
}

// Whether the connection has not been accepted, and this process has the socket that it is queued at.
bool IsQueuedAt(const JobView& job, int pid, const file_record& file) {
  return std::ranges::any_of(Descriptors::Of(job).PeersOf(file, Direction::kRead), [&](const file_record* peer) {
    return peer->state == TCP_LISTEN && std::cmp_equal(peer->pid, pid);
  });
}

void JudgeConnection(const Readings& readings, const ThreadView& reader, const file_record& file, SeenWait& wait) {
  const JobView& job = readings.job;
  if (Descriptors::Of(job).WasAccepted(file)) return;
  MakeRequest(reader, wait);
  Resource& resource = wait.resource;
  const std::string peer = DescribeConnection(file).remote;
  if (file.state == TCP_SYN_SENT) {
    resource.what = absl::StrCat(peer, " to accept a connection (SYN_SENT)");
    resource.advice = {"connect_unanswered", {peer}};
    return;
  }
  const bool unanswered = (file.flags & FILE_UNANSWERED) != 0;
  const auto state = file.state == TCP_ESTABLISHED ? "ESTABLISHED" : "closing";
  resource.what = absl::StrCat("a reply from ", peer, " (", state, unanswered ? ", unacknowledged" : "", ")");
  const bool own_listener = IsQueuedAt(job, reader.process->pid(), file);
  if (own_listener) resource.reasons.push_back({"own_listener_has_connection"});
  // A fork copies every descriptor, so a listener that the client shares with its parent says nothing of who accepts.
  if (own_listener && IsQueuedAt(job, reader.process->parent_pid(), file)) {
    resource.parties = {{.kind = Party::Kind::kOutside}};
  }
  // A server that was started apart from the job is not the job's to answer for.
  const auto in_job = [&](const Party& party) {
    return party.kind == Party::Kind::kProcess && job.RootOf(party.pid) == job.RootOf(reader.process->pid());
  };
  if (std::ranges::all_of(resource.parties, in_job)) return NarrowToHandlers(readings, reader, file, resource);
  resource.evidence = Evidence::kGuess;
  resource.advice = {unanswered           ? "peer_unreachable"
                     : file.received == 0 ? "peer_silent"
                                          : "peer_stopped_sending",
                     {peer}};
}

// Of the reader's own process, only a thread whose code could write is a party.
void NarrowOwnProcess(const Readings& readings, const ThreadView& reader, Resource& resource) {
  Interpreter* python = readings.python.Of(*reader.process);
  std::erase_if(resource.parties, [&](const Party& party) {
    return party.pid == reader.process->pid() || (party.kind == Party::Kind::kOutside && party.pid == 0);
  });
  for (const auto& [tid, thread] : python->threads()) {
    if (thread.view == &reader || thread.view->library_thread) continue;
    if (ReachOf(readings.job, *python, thread, 0).Mentions({"put", "put_nowait", "send", "send_bytes", "write"})) {
      resource.parties.push_back(thread.view->AsParty());
    }
  }
}

// A reader never learns that a child has died if the writing end stays open: in the reader itself, as that of a
// multiprocessing queue does, or in other children that a fork has given a copy. Which pipes they held is not known, so
// those that failed are taken to have been its writers. For a queue, the last to end is if no one else is left.
bool AddDeadWriters(const Readings& readings, const ThreadView& reader, Resource& resource) {
  const int own = reader.process->pid();
  const bool is_queue = IsInFile(reader, "/connection.py");
  const bool alone =
      std::ranges::all_of(resource.parties, [&](const Party& party) { return party.pid == own || party.pid == 0; });
  const bool event_loop = !is_queue && (reader.runs_on != 0 || IsInFunction(reader, {"select"}));
  const bool keeps_end = std::ranges::count(resource.parties, own, &Party::pid) > 0;
  const bool inherited = is_queue && !alone && std::ranges::all_of(resource.parties, [&](const Party& party) {
                           const ProcessView* holder = readings.job.FindProcess(party.pid);
                           return holder != nullptr && holder->forked() && holder->parent_pid() == own;
                         });
  if (!(keeps_end || inherited) || (is_queue ? reader.library_thread : !alone) || event_loop) {
    return false;
  }
  const std::map<int, EndedChild> ended = python::EndedChildren(readings, *reader.process, &reader);
  std::vector<Party> gone;
  for (const auto& [pid, child] : ended) {
    if ((child.failed && (keeps_end || !child.noticed)) ||
        (is_queue && alone && gone.empty() && pid == ended.rbegin()->first)) {
      gone.push_back(child.party);
    }
  }
  if (gone.empty()) return false;
  if (keeps_end) NarrowOwnProcess(readings, reader, resource);
  std::ranges::copy(gone, std::back_inserter(resource.parties));
  resource.evidence = Evidence::kWeak;
  resource.advice = {!keeps_end ? "siblings_keep_pipe" : is_queue ? "queue_writer_died" : "pipe_writer_died"};
  return true;
}

// The child has ended, but a process that it started has inherited its output.
bool AddChildOfOrphan(const Readings& readings, const ThreadView& reader, const file_record& file, Resource& resource) {
  const int own = reader.process->pid();
  const auto is_orphan = [&](const Party& party) {
    return party.pid != 0 && party.pid != own && party.pid != reader.process->parent_pid() &&
           readings.job.RootOf(party.pid) != readings.job.RootOf(own);
  };
  if (file.fd == STDIN_FILENO || !S_ISFIFO(file.mode) || resource.parties.empty() ||
      !std::ranges::all_of(resource.parties, is_orphan)) {
    return false;
  }
  const std::map<int, EndedChild> ended = python::EndedChildren(readings, *reader.process, &reader);
  auto child = std::find_if(ended.rbegin(), ended.rend(), [](const auto& entry) { return !entry.second.noticed; });
  if (child == ended.rend() && IsInFile(reader, "/subprocess.py")) child = ended.rbegin();
  if (child == ended.rend()) return false;
  resource.advice = {"orphan_keeps_pipe", {absl::StrCat(resource.parties[0].pid)}};
  resource.parties = {child->second.party};
  resource.evidence = Evidence::kWeak;
  return true;
}

// A fork gives each worker the sockets of all the others. Where both ends of one are being read, a third process that
// is blocked on the same lines of code as either reader has its own to read, and has only inherited this one.
void DropIdleSiblings(const JobView& job, const ThreadView& waiter, const file_record& file, Resource& resource) {
  if (!S_ISSOCK(file.mode) || resource.parties.size() < 2 || !SleepLasts(waiter)) return;
  std::set<int> reading;
  std::set<uint64_t> places = {waiter.place};
  for (const file_record* peer : Descriptors::Of(job).PeersOf(file, Direction::kRead)) {
    for (const Party& reader : ReadersOf(job, *peer)) {
      reading.insert(reader.pid);
      places.insert(job.FindProcess(reader.pid)->threads.at(reader.tid).place);
    }
  }
  if (reading.empty()) return;
  std::erase_if(resource.parties, [&](const Party& party) {
    const ProcessView* holder = job.FindProcess(party.pid);
    if (holder == nullptr || reading.contains(party.pid)) return false;
    const auto main = holder->threads.find(party.pid);
    return main != holder->threads.end() && main->second.blocked() && places.contains(main->second.place);
  });
}

// A join also waits on a pipe, which the child only holds. It is no wait for an answer.
bool ReadsFromChildren(const JobView& job, const ThreadView& reader, const Resource& resource) {
  const int own = reader.process->pid();
  const bool joins = IsInFunction(reader, {"join"}) || IsInFile(reader, "/popen_fork.py") ||
                     IsInFile(reader, "/popen_forkserver.py") ||
                     (IsInFile(reader, "/connection.py") && !IsInFunction(reader, {"_recv", "_poll"}));
  const auto is_child = [&](const Party& party) { return job.IsDescendant(party.pid, own); };
  return !joins && std::ranges::any_of(resource.parties, is_child) &&
         std::ranges::all_of(resource.parties, [&](const Party& party) { return party.pid == own || is_child(party); });
}

}  // namespace

bool IsInFile(const ThreadView& thread, absl::string_view file) {
  return AnyLibraryFrame(thread, [&](const Frame& frame) { return absl::EndsWith(frame.file, file); });
}

void JudgeRead(const Readings& readings, const ThreadView& reader, const file_record& file, SeenWait& wait) {
  if (file.remote_port != 0) return JudgeConnection(readings, reader, file, wait);
  if (reader.script.empty() || readings.python.Of(*reader.process) == nullptr ||
      JudgePrompt(readings, reader, file, wait)) {
    return;
  }
  const bool from_children = ReadsFromChildren(readings.job, reader, wait.resource);
  const bool from_the_dead =
      AddDeadWriters(readings, reader, wait.resource) || AddChildOfOrphan(readings, reader, file, wait.resource);
  if (!from_the_dead) DropIdleSiblings(readings.job, reader, file, wait.resource);
  if (!from_children && !from_the_dead) return;
  MakeRequest(reader, wait);
  if (IsInFile(reader, "/subprocess.py")) wait.resource.what = "the output of a child process";
}

void JudgeWrite(const Readings& readings, const ThreadView& writer, const file_record& file, Resource& resource) {
  if (!S_ISFIFO(file.mode) || !SleepLasts(writer) || resource.parties.size() != 1) return;
  const ProcessView* process = readings.job.FindProcess(resource.parties[0].pid);
  Interpreter* python = process != nullptr ? readings.python.Of(*process) : nullptr;
  if (python == nullptr) return;
  std::set<Party> holders;
  for (const file_record* peer : Descriptors::Of(readings.job).PeersOf(file, Direction::kWrite)) {
    std::ranges::copy(HoldersOfFile(*python, peer->fd), std::inserter(holders, holders.end()));
  }
  if (holders.size() == 1 && holders.begin()->tid != process->pid()) {
    resource.parties = {*holders.begin()};
    resource.evidence = Evidence::kWeak;
    resource.basis = "the other end's file among its variables";
  }
  for (const python::EndedThread& ended : python::EndedThreads(readings.job, *python)) {
    if (!holders.empty() || ended.party.ending.reason != GoneReason::kRaised) continue;
    resource.advice = {"pipe_reader_raised", {ended.party.name, ended.party.note}};
    // A pipe that was never read may just have been forgotten, and the death have nothing to do with it.
    if ((file.flags & FILE_WAS_READ) == 0 || resource.parties.size() > 1) continue;
    resource.parties.push_back(ended.party);
    resource.evidence = Evidence::kWeak;
    resource.basis = "a pipe that was being read, and a thread that has raised";
  }
}

void DropNoticedDeaths(const Readings& readings, const ThreadView& reader, Resource& resource) {
  const auto noticed = [&](const Party& party) {
    return party.kind == Party::Kind::kGone && readings.job.FindProcess(party.pid) == nullptr;
  };
  // A loop that asks is_alive() or poll() collects the status, and would have left by now if the death mattered to it.
  if (IsInFile(reader, "/subprocess.py") || std::erase_if(resource.parties, noticed) == 0) return;
  if (std::ranges::count(resource.parties, Party::Kind::kGone, &Party::kind) == 0) resource.advice = {};
  if (resource.parties.empty()) resource.parties.push_back({.kind = Party::Kind::kOutside});
}

}  // namespace torchbpf
