"""A sandbox is idle only while its processes are quiet too."""

import shutil

import pytest
from harness import SYSTEM_PATH, eventually

pytestmark = [pytest.mark.no_pool, pytest.mark.users("either")]

IDLE_S = 1
FOR_A_WHILE = f"import time\nend = time.time() + {4 * IDLE_S}\nwhile time.time() < end: "
WORK = {
    "computing": FOR_A_WHILE + "pass",
    "printing": FOR_A_WHILE + "print('.', flush=True); time.sleep(0.2)",
}


def await_stop(server):
    eventually(lambda: set(server.states().values()) == {"stopped"}, "it has stopped")


@pytest.mark.core
@pytest.mark.parametrize("work", WORK)
def test_a_working_job_outlasts_the_idle_timeout(server, work):
    server.call("create_sandbox", idle_timeout_s=IDLE_S)
    job = server.python(WORK[work], background=True, wait_s=0)
    await_stop(server)
    assert server.wait(job)["status"] == "ok"


@pytest.mark.needs("speed")
@pytest.mark.parametrize(
    ("work", "redirection"), [("computing", ""), ("printing", ""), ("printing", ">log")]
)
def test_working_daemon_outlasts_the_idle_timeout(server, work, redirection):
    server.call("create_sandbox", idle_timeout_s=IDLE_S)
    server.call("write_file", path="work.py", content=WORK[work] + "\nopen('done', 'w')")
    server.bash(f"setsid python3 work.py {redirection} &")
    await_stop(server)
    assert server.output("ls done") == "done\n"


@pytest.mark.needs("host")
def test_job_with_network_traffic_outlasts_the_idle_timeout(outside):
    sink = outside.recorder()
    server = outside.serve(sink.at("api.test"), flags=("--idle-timeout", IDLE_S))
    code = (
        f"import socket; link = socket.create_connection(('api.test', {sink.port}))\n"
        f"{FOR_A_WHILE}link.sendall(b'\\0'); time.sleep(0.2)"
    )
    job = server.python(code, background=True, wait_s=0)
    await_stop(server)
    assert server.wait(job)["status"] == "ok"


@pytest.mark.core
def test_a_quiet_server_is_stopped_and_its_job_says_why(server):
    server.call("create_sandbox", idle_timeout_s=IDLE_S)
    job = server.bash("python3 -um http.server -b 127.0.0.1 0", background=True, until="Serving")
    await_stop(server)
    assert job["process_id"] in server.bash("true")["stopped_for"]
    ended = server.wait(job)
    assert (ended["status"], ended["stopped_by"]) == ("killed", "idle")
    assert "idle_timeout_s" in ended.text and "timeout_s" in ended.text.replace(
        "idle_timeout_s", ""
    )


@pytest.mark.needs("host")
def test_max_lifetime_bounds_a_working_job(serve):
    server = serve("--idle-timeout", IDLE_S, "--max-lifetime", 3 * IDLE_S)
    job = server.bash("while sleep 0.1; do echo .; done", background=True, wait_s=0)
    eventually(lambda: server.call("list_sandboxes")["expired"], "it has ended")
    server.call("create_sandbox", name=job["sandbox_id"])
    ended = server.wait(job)
    assert (ended["status"], ended["stopped_by"]) == ("killed", "lifetime")
    assert "--max-lifetime" in ended.text


@pytest.mark.needs("host")
@pytest.mark.xdist_group("browser")
def test_open_browser_page_does_not_count_as_activity(server):
    if not shutil.which("chromium", path=SYSTEM_PATH):
        pytest.skip("Chromium is not installed")
    server.call("create_sandbox", idle_timeout_s=IDLE_S)
    spin = "<p>x<script>setInterval(() => { for (let i = 0; i < 3e7; i++); }, 50)</script>"
    server.call("write_file", path="spin.html", content=spin)
    assert server.call("browser_test", url="spin.html", screenshot=False)["passed"]
    await_stop(server)
