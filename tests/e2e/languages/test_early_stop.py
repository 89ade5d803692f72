"""A stop that arrives while an interpreter or its cell is starting."""

import random
import time

import pytest

# For each language: a variable that makes it load a file at startup, that file, and a cell.
SLOW_STARTS = {
    "python": (
        {"PYTHONPATH": "/workspace"},
        "sitecustomize.py",
        "import os\nwhile not os.path.exists('/workspace/go'): pass",
        "open('ran', 'w')",
    ),
    "bash": ({"BASH_ENV": "/workspace/gate"}, "gate", "until [[ -e go ]]; do :; done", ": >ran"),
    "javascript": (
        {"NODE_OPTIONS": "--require /workspace/gate.js"},
        "gate.js",
        "while (!require('fs').existsSync('/workspace/go'));",
        "require('fs').writeFileSync('ran', '')",
    ),
    "ruby": (
        {"RUBYOPT": "-r/workspace/gate.rb"},
        "gate.rb",
        "nil until File.exist?('/workspace/go')",
        "File.write('ran', '')",
    ),
}

ENDLESS = {
    "python": ["while True: pass"],
    "bash": ["while :; do :; done", "sleep 100; : >ran"],
    "javascript": [
        "for (;;);",
        "import os from 'os'; for (;;);",
        "await new Promise((resolve) => setTimeout(resolve, 1e5))",
        "require('child_process').spawnSync('sleep', ['100']); for (;;);",
    ],
    "ruby": ["loop {}"],
}


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("language", SLOW_STARTS)
def test_a_cell_that_is_stopped_before_it_starts_never_runs(server, language, background):
    env, name, gate, code = SLOW_STARTS[language]
    server.call("create_sandbox", env=env)
    server.call("write_file", path=name, content=gate)
    started = server.run(language, code, reset=True, wait_s=0, background=background)
    killing = server.start("kill", process_id=started["process_id"])
    server.call("write_file", path="go", content="")
    assert server.finish(killing)["killed"]
    assert server.run(language, "")["status"] == "ok"
    assert "ran" not in server.call("read_file", path=".").text

    server.value(code, language)
    assert "ran" in server.call("read_file", path=".").text


@pytest.mark.parametrize("language", ENDLESS)
@pytest.mark.users("both")
def test_an_early_stop_does_not_affect_the_next_cell(server, language, endurance):
    chance = random.Random(1)
    for _ in range(400 if endurance else 60 if language == "javascript" else 15):
        arguments = {"language": language, "code": chance.choice(ENDLESS[language])}
        arguments["reset"] = chance.random() < 0.4
        if chance.random() < 0.3:
            stopped = server.call("run_code", timeout_s=chance.uniform(0.001, 0.01), **arguments)
            assert stopped["status"] == "timeout", stopped
        else:
            request = server.start("run_code", **arguments)
            time.sleep(chance.random() * chance.choice([0.002, 0.06]))
            server.cancel(request)
        assert server.run(language, "x=1")["status"] == "ok"
    assert server.output("ls") == ""
