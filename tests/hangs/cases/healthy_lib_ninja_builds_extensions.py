# PyTorch builds C++ extensions with Ninja, one file at a time. Python waits for Ninja's captured output, and Ninja for
# one compiler after another, while the object files add up.
# expect: healthy
# marks: 1
# torch: 2.1
# matrix: only
import os
import pathlib

os.environ["MAX_JOBS"] = "1"
import torch.utils.cpp_extension

import hang

KERNEL = """
#include <numeric>
#include <vector>
extern "C" float sum_%d(const float* x, int n) {
  std::vector<float> copy(x, x + n);
  return std::accumulate(copy.begin(), copy.end(), 0.0f);
}
"""
sources = [pathlib.Path(f"kernel_{n}.cpp").resolve() for n in range(25)]
for n, source in enumerate(sources):
    source.write_text(KERNEL % n)
hang.steady()
for variant in range(60):
    os.mkdir(folder := os.path.abspath(f"build-{variant}"))
    torch.utils.cpp_extension.load(
        f"kernels_{variant}", list(map(str, sources)), ["-O2"], build_directory=folder, is_python_module=False
    )
