// One stack for each thread: native and script frames in call order, with names and lines.
#pragma once

#include "runtimes/autograd/engine_stack.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// Unwinds the threads that have run since the last inspection, sampling those that are running now.
void UnwindThreads(JobView& job);

// One thread's frames in call order. It may anchor the script frames.
std::vector<Frame> MergeFrames(python::Interpreter* python, const ProcessView& process, const NativeStack& stack,
                               std::vector<ScriptFrame>& scripts);

// Sets each thread's Stack, name and place.
void BuildStacks(const python::Interpreters& pythons, const Engines& engines, JobView& job);

// Makes the packages that the job's processes were started from the user's code. It comes before BuildStacks.
void UpdateUserCode(const python::Interpreters& pythons, JobView& job);

}  // namespace torchbpf
