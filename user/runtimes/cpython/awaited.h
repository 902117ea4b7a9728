// From a blocked thread's futex to the Python object that it waits on.
#pragma once

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

struct Awaited {
  enum class Kind {
    kNothing,  // The thread is not in one of the interpreter's own waits.
    kUnknown,
    kLock,
    kRLock,
    kSemLock,
    kSimpleQueue,
    kBufferedFile,
    kMutex,  // Any other PyMutex. `object` is set if it is the one in an object's header.
  };
  Kind kind = Kind::kNothing;
  Address object = 0;
  // What the interpreter itself blocks on: a semaphore, or from 3.13 often a byte that waiters park at.
  Address primitive = 0;
  Address owner_field = 0;  // For kRLock and kBufferedFile: where the owner's ident is.
};

// The address in the interpreter's parking lot that the thread waits at. 0 if it does not.
Address ParkedAt(Interpreter& python, const ThreadView& thread);

const Awaited& AwaitedBy(Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
