"""Every build opens what each release has stored. save_state.py wrote the archives in stored/."""

import json
import os
import subprocess
from pathlib import Path

import http_server
import pytest

RELEASES = ["0.1.0"]
DAY_S = 86400


@pytest.fixture(params=RELEASES)
def ids(request, host):
    """Unpacks a release's state into the home directory, as if it had been used just now."""
    owner = "root" if host.uid == 0 else "user"
    archive = Path(__file__).with_name("stored") / f"{request.param}-{owner}.tar.gz"
    options = ["--xattrs", "--numeric-owner", "--touch", "--preserve-permissions"]
    subprocess.run(["tar", "-xzf", archive, *options, "-C", host.home], check=True)
    host.own(host.home)
    return json.loads((host.home / "ids.json").read_text())


def printed(host, *args):
    done = host.run(*args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_has_the_first_files(server, sandbox):
    probe = "./link 2>/dev/null; ./run.sh; readlink link; stat -c %h hard; ls src; cat ~/.config/*"
    assert server.output(probe, sandbox_id=sandbox) == (
        "ran\nsrc/notes.txt\n2\nempty\nnotes.txt\nhome\n"
    )
    assert server.call("read_file", path="link", sandbox_id=sandbox)["content"] == "café\r\n"


@pytest.mark.needs("host")
def test_sandboxes_keep_their_files_settings_and_states(ids, server, host):
    listed = server.call("list_sandboxes")
    assert [each["name"] for each in listed["expired"]] == ["killed"]
    assert server.states().keys() >= {"work", "imaged", ids["unnamed"]}

    work = server.call("create_sandbox", name="work")
    assert work["resumed"] is True
    assert (work["limits"]["memory_mb"]["value"], work["limits"]["disk_mb"]["value"]) == (512, 300)
    assert_has_the_first_files(server, "work")
    assert server.output("cat later.txt /tmp/scratch; echo $STAGE", sandbox_id="work") == (
        "later\nscratch\none\n"
    )
    assert server.output("cat file", sandbox_id=ids["unnamed"]) == "unnamed\n"
    server.refusal("expired", "read_file", path="file", sandbox_id="killed")
    server.call("create_sandbox", name="killed")
    assert server.output("cat file", sandbox_id="killed") == "killed\n"


@pytest.mark.needs("host")
@pytest.mark.users("root")
def test_a_root_servers_changes_to_the_system_are_kept(ids, server):
    assert server.output("cat /etc/changed.conf", sandbox_id="work") == "changed\n"


@pytest.mark.needs("host")
def test_job_records_and_logs(ids, server):
    failed = server.call("wait_process", process_id=ids["failed"], sandbox_id="work")
    assert (failed["status"], failed["exit_code"], failed["stdout"]) == ("error", 3, "unread\n")
    ended = server.call("wait_process", process_id=ids["interrupted"], sandbox_id="work")
    assert ended["status"] == "killed"
    assert server.output(f"cat {ended['output_path']}", sandbox_id="work") == "up\n"


@pytest.mark.needs("host")
def test_snapshots_restore_by_name_and_as_the_latest(ids, server):
    server.call("create_sandbox", name="copy", from_snapshot="before")
    assert_has_the_first_files(server, "copy")

    assert server.call("snapshot", action="restore", sandbox_id="work")["name"] == "before"
    assert_has_the_first_files(server, "work")
    server.refusal("not_found", "read_file", path="later.txt", sandbox_id="work")

    server.output("rm file", sandbox_id=ids["unnamed"])
    server.call("snapshot", action="restore", sandbox_id=ids["unnamed"])
    assert server.output("cat file", sandbox_id=ids["unnamed"]) == "unnamed\n"


@pytest.mark.needs("host")
@pytest.mark.users("both")
def test_stored_image_and_its_sandbox_open(ids, serve, host, sanitized):
    (image,) = printed(host, "image", "ls")["images"]
    assert (image["name"], image["disk"]) == ("docker.io/library/tool:1", True)
    if sanitized:
        pytest.skip("the sanitized agent needs libraries, which this image lacks")
    server = serve()
    for path, content in (("/etc/motd", "from the image\n"), ("file", "imaged\n")):
        assert server.call("read_file", path=path, sandbox_id="imaged")["content"] == content


@pytest.mark.core
@pytest.mark.brief
@pytest.mark.on("qemu")
def test_stored_microvm_disk_opens(ids, serve, host):
    server = serve("--image-dir", host.state / "images", "--image", "tool:1")
    assert server.call("read_file", path="file", sandbox_id="vm")["content"] == "on a disk\n"


@pytest.mark.needs("host")
def test_the_audit_database_and_its_spool(ids, host):
    calls = [*map(json.loads, host.run("audit", "--kind=call", "--json").stdout.splitlines())]
    assert [each["tool"] for each in calls if each["name"] == "killed"] == [
        "create_sandbox",
        "write_file",
        "kill",
    ]
    assert calls[-1]["tool"] == "run"  # this entry was in the spool
    usage = printed(host, "usage", "--by=principal", "--since=2020-01-01")["total"]
    assert usage["calls"] >= 14


@pytest.mark.needs("host")
def test_the_token_and_the_config_file(ids, serve, host):
    token = (host.state / "tokens").read_text().split()[-1]
    server = http_server.start(serve, "--config", host.home / "config.json")
    caller = http_server.Caller(server, token)
    assert caller.call("create_sandbox", name="work")["limits"]["idle_timeout_s"]["value"] == 321
    assert caller.output("echo TK-123456", sandbox_id="work") == "[REDACTED:ticket]\n"


@pytest.mark.needs("host")
def test_named_sandboxes_do_not_expire_before_an_upgrade(ids, host):
    for record in host.state.glob("sandboxes/*/sandbox.json"):
        os.utime(record, (0, record.stat().st_mtime - 400 * DAY_S))
    assert host.run("gc").returncode == 0
    left = {each["name"] for each in printed(host, "ls")["sandboxes"]}
    assert left >= {"work", "killed", "imaged"} and None not in left
