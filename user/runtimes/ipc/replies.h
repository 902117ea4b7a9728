// Tells a read that waits for an answer from one that waits for work, and notices when the writer has died.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

// `wait` has the holders of the other end as its parties.
void JudgeRead(const Readings& readings, const ThreadView& reader, const file_record& file, SeenWait& wait);

// For a pipe that is full. Names the thread that should be reading it, or tells of one that has died.
void JudgeWrite(const Readings& readings, const ThreadView& writer, const file_record& file, Resource& resource);

// Takes those out of the parties whose status their parent has collected.
void DropNoticedDeaths(const Readings& readings, const ThreadView& reader, Resource& resource);

// Whether one of the innermost few Python frames is in a file whose path ends so.
bool IsInFile(const ThreadView& thread, absl::string_view file);

}  // namespace torchbpf
