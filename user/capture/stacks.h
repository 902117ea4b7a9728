// One stack for each thread: native and script frames in call order, with names and lines.
#pragma once

#include "kernel/tracer.h"
#include "runtimes/scene.h"

namespace torchbpf {

// Unwinds the threads that have run since the last look, sampling those that are running now.
void UnwindThreads(Tracer& tracer, Scene& scene);

// One thread's frames in call order. It may anchor the script frames.
std::vector<Frame> MergeFrames(ProcessView& process, const NativeStack& stack, std::vector<ScriptFrame>& scripts);

// Builds their Stacks, once the runtimes have added the script frames.
void MergeStacks(Scene& scene);

}  // namespace torchbpf
