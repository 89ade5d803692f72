"""sudo and apt on the native backend with an imported image, whose root is an overlay."""

import pytest
from test_image_packages import INSTALL, restart

pytestmark = [
    pytest.mark.core,
    pytest.mark.on("native"),
    pytest.mark.needs("host", invert=True),
]


@pytest.mark.users("ordinary")
def test_an_image_in_another_users_store_is_read_only_and_sudo_says_so(server):
    assert "another user of the host owns the image" in server.bash("sudo true")["stderr"]


@pytest.mark.users("root")
def test_packages_survive_a_stop_and_are_set_aside_when_the_image_changes(host, server):
    made = server.call("create_sandbox", name="work")
    server.sandbox_id = "work"
    assert "Until sudo" not in made.text
    server.output(f"mkdir /app; {INSTALL}; echo own >/usr/bin/own")
    restart(server)
    assert server.output("greet; ls -d /app") == "hello\n/app\n"
    other = server.call("create_sandbox")["sandbox_id"]
    server.output("! type -p greet && ! test -e /app", sandbox_id=other)

    server.call("kill")
    stamp = host.state / "sandboxes" / made["sandbox_id"] / "files/packages"
    stamp.unlink()
    stamp.symlink_to("another image")
    notice = server.call("create_sandbox", name="work").text
    assert "image has changed" in notice and "apt-get install -y hello-test" in notice
    old = "/var/log/sandpit/old-system/usr/bin/own"
    assert server.output(f"! type -p hello-test && cat {old} && ls -d /app") == "own\n/app\n"


@pytest.mark.users("root")
def test_snapshots_and_forks_have_the_packages(server):
    server.call("create_sandbox", name="work")
    server.sandbox_id = "work"
    server.call("snapshot", name="before")
    server.output(f"{INSTALL}; head -c 5M /dev/urandom >/usr/share/ballast")
    (child,) = server.call("fork")["sandboxes"]
    for sandbox in ("work", child):
        assert server.output("greet", sandbox_id=sandbox) == "hello\n"
        server.call("snapshot", action="restore", name="before", sandbox_id=sandbox)
        server.output(
            "! type -P greet && ! dpkg -s hello-test 2>&- && dpkg -s libc6", sandbox_id=sandbox
        )
