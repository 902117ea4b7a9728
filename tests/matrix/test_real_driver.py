"""Unwinding through NVIDIA's own libcuda, which loads without a GPU. TORCHBPF_TEST_DRIVER names its folder."""

import os

import pytest
from support import eventually, once, torchbpf


@pytest.mark.parametrize(
    ("call", "named"),
    [("ctypes.CDLL('libcuda.so.1').cuInit(0)", "cuInit"), ("torch.cuda.is_available()", "cudaGetDeviceCount")],
)
def test_a_driver_that_does_not_start_is_unwound_to_the_users_line(start, call, named):
    """The driver is held inside cuInit, where it opens a tool's library that is a FIFO."""
    os.mkfifo(tool := start.folder / "tool.so")
    env = os.environ | {"LD_LIBRARY_PATH": os.environ["TORCHBPF_TEST_DRIVER"], "CUDA_INJECTION64_PATH": str(tool)}
    job = start.python(f"import ctypes, torch\nprint('ready', flush=True)\n{call}", env=env)
    (finding,) = eventually(lambda: once(job.pid, "--threshold", "1s")["findings"])
    (culprit,) = finding["culprits"]
    assert (culprit["wait"]["kind"], culprit["location"]["line"]) == ("gpu_driver", 3)
    assert culprit["wait"]["what"] == f"the GPU's driver to start, in {named}"
    assert "libcuda.so" in torchbpf("watch", "--once", "--stacks", "--threshold", "1s", "--pid", job.pid).stdout
