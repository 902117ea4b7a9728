"""The SVG, HTML, DOT and pprof formats, in the programs that people open them with."""

import contextlib
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, torchbpf

MISMATCH = ROOT / "tests/data/v1/dist_reduce_on_rank0_only.json"
HOSTILE = b"""</script></title>]]><img src=x onerror=alert(1)>"'&amp;\\N;\n\x1b[31m\xff\xef\xbf\xbf"""


@contextlib.contextmanager
def opened(path):
    """Fails on a console error, a dialog or a request for anything else."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])
        page, problems = browser.new_context(offline=True).new_page(), []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert problems == []


def draw(snapshot, path, *options):
    if path.suffix in (".html", ".dot"):
        path.write_text(torchbpf("analyze", snapshot, "--format", path.suffix[1:]).stdout)
    else:
        assert torchbpf("flamegraph", snapshot, "-o", path, *options).returncode == 0
    return path


def graphviz(path):
    drawn = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True)
    assert drawn.stderr == b""
    return "\n".join(ElementTree.fromstring(drawn.stdout).itertext())


def test_the_svg_zooms_and_searches(tmp_path):
    with opened(draw(MISMATCH, tmp_path / "waits.svg")) as page:
        own, other = (page.locator(f'.frame[data-name="rank {rank}"] rect') for rank in (0, 1))
        assert float(own.get_attribute("width")) < 600
        own.click()
        assert (float(own.get_attribute("width")), other.is_visible()) == (1200, False)
        page.locator('.frame[data-name="all"] rect').click()
        assert other.is_visible()
        page.locator("#flame-search").press_sequentially("[reduce]")
        assert page.locator(".match").count() == 1
        assert 5 < float(re.search(r"[\d.]+", page.locator("#flame-status").text_content())[0]) < 50
        assert re.search(r"\d s, [\d.]+%", page.locator(".match title").text_content())


def test_a_click_on_a_thread_shows_its_stack_and_line(tmp_path):
    with opened(draw(MISMATCH, tmp_path / "hang.html")) as page:
        assert "rank 0 is at odds" in page.locator("h1").inner_text()
        assert "dist.reduce(" in page.locator(".panel:visible pre").inner_text()
        page.locator(".node", has_text="ranks 1,2").first.click()
        assert ".backward()" in page.locator(".panel:visible pre").inner_text()
        assert page.locator(".panel:visible .stack li").count() > 10
        page.locator("#python-only").check()
        assert {"native"} & set(
            page.locator(".stack li:visible").evaluate_all("all => all.map(li => li.className)")
        ) == set()
        assert page.locator(".panel:visible .stack li:visible").count() > 2
        assert page.locator("td.odd").first.inner_text().startswith("reduce")
        assert page.locator("#flame .frame").count() > 10


def test_the_page_of_a_slow_job_has_its_verdict_table_and_timeline(tmp_path):
    with opened(draw(ROOT / "tests/data/v1/slow_loader_on_one_rank.json", tmp_path / "slow.html")) as page:
        assert "rank 1, waiting for input, costs the job" in page.locator("h1").inner_text()
        assert "time.sleep(0.03)" in page.locator("summary.culprit").inner_text()
        phases, lines = (page.locator("table", has_text=text).last for text in ("last to arrive", "time.sleep(0.03)"))
        assert phases.locator("tr th:first-child").all_inner_texts()[1:] == ["rank 0", "rank 1", "rank 2"]
        assert re.match(r"\d+%", lines.locator("tr", has_text="time.sleep(0.03)").inner_text())
        assert page.locator(".timeline rect", has_text="waiting for input").count() >= 5


def test_pprof_and_graphviz_open_theirs(tmp_path):
    top = subprocess.check_output(
        ["go", "tool", "pprof", "-top", "-unit=us", draw(MISMATCH, tmp_path / "waits.pb.gz")], text=True
    )
    folded = draw(MISMATCH, tmp_path / "waits.folded").read_text()
    expected = sum(int(line.split()[-1]) for line in folded.splitlines() if "[all_reduce]" in line)
    assert float(re.search(r"([\d.]+)us .* \[all_reduce\]", top)[1]) == pytest.approx(expected, abs=5)
    for snapshot in ROOT.glob("tests/data/v1/*.json"):
        verdict = snapshot.with_suffix(".txt").read_text()
        assert verdict.split()[0] in graphviz(draw(snapshot, tmp_path / "hang.dot"))


def test_hostile_names_are_text_in_every_format(start, tmp_path):
    job = start.python(f"""
        import ctypes, threading
        name, lock = {HOSTILE!r}, threading.Lock()
        ctypes.CDLL(None).prctl(15, b"\\xff</svg>;\\n\\x1b[0m")
        text = name.decode(errors="ignore")
        threading.current_thread().name = text
        def hang():
            with lock:
                print("ready", flush=True); lock.acquire()  # </pre><script>alert(2)</script>
        hang.__code__ = hang.__code__.replace(co_name=text)
        exec(compile("hang()", "/" + text + ".py", "exec"))
    """)
    snapshot = tmp_path / "hang.json"
    torchbpf("dump", "--pid", job.pid, "-o", snapshot)
    live = torchbpf("flamegraph", "--pid", job.pid, "--duration", "200ms", "-o", "-").stdout
    (line,) = live.splitlines()
    assert r"\xff</svg>\x3b\x0a" in line.split(";")[0] and "\x1b" not in line
    assert "\x1b" not in torchbpf("analyze", snapshot, "--stacks").stdout
    assert json.loads(torchbpf("analyze", snapshot, "--format", "json").stdout)["findings"][0]["culprits"][0][
        "name"
    ].startswith("</script>")
    assert 'print("ready", flush=True); lock.acquire()' in graphviz(draw(snapshot, tmp_path / "hang.dot")).replace(
        "\xa0", " "
    )
    subprocess.run(
        ["go", "tool", "pprof", "-raw", draw(snapshot, tmp_path / "waits.pb.gz")], check=True, capture_output=True
    )
    for name, scripts in (("waits.svg", 1), ("hang.html", 2)):
        with opened(draw(snapshot, tmp_path / name)) as page:
            assert (page.locator("script").count(), page.locator("img").count()) == (scripts, 0)
            assert (
                page.locator(".frame", has_text="</script></title>]]><img src=x onerror=alert(1)>\"'&amp;").count() == 2
            )
