"""fork and from_snapshot: what a child gets, and what children share."""

import shutil
import subprocess

import pytest
from harness import eventually

PACKAGES = """
mkdir -p ~/.local/lib/site/big ~/notes; head -c 8M /dev/urandom >~/.local/lib/site/big/data
echo original | tee ~/.local/lib/site/{edited,deleted} ~/notes/today >/dev/null
"""


def fork(server, count=1, **arguments):
    return server.call("fork", count=count, **arguments)["sandboxes"]


def used_mib(path):
    return int(
        subprocess.run(["du", "-sm", path], capture_output=True, check=False).stdout.split()[0]
    )


@pytest.mark.core
def test_children_continue_from_the_parent_and_are_isolated(server):
    parent = server.call("create_sandbox")["sandbox_id"]
    server.output("mkdir d; cd d; export COLOUR=red; echo parent | tee f ~/f >/tmp/f")
    server.bash("echo up; sleep 300", background=True, until="up")
    first, second = fork(server, 2)
    show = "echo $PWD $COLOUR $(cat f ~/f /tmp/f); cat /proc/[0-9]*/comm | grep -c ^sleep || true"
    server.output("echo first | tee f ~/f >/tmp/f; COLOUR=blue", sandbox_id=first)
    assert [server.output(show, sandbox_id=each) for each in (parent, first, second)] == [
        "/workspace/d red parent parent parent\n1\n",
        "/workspace/d blue first first first\n0\n",
        "/workspace/d red parent parent parent\n0\n",
    ]


def test_a_child_outlives_its_parent_and_the_server_and_forks_again(host, serve):
    server = serve()
    server.output(PACKAGES)
    server.python("generations = ['parent']")
    checksum = "md5sum ~/.local/lib/site/big/data"
    expected = server.output(checksum)
    forked = server.call("fork")
    (child,) = forked["sandboxes"]
    assert forked["variables"] is True
    server.call("kill", delete_files=True)
    server.python("generations.append('child')", sandbox_id=child)
    server.close()
    assert host.run("gc").returncode == 0

    server = serve()
    (grandchild,) = fork(server, sandbox_id=child)
    server.call("kill", sandbox_id=child, delete_files=True)
    assert server.value("generations", sandbox_id=grandchild) == "['parent', 'child']"
    assert server.output(checksum, sandbox_id=grandchild) == expected
    assert server.call("list_sandboxes")["snapshots"] == []

    server.call("kill", sandbox_id=grandchild, delete_files=True)
    eventually(
        lambda: used_mib(host.state / "packs") + used_mib(host.state / "shared") <= 2, "it is freed"
    )


@pytest.mark.needs("mounts")
def test_a_fork_inherits_settings_but_no_writable_mount(host, serve):
    share = host.home / "share"
    for name in ("in", "out"):
        (share / name).mkdir(parents=True)
        (share / name / "f").touch()
    server = serve("--share", f"{host.own(share)}:rw", "--allow-host=a.test", "--allow-host=b.test")
    mounts = [{"host_path": f"{share}/in"}, {"host_path": f"{share}/out", "writable": True}]
    settings = {"memory_mb": 300, "disk_mb": 200, "allow_hosts": ["a.test"], "env": {"KEY": "k"}}
    parent = server.call("create_sandbox", mounts=mounts, **settings)
    forked = server.call("fork")
    (child,) = forked["sandboxes"]
    assert "writable host folder /workspace/out" in forked.text
    described = server.call("create_sandbox", name=child)
    assert described["limits"] == parent["limits"]
    assert "a.test" in described.text and "b.test" not in described.text
    shown = server.output("echo $KEY; touch out/mine; find . -type f | sort", sandbox_id=child)
    assert shown == "k\n./in/f\n./out/mine\n" and not (share / "out/mine").exists()


def test_a_fork_makes_all_children_or_none(serve):
    server = serve("--max-sandboxes=3")
    server.output("true")
    assert "--max-sandboxes" in server.refusal("limit", "fork", count=3)
    assert len(server.states()) == 1
    assert len(set(fork(server, 2))) == 2


def test_a_cancelled_fork_leaves_no_children(server):
    server.output(PACKAGES)
    call = server.start("fork", count=8)
    eventually(lambda: len(server.states()) > 1, "it has begun")
    server.cancel(call)
    eventually(lambda: len(server.states()) in (1, 9), "it is over")


def test_an_existing_name_is_not_resumed_in_place_of_a_snapshot(server):
    server.output("echo saved >f")
    server.call("snapshot", name="s")
    server.call("create_sandbox", name="work", from_snapshot="s")
    server.output("echo mine >f", sandbox_id="work")
    for _ in range(2):
        refusal = server.refusal("conflict", "create_sandbox", name="work", from_snapshot="s")
        assert "exists already" in refusal
        server.finish(server.start("kill", sandbox_id="work"))
    server.call("create_sandbox", name="work")
    assert server.output("cat f", sandbox_id="work") == "mine\n"
    server.call("kill", sandbox_id="work", delete_files=True)
    server.call("create_sandbox", name="work", from_snapshot="s")
    assert server.output("cat f", sandbox_id="work") == "saved\n"


@pytest.fixture
def sharing_host(host):
    if "a writable system of its own" not in host.run("doctor").stdout.decode():
        pytest.skip("this host cannot have overlays; sandpit doctor says why")
    return host


@pytest.mark.needs("host")
def test_children_share_packages_and_can_still_change_them(sharing_host, server):
    server.output(PACKAGES)
    server.call("snapshot", name="s")
    first = server.call("create_sandbox", from_snapshot="s")["sandbox_id"]
    one = used_mib(sharing_host.state)
    others = [server.call("create_sandbox", from_snapshot="s")["sandbox_id"] for _ in range(4)]
    assert used_mib(sharing_host.state) < one + 8

    change = (
        "echo mine >>edited; rm deleted; mv big/data moved; rmdir big; mkdir big; touch big/new"
    )
    server.output(f"cd ~/.local/lib/site; {change}; cd", sandbox_id=first)
    server.value("import os; os.rename('/home/sandpit/notes', '/home/sandpit/n')", sandbox_id=first)
    show = "cd; find .local/lib n* -type f -printf '%p %s\\n' | sort"
    original = server.output(show, sandbox_id=others[0])
    changed = server.output(show, sandbox_id=first)
    assert "edited 9" in original and "edited 14" in changed and "deleted" not in changed

    server.call("snapshot", name="changed", sandbox_id=first)
    assert server.output(show, sandbox_id=fork(server, sandbox_id=first)[0]) == changed
    for sandbox, name, expected in ((first, "s", original), (others[0], "changed", changed)):
        server.call("snapshot", action="restore", name=name, sandbox_id=sandbox)
        assert server.output(show, sandbox_id=sandbox) == expected

    for name in ("s", "changed"):
        server.call("snapshot", action="delete", name=name)
    server.call("kill", sandbox_id=others[1])
    assert sharing_host.run("gc").returncode == 0
    server.call("create_sandbox", name=others[1])
    assert server.output(show, sandbox_id=others[1]) == original


@pytest.mark.needs("host")
def test_a_restore_brings_shared_files_back_without_using_the_childs_disk(sharing_host, server):
    server.call("create_sandbox", disk_mb=10)
    server.output(PACKAGES)
    (server.sandbox_id,) = fork(server)
    checksums = "md5sum mine ~/.local/lib/site/{big/data,edited}"
    expected = server.output(f"head -c 6M /dev/urandom >mine; {checksums}")
    server.call("snapshot")
    for damage in ("rm ~/.local/lib/site/big/data", "rm -r mine ~/.local"):
        server.output(damage)
        server.call("snapshot", action="restore")
        assert server.output(checksums) == expected
        assert used_mib(sharing_host.state / "sandboxes" / server.sandbox_id) < 8


@pytest.mark.needs("host")
def test_a_child_cannot_write_to_what_it_shares(sharing_host, server):
    server.output(PACKAGES)
    (child,) = fork(server)
    shared = "/run/sandpit/shared/packages/home/.local/lib/site/edited"
    assert server.output(f"cat {shared}", sandbox_id=child) == "original\n"
    assert "Read-only" in server.bash(f"echo x >>{shared}", sandbox_id=child)["stderr"]


@pytest.mark.needs("host")
@pytest.mark.users("root")
def test_workspaces_are_reflinks_where_the_file_system_has_them(host, serve, scratch):
    mkfs = shutil.which("mkfs.xfs", path="/usr/sbin:/sbin")
    if not mkfs:
        pytest.skip("this needs Debian's package xfsprogs")
    image, state = scratch / "xfs.img", scratch / "xfs"
    state.mkdir()
    subprocess.run(["truncate", "-s", "1G", image], check=True)
    subprocess.run([mkfs, "-q", image], check=True)
    if subprocess.run(
        ["mount", "-o", "loop", image, state], capture_output=True, check=False
    ).returncode:
        pytest.skip("this host cannot mount XFS on a loop device")
    try:
        server = serve("--state-dir", state)
        server.output("head -c 30M /dev/urandom >large")
        expected = server.output("md5sum large")
        fork(server)
        used = shutil.disk_usage(state).used
        first, *others = fork(server, 5)
        assert shutil.disk_usage(state).used - used < 75 * 2**20  # five copies would take 150 MiB
        server.output("printf x | dd of=large conv=notrunc status=none", sandbox_id=first)
        assert server.output("md5sum large", sandbox_id=others[0]) == expected
        server.close()
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


@pytest.mark.needs("host")
def test_200_creates_at_once_all_succeed(serve, endurance):
    count = 200 if endurance else 70  # more than can be filled at a time
    server = serve(f"--max-sandboxes={count + 1}")
    server.output(f"{PACKAGES}echo saved >f")
    server.call("snapshot", name="s")
    calls = [server.start("create_sandbox", from_snapshot="s") for _ in range(count)]
    made = [server.finish(call) for call in calls]
    assert [each.text for each in made if each.is_error] == []
    reads = [server.start("read_file", path="f", sandbox_id=each["sandbox_id"]) for each in made]
    assert {server.finish(call)["content"] for call in reads} == {"saved\n"}
