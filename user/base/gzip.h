#pragma once

#include <string>

namespace torchbpf {

std::string Gzipped(std::string data);

}  // namespace torchbpf
