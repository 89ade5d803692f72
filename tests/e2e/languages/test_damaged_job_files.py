"""Code that damages the directories where the guest agent keeps cells and job records."""

import pytest

pytestmark = pytest.mark.needs("host")


def test_damaged_job_record_points_to_the_log(server):
    started = server.bash("echo kept", background=True)
    assert server.wait(started)["status"] == "ok"
    job = started["process_id"]
    server.output(f"echo junk >/var/log/sandpit/{job}.job")
    for tool in ("wait_process", "kill"):
        assert f"/var/log/sandpit/{job}.log" in server.refusal("unavailable", tool, process_id=job)
    assert server.output(f"cat /var/log/sandpit/{job}.log") == "kept\n"


def test_failure_to_store_a_cell_keeps_variables(server):
    server.call("create_sandbox", memory_mb=200)
    server.python("kept = 7")
    server.call("write_file", path="/run/filler", content="")
    server.python("open('/run/filler', 'wb', 0).write(bytes(51 << 20))")
    for background in (False, True):
        refusal = server.refusal("limit", "run_code", code="#" * 2**20, background=background)
        assert "/run/sandpit" in refusal and "Free some space" in refusal
    server.call("write_file", path="/run/filler", content="")
    assert server.value("kept") == "7"
