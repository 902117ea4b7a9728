"""Runs the examples of docs/python.md as they are written."""

import re
import sysconfig
import textwrap
from xml.etree import ElementTree

from hosts import become
from support import DEADLOCK, ROOT

# What the examples take for granted.
GIVEN = """
    import sys
    pid = int(sys.argv[1])
    def train() -> None:
        print("trained")
"""


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL)


def script():
    return "\n".join([textwrap.dedent(GIVEN), *examples("python")[1:]])


def assert_examples_work(host, venv, user):
    (work := host.folder / "work").mkdir()
    work.chmod(0o777)
    (work / "example.py").write_text(script())
    (work / "test_loss.py").write_text(examples("python")[0])
    as_user = [*become(user), "env", "-i", f"--chdir={work}"]

    job = host.command("/usr/bin/python3", host.start.script(DEADLOCK), user=user)
    job.out.until("ready")
    result = host.run(*as_user, venv / "bin/python", "example.py", job.inner)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("trained\nDEADLOCK") and result.stdout.count("with theirs: pass    <- start") >= 2
    assert "\ndeadlock [" in result.stdout and re.search(r"^None \S+\.py 6$", result.stdout, re.MULTILINE)
    assert (work / "hang.html").read_text().startswith("<!DOCTYPE html>")

    # Only now does the environment get pytest and PyTorch.
    host.shell(f"mkdir /run/packages; mount --bind {sysconfig.get_path('platlib')} /run/packages")
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "tests.pth").write_text("/run/packages\n")
    recipe = f'pytest() {{ {venv}/bin/python -m pytest "$@"; }}; {examples("sh")[0]}'
    pytest = host.command(*as_user, "GLOO_SOCKET_IFNAME=lo", "/bin/sh", "-c", recipe)
    assert pytest.wait(300) == 1
    failure = ElementTree.parse(work / "report.xml").find(".//failure").text
    assert failure.splitlines()[:5] == examples("text")[0].splitlines()[:5], failure
    (packages / "tests.pth").unlink()
