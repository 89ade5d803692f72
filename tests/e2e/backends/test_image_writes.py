"""Writes to a container's system: before the first sudo, and past the disk limit."""

import os
import subprocess

import pytest
from harness import eventually, marker

pytestmark = [pytest.mark.core, pytest.mark.on("docker", "gvisor")]

SAVED = "/var/log/sandpit/system-1"
WRITABLE_PLACES = """
mkdir -p /usr/src/app/old /var/lib/shared; cd /usr/src/app; touch kept removed old/file
echo image >/usr/share/notes; chmod 666 /usr/share/notes; chmod 777 /var/lib/shared
chown -R 1000 ."""
CHANGE = """
cd /usr/src/app; rm -r removed old; mkdir old; chmod 600 kept; echo code >>/usr/share/notes
echo new >/var/lib/shared/new; touch -d 2001-01-01 /var/lib/shared/new"""
SHOW = "cd /usr/src/app; find * ; stat -c %a kept; cat /usr/share/notes /var/lib/shared/new; cd /"


def docker(*words):
    return subprocess.check_output(["docker", *words], text=True).strip()


def restart(server):
    server.call("kill")
    return server.call("create_sandbox", name="work")


@pytest.fixture
def work(server):
    image = f"localhost/writable:{marker()}"
    base = os.environ["TEST_IMAGE"]
    container = docker("create", "--network=none", base, "sh", "-c", WRITABLE_PLACES)
    docker("start", "--attach", container)
    docker("commit", container, image)
    docker("rm", container)
    server.call("create_sandbox", name="work", image=image)
    return server


@pytest.mark.parametrize(
    "then",
    ["stop", *(pytest.param(then, marks=pytest.mark.on("docker")) for then in ("sudo", "wait"))],
)
def test_writes_before_sudo_survive_stops(work, then):
    work.output(CHANGE + ("; sudo true" if then == "sudo" else ""))
    if then == "wait":
        copy = f"cat {SAVED}/root/var/lib/shared/new"
        eventually(lambda: work.bash(copy)["status"] == "ok", "it is saved")
    for _ in range(2):
        assert "without warning" not in restart(work).text
        assert work.output(SHOW) == "kept\nold\n600\nimage\ncode\nnew\n"
    assert int(work.output(f"find {SAVED}/root | wc -l")) < 30


def test_a_sandbox_that_only_reads_its_system_saves_nothing(work):
    work.output("cat /usr/share/notes; touch /tmp/a ~/a /var/tmp/b /run/a /dev/shm/a a; sleep 1")
    restart(work)
    work.output(f"! test -e {SAVED} && ! touch /usr/x")


@pytest.mark.on("docker")
def test_a_fast_writer_to_the_system_stays_near_the_disk_limit(serve):
    server = serve("--disk-mb", 200)
    result = server.bash("sudo dd if=/dev/zero of=/usr/filler bs=1M count=1500")
    assert result["status"] in ("killed", "error") and "--disk-mb" in result.text, result
    assert 200 <= int(server.output("du -m /usr/filler").split()[0]) < 400
