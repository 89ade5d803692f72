"""apt and sudo on the native backend: for root, for a user with one id, and with subordinate ids."""

import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import eventually, marker, pids_with

pytestmark = pytest.mark.needs("host")
as_root = pytest.mark.users("root")

MAKE_PACKAGE = """
mkdir -p p/DEBIAN p/usr/bin p/etc/fonts p/usr/share/doc/hello-test
printf '%s\\n' 'Package: hello-test' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' \\
    'Depends: libc6' 'Description: a test' >p/DEBIAN/control
printf '%s\\n' '#!/bin/sh' 'set -e' 'ldconfig' 'id hello-test >/dev/null 2>&1 || useradd --system hello-test' \\
    'install -d -o hello-test -m 700 /var/lib/hello-test' 'touch /var/lib/hello-test/data' \\
    'update-alternatives --quiet --install /usr/bin/greet greet /usr/bin/hello-test 1' >p/DEBIAN/postinst
printf '%s\\n' '#!/bin/sh' 'cat /etc/fonts/hello-test' >p/usr/bin/hello-test
echo hello >p/etc/fonts/hello-test; chmod 755 p/usr/bin/* p/DEBIAN/postinst
dpkg-deb --root-owner-group --build p hello.deb >/dev/null
"""
INSTALL = "apt-get install -y ./hello.deb"

# A newer version of a package that every Debian host has.
UPGRADE = """
mkdir -p h/DEBIAN h/$(dirname $(dpkg -L hostname | grep bin/hostname))
printf '%s\\n' 'Package: hostname' 'Version: 99' "Architecture: $(dpkg --print-architecture)" \\
    'Maintainer: nobody' 'Description: a test' >h/DEBIAN/control
install <(echo 'echo upgraded') h/$(dpkg -L hostname | grep bin/hostname)
dpkg-deb --root-owner-group --build h hostname.deb >/dev/null
dpkg -i hostname.deb >/dev/null
"""


@pytest.fixture
def root_host(host):
    if "a writable system of its own" not in host.run("doctor").stdout.decode():
        pytest.skip("this host cannot have overlays; sandpit doctor says why")
    return host


@pytest.fixture
def serve_with_subids(root_host, serve, scratch):
    """In a mount namespace of its own, the server's user has an account and subordinate ids."""
    if not shutil.which("newuidmap"):
        pytest.skip("newuidmap is not installed")
    uid = 54322
    (scratch / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\ntester:x:{uid}:{uid}::/:/bin/sh\n")
    (scratch / "subids").write_text("other:100000:65536\ntester:200000:10\ntester:300000:65536\n")
    os.chown(root_host.home, uid, uid)
    shutil.rmtree(root_host.home / ".local", ignore_errors=True)
    script = f"""set -e; cat /etc/passwd >>{scratch}/passwd; mount --bind {scratch}/passwd /etc/passwd
        for each in subuid subgid; do mount --bind {scratch}/subids /etc/$each; done
        exec setpriv --reuid={uid} --regid={uid} --clear-groups "$@" """
    wrapper = [shutil.which("unshare"), "-m", "sh", "-c", script, "-"]
    return lambda *flags, under=(): serve(*flags, wrapper=[*under, *wrapper])


def restart(server):
    server.call("kill")
    return server.call("create_sandbox", name="work")


def check_installing(host, server):
    status = Path("/var/lib/dpkg/status").read_bytes()
    made = server.call("create_sandbox", name="work")
    server.sandbox_id = "work"
    assert server.output("dpkg -s libc6 | grep Status") == "Status: install ok installed\n"
    assert not list(host.state.glob("views/skeleton-*")), "a query needs no writable system"
    result = server.bash(f"{MAKE_PACKAGE}{INSTALL}")
    assert (result["status"], result["stderr"]) == ("ok", ""), result.text
    # The host's packages find their directories, and can divert their files.
    server.output("ls -d /var/backups /etc/ssl/private; sudo dpkg-divert --rename /usr/bin/tsort")
    server.output(f"set -e; {UPGRADE}sudo rm /usr/bin/yes; sudo touch /usr/local/bin/own")
    server.output("sudo mkdir -p /usr/src/app; echo work | sudo tee /usr/src/app/f /usr/bin/own")
    for _ in range(2):
        shown = server.output("greet; hostname; id -un hello-test; ! type -p yes")
        assert shown == "hello\nupgraded\nhello-test\n"
        assert "apt-get" not in restart(server).text

    other = server.call("create_sandbox")["sandbox_id"]
    probe = "! type -p greet; ! dpkg -s hello-test 2>&-; type -p yes"
    assert server.output(probe, sandbox_id=other) == "/usr/bin/yes\n"
    assert Path("/var/lib/dpkg/status").read_bytes() == status and os.path.exists("/usr/bin/yes")
    created = ("/usr/bin/greet", "/etc/fonts/hello-test", "/etc/alternatives/greet")
    assert not any(map(os.path.lexists, created))

    # The same stamp changes when the host installs or removes a package.
    server.call("kill", sandbox_id="work")
    stamp = host.state / "sandboxes" / made["sandbox_id"] / "files/packages"
    stamp.unlink()
    stamp.symlink_to("another state")
    notice = server.call("create_sandbox", name="work").text
    assert (
        "packages have changed" in notice
        and "sudo apt-get install -y hello-test\n" in f"{notice}\n"
    )
    old = "/var/log/sandpit/old-system/usr/bin"
    assert "/var/log/sandpit/old-system" in notice and server.output(f"ls {old}/hello-test")
    kept = "sudo ls /usr/local/bin/own /usr/src/app/f /var/lib/hello-test/data"
    server.output(f"! type -p greet && {kept} && id hello-test && sudo {INSTALL} && greet")
    assert server.output(f"cat {old}/own; ! ls {old}/hello-test 2>&-") == "work\n"
    assert "apt-get" not in restart(server).text

    server.call("kill", delete_files=True)
    eventually(lambda: not list(host.state.glob("trash/*")), "its files are deleted")
    assert not stamp.parent.exists()


@pytest.mark.users("both")
def test_apt_installs_inside_and_the_host_is_untouched(root_host, serve):
    check_installing(root_host, serve("--no-subids"))


@pytest.mark.users("ordinary")
def test_sudo_with_one_id_fakes_root_and_gains_nothing(root_host, serve):
    server = serve("--no-subids", "--disk-mb=50")
    assert server.output("sudo id -u; sudo -u nobody id -u; id -u") == "0\n1000\n1000\n"
    assert server.output("touch f; sudo chown daemon: f; stat -c %u f") == "1000\n"
    assert server.output("sudo -H -E A=1 printenv A; sudo -i pwd; sudo -v") == "1\n/home/sandpit\n"
    owner = "import os; open('f', 'a'); print(os.stat('f').st_uid)"
    assert (
        server.output(f'chmod 400 f; sudo /usr/bin/python3 -c "{owner}"; stat -c %a f')
        == "0\n400\n"
    )
    assert server.output("sudo grep CapPrm /proc/self/status").split()[1] == "0" * 16
    assert server.bash("sudo sh -c 'echo x >>/usr/bin/tac'")["status"] == "error"
    assert "unknown user nope" in server.bash("sudo -u nope id")["stderr"]
    assert server.output("sudo sh -c 'echo x >/usr/share/doc/new'; cat /usr/share/doc/new") == "x\n"
    assert server.output("ls -d /usr/etc/npmrc /usr/local/etc 2>&- || :") == "", "they stay hidden"
    result = server.bash("sudo sh -c 'head -c 60M /dev/zero >/usr/share/big'; sleep 1.2")
    assert result["limits_met"] == ["disk_mb"]


@pytest.mark.users("ordinary")
def test_the_user_can_remove_the_state_directory(host, server):
    server.output("mkdir /app")
    assert server.close() == 0
    subprocess.run(["rm", "-r", host.state], check=True, **host.options())


def check_root_is_root(server, sudo):
    server.call("create_sandbox", name="work")
    listen = "import socket; socket.create_server(('', 80))"
    script = f"""set -e
        python3 -c "{listen}"
        useradd -m web; mkdir /app /opt/x; chown web /app
        setpriv --reuid=web sleep 100 & until [ $(stat -c %U /proc/$!) = web ]; do sleep 0.01; done
        kill $!
        echo text >f; tar -cf big.tar --owner=:123456789 --group=:70000 f; tar -xf big.tar -C /opt/x
        tar -cf small.tar --owner=:1234 f; tar -xf small.tar -C /app"""
    server.call("write_file", path="script", content=script)
    server.output(f"{sudo} bash script")
    restart(server)
    shown = server.output("stat -c %U /app /home/web; stat -c %u /app/f; cat /opt/x/f")
    assert shown == "web\nweb\n1234\ntext\n"
    assert server.output("su web -c 'id -un'; sudo -iu web pwd") == "web\n/home/web\n"
    assert "denied" in server.bash("sudo -u nobody touch /app/x")["stderr"]


@as_root
def test_root_is_root(root_host, server):
    check_root_is_root(server, "")
    server.output("echo x >>/usr/bin/tac")
    assert not Path("/usr/bin/tac").read_bytes().endswith(b"x\n")


@as_root
def test_apt_and_sudo_with_subordinate_ids(root_host, serve_with_subids, programs):
    server = serve_with_subids()
    check_installing(root_host, server)
    check_root_is_root(server, "sudo")
    assert server.output(
        "cd /tmp; umask 077; echo in | A=b sudo sh -c 'pwd; umask; cat; echo $A'"
    ) == ("/tmp\n0077\nin\nb\n")
    assert server.bash("sudo sh -c 'exit 7'")["exit_code"] == 7
    assert server.output("grep CapPrm /proc/self/status").split()[1] == "0" * 16
    assert "denied" in server.bash("sudo cat /proc/1/environ")["stderr"]

    # The command ends with its job, and with the sudo that started it.
    word = marker()
    assert server.bash(f"sudo setsid -w sleep {word}", timeout_s=1)["status"] == "timeout"
    for name in ("TERM", "KILL"):
        started = f"until pgrep -u root -fx 'sleep {word}'; do sleep 0.01; done"
        server.bash(f"sudo sleep {word} & {started}; kill -{name} $!; wait $!")
        eventually(lambda: not pids_with(word), "the command has ended")

    # Without Landlock, the guest agent takes a caller's ids to connect for it, and must get back.
    server = serve_with_subids(under=[programs / "deny", "landlock_create_ruleset"])
    server.sandbox_id = server.call("create_sandbox")["sandbox_id"]
    connect = "from socket import *; s = socket(AF_UNIX); s.bind('s'); s.listen()"
    connect += "; socket(AF_UNIX).connect('s')"
    assert server.output(f'sudo python3 -c "{connect}" && sudo id -un') == "root\n"


@as_root
def test_a_writable_mount_gets_no_files_of_subordinate_ids(root_host, serve_with_subids):
    (shared := root_host.home / "shared").mkdir()
    os.chown(shared, 54322, 54322)
    server = serve_with_subids(f"--share={shared}:rw")
    for writable, ranges in ((False, 3), (True, 1)):
        mounts = [{"host_path": str(shared), "writable": writable}]
        server.sandbox_id = server.call("create_sandbox", mounts=mounts)["sandbox_id"]
        assert server.output("wc -l </proc/self/uid_map") == f"{ranges}\n"


@as_root
def test_packages_install_beside_a_writable_mount_without_setid_bits(root_host, serve):
    (shared := root_host.home / "shared").mkdir()
    server = serve(f"--share={shared}:rw")
    server.call("create_sandbox", mounts=[{"host_path": str(shared), "writable": True}])
    server.output(f"{MAKE_PACKAGE.replace('-m 700', '-m 2750')}{INSTALL}")
    assert server.output("stat -c %a /var/lib/hello-test") == "750\n"
    assert "not permitted" in server.bash("touch shared/f; chmod u+s shared/f")["stderr"]
    server.output("sudo chmod 4755 shared/f")
    assert (shared / "f").stat().st_mode & 0o7777 == 0o755


@pytest.mark.users("either")
def test_a_missing_command_gets_a_hint(server):
    for code, hint in (
        ("no-such-tool", "sudo apt-get install -y no-such-tool"),
        ("one-tool; env two-tool", "sudo apt-get install -y two-tool"),
        ("PATH=/none; rg x", "sudo apt-get install -y ripgrep"),
        ("PATH=/none; /bin/sh -c 'pytest; true' 2>&1", "pip install pytest"),
    ):
        assert hint in server.bash(code).text
    assert "install" not in server.bash("echo 'page: not found'; ./missing").text


@as_root
def test_sandbox_starts_with_a_broken_system_overlay(root_host, server, scratch):
    made = server.call("create_sandbox", name="work")
    server.output("touch f /var/own")
    server.call("kill")
    (root_host.state / "sandboxes" / made["sandbox_id"] / "files/root.changes/var/log").symlink_to(
        scratch
    )
    assert "read-only" in server.call("create_sandbox", name="work").text
    assert server.output("ls") == "f\n" and not (scratch / "sandpit").exists()
    assert "read-only" in server.bash("sudo true")["stderr"]
    other = server.call("create_sandbox")["sandbox_id"]
    assert server.bash("touch /usr/x", sandbox_id=other)["status"] == "ok"


@as_root
@pytest.mark.no_pool
def test_transient_descriptor_shortage_does_not_disable_overlays(root_host, server):
    server.call("list_sandboxes")
    usual = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    for limit in range(50, 200):  # up to the first that is enough for a read-only system
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        if not server.finish(server.start("create_sandbox")).is_error:
            break
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, usual)
    later = server.call("create_sandbox")["sandbox_id"]
    assert server.bash("touch /usr/x", sandbox_id=later)["status"] == "ok"


def copy_with_libraries(programs, root):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    for path in ("/bin/bash", *re.findall(r"(/\S+) \(0x", listed)):
        copy = root / path.removeprefix("/usr").lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


@as_root
@pytest.mark.parametrize("directory", ["/usr", "/etc/alternatives", "/var/lib/dpkg"])
def test_private_host_files_stay_private(root_host, serve, scratch, programs, directory):
    """In a mount namespace of its own, the server finds the test's files in that directory."""
    app = scratch / "system/app"
    (app / "closed").mkdir(parents=True)
    modes = {"public": 0o644, ".env": 0o600, "group": 0o640, "closed/f": 0o644, "other": 0o600}
    for name, mode in modes.items():
        (app / name).write_text(f"{name}\n")
        (app / name).chmod(mode)
    (app / "closed").chmod(0o700)
    os.chown(app / "other", 65535, 65535)
    if directory == "/usr":
        copy_with_libraries(
            ["/bin/bash", programs / "sandpit", programs / "sandpit-agent"], app.parent
        )
        shutil.copy("/bin/chmod", app.parent / "bin")

    script = f'mount --bind {app.parent} {directory} && exec "$@"'
    server = serve(wrapper=["unshare", "-m", "sh", "-c", script, "-"])
    probe = f"""cd {directory}/app; chmod 755 * .env; echo closed/*
        for name in {" ".join(modes)}; do echo more >>$name; echo $(<$name); done"""
    assert server.bash(probe)["stdout"].split() == ["closed/*", "public", "more"]


SYSTEM_STATE = """
type -p greet hello-test yes; hostname; id -un hello-test 2>&1; dpkg-query -W hello-test hostname 2>&1
cat /etc/{own,hosts} /app/* /usr/local/bin/own 2>&1; sudo ls -A /var/lib/hello-test /etc/pam.d 2>&1
sudo stat -c '%n %U %a' /var/lib/hello-test /usr/bin/hello-test 2>&1; ls /usr/bin | wc -l; true
"""
CHANGE_SYSTEM = f"""(set -e; {MAKE_PACKAGE}{INSTALL}; {UPGRADE}
sudo rm -r /usr/bin/yes /etc/pam.d/login; sudo mkdir /app
echo mine | sudo tee -a /etc/own /etc/hosts /app/f /usr/local/bin/own
sudo head -c 5M /dev/urandom | sudo tee /usr/share/ballast) >/dev/null
"""


def check_snapshots(server):
    def restore(name, sandbox):
        restored = server.call("snapshot", action="restore", name=name, sandbox_id=sandbox)
        assert not restored["stopped"] and "reinstall" not in restored, restored
        assert server.output(f"hash -r; {SYSTEM_STATE}", sandbox_id=sandbox) == states[name]

    server.call("create_sandbox", name="work")
    server.sandbox_id = "work"
    server.call("snapshot", name="before")
    states = {"before": server.output(SYSTEM_STATE)}
    server.output(CHANGE_SYSTEM)
    states["after"] = server.output(f"hash -r; {SYSTEM_STATE}")
    assert "upgraded" in states["after"] and "upgraded" not in states["before"]
    server.call("snapshot", name="after")
    job = server.bash("echo up; sleep 300", background=True, until="up")
    for name in ("before", "after", "before"):
        restore(name, "work")
    assert server.wait(job, wait_s=0)["status"] == "running"

    # The child has the packages in shared layers, which it cannot change.
    server.call("create_sandbox", name="child", from_snapshot="after")
    server.sandbox_id = "child"
    server.output("ls /run/sandpit/shared/packages/system/usr/share/ballast")
    assert server.output(SYSTEM_STATE) == states["after"]
    (grandchild,) = server.call("fork", sandbox_id="child")["sandboxes"]
    for name in ("before", "after", "before"):
        restore(name, "child")
    server.call("kill", sandbox_id=grandchild)
    server.call("create_sandbox", name=grandchild)
    assert server.output(SYSTEM_STATE, sandbox_id=grandchild) == states["after"]
    server.output("sudo dpkg --purge hello-test; ! type -P greet", sandbox_id=grandchild)


@pytest.mark.users("both")
def test_snapshots_and_forks_have_the_system(root_host, server):
    check_snapshots(server)


@as_root
def test_snapshots_and_forks_have_the_system_with_subordinate_ids(serve_with_subids):
    check_snapshots(serve_with_subids())


@as_root
def test_on_another_base_system_the_files_come_and_the_packages_are_listed(
    root_host, serve, scratch
):
    server = serve()
    server.output(CHANGE_SYSTEM)
    server.call("snapshot", name="s")
    (child,) = server.call("fork")["sandboxes"]
    server.close()

    shutil.copy("/var/lib/dpkg/status", scratch / "status")  # as after an upgrade of the host
    shutil.copytree("/var/lib/dpkg/info", scratch / "dpkg/info", copy_function=os.link)
    shutil.move(scratch / "status", scratch / "dpkg")
    script = f'mount --bind {scratch}/dpkg /var/lib/dpkg && exec "$@"'
    server = serve(wrapper=[shutil.which("unshare"), "-m", "sh", "-c", script, "-"])
    made = server.call("create_sandbox", from_snapshot="s")
    resumed = server.call("create_sandbox", name=child)
    assert made["reinstall"] == ["hello-test"]
    for result in (made, resumed):
        assert "sudo apt-get install -y hello-test" in result.text
        probe = "! type -P hello-test && cat /app/f /etc/own /usr/local/bin/own"
        assert server.output(probe, sandbox_id=result["sandbox_id"]) == "mine\n" * 3
    server.output(
        "ls /var/log/sandpit/old-system-snapshot/usr/share/ballast", sandbox_id=made["sandbox_id"]
    )
