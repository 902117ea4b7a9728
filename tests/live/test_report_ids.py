"""The ids in the reports of a live job. The helpers check each report against the schema."""

from support import once

DEADLOCKS_ON_REQUEST = """
    import sys, threading
    def deadlock(lock):
        with lock:
            lock.acquire(timeout=600) if lock is first else lock.acquire()
    first = threading.Lock()
    print("ready", flush=True)
    for line in sys.stdin:
        if line == "release\\n":
            first.release()
        else:
            threading.Thread(target=deadlock, args=(first if line == "first\\n" else threading.Lock(),)).start()
"""


def test_a_hang_keeps_its_id_while_others_come_and_go(start):
    job = start.python(DEADLOCKS_ON_REQUEST)
    tracer = start.watch(job.pid, "--threshold", "1s")

    def ids_after(request, count):
        print(request, file=job.stdin)
        while len(findings := tracer.report()["findings"]) != count:
            pass
        return {finding["id"]: finding["culprits"][0]["id"] for finding in findings}

    first = ids_after("first", 1)
    both = ids_after("second", 2)
    second = ids_after("release", 1)
    assert first | second == both


def test_each_task_of_one_thread_has_its_own_id(start):
    job = start.python("""
        import asyncio
        async def take(mine, theirs):
            async with mine:
                await asyncio.sleep(0)
                async with theirs: pass
        async def main():
            first, second = asyncio.Lock(), asyncio.Lock()
            asyncio.get_running_loop().call_later(0.1, lambda: print("ready", flush=True))
            await asyncio.gather(take(first, second), take(second, first))
        asyncio.run(main())
    """)
    (finding,) = once(job.pid, "--threshold", "1s")["findings"]
    first, second = finding["culprits"]
    assert first["tid"] == second["tid"] and first["id"] != second["id"]
    needs = {source: edge["to"] for edge in finding["edges"] for source in edge["from"]}
    assert (needs[first["id"]], needs[second["id"]]) == ([second["id"]], [first["id"]])
