"""Has a released sandpit write one of every stored format, and packs the result as a fixture.

    sudo python3 tests/support/save_state.py PROGRAM tests/e2e/lifecycle/stored/RELEASE $(scripts/vm-kernel DIR)

test_stored_state.py opens the archives. Never write those of a past release again: add new ones.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import http_server
from harness import Host, Server, eventually
from images import saved, tar

ORDINARY_UID = 54321
CONFIG = {"version": 1, "idle_timeout": 321, "redact-pattern": ["ticket=TK-[0-9]{6}"]}
MAKE_FILES = r"""
mkdir -p src/empty ~/.config
printf 'caf\303\251\r\n' >src/notes.txt
printf '#!/bin/sh\necho ran\n' >run.sh && chmod 755 run.sh
ln -s src/notes.txt link && ln run.sh hard
echo home >~/.config/setting && echo scratch >/tmp/scratch
"""


def write_sandboxes(host):
    server = Server(host, "--pool=0")
    ids = {"unnamed": server.bash("echo unnamed >file")["sandbox_id"]}
    server.call("snapshot")

    work = {"sandbox_id": "work"}
    server.call("create_sandbox", name="work", env={"STAGE": "one"}, memory_mb=512, disk_mb=300)
    server.output(MAKE_FILES, **work)
    server.call("snapshot", name="before", **work)
    server.output("echo later >later.txt", **work)
    if host.uid == 0:
        server.output("echo changed >/etc/changed.conf", **work)
    gated = "until [ -e /tmp/go ]; do sleep 0.01; done; echo unread; exit 3"
    ids["failed"] = server.bash(gated, background=True, wait_s=0, **work)["process_id"]
    server.output(
        f"touch /tmp/go; until grep -qs error /var/log/sandpit/{ids['failed']}.job; do sleep 0.01; done",
        **work,
    )
    running = server.bash("echo up; sleep 300", background=True, until="up", **work)
    ids["interrupted"] = running["process_id"]

    server.call("create_sandbox", name="killed")
    server.call("write_file", path="file", content="killed\n", sandbox_id="killed")
    server.call("kill", sandbox_id="killed")
    assert server.close() == 0
    return ids


def write_image(host):
    archive = host.home / "image.tar"
    archive.write_bytes(tar(saved(["tool:1"], {"etc/motd": b"from the image\n"})))
    assert host.run("image", "import", archive, "--disk").returncode == 0
    archive.unlink()
    server = Server(host, "--pool=0")
    server.call("create_sandbox", name="imaged", image="tool:1")
    server.call("write_file", path="file", content="imaged\n", sandbox_id="imaged")
    assert server.close() == 0


def write_vm_disk(host, kernel_flags):
    server = Server(host, "--pool=0", "--backend=qemu", "--image=tool:1", *kernel_flags)
    server.call("create_sandbox", name="vm", memory_mb=128, disk_mb=16)
    server.call("write_file", path="file", content="on a disk\n")
    server.call("pause")  # which flushes the disk
    assert server.close() == 0


def write_tokens(host):
    server = http_server.start(lambda *flags: Server(host, "--pool=0", *flags))
    assert server.close() == 0


def write_spool(host):
    """A short command leaves its entries in the spool, for the next process to collect."""
    assert host.run("run", "-l", "bash", "-c", "echo spooled").returncode == 0
    eventually(lambda: list((host.state / "spool").iterdir()), "the spool has a file")


def save(program, uid, archive, kernel_flags):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        host = Host(uid, Path(scratch) / "home", program)
        host.home.mkdir()
        host.own(host.home)
        ids = write_sandboxes(host)
        write_image(host)
        if uid != 0:
            write_vm_disk(host, kernel_flags)
        write_tokens(host)
        write_spool(host)
        (host.home / "config.json").write_text(json.dumps(CONFIG))
        (host.home / "ids.json").write_text(json.dumps(ids))
        options = ["--sparse", "--xattrs", "--numeric-owner", "--sort=name"]
        subprocess.run(["tar", "-czf", archive, *options, "-C", host.home, "."], check=True)


if __name__ == "__main__":
    for user, user_id in (("root", 0), ("user", ORDINARY_UID)):
        save(Path(sys.argv[1]).resolve(), user_id, f"{sys.argv[2]}-{user}.tar.gz", sys.argv[3:])
