"""Saving and restoring snapshots."""

import json
import os
from pathlib import Path

import pytest
from harness import MAKE_WHEEL, eventually

from wire import record

ODD_TREE = r"""
import os
os.makedirs('deep/er/empty')
for name, mode in (('tool', 0o4751), ('secret', 0), ('deep/plain', 0o666)):
    with open(name, 'w') as file: file.write(name)
    os.chmod(name, mode)
for name in (b'\xff\xfe', b'new\nline', b' -x \\', 'é'.encode() * 127):
    open(name, 'w').close()
os.symlink('/etc/passwd', 'outward'); os.symlink('nowhere', 'dangling'); os.mkfifo('pipe')
os.link('tool', 'deep/er/twin'); os.link('tool', 'triplet')
with open('sparse', 'wb') as file:
    file.seek(2**30); file.write(b'middle'); file.truncate(2**31)
os.utime('deep/plain', ns=(0, 1234567890123456789)); os.utime('secret', ns=(0, -5))
if os.getuid() == 0: os.chown('deep/plain', 12, 34)
os.chmod('deep/er', 0o1500)
"""
# gVisor has no sparse files or times before 1970, and keeps FIFOs in memory.
GVISORS_TREE = (
    ODD_TREE.replace("2**30", "0")
    .replace("2**31", "6")
    .replace("-5", "5")
    .replace("os.mkfifo(", "os.mkdir(")
)
DESCRIBE = """
find . -mindepth 1 -printf '%p %y %m %U:%G %T@ %l ' \\( -type d -printf '\\n' -o -printf '%n %s\\n' \\) | sort | cat -v |
    sed "s/ $(id -u):$(id -g) / own /"
cat tool deep/plain; head -c 6 sparse | cat -v; tail -c +1073741825 sparse | head -c 6; test $(find sparse -printf %k) -lt 100
"""


def stored(host, name):
    return host.state / "snapshots/local" / name


def restore(server, **arguments):
    return server.call("snapshot", action="restore", **arguments)


@pytest.mark.core
def test_snapshot_preserves_all_file_metadata(serve):
    server = serve()
    tree = ODD_TREE if "linux" in server.backend.traits else GVISORS_TREE
    server.output(f"python3 - <<'END'{tree}END")
    described = server.output(DESCRIBE)
    saved = server.call("snapshot", name="odd")
    assert 0 < saved["bytes"] < 10000 and "middle" in described
    server.output("chmod -R u+rwx .; rm -r deep tool pipe; mkdir tool; echo x >>triplet; touch new")
    restore(server)
    assert server.output(DESCRIBE) == described

    server.close()
    server = serve()
    copies = [server.call("create_sandbox", from_snapshot="odd")["sandbox_id"] for _ in range(2)]
    server.output("echo changed >tool", sandbox_id=copies[0])
    assert server.output("cat triplet", sandbox_id=copies[0]) == "changed\n"
    assert server.output(DESCRIBE, sandbox_id=copies[1]) == described


def test_snapshot_includes_pip_installs_but_not_tmp(server):
    server.python(MAKE_WHEEL)
    server.output("pip install -q --no-index *.whl 2>&1 >/dev/null; touch /tmp/x")
    name = server.call("snapshot")["name"]
    copy = server.call("create_sandbox", from_snapshot=name)["sandbox_id"]
    assert (
        server.value("import os, tiny; tiny.value, os.listdir('/tmp')", sandbox_id=copy)
        == "(42, [])"
    )


@pytest.mark.core
def test_restore_rolls_back_variables_repeatedly(server):
    server.python("import random; data = [1]; log = open('log', 'w'); log.write('a'); log.flush()")
    saved = server.call("snapshot")
    assert saved["variables"] or "still rolls them back" in saved.text  # the latter under gVisor
    draws = set()
    for risky in ("data.append(2)", "import os; os._exit(1)", "pass", "del data"):
        server.python(f"log.write('risky'); log.flush(); open('junk', 'w')\n{risky}")
        if risky == "pass":
            server.python("other = 1", reset=True)
        restored = restore(server)
        assert restored["state"] == "rolled_back" and "did not come back" not in restored.text
        after = server.python(
            "log.write('b'); log.flush(); data, open('log').read(), 'other' in dir()"
        )
        assert (after.text, after["state"]) == ("ok\n=> ([1], 'ab', False)", "kept")
        assert server.output("ls -A") == "log\n"
        draws.add(server.value("random.random()"))
    assert len(draws) == 1
    assert server.python("import os; os._exit(1)")["state"] == "rolled_back"
    count = "cat /proc/[0-9]*/comm 2>&- | grep -c ^python"
    eventually(lambda: server.output(count) == "3\n", "one copy of each kind is left")


def test_restore_rolls_back_variables_with_or_without_a_standby(server):
    server.python("x = 1")
    count = "cat /proc/[0-9]*/comm 2>&- | grep -c ^python"
    eventually(lambda: server.output(count) == "2\n", "there is a standby")
    for _ in range(15):
        server.call("snapshot")
        assert restore(server)["state"] == "rolled_back" and server.value("x") == "1"


@pytest.mark.needs("host")
def test_a_cancelled_restore_does_not_undo_later_writes(host, server):
    server.output("seq 5000 | xargs touch")
    files = host.state / "sandboxes" / server.call("snapshot")["sandbox_id"] / "files"
    call = server.start("snapshot", action="restore")
    eventually((files / "restores").exists, "it has begun")
    server.cancel(call)
    server.call("write_file", path="mine", content="")
    eventually(lambda: not os.listdir(files / "restores"), "it is over")
    assert server.output("ls mine; ls | wc -l") == "mine\n5001\n"


def test_a_pause_or_a_restore_lets_a_copy_finish(host, serve):
    share = host.home / "share"
    share.mkdir()
    for number in range(2000):
        (share / str(number)).touch()
    server = serve("--share", host.own(share))
    server.call("snapshot")
    for tool, arguments in (("snapshot", {"action": "restore"}), ("pause", {})):
        copy = server.start("copy_files", direction="in", host_path=str(share), path="in")
        server.call(tool, **arguments)
        assert server.finish(copy)["files"] == 2000


def test_an_earlier_snapshot_has_variables_too(server):
    server.call("snapshot", name="blank")
    server.python("x = 1")
    assert restore(server)["state"] == "rolled_back" and server.value("'x' in dir()") == "False"

    server.python("x = 2; open('f', 'w');")
    server.call("snapshot", name="later")
    assert restore(server, name="blank")["state"] == "rolled_back"
    assert (server.value("'x' in dir()"), server.output("ls")) == ("False", "")


def test_a_running_cell_is_not_saved_and_is_ended_by_a_restore(server):
    server.python("x = 1")
    server.call("snapshot", name="calm")
    endless = "x = 2; print('up')\nwhile True: pass"
    started = server.python(endless, until="up")
    assert restore(server)["state"] == "rolled_back"
    assert server.wait(started)["status"] == "killed" and server.value("x") == "1"

    started = server.python(endless, until="up")
    saved = server.call("snapshot", name="busy")
    assert saved["variables"] is False and "a cell was running" in saved.text
    assert (
        restore(server)["state"] == "kept" and server.wait(started, wait_s=0)["status"] == "running"
    )


def test_shell_keeps_its_directory_after_restore(server):
    server.output("mkdir -p a/b; cd a/b; echo old >f")
    server.call("snapshot")
    server.output("echo new >f; touch g")
    restore(server)
    assert server.output("cat f; ls; pwd -P") == "old\nf\n/workspace/a/b\n"


def test_snapshot_is_consistent(server):
    writer = "echo up; for ((n = 0; ; n++)); do for f in a ~/z; do echo $n >>$f; done; done"
    server.output("head -c 20M /dev/urandom >ballast")
    server.bash(writer, background=True, until="up")
    copy = server.call("create_sandbox", from_snapshot=server.call("snapshot")["name"])
    first, second = map(
        int, server.output("wc -l <a; wc -l <~/z", sandbox_id=copy["sandbox_id"]).split()
    )
    assert 0 <= first - second <= 1


def test_calls_sent_together_keep_their_order(server):
    calls = [
        server.start("write_file", path="f", content="old"),
        server.start("snapshot"),
        server.start("write_file", path="f", content="new"),
        server.start("snapshot", action="restore"),
        server.start("read_file", path="f"),
    ]
    assert [server.finish(call) for call in calls][-1]["content"] == "old"


@pytest.mark.parametrize("path", ["/workspace/in/data", "/workspace"])
@pytest.mark.core
@pytest.mark.needs("mounts")
def test_host_directory_is_neither_saved_nor_touched(host, serve, path):
    share = host.home / "share"
    share.mkdir()
    (share / "before").touch()
    server = serve("--share", f"{host.own(share)}:rw")
    server.call(
        "create_sandbox", mounts=[{"host_path": str(share), "path": path, "writable": True}]
    )
    saved = server.call("snapshot")
    name = saved["name"]
    assert f"{path} is a host folder" in saved.text
    server.output(f"touch {path}/after ~/junk")
    restore(server)
    assert server.output(f"ls {path} ~ | xargs") == f"/home/sandpit: {path}: after before\n"
    copy = server.call("create_sandbox", from_snapshot=name)["sandbox_id"]
    assert server.output("find . -type f", sandbox_id=copy) == ""


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def packs(host):
    return [path for path in host.state.glob("packs/local/*/*") if not path.is_symlink()]


PACK_DAMAGE = {
    "truncated": (lambda data: data[:-1], "truncated"),
    "empty": (lambda data: b"", "damaged"),
    "start": (lambda data: flip(data, 1), "damaged"),
    "middle": (lambda data: flip(data, len(data) // 2), "damaged"),
    "end": (lambda data: flip(data, len(data) - 1), "damaged"),
}
MANIFEST_DAMAGE = {
    "truncated": (lambda data: data[:-1], "damaged"),
    "empty": (lambda data: b"", "damaged"),
    "start": (lambda data: flip(data, 0), "damaged"),
    "reference": (lambda data: flip(data, data.index(b'"top":"') + 18), "damaged"),
    "newer": (lambda data: data.replace(b'"version":2', b'"version":3', 1), "newer sandpit"),
}


def test_bad_snapshot_is_refused_without_changes(host, server):
    server.python("import os; x = 1; open('f', 'wb').write(os.urandom(2**20))")
    server.call("snapshot", name="bad")
    server.python("x = 2; os.rename('f', 'g')")
    for path, kinds in ((stored(host, "bad"), MANIFEST_DAMAGE), (*packs(host), PACK_DAMAGE)):
        whole = path.read_bytes()
        for name, (damage, reason) in kinds.items():
            path.write_bytes(damage(whole))
            assert reason in server.refusal("unavailable", "snapshot", action="restore"), name
            assert reason in server.refusal("unavailable", "create_sandbox", from_snapshot="bad")
            assert server.value("x, os.listdir()") == "(2, ['g'])"
        path.write_bytes(whole)
    assert len(server.states()) == 1
    restore(server)
    assert server.value("x, os.listdir()") == "(1, ['f'])"


@pytest.mark.parametrize("keeps_mtime", [False, True])
def test_a_save_never_builds_on_a_damaged_snapshot(host, server, keeps_mtime):
    server.output("head -c 1M /dev/urandom >f; cp f /tmp")
    server.call("snapshot", name="bad")
    (pack,) = packs(host)
    before = pack.stat()
    pack.write_bytes(flip(pack.read_bytes(), before.st_size // 2))
    if keeps_mtime:  # as when the disk is at fault, which only reading finds out
        os.utime(pack, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert "damaged" in server.refusal("unavailable", "create_sandbox", from_snapshot="bad")
    server.call("snapshot", name="good")
    server.output("rm f")
    restore(server)
    server.output("cmp f /tmp/f")


def forge(host, entries):
    """A snapshot whose workspace has these records, in a zstd frame of one raw block."""
    tree = record(1) + record(1, b"workspace") + entries + record(2) + record(2)
    archive = b"\x28\xb5\x2f\xfd\0\x50" + (len(tree) << 3 | 1).to_bytes(3, "little") + tree
    manifest = {"version": 1, "id": "0" * 10, "sandbox_id": "sb-" + "0" * 10, "bytes": len(archive)}
    stored(host, "forged").parent.mkdir(exist_ok=True)
    stored(host, "forged").write_bytes(json.dumps(manifest).encode().ljust(512) + archive)
    host.own(host.state / "snapshots")


def file(name):
    return record(3, name) + record(4, payload=b"forged") + record(4)


def test_forged_archive_cannot_escape(host, server):
    server.output("echo safe >/tmp/canary")
    link = record(5, b"link", b"/tmp")
    for entries in (
        file(b".."),
        file(b"/tmp/canary"),
        link + record(1, b"link") + file(b"canary") + record(2),
        record(9, b"twin", b"/../../../tmp/canary"),
        link + record(9, b"twin", b"/workspace/link/canary"),
        record(12, b"device"),
    ):
        forge(host, entries)
        assert server.finish(server.start("snapshot", action="restore", name="forged")).is_error
        assert server.output("cat /tmp/canary; ls") == "safe\n"
    forge(host, file(b"f") + record(9, b"twin", b"/workspace/f"))
    restore(server, name="forged")
    assert server.output("cat twin") == "forged"


@pytest.mark.needs("linux")
def test_a_snapshot_of_version_1_opens(host, server):
    """A root server saved this file from ODD_TREE. Never regenerate it."""
    server.call("list_sandboxes")
    stored(host, "old").parent.mkdir()
    stored(host, "old").write_bytes(
        (Path(__file__).parents[1] / "lifecycle/stored/snapshot-v1").read_bytes()
    )
    host.own(host.state)
    server.call("create_sandbox", from_snapshot="old")
    show = "stat -c '%a %h' tool; stat -c %.9Y deep/plain; cat deep/er/twin"
    assert server.output(show) == "4751 3\n1234567890.123456789\ntool"
    server.output("rm triplet; echo changed >deep/plain; kept=yes; cd deep")
    assert restore(server, name="old")["variables"] is False
    assert server.output(f"cd ..; {show}; echo $kept") == "4751 3\n1234567890.123456789\ntoolyes\n"


@pytest.mark.parametrize("marker", [None, "clearing", "filling"])
@pytest.mark.needs("host")
def test_a_restore_that_version_1_began_is_finished(host, server, marker):
    made = server.call("create_sandbox", name="work")
    server.output("touch new1" if marker == "filling" else "touch old")
    server.call("kill")
    files = host.state / "sandboxes" / made["sandbox_id"] / "files"
    work = files / "restores/x"
    (work / "new/workspace").mkdir(parents=True)
    for name in ("new2", *["new1"] * (marker != "filling")):
        (work / "new/workspace" / name).touch()
    if marker:
        (work / marker).touch()
    for each in (work.parent, *work.parent.rglob("*")):
        os.chown(each, files.stat().st_uid, files.stat().st_gid)

    server.call("create_sandbox", name="work")
    assert server.output("ls | xargs") == ("new1 new2\n" if marker else "old\n")
    assert not work.exists()


def test_snapshot_names_listing_and_deletion(host, server):
    assert "saved no snapshot" in server.refusal("not_found", "snapshot", action="restore")
    for name in ("../x", "-x", "a b"):
        server.refusal("invalid_argument", "snapshot", name=name)
        server.refusal("invalid_argument", "create_sandbox", from_snapshot=name)
    server.refusal("not_found", "create_sandbox", from_snapshot="absent")
    for _ in range(2):
        saved = server.call("snapshot", name="one")
    other = server.call("create_sandbox")["sandbox_id"]
    assert "another sandbox" in server.refusal(
        "invalid_argument", "snapshot", name="one", sandbox_id=other
    )
    restore(server, name="one", sandbox_id=other)

    listing = server.call("list_sandboxes")
    (listed,) = listing["snapshots"]
    assert (listed["name"], listed["sandbox_id"]) == ("one", saved["sandbox_id"])
    assert (
        listed["bytes"] == saved["bytes"] == sum(each.stat().st_size for each in packs(host))
        and "'one'" in listing.text
    )
    assert json.loads(stored(host, "one").read_bytes()[:512])["version"] == 2
    server.call("snapshot", action="delete", name="one")
    server.refusal("not_found", "snapshot", action="delete", name="one")


def test_what_cannot_be_saved_or_restored_says_why(server):
    server.output("head -c 3M /dev/zero >f")
    server.call("snapshot", name="good")
    assert "disk limit" in server.refusal(
        "limit", "create_sandbox", from_snapshot="good", disk_mb=2
    )
    server.output("mkdir -p $(yes d/ | head -250 | tr -d '\\n')")
    assert "too deep" in server.refusal("invalid_argument", "snapshot", name="good")
    restore(server)
    assert server.output("ls") == "f\n"


def test_the_number_of_snapshots_is_limited_but_one_can_be_replaced(host, server):
    server.call("snapshot", name="one")
    for number in range(255):
        stored(host, f"copy-{number}").hardlink_to(stored(host, "one"))
    assert "Delete some" in server.refusal("limit", "snapshot", name="two")
    server.call("snapshot", name="one")
    server.call("snapshot", action="delete", name="copy-0")
    server.call("snapshot", name="two")


def test_a_restore_without_a_name_never_takes_another_sandboxs_files(serve):
    server = serve()
    for name in "ab":
        server.call("create_sandbox", name=name)
        server.output(f"touch {name}", sandbox_id=name)
    server.call("snapshot", name="before", sandbox_id="a")
    taken = server.refusal("invalid_argument", "snapshot", name="before", sandbox_id="b")
    assert "delete" not in taken.lower()
    server.call("snapshot", action="delete", name="before")
    assert "deleted" in server.refusal("not_found", "snapshot", action="restore", sandbox_id="a")
    server.call("snapshot", name="before", sandbox_id="b")

    for _ in range(2):
        refusal = server.refusal("not_found", "snapshot", action="restore", sandbox_id="a")
        assert "another sandbox" in refusal and server.output("ls", sandbox_id="a") == "a\n"
        assert "another sandbox" not in restore(server, sandbox_id="b").text
        server.close()
        server = serve()
    assert "saved by another sandbox" in restore(server, name="before", sandbox_id="a").text
    assert server.output("ls", sandbox_id="a") == "b\n"


def test_two_sandboxes_that_save_at_once_cannot_both_get_a_name(server):
    ids = [server.call("create_sandbox")["sandbox_id"] for _ in range(4)]
    calls = [server.start("snapshot", name="contested", sandbox_id=each) for each in ids]
    (winner,) = (result for result in map(server.finish, calls) if not result.is_error)
    (listed,) = server.call("list_sandboxes")["snapshots"]
    assert listed["sandbox_id"] == winner["sandbox_id"]
