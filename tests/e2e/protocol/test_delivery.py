"""A notice or output is consumed only by an answer that reaches the client."""

import json
import os
import signal
import time

import http_server
import pytest
from harness import children_of, eventually, process_field

pytestmark = [pytest.mark.no_pool, pytest.mark.needs("host"), pytest.mark.users("either")]

GATE = "until [ -e go ]; do sleep 0.01; done; "
# The preloaded library loads before AddressSanitizer's, so turn off its check of the order.
JUMP_ENVIRONMENT = {"ASAN_OPTIONS": "verify_asan_link_order=0"}


def message(method, params, **more):
    return (
        json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode() + b"\n"
    )


def workspace(host):
    (found,) = host.state.glob("sandboxes/*/files/workspace")
    return found


def suspend(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: process_field(pid, "State") == "T", "it is suspended")


def cancel_with_reply_in_flight(server, call, let_it_reply):
    """The server reads the cancellation first, while the guest agent's reply is in its socket."""
    server.call("read_file", path="/etc/hosts")  # so the call has reached the guest agent
    suspend(server.pid)
    server.cancel(call)
    let_it_reply()
    server.process.send_signal(signal.SIGCONT)


def assert_unanswered(server, call):
    server.request("ping")
    assert not [each for each in server.unclaimed if each.get("id") == call]


def end_job(host, job):
    def open_gate():
        (workspace(host) / "go").touch()
        record = workspace(host).parent / "logs" / f"{job['process_id']}.job"
        eventually(lambda: b'"ok"' in record.read_bytes(), "the job has ended")

    return open_gate


@pytest.mark.parametrize("restart", [False, True])
def test_a_wait_that_is_cancelled_as_the_job_ends_keeps_its_output(serve, host, restart):
    server = serve()
    job = server.bash(GATE + "echo the answer", background=True, wait_s=0)
    call = server.start("wait_process", process_id=job["process_id"])
    cancel_with_reply_in_flight(server, call, end_job(host, job))
    assert_unanswered(server, call)
    if restart:
        server.close()
        server = serve()
    ended = server.wait(job, sandbox_id=job["sandbox_id"])
    assert (ended["status"], ended["stdout"]) == ("ok", "the answer\n")
    assert server.wait(job, sandbox_id=job["sandbox_id"])["stdout"] == ""


def test_undelivered_output_comes_before_newer_output_and_stays_masked(server, host):
    token = "ghp_" + "a1B2" * 9
    code = f"{GATE}printf 'one {token[:20]}'; sleep 0.2; touch sent; read; echo '{token[20:]} two'"
    job = server.bash(code, background=True, wait_s=0)
    call = server.start("wait_process", process_id=job["process_id"], until="one")

    def let_it_print():
        (workspace(host) / "go").touch()
        eventually((workspace(host) / "sent").exists, "it has printed")

    cancel_with_reply_in_flight(server, call, let_it_print)
    assert_unanswered(server, call)
    assert server.wait(job, stdin="\n")["stdout"] == "one [REDACTED:github_token] two\n"


def test_randomly_cancelled_polls_deliver_output_exactly_once(server):
    job = server.bash(
        "for i in $(seq 400); do echo $i; sleep 0.002; done", background=True, wait_s=0
    )
    text, status, turn = job["stdout"], "running", 0
    while status == "running":
        turn += 1
        call = server.start("wait_process", process_id=job["process_id"], wait_s=0)
        time.sleep(turn % 8 / 20000)
        server.cancel(call)
        later = server.wait(job, wait_s=0)
        if any(each.get("id") == call for each in server.unclaimed):
            text += server.finish(call)["stdout"]
        text, status = text + later["stdout"], later["status"]
    assert text.split() == [str(number) for number in range(1, 401)]


@pytest.mark.parametrize("has_replied", [False, True])
@pytest.mark.parametrize(("flags", "state"), [((), "rolled_back"), (("--no-standby",), "lost")])
def test_rollback_notice_survives_a_cancelled_cell(serve, host, flags, state, has_replied):
    server = serve(*flags)
    server.python("import os; x = 1")
    pid = server.value("x = 2; os.getpid()")
    server.bash(f"kill -9 {pid}; while kill -0 {pid} 2>/dev/null; do sleep 0.01; done")
    code = "import os, time; open('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    call = server.start("run_code", code=code + "\nopen('ended', 'w')")
    eventually((workspace(host) / "began").exists, "the cell runs")

    def let_it_end():
        if has_replied:
            (workspace(host) / "go").touch()
            eventually((workspace(host) / "ended").exists, "the cell has ended")
            time.sleep(0.1)

    cancel_with_reply_in_flight(server, call, let_it_end)
    assert_unanswered(server, call)
    assert server.python("1")["state"] == state
    assert server.python("1")["state"] == "kept"


def test_restart_and_earlier_sandbox_notices_survive_a_cancelled_call(serve):
    def after_a_cancelled_call(server, **arguments):
        params = {"name": "run_code", "arguments": {"code": "1", **arguments}}
        server.write(
            message("tools/call", params, id="first")
            + message("notifications/cancelled", {"requestId": "first"})
            + message("tools/call", params, id="second")
        )
        return server.finish("second")

    first = serve()
    earlier = first.python("open('f', 'w')")["sandbox_id"]
    first.close()
    server = serve()
    assert after_a_cancelled_call(server)["earlier_sandbox"] == earlier
    back = after_a_cancelled_call(server, sandbox_id=earlier)
    assert (back["restarted"], back["state"]) == (True, "kept")


def test_a_cancelled_restore_is_reported_by_the_next_call(server, host):
    server.python("x = 1")
    server.bash("mkdir many; cd many; seq 3000 | xargs touch")
    server.call("snapshot")
    for _ in range(50):  # until the cancellation lands after the restore has begun
        server.python("x = 2")
        call = server.start("snapshot", action="restore")
        time.sleep(0.02)
        server.cancel(call)
        after = server.python("x")
        if after["result"] == "1" and not any(each.get("id") == call for each in server.unclaimed):
            break
    assert (after["result"], after["state"]) == ("1", "rolled_back")
    assert "A cancelled call took effect: Restored" in after.text


@pytest.mark.parametrize("is_noticed", [True, False])
def test_wait_on_closed_http_connection_consumes_no_output(serve, host, is_noticed):
    caller = http_server.Caller(server := http_server.start(serve, "--no-auth"), None)
    caller.call("create_sandbox", name="work")
    job = caller.bash(GATE + "echo the answer", background=True, wait_s=0, sandbox_id="work")
    arguments = {"process_id": job["process_id"], "sandbox_id": "work"}
    waiting = caller.begin(
        http_server.rpc("tools/call", {"name": "wait_process", "arguments": arguments})
    )
    response = waiting.getresponse()
    if not is_noticed:  # the server will find the job's end before it finds the hang-up
        os.kill(server.pid, signal.SIGSTOP)
        end_job(host, job)()
    response.close()
    waiting.close()
    end_job(host, job)()
    os.kill(server.pid, signal.SIGCONT)
    eventually(lambda: caller.call("wait_process", **arguments)["stdout"], "the output comes", 20)


def test_edit_is_answered_after_long_server_suspension(serve, host, programs):
    server = serve(env={"LD_PRELOAD": str(programs / "clock_jump.so"), **JUMP_ENVIRONMENT})
    server.call("write_file", path="f", content="old")
    (agent,) = children_of(server.pid)
    suspend(agent)
    call = server.start("edit_file", path="f", old_text="old", new_text="new")
    server.request("ping")
    server.process.send_signal(signal.SIGURG)
    for _ in range(3):
        server.request("ping")
    os.kill(agent, signal.SIGCONT)
    assert server.finish(call)["replacements"] == 1


def test_long_terminal_input_line_arrives_complete(server):
    job = server.bash("stty -echo; echo ready; head -n 1 | wc -c", tty=True, until="ready")
    assert server.wait(job, stdin="x" * 20000 + "\n", wait_s=50)["stdout"].split() == ["20001"]
