"""The probes and the layout reader, against NVIDIA's own libnccl. TORCHBPF_TEST_NCCL names another than the wheel's."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support import ROOT, stop

pytestmark = pytest.mark.nccl
LIBRARY = os.environ.get("TORCHBPF_TEST_NCCL") or Path(sysconfig.get_path("platlib"), "nvidia/nccl/lib/libnccl.so.2")


def offsets_in_communicator():
    """By another DWARF reader than the product's."""
    with open(LIBRARY, "rb") as file:
        for unit in ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False).iter_CUs():
            if not unit.get_top_DIE().attributes["DW_AT_name"].value.endswith(b"init.cc"):
                continue
            for entry in unit.get_top_DIE().iter_children():
                name = entry.attributes.get("DW_AT_name")
                if name and name.value == b"ncclComm" and entry.has_children:
                    members = [child.attributes for child in entry.iter_children() if child.tag == "DW_TAG_member"]
                    return {
                        m["DW_AT_name"].value.decode(): m["DW_AT_data_member_location"].value
                        for m in members
                        if "DW_AT_name" in m
                    }
    raise AssertionError("no struct ncclComm")


@pytest.mark.parametrize("layout", ["dwarf", "accessors"])
def test_every_argument_and_the_layout(start, layout):
    library = LIBRARY
    if layout == "accessors":
        library = start.folder / "libnccl.so.2"
        subprocess.run(["strip", LIBRARY, "-o", library], check=True)
    script, offsets = ROOT / "tests/gpu/real_nccl_job.py", json.dumps(offsets_in_communicator())
    job = start.command(sys.executable, script, library, offsets, env=os.environ | {"NCCL_SOCKET_IFNAME": "lo"})
    facts = json.loads(job.out.until("ready").split(maxsplit=1)[1])
    tracer = start.watch(job.pid, "--all-threads", "--threshold", "1s")
    job.stdin.write("\n")
    made = json.loads(job.out.until("called").split(maxsplit=1)[1])
    (device,) = tracer.report()["devices"]
    assert stop(tracer)[0] == 1
    if layout == "accessors":
        library.unlink()  # It is large.

    # Older versions open groups of their own inside a call.
    in_order = iter(device["calls"])
    assert all(any(seen["function"] == call["function"] for seen in in_order) for call in made)
    calls, made = ([call for call in log if "Group" not in call["function"]] for log in (device["calls"], made))
    assert len(calls) == len(made)
    for seen, expected in zip(calls, made):
        assert {key: seen[key] for key in expected} == expected
    version = facts["version"]
    assert (device["layout"], device["nccl_version"]) == (
        layout,
        f"{version // 10000}.{version // 100 % 100}.{version % 100}",
    )
    (communicator,) = device["communicators"]
    counted = layout == "dwarf" and version >= 22600
    launches = {"broadcast": 10, "reduce": 11, "all_gather": 12, "reduce_scatter": 13, "all_reduce": 14}
    assert communicator.pop("error", None) == ("ncclInternalError" if layout == "dwarf" else None)
    assert communicator == facts["communicator"] | {"launches": launches if counted else None}
    assert device["calls"][0]["sequence"] == (sum(launches.values()) + 1 if counted else 0)
