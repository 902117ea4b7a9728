#include "runtimes/ipc/replies.h"

#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/readings.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

using python::EndedChild;
using python::Interpreter;
using python::PyThread;

constexpr size_t kFramesOfARead = 5;

bool IsInFunction(const ThreadView& thread, Names functions) {
  const auto end = thread.script.begin() + static_cast<ptrdiff_t>(std::min(thread.script.size(), kFramesOfARead));
  return std::any_of(thread.script.begin(), end,
                     [&](const ScriptFrame& script) { return IsOneOf(script.frame.function, functions); });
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
  wait.resource.advice =
      debugger ? "It has stopped at a breakpoint() or in pdb. Remove that, or set PYTHONBREAKPOINT=0."
               : absl::StrCat("It has asked a question, on ",
                              is_terminal(STDOUT_FILENO) ? "the terminal " : "its output, ", path_of(STDOUT_FILENO),
                              ". Give the answer in advance, by an option or a variable, or start the job with "
                              "</dev/null so that it fails at once.");
  if (!is_terminal(STDIN_FILENO) || !is_terminal(STDOUT_FILENO)) MakeRequest(reader, wait);
  return true;
}

void JudgeConnection(const Readings& readings, const ThreadView& reader, const file_record& file, SeenWait& wait) {
  const JobView& job = readings.job;
  if (Descriptors::Of(job).WasAccepted(file)) return;
  MakeRequest(reader, wait);
  Resource& resource = wait.resource;
  const std::string peer = DescribeConnection(file).remote;
  if (file.state == TCP_SYN_SENT) {
    resource.what = absl::StrCat(peer, " to accept a connection (SYN_SENT)");
    resource.advice =
        absl::StrCat("Nothing answers at ", peer,
                     ". Check the address, the proxy settings and any firewall, and give the call a timeout.");
    return;
  }
  const bool unanswered = (file.flags & FILE_UNANSWERED) != 0;
  const auto state = file.state == TCP_ESTABLISHED ? "ESTABLISHED" : "closing";
  resource.what = absl::StrCat("a reply from ", peer, " (", state, unanswered ? ", unacknowledged" : "", ")");
  // A server that was started apart from the job is not the job's to answer for.
  const auto in_job = [&](const Party& party) {
    return party.kind == Party::Kind::kProcess && job.RootOf(party.pid) == job.RootOf(reader.process->pid());
  };
  if (std::ranges::all_of(resource.parties, in_job)) return;
  resource.evidence = Evidence::kGuess;
  resource.advice =
      unanswered ? absl::StrCat("What was sent to ", peer, " is not acknowledged, so that host or the network is down.")
                 : absl::StrCat("The connection is open, but ", peer,
                                file.received == 0 ? " has sent nothing" : " has stopped sending",
                                ". Check that server, and give the call a timeout.");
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

// A reader that keeps the writing end open, as that of a multiprocessing queue does, never learns that its children
// have died. Which pipes they held is not known, so those that failed are taken to have been its writers. For a queue,
// the last to end is if no one else is left.
bool AddDeadWriters(const Readings& readings, const ThreadView& reader, Resource& resource) {
  const int own = reader.process->pid();
  const bool is_queue = IsInFile(reader, "/connection.py");
  const bool alone =
      std::ranges::all_of(resource.parties, [&](const Party& party) { return party.pid == own || party.pid == 0; });
  const bool event_loop = !is_queue && (reader.runs_on != 0 || IsInFunction(reader, {"select"}));
  if (std::ranges::count(resource.parties, own, &Party::pid) == 0 || (is_queue ? reader.library_thread : !alone) ||
      event_loop) {
    return false;
  }
  const std::map<int, EndedChild> ended = python::EndedChildren(readings, *reader.process, &reader);
  std::vector<Party> gone;
  for (const auto& [pid, child] : ended) {
    if (child.failed || (is_queue && alone && gone.empty() && pid == ended.rbegin()->first)) {
      gone.push_back(child.party);
    }
  }
  if (gone.empty()) return false;
  NarrowOwnProcess(readings, reader, resource);
  std::ranges::copy(gone, std::back_inserter(resource.parties));
  resource.evidence = Evidence::kWeak;
  resource.advice = is_queue ? "A queue does not notice that its writer has died. Find why it did, and read with a "
                               "timeout, checking that the process is alive."
                             : "The reader sees no end of file, because its own process still has the pipe's writing "
                               "end open. Close that after starting the child, and find why the child died.";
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
  resource.advice = absl::StrCat("The child has ended, but pid ", resource.parties[0].pid,
                                 ", which it left running, still has its output open. Send that process's output "
                                 "elsewhere, or give the child a file in place of a pipe.");
  resource.parties = {child->second.party};
  resource.evidence = Evidence::kWeak;
  return true;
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
  const auto end = thread.script.begin() + static_cast<ptrdiff_t>(std::min(thread.script.size(), kFramesOfARead));
  return std::any_of(thread.script.begin(), end,
                     [&](const ScriptFrame& script) { return absl::EndsWith(script.frame.file, file); });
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
  if (!from_children && !from_the_dead) return;
  MakeRequest(reader, wait);
  if (IsInFile(reader, "/subprocess.py")) wait.resource.what = "the output of a child process";
}

void DropNoticedDeaths(const Readings& readings, const ThreadView& reader, Resource& resource) {
  const auto noticed = [&](const Party& party) {
    return party.kind == Party::Kind::kGone && readings.job.FindProcess(party.pid) == nullptr;
  };
  // A loop that asks is_alive() or poll() collects the status, and would have left by now if the death mattered to it.
  if (IsInFile(reader, "/subprocess.py") || std::erase_if(resource.parties, noticed) == 0) return;
  if (std::ranges::count(resource.parties, Party::Kind::kGone, &Party::kind) == 0) resource.advice.clear();
  if (resource.parties.empty()) resource.parties.push_back({.kind = Party::Kind::kOutside});
}

}  // namespace torchbpf
