"""What a report quotes of the job: only lines that it has run, and no secrets."""

import os
import subprocess

import pytest
from support import DEADLOCK, eventually, once, torchbpf


def locations(pid):
    return [culprit["location"] for culprit in once(pid)["findings"][0]["culprits"]]


@pytest.mark.parametrize("how", ["in place", "by a copy that keeps its older time"])
def test_a_file_that_was_edited_is_not_quoted(start, how):
    job, script = start.python(DEADLOCK), start.folder / "job1.py"
    assert [place["source"] for place in locations(job.pid)] == ["with theirs: pass"] * 2
    script.write_text(script.read_text().replace("theirs: pass", "others: pass"))
    if how != "in place":
        os.utime(script, (1e9, 1e9))
    assert [(place.get("source"), place["source_changed"]) for place in locations(job.pid)] == [(None, True)] * 2
    assert "the file has changed" in torchbpf("watch", "--once", "--pid", job.pid).stdout


def test_a_late_fork_has_the_old_code_of_its_parent(start):
    job = start.python("\n    import os; print('ready', flush=True); input()\n    if os.fork(): os.wait()" + DEADLOCK)
    once(job.pid)
    (start.folder / "job1.py").write_text("other()\n" * 20)
    print(file=job.stdin)
    job.out.until("ready")
    assert all(place["source_changed"] for place in locations(job.pid))


def test_code_that_is_older_than_its_process_is_not_quoted_from_a_line_that_has_moved(start):
    path = start.script(DEADLOCK)
    original = path.read_text()
    path.write_text("import os\n" + original)
    job = start.python(f"exec(compile({original!r}, {str(path)!r}, 'exec'))")
    assert all(place["source_changed"] for place in locations(job.pid))


def test_a_native_source_that_is_newer_than_its_program_is_not_quoted(start):
    source = start.folder / "job.c"
    source.write_text("#include <pthread.h>\npthread_mutex_t m;\nint main() { for (;;) pthread_mutex_lock(&m); }\n")
    subprocess.run(["cc", "-g", source, "-o", start.folder / "job"], check=True)
    job = start.command(start.folder / "job")
    eventually(lambda: once(job.pid)["findings"])
    assert "pthread_mutex_lock(&m)" in locations(job.pid)[0]["source"]
    source.write_text("int other;\n" * 3)
    assert locations(job.pid)[0]["source_changed"]


def test_no_text_of_the_job_brings_a_secret_into_a_snapshot(start):
    job = start.python(f"""
        import asyncio, fcntl, os, threading, time
        def rest(*_, **__): time.sleep(600)
        def spawn(target, name=None): threading.Thread(target=target, name=name).start()
        hidden = "SEC" + "RET"
        spawn(lambda: rest(account_key="SECRET1"))
        spawn(lambda: rest("{"x" * 150}", "postgresql://admin:SECRET2abcdefghijklmnop@db.example/runs"))
        spawn(rest, f"fetch https://example/w.pt?sig={{hidden}}3")
        def retries():
            while True:
                try: raise OSError(f"{"y" * 170} https://ada:{{hidden}}4abcdefghijklmnopqrstuvwxyz@example")
                except OSError: time.sleep(0.2)
        spawn(retries)
        def lock(): fcntl.flock(os.open(f"token={{hidden}}5", os.O_CREAT), fcntl.LOCK_EX)
        lock(); spawn(lock)
        async def main():
            asyncio.current_task().set_name(f"password: {{hidden}}6")
            await asyncio.sleep(1); print("ready", flush=True); await asyncio.sleep(600)
        asyncio.run(main())
    """)
    text = torchbpf("dump", "--pid", job.pid, "--threshold=1s", "-o", "-").stdout
    assert "SECRET" not in text
    for kept in ("account_key=", "admin:***", "w.pt?sig=***", "ada:***", "token=***", "password: ***"):
        assert kept in text
