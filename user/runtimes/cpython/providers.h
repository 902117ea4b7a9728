// Who could end a wait on a queue, an event, a future or the like: live threads and tasks, and those that have died.
#pragma once

#include <functional>
#include <span>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

struct Signal {
  Address object = 0;
  WaitKind kind = WaitKind::kCondition;
  const char* what = "";
  std::span<const std::string> released_by;  // The methods that end the wait.
};

inline const std::vector<std::string> kPutMethods = {"put", "put_nowait"};
inline const std::vector<std::string> kGetMethods = {"get", "get_nowait"};
inline const std::vector<std::string> kTaskDoneMethods = {"task_done"};
inline const std::vector<std::string> kNotifyMethods = {"notify", "notify_all"};
inline const std::vector<std::string> kWaitMethods = {"wait"};
inline const std::vector<std::string> kSetMethods = {"set"};
inline const std::vector<std::string> kReleaseMethods = {"release"};
inline const std::vector<std::string> kResultMethods = {"set_result", "set_exception"};

// Searching is expensive, and a busy job is always in some short wait.
bool IsWorthSearching(const JobView& job, const ThreadView& waiter);

// Fills in the parties of `resource`, how they are known, and any advice that follows from them. `timed` says that
// the wait is a loop around a timeout.
void FindProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                   bool timed, Resource& resource);

// The same for an object of multiprocessing or a manager's proxy, of which other processes have copies.
void FindSharedProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                         bool timed, Resource& resource);

}  // namespace torchbpf::python
