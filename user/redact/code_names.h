// The paths and functions of a redacted snapshot. A path still shows whose code it is, and in which kind of folder it
// lies, because the analysis goes by that.
#pragma once

#include <string>

#include "redact/phrases.h"
#include "rules/user_code.h"

namespace torchbpf {

// All of the user's code lies in this folder.
inline constexpr const char* kRedactedUserFolder = "/own";

// Sets the file, the module, the function and the scope of `redacted`. `classifier` is that of the frame's process.
void RedactCodeNames(const Frame& frame, Classifier& classifier, Phrases& phrases, Frame& redacted);

}  // namespace torchbpf
