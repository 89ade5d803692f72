"""Simulates a power cut, with the state directory on an ext4 image.

A copy of a mounted image has what reached the disk and nothing of the page cache. The kernel commits
the journal every few seconds but writes file data only after half a minute, so the worst moment for
a cut is just after a commit. `Disk.cut` forces that commit instead of waiting for it.

    def test_something(disk, serve):
        server = serve()
        ...            # write the old data
        disk.sync()
        ...            # replace it
        disk.cut(server)
        server = serve()

List the `disk` fixture before `serve` and `server`.
"""

import os
import shutil
import subprocess

import pytest
from harness import eventually

SIZE = "256M"
# ext4 writes a file out early when it is renamed over another. Other file systems do not, and that
# would hide a missing fsync.
OPTIONS = "loop,noauto_da_alloc"
MKFS = shutil.which("mkfs.ext4", path="/usr/sbin:/sbin")


class Disk:
    def __init__(self, host):
        self.path = host.state
        self.image = host.home.parent / "disk.img"
        self.path.mkdir(parents=True)
        subprocess.run(
            [MKFS, "-q", "-b", "4096", self.image, SIZE], check=True, capture_output=True
        )

    def mount(self):
        """Returns mount's error message, which is empty if it worked."""
        command = ["mount", "-o", OPTIONS, self.image, self.path]
        return subprocess.run(command, capture_output=True, text=True, check=False).stderr

    def unmount(self):
        """Unmounts lazily, because the processes of a killed server may still be exiting."""
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def sync(self):
        """Makes everything so far durable."""
        subprocess.run(["sync", "--file-system", self.path], check=True)

    def wait_for_deletions(self):
        """Waits until the server has deleted what it has replaced."""
        patterns = ("trash/*", "sandboxes/*/files/restores/*")
        eventually(
            lambda: not any(any(self.path.glob(each)) for each in patterns), "the old data is gone"
        )

    def cut(self, *servers):
        """Kills the servers, and leaves the state directory as the next boot would find it."""
        for server in servers:
            server.kill()
        marker = os.open(self.path / "commit", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.unlink(self.path / "commit")
        os.fsync(marker)  # commits the journal, and writes no other file's data
        os.close(marker)

        # A copy that overlaps a write would be of no single moment, so it is made again.
        copy = self.image.with_suffix(".copy")

        def copy_image():
            before = self.image.stat().st_mtime_ns
            subprocess.run(["cp", "--sparse=always", self.image, copy], check=True)
            return self.image.stat().st_mtime_ns == before

        eventually(copy_image, "the disk is quiet")
        self.unmount()
        copy.replace(self.image)
        assert not self.mount()


@pytest.fixture
def disk(host):
    if os.getuid() != 0 or not MKFS:
        pytest.skip("mounting an ext4 image needs root and mkfs.ext4")
    disk = Disk(host)
    if error := disk.mount():
        pytest.skip(f"this machine cannot mount a loop device: {error}")
    host.own(host.home)
    yield disk
    disk.unmount()
