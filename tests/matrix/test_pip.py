"""pip's build from the sources, and the glibc that the wheel's tag promises."""

import subprocess
from pathlib import Path

import installed
import pytest
from support import ROOT, TORCHBPF


@pytest.mark.long
def test_pip_builds_and_installs_the_last_commit(host):
    installed.pip_install(venv := host.folder / "venv", f"git+{ROOT.as_uri()}")
    installed.assert_works(host, venv)


@pytest.mark.parametrize("version", ["2.17", "2.28"])
def test_the_cupti_library_loads_on_an_old_glibc(start, version):
    prefix = ROOT / f"build-matrix/glibc-{version}"
    if not prefix.exists():
        create = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "--no-deps"]
        subprocess.run([*create, f"sysroot_linux-64={version}"], check=True)
    (root,) = {path.resolve() for path in prefix.glob("*/sysroot")}
    (source := start.folder / "job.c").write_text("""
        #include <dlfcn.h>
        #include <gnu/libc-version.h>
        #include <stdio.h>
        int main(int count, char** words) {
          void* library = dlopen(words[1], RTLD_NOW);
          if (!library) return puts(dlerror());
          printf("%s %d", gnu_get_libc_version(), ((int (*)(void))dlsym(library, "InitializeInjection"))());
        }
    """)
    job, libraries = start.folder / "job", [f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", "-ldl"]
    subprocess.run(["gcc", f"--sysroot={root}", source, "-o", job, *libraries], check=True)
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64"]
    library = Path(TORCHBPF).with_name("libtorchbpf_cupti.so")
    result = subprocess.run([*loader, job, library], capture_output=True, text=True, check=False)
    assert result.stdout == f"{version} 1", result.stderr
