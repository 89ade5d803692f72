"""The pool of warm sandboxes."""

import os
import signal
import time

import pytest
from git_server import commit
from harness import children_of, descendants_of, eventually

IS_PRELOADED = "import sys; 'colorsys' in sys.modules"


def warm_ids(host):
    return {path.parent.name for path in host.state.glob("sandboxes/*/spare")}


def await_warm_ids(host, count=1):
    eventually(lambda: len(warm_ids(host)) == count, "the pool is full")
    return warm_ids(host)


@pytest.fixture
def pooled(host, serve):
    def start(*flags, count=1):
        server = serve("--pool", count, "--preload", "colorsys", *flags)
        server.warm_ids = await_warm_ids(host, count)
        return server

    return start


def test_warm_sandbox_is_claimed_once(host, pooled):
    server, seen = pooled(count=2), set()
    for _ in range(4):
        waiting = await_warm_ids(host, 2)
        sandbox = server.call("create_sandbox")["sandbox_id"]
        assert sandbox in waiting - seen
        assert server.value(IS_PRELOADED, sandbox_id=sandbox) == "True"
        assert server.value("'mine' in dir()", sandbox_id=sandbox) == "False"
        assert server.output("ls -A . /tmp", sandbox_id=sandbox).split() == [".:", "/tmp:"]
        server.python("mine = open('f', 'w'), open('/tmp/f', 'w')", sandbox_id=sandbox)
        server.call("kill", sandbox_id=sandbox)
        seen.add(sandbox)


def test_unclaimed_warm_sandbox_is_invisible(host, pooled):
    server = pooled("--max-sandboxes", 1, count=2)
    assert server.states() == {} and b"sb-" not in host.run("ls", "--json").stdout
    spare = min(server.warm_ids)
    server.refusal("not_found", "run_code", code="1", sandbox_id=spare)
    server.refusal("not_found", "create_sandbox", name=spare)
    server.refusal("not_found", "kill", sandbox_id=spare)

    assert server.python("1").text == "ok\n=> 1"
    assert "1 sandboxes" in server.refusal("limit", "create_sandbox")


@pytest.mark.needs("durable")
def test_claimed_warm_sandbox_behaves_like_any_other(pooled):
    server = pooled()
    assert server.call("create_sandbox", name="work")["sandbox_id"] in server.warm_ids
    server.bash("echo kept >f")
    server.kill()

    server = pooled()
    eventually(lambda: server.states() == {"work": "stopped"}, "its lock is free")
    assert server.call("create_sandbox", name="work")["sandbox_id"] not in server.warm_ids
    assert server.output("cat f") == "kept\n" and server.value(IS_PRELOADED) == "False"


def test_env_restarts_warm_interpreters(pooled):
    server = pooled()
    assert server.call("create_sandbox", env={"PYTHONOPTIMIZE": 2})["sandbox_id"] in server.warm_ids
    assert server.value("import sys; sys.flags.optimize, 'colorsys' in sys.modules") == "(2, True)"
    assert server.output("echo $PYTHONOPTIMIZE") == "2\n"


def test_warm_sandbox_takes_a_repository_or_a_snapshot(host, pooled, scratch):
    commit(scratch / "repos/app", {"app.py": "value = 42"})
    server = pooled("--share", scratch / "repos")
    cloned = server.call("create_sandbox", repo=str(scratch / "repos/app"))["sandbox_id"]
    assert cloned in server.warm_ids and server.output("cat app.py") == "value = 42"
    server.call("snapshot", name="saved")

    (spare,) = await_warm_ids(host)
    assert server.call("create_sandbox", from_snapshot="saved")["sandbox_id"] == spare
    assert server.value("import app; app.value", sandbox_id=spare) == "42"

    (spare,) = await_warm_ids(host)
    server.refusal("not_found", "create_sandbox", repo=str(scratch / "repos/app"), ref="none")
    eventually(lambda: not list(host.state.glob(f"*/{spare}")), "the failed one is gone")


@pytest.mark.needs("mounts")
def test_launch_options_bypass_the_pool(host, pooled, scratch):
    (scratch / "data").mkdir()
    server = pooled("--share", scratch / "data")
    for arguments in (
        {"mounts": [{"host_path": str(scratch / "data")}]},
        {"memory_mb": 100},
        {"disk_mb": 100},
        {"cpus": 1},
        {"allow_hosts": []},
    ):
        assert server.call("create_sandbox", **arguments)["sandbox_id"] not in server.warm_ids
    assert server.call("create_sandbox", mounts=[])["sandbox_id"] in server.warm_ids


def test_installed_module_overrides_a_preloaded_one(pooled):
    server = pooled()
    server.bash("d=$(python3 -m site --user-site); mkdir -p $d; echo 'import this' >$d/new.pth")
    assert server.value("import sys; 'this' in sys.modules, 'colorsys' in sys.modules") == (
        "(True, False)"
    )


def test_a_module_that_cannot_be_preloaded_is_named_once(pooled):
    server = pooled("--preload", "missing_module, wave")
    first = server.python("import sys; {'colorsys', 'wave'} <= set(sys.modules)")
    assert first["result"] == "True" and "--preload could not import missing_module" in first.text
    assert "preload" not in server.python("1").text


@pytest.mark.needs("host")
def test_timers_start_when_warm_sandbox_is_claimed(host, pooled):
    server = pooled("--idle-timeout", 0.2, "--max-lifetime", 0.3)
    time.sleep(0.6)
    assert {server.call("create_sandbox")["sandbox_id"]} == server.warm_ids
    eventually(lambda: "running" not in server.states().values(), "it has stopped")


@pytest.mark.needs("host")
def test_warm_sandbox_with_replaced_mount_is_not_used(pooled, scratch):
    (data := scratch / "data").mkdir()
    server = pooled("--mount", data)
    eventually(lambda: len(descendants_of(server.pid)) == 3, "its interpreters have started")
    data.rename(scratch / "old")
    data.mkdir()
    (data / "new").touch()
    assert server.output(f"ls {data}") == "new\n"


@pytest.mark.needs("host")
def test_dead_warm_sandbox_is_replaced_after_the_next_create(host, pooled):
    server = pooled()
    eventually(lambda: len(descendants_of(server.pid)) == 3, "its interpreters have started")
    os.kill(children_of(server.pid)[0], signal.SIGKILL)
    await_warm_ids(host, 0)
    assert server.value(IS_PRELOADED) == "False"
    assert await_warm_ids(host) != server.warm_ids


@pytest.mark.needs("host")
def test_warm_sandboxes_end_with_their_server(host, pooled):
    server = pooled(count=2)
    assert host.run("gc").returncode == 0 and warm_ids(host) == server.warm_ids
    server.close()
    assert not list(host.state.glob("*/sb-*"))

    server = pooled(count=2)
    eventually(lambda: len(descendants_of(server.pid)) == 6, "their interpreters have started")
    server.kill()
    assert warm_ids(host) == server.warm_ids
    eventually(lambda: host.run("gc") and not list(host.state.glob("*/sb-*")), "gc removes them")
