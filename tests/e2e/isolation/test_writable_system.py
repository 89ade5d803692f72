"""The writable system that a root server gives each sandbox."""

import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("root")]

MAKE_PACKAGE = """
mkdir -p p/DEBIAN p/usr/bin p/etc p/usr/share/doc/hello-test
printf '%s\\n' 'Package: hello-test' 'Version: 1' 'Architecture: all' 'Maintainer: nobody' \\
    'Depends: libc6' 'Description: a test' >p/DEBIAN/control
printf '%s\\n' '#!/bin/sh' 'set -e' 'ldconfig' 'useradd --system hello-test' \\
    'update-alternatives --quiet --install /usr/bin/greet greet /usr/bin/hello-test 1' >p/DEBIAN/postinst
printf '%s\\n' '#!/bin/sh' 'cat /etc/hello-test' >p/usr/bin/hello-test
echo hello >p/etc/hello-test; chmod 755 p/usr/bin/* p/DEBIAN/postinst
dpkg-deb --root-owner-group --build p hello.deb >/dev/null
"""
INSTALL = "apt-get install -y ./hello.deb"


@pytest.fixture
def root_host(host):
    if "a writable system of its own" not in host.run("doctor").stdout.decode():
        pytest.skip("this host cannot have layers; sandpit doctor says why")
    return host


def test_apt_installs_inside_and_the_host_is_untouched(root_host, server):
    status = Path("/var/lib/dpkg/status").read_bytes()
    server.call("create_sandbox", name="work")
    result = server.bash(f"{MAKE_PACKAGE}{INSTALL}")
    assert (result["status"], result["stderr"]) == ("ok", ""), result.text
    server.output("rm /usr/bin/yes; echo x >>/usr/bin/tac")
    for _ in range(2):
        assert server.output("greet; id -un hello-test; ! type -p yes") == "hello\nhello-test\n"
        server.call("kill")
        server.call("create_sandbox", name="work")

    other = server.call("create_sandbox")["sandbox_id"]
    assert (
        server.output("! type -p greet; ! dpkg -s hello-test 2>&-; type -p yes", sandbox_id=other)
        == "/usr/bin/yes\n"
    )
    assert Path("/var/lib/dpkg/status").read_bytes() == status and os.path.exists("/usr/bin/yes")
    assert not any(
        map(os.path.lexists, ("/usr/bin/greet", "/etc/hello-test", "/etc/alternatives/greet"))
    )
    assert not Path("/usr/bin/tac").read_bytes().endswith(b"x\n")
    server.output("apt-get purge -y hello-test && ! type -p hello-test", sandbox_id="work")


def test_system_overlay_is_dropped_when_host_packages_change(root_host, server):
    made = server.call("create_sandbox", name="work")
    server.output(f"{MAKE_PACKAGE}{INSTALL}")
    server.call("kill")
    stamp = root_host.state / "sandboxes" / made["sandbox_id"] / "files/packages"
    stamp.unlink()
    stamp.symlink_to("another state")
    assert "packages have changed" in server.call("create_sandbox", name="work").text
    assert server.bash("! type -p greet && ls hello.deb /etc/hello-test")["status"] == "ok"


def test_sandbox_starts_with_a_broken_system_overlay(root_host, server, scratch):
    server.call("create_sandbox", name="work")
    server.output(f"touch f; mv /var/log /var/moved; ln -s {scratch} /var/log")
    server.call("kill")
    assert "read-only" in server.call("create_sandbox", name="work").text
    assert server.output("ls") == "f\n" and not (scratch / "sandpit").exists()
    assert (
        server.bash("touch /usr/x", sandbox_id=server.call("create_sandbox")["sandbox_id"])[
            "status"
        ]
        == "ok"
    )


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
