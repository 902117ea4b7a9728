"""A job in another language than Python."""

import shutil

from support import eventually, once


def test_a_process_without_python(start):
    assert shutil.which("Rscript"), "R is missing: run tools/setup --system"
    job = start.command("Rscript", "-e", 'cat("ready\\n"); writeLines(rep("row", 1e6), pipe("exec sleep 600", "w"))')
    job.out.until("ready")
    (finding,) = eventually(lambda: once(job.pid, "--threshold", "500ms")["findings"])
    assert (finding["kind"], [culprit["name"] for culprit in finding["culprits"]]) == ("stall", ["sleep"])
    assert "Rf_eval" in {frame["function"] for frame in finding["waiters"][0]["stack"]}
