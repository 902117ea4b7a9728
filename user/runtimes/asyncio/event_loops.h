// The running event loops of asyncio and uvloop, and their tasks.
#pragma once

#include <map>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::asyncio {

struct EventLoop {
  const python::PyThread* thread = nullptr;
  bool idle = false;      // Its thread waits for input or a timer, and runs no callback.
  Address main_task = 0;  // The one that it runs until, if any.
};

struct SuspendedTask {
  Address object = 0;
  Address loop = 0;
  Address awaited = 0;  // A future. 0 if the task is ready to run.
  Address coroutine = 0;
};

struct EventLoops {
  std::map<Address, EventLoop> loops;
  std::map<int, SuspendedTask> tasks;  // By the ids of ProcessView::coroutines.
  std::map<Address, int> ids;          // Those ids, by task. One that is running has its thread's.
};

// Also makes each suspended task one of its process's coroutines, and one of its interpreter's threads.
PerProcess<EventLoops> ReadEventLoops(JobView& job, const python::Interpreters& pythons);

bool IsEventLoop(python::Objects& objects, Address object);
bool IsTask(python::Objects& objects, Address object);

// Such as "Task-2".
std::string NameOfTask(python::Interpreter& python, Address task);

}  // namespace torchbpf::asyncio
