"""sudo and apt on the backends that run an image, where the root is thrown away at each stop."""

import contextlib
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from engines import Engine
from harness import eventually, marker, pids_with

pytestmark = [pytest.mark.core, pytest.mark.on("native", invert=True)]

MIRROR = "/var/log/sandpit/system-1/root"
MAKE_PACKAGE = """
mkdir -p p/DEBIAN p/usr/bin p/etc
printf '%s\\n' 'Package: hello-test' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' \\
    'Depends: libc6' 'Description: a test' >p/DEBIAN/control
printf '%s\\n' '#!/bin/sh' 'set -e' 'useradd --system hello-test' \\
    'install -d -m 700 -o hello-test /var/lib/hello-test' \\
    'update-alternatives --quiet --install /usr/bin/greet greet /usr/bin/hello-test 1' >p/DEBIAN/postinst
printf '%s\\n' '#!/bin/sh' 'cat /etc/hello-test' >p/usr/bin/hello-test
echo hello >p/etc/hello-test; chmod 755 p/usr/bin/* p/DEBIAN/postinst
dpkg-deb -Znone --root-owner-group --build p hello.deb >/dev/null
"""
INSTALL = f"{MAKE_PACKAGE}apt-get install -y ./hello.deb"


def restart(server, **arguments):
    server.call("kill")
    return server.call("create_sandbox", name="work", **arguments)


@pytest.mark.brief
def test_packages_and_other_changes_survive_a_stop(server):
    made = server.call("create_sandbox", name="work")
    assert ("Until sudo is used" in made.text) == (made["isolation"] != "container")
    result = server.bash(INSTALL, timeout_s=200)
    assert result["status"] == "ok", result
    # The stop follows at once, and ends a process that has written after its call.
    server.output("""
        echo edited >>/etc/hello-test; echo 'hello 1/tcp' >>/etc/services
        sudo rm -r /usr/bin/yes /usr/share/base-files; ln -s /etc /usr/share/base-files
        mkdir -m 0 /usr/lib/shut; (sleep 0.1; echo row >/var/lib/hello-test/data; sleep 300) &
        until [ -s /var/lib/hello-test/data ]; do sleep 0.1; done""")
    text = restart(server).text
    assert "apt-get" not in text and "without warning" not in text
    probe = """greet; id -un hello-test; tail -1 /etc/services; cat /var/lib/hello-test/data
        readlink /usr/share/base-files; find /usr/lib/shut -prune -perm 0; ! type -p yes"""
    assert (
        server.output(probe) == "hello\nedited\nhello-test\nhello 1/tcp\nrow\n/etc\n/usr/lib/shut\n"
    )
    # Only what differs from the image is kept.
    assert int(server.output(f"find {MIRROR} -path '*/shut' -prune -o -print | wc -l")) < 150


@pytest.mark.on("docker", "firecracker", "e2b")
def test_removals_survive_further_stops_and_other_sandboxes_see_nothing(server):
    server.call("create_sandbox", name="work")
    server.output(f"{INSTALL}; rm /usr/bin/yes /usr/bin/tac; truncate -s 1G /usr/lib/sparse")
    other = server.call("create_sandbox")["sandbox_id"]
    server.output("! type -p greet && type -p yes && ! touch /usr/x", sandbox_id=other)
    server.sandbox_id = "work"
    restart(server)
    server.output("sudo apt-get purge -y hello-test && mkdir /usr/bin/tac")
    assert "apt-get" not in restart(server).text
    server.output("! type -p hello-test && ! type -p yes && test -d /usr/bin/tac")
    assert server.output("stat -c '%s %b' /usr/lib/sparse") == f"{2**30} 0\n"


@pytest.mark.on("docker", "kubernetes", "firecracker", "e2b")
@pytest.mark.parametrize("then", ["true", "rm /usr/filler"], ids=["named", "deleted"])
def test_sudo_grants_no_privilege_and_its_writes_count_toward_the_disk_limit(serve, then):
    server = serve("--disk-mb", 20)
    assert server.bash("touch /usr/x")["status"] == "error"
    status = server.output("sudo id -u; sudo grep -E '^(Uid|Cap(Prm|Eff|Bnd))' /proc/self/status")
    claimed, uids, *capabilities = status.splitlines()
    assert claimed == "0" and "0" not in uids.split()
    assert {int(line.split()[1], 16) for line in capabilities} == {0}
    server.output("touch /usr/x && ! sudo ls /.sandpit*/files")

    # A file and its saved copy count once.
    server.output("head -c 12M /dev/zero >/usr/lib/a")
    eventually(
        lambda: server.bash(f"cmp /usr/lib/a {MIRROR}/usr/lib/a")["status"] == "ok", "it is saved"
    )
    assert "limits_met" not in server.bash("head -c 4M /dev/zero >b; sleep 1")
    fill = "for i in $(seq 900); do head -c 1M /dev/zero || exit; sleep 0.05; done"
    result = server.bash(f"({then}; {fill}) >/usr/filler", timeout_s=60)
    assert result["status"] in ("killed", "error") and "--disk-mb" in result.text, result


@pytest.mark.on("docker", "gvisor")
def test_host_mounts_are_neither_changed_nor_copied(serve, host):
    shared = host.home / "shared"
    (shared / "of-root").mkdir(parents=True)
    host.own(shared)
    os.chown(shared / "of-root", 0, 0)
    server = serve("--share", f"{shared}:rw")
    mount = {"host_path": str(shared), "path": "/data/shared", "writable": True}
    server.call("create_sandbox", name="work", mounts=[mount])
    server.output("sudo touch /data/shared/file /data/beside")
    assert (shared / "of-root").stat().st_uid == 0
    restart(server)
    server.output(f"ls {MIRROR}/data/beside && ! ls {MIRROR}/data/shared")
    # Code can put anything in the mirror.
    server.output(f"ln -s /.sandpit-deleted {MIRROR}/data/shared")
    restart(server)
    assert sorted(path.name for path in shared.iterdir()) == ["file", "of-root"]


@pytest.mark.on("docker")
@pytest.mark.users("root")
def test_apt_works_where_a_mount_makes_code_root(serve, host):
    (host.home / "shared").mkdir()
    server = serve("--share", f"{host.home}/shared:rw")
    server.call(
        "create_sandbox",
        name="work",
        mounts=[{"host_path": ".", "path": "/data", "writable": True}],
    )
    server.output(f"[ $(id -u) = 0 ] && {INSTALL} && echo '# edited' | sudo tee -a /usr/bin/zcat")
    restart(server)
    assert server.output("greet; tail -1 /usr/bin/zcat") == "hello\n# edited\n"


@pytest.fixture
def without_overlayfs(scratch):
    """The flags for a kernel that lacks the module."""
    flags = dict(flag.split("=") for flag in os.environ["TEST_VM_FLAGS"].split())
    modules = scratch / "modules"
    shutil.copytree(flags["--vm-modules"], modules, ignore=shutil.ignore_patterns("*overlay.ko"))
    files = [Path(flags["--vm-kernel"]), *sorted(modules.iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    return f"--vm-modules={modules}", f"--vm-kernel-sha256={digest}"


@pytest.mark.on("qemu")
@pytest.mark.brief
def test_sudo_says_that_the_kernel_lacks_overlayfs(serve, without_overlayfs):
    result = serve(*without_overlayfs).bash("sudo touch /usr/x")
    assert result["status"] == "error" and "a kernel with overlayfs" in result["stderr"]


@pytest.mark.on("firecracker")
def test_doctor_says_that_the_kernel_lacks_overlayfs(host, without_overlayfs):
    assert b"overlay.ko" in host.run("doctor", *without_overlayfs).stdout


@pytest.mark.on("e2b", "modal", "vercel")
@pytest.mark.mocked
def test_the_providers_machine_is_unchanged(server):
    name = marker()
    server.output(f"sudo touch /usr/local/bin/{name}; sleep {name} &")
    (code,) = eventually(lambda: pids_with(name), "it sleeps")
    assert Path(f"/proc/{code}/root/usr/local/bin/{name}").exists()
    seen = []
    for daemon in pids_with("/providers-daemon"):
        with contextlib.suppress(OSError):  # another test's machine may end
            programs = Path(f"/proc/{daemon}/root/usr/local/bin")
            seen.append((programs.stat().st_uid, (programs / name).exists()))
    assert set(seen) == {(0, False)}


@pytest.mark.on("docker")
def test_what_could_not_be_kept_is_reported(server):
    sandbox = server.call("create_sandbox", name="work")["sandbox_id"]
    server.output("sudo mkdir -p /usr/lib/$(printf 'd/%.0s' $(seq 120))")
    assert "system-not-saved.txt" in restart(server).text
    assert server.output("cat /var/log/sandpit/system-not-saved.txt").startswith("/usr/lib/d/d/")

    server.output("echo early >/etc/early")
    eventually(lambda: server.bash(f"ls {MIRROR}/etc/early")["status"] == "ok", "it is saved")
    Engine("docker").ask("POST", f"/containers/sandpit-{sandbox}/kill")
    eventually(lambda: server.states()["work"] == "stopped", "it has stopped")
    again = server.bash("cat /etc/early")
    assert again["stdout"] == "early\n" and "latest changes to its system" in again.text, again


def docker(*words):
    return subprocess.check_output(["docker", *words], text=True).strip()


@pytest.mark.on("docker")
def test_after_the_image_changes_the_result_lists_what_to_reinstall(server):
    image = f"localhost/changing:{marker()}"
    docker("tag", os.environ["TEST_IMAGE"], image)
    server.call("create_sandbox", name="work", image=image)
    server.output(f"{INSTALL}; echo row >/var/lib/hello-test/data")
    upgraded = docker("create", "--network=none", image, "sh", "-c", "echo >>/var/lib/dpkg/status")
    docker("start", "--attach", upgraded)
    docker("commit", upgraded, image)
    docker("rm", upgraded)

    text = restart(server).text
    assert "image has changed" in text and "sudo apt-get install -y hello-test" in text
    old_data = "/var/log/sandpit/old-system/var/lib/hello-test/data"
    assert server.output(f"! type -p greet && cat {old_data}") == "row\n"
    server.output("sudo apt-get install -y ./hello.deb")
    assert "apt-get" not in restart(server).text
    assert server.output("greet") == "hello\n"


@pytest.mark.on("docker", "gvisor", "kubernetes", "firecracker", "e2b")
def test_snapshots_and_forks_have_the_system(server):
    def restore(name):
        return server.call("snapshot", action="restore", name=name)["restarted"]

    probe = "echo $(greet 2>&-) $(type -P yes) $(cat f) $word"
    server.call("create_sandbox", name="work")
    server.sandbox_id = "work"
    server.output("echo old >f; word=first")
    server.call("snapshot", name="before")
    server.output(f"{INSTALL}; sudo rm /usr/bin/yes; echo new >f; word=second", timeout_s=200)
    server.call("snapshot", name="after")
    (child,) = server.call("fork")["sandboxes"]
    assert server.output(probe, sandbox_id=child) == "hello new second\n"

    server.output("echo newer >f")
    assert not restore("after")
    assert restore("before") and server.output(probe) == "/usr/bin/yes old first\n"
    assert restore("after") and server.output(probe) == "hello new second\n"
