#include "base/version.h"

namespace torchbpf {

const char* Version() { return TORCHBPF_VERSION; }

}  // namespace torchbpf
