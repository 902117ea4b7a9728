#pragma once

namespace torchbpf {

// Such as "0.2.0".
const char* Version();

}  // namespace torchbpf
