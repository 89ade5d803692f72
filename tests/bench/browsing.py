"""Five steps in Chromium."""

import subprocess
import time
from pathlib import Path

from rig import report, take_turns, timed

PAGE = """<h1>Form</h1><label>Name <input></label><select><option>a<option>b</select><p></p>
<button onclick="const $ = s => document.querySelector(s);
$('p').textContent = $('input').value + ' ' + $('select').value">Save</button>"""
STEPS = [
    ("fill", "label=Name", "sandpit"),
    ("select", "select", "b"),
    ("click", 'role=button[name="Save"]'),
    ("expect_text", "p", "sandpit b"),
    ("expect_visible", "text=Form"),
]


def start_peer(page):
    script = Path(__file__).with_name("playwright.mjs")
    argv = ["node", script, "/usr/lib/chromium/chromium", page.as_uri()]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def drive_peer(process, times=1):
    for _ in range(times):
        process.stdin.write(b"sandpit\n")
        assert process.stdout.readline() == b"ok\n"


def cold(start, drive, stop):
    began = time.perf_counter()
    drive(started := start())
    elapsed = time.perf_counter() - began
    stop(started)
    return elapsed


def bench_browser(rig):
    (page := rig.share / "form.html").write_text(PAGE)
    steps = [dict(zip(("action", "target", "value"), step)) for step in STEPS]

    def start_ours():
        sandbox = server.create()
        server.call("write_file", sandbox_id=sandbox, path="form.html", content=PAGE)
        return sandbox

    def drive_ours(sandbox, times=1):
        for _ in range(times):
            facts = server.call("browser_test", sandbox_id=sandbox, url="form.html", steps=steps)
            assert facts["passed"]

    def compare(name, ours, peer):
        seconds = take_turns(ours, peer, rig.few(20), 0.5)
        report(f"Five browser steps, {name}", "playwright-core", seconds)

    with rig.server() as server:
        compare(
            "cold",
            lambda: cold(start_ours, drive_ours, server.delete),
            lambda: cold(lambda: start_peer(page), drive_peer, subprocess.Popen.communicate),
        )
        sandbox, process = start_ours(), start_peer(page)
        for name, times in (("warm", 1), ("warm, five tests with no pause", 5)):
            compare(
                name,
                lambda n=times: timed(drive_ours, sandbox, n),
                lambda n=times: timed(drive_peer, process, n),
            )
        process.communicate()
