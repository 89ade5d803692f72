"""Snapshots store and restore only what has changed, and miss no change."""

import os
import random
import time

import pytest
from harness import eventually

DESCRIBE = r"""
find /workspace ~ -printf '%p %y %m %l %T@ ' \( -type d -printf '\n' -o -printf '%n %s\n' \) | sort
find /workspace ~ -type f -exec md5sum {} + | sort
find /workspace ~ -type f -links +1 -printf '%i %p\n' | sort -k 2 | awk '{ print seen[$1]; seen[$1] = $2 }'
"""
PAST_THE_CLOCK_TICK = 0.05  # a file that changed just before a save is read again anyway


def save(server, name="s", **arguments):
    return server.call("snapshot", name=name, **arguments)


def restore(server, name="s", **arguments):
    return server.call("snapshot", action="restore", name=name, **arguments)


def stored_bytes(host):
    return sum({each.stat().st_ino: each.lstat().st_size for each in packs(host)}.values())


def packs(host):
    return [path for path in host.state.glob("packs/*/*/*") if not path.is_symlink()]


@pytest.mark.core
def test_a_save_stores_only_what_differs(host, server):
    server.output("mkdir d; for i in $(seq 40); do head -c 50K /dev/urandom >d/$i; done")
    server.output("head -c 4M /dev/urandom >large")
    assert save(server, "first")["added_bytes"] > 6_000_000
    for number, change in enumerate(
        (
            "true",
            "echo more >>d/7",
            "mv d moved; cp large copy; touch large",
            "printf x | dd of=large bs=1 seek=2000000 conv=notrunc status=none",
        )
    ):
        server.output(change)
        assert save(server, f"s{number}")["added_bytes"] < 150_000, change
    assert stored_bytes(host) < 6_700_000


@pytest.mark.core
def test_saves_stay_incremental_after_a_restart_and_in_a_clone(serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.output("head -c 2M /dev/urandom >large")
    save(server)
    server.close()
    server = serve()
    assert save(server, "again", sandbox_id="work")["added_bytes"] < 2000
    server.call("create_sandbox", name="clone", from_snapshot="s")
    assert save(server, "cloned", sandbox_id="clone")["added_bytes"] < 2000


@pytest.mark.core
def test_a_restore_touches_only_what_differs(server):
    server.output("mkdir -p a/b; echo 1 | tee a/same a/b/same a/changed a/mode ~/same >a/deleted")
    save(server)
    same = "stat -c '%n %i %z' a/same a/b a/b/same ~/same"
    before = server.output(same)
    server.output("echo 2 | tee a/changed >a/new; rm a/deleted; chmod 600 a/mode")
    inodes = server.output("stat -c %i a/mode a/changed")  # some watchers follow these
    restore(server)
    assert server.output(same) == before and server.output("stat -c %i a/mode a/changed") == inodes
    shown = server.output("cat a/changed a/deleted; stat -c %a a/mode; ls a | xargs")
    assert shown == "1\n1\n644\nb changed deleted mode same\n"


WATCH = """
import ctypes, os, re, sys
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b'src', 0x3ce)  # every kind of change
print('up', flush=True)
sys.stdin.readline()
print(sorted(set(re.findall(rb'file-[0-9]', os.read(fd, 65536)))))
"""


@pytest.mark.needs("host")
def test_a_file_watcher_goes_on_and_sees_only_the_change(server):
    server.output("mkdir src; for i in 1 2 3; do echo old >src/file-$i; done")
    save(server)
    server.output("echo new >src/file-2")
    job = server.python(WATCH, background=True, until="up")
    assert restore(server)["stopped"] == []
    assert server.wait(job, stdin="\n")["stdout"] == "[b'file-2']\n"


@pytest.mark.core
def test_a_change_that_keeps_the_size_and_mtime_is_caught(server):
    server.output("echo one >f; touch -r f /tmp/times")
    time.sleep(PAST_THE_CLOCK_TICK)
    save(server, "one")
    server.output("echo two >f; touch -r /tmp/times f")
    time.sleep(PAST_THE_CLOCK_TICK)
    save(server, "two")
    for name in ("one", "two"):
        server.output("echo six >f; touch -r /tmp/times f")
        restore(server, name)
        assert server.output("cat f") == f"{name}\n"


MAP = """
import mmap, sys
with open('f', 'r+b') as file:
    data = mmap.mmap(file.fileno(), 0)
data[:3] = b'one'
print('up', flush=True)
for line in sys.stdin:
    data[:3] = line.strip().encode()
    print('wrote', line, flush=True)
"""


@pytest.mark.core
def test_a_write_to_a_page_that_is_mapped_already_is_caught(server):
    """Only the first write to the page changes any of the file's times."""
    server.output("echo old >f")
    job = server.python(MAP, background=True, until="up")
    time.sleep(PAST_THE_CLOCK_TICK)
    save(server, "one")
    server.wait(job, stdin="two\n", until="wrote two")
    assert server.wait(job, close_stdin=True)["status"] == "ok"
    save(server, "two")
    for name in ("one", "two"):
        restore(server, name)
        assert server.output("cat f") == f"{name}\n"


@pytest.mark.needs("host")
def test_a_damaged_index_loses_nothing(host, server):
    server.output("echo old >f")
    for damage in (lambda data: data[:100], lambda data: data.replace(b"f", b"g")):
        save(server)
        save(server)  # it waits for the first one's index
        (index,) = host.state.glob("sandboxes/*/files/snapshot-1.index")
        index.write_bytes(damage(index.read_bytes()))
        server.output("echo new >f")
        restore(server)
        assert server.output("cat f; ls") == "old\nf\n"


def test_deleting_a_snapshot_leaves_the_others_whole_and_frees_its_space(host, server):
    described = {}
    for name in "abc":
        server.output(f"head -c 1M /dev/urandom >{name}")
        described[name] = server.output(DESCRIBE)
        save(server, name)
    server.call("snapshot", action="delete", name="a")
    server.call("snapshot", action="delete", name="c")
    server.output("rm *")
    restore(server, "b")
    assert server.output(DESCRIBE) == described["b"]
    assert 2 * 2**20 < stored_bytes(host) < 2.1 * 2**20
    server.call("snapshot", action="delete", name="b")
    assert not packs(host)
    save(server)
    server.output("rm *")
    restore(server)
    assert server.output(DESCRIBE) == described["b"]


def test_saving_over_one_name_needs_bounded_space(host, server):
    server.output("head -c 1M /dev/urandom >kept")
    for number in range(45):
        server.output(
            f"head -c 200K /dev/urandom >changing; head -c 99K /dev/urandom >new-{number}"
        )
        save(server)
    assert len(packs(host)) <= 32 and stored_bytes(host) < 4 * (2**20 + 47 * 100 * 1024)
    described = server.output(DESCRIBE)
    server.output("rm *")
    restore(server)
    assert server.output(DESCRIBE) == described


def random_change(choices, home):
    def path():
        top = choices.choice([".", home])
        return "/".join([top, *choices.choices("abc", k=choices.randint(1, 3))])

    first, second, word = path(), path(), choices.random()
    return f"mkdir -p $(dirname {first}); " + choices.choice(
        [
            f"rm -rf {first}; echo {word} >{first}",
            f"test -f {first} && echo {word} >>{first}",
            f"rm -rf {first}; seq {choices.randrange(90000)} >{first}",
            f"rm -rf {first}; mkdir {first}",
            f"rm -rf {first}",
            f"mv -T {second} {first}",
            f"ln -fT {second} {first}",
            f"ln -sfT missing-{word} {first}",
            f"chmod {choices.choice(['700', '755'])} {first}",
            f"touch -hc -d @{choices.randrange(10**9)} {first}",
            f"test -f {first} && truncate -s {choices.randrange(400000)} {first}",
        ]
    )


@pytest.mark.parametrize("home", ["~", "~/.cache"], ids=["plain", "shared"])
def test_any_snapshot_restores_exactly_after_random_changes(server, home):
    """In a child, ~/.cache is in a shared layer."""
    choices, described = random.Random(home), {}
    if home != "~":
        tree = "mkdir -p {a,b}/{a,b}; for f in c {a,b}/c {a,b}/{a,b}/{a,b}; do echo $f >$f; done"
        server.output(f"(mkdir {home}; cd {home}; {tree}; head -c 5M /dev/urandom >ballast)")
        (server.sandbox_id,) = server.call("fork")["sandboxes"]
    for number in range(30):
        changes = "\n".join(random_change(choices, home) for _ in range(choices.randrange(12)))
        server.output(f"{{ true\n{changes}\n}} 2>/dev/null; true")
        if number % 2 == 0 or choices.random() < 0.3:
            described[f"s{number}"] = server.output(DESCRIBE)
            save(server, f"s{number}")
        else:
            name = choices.choice(list(described))
            restore(server, name)
            assert server.output(DESCRIBE) == described[name], (number, name)


@pytest.mark.needs("host")
@pytest.mark.parametrize("marker", ["clearing", "filling"])
def test_a_restore_that_is_killed_midway_is_finished(host, serve, marker):
    server = serve()
    made = server.call("create_sandbox", name="work")
    fill = "for d in $(seq 20); do mkdir -p $d; (cd $d; seq 100 | xargs touch; echo {} >f); done"
    server.output(fill.format("old") + "; echo file >kind")
    describe = f"({DESCRIBE}) | md5sum"
    described = server.output(describe)
    save(server)
    restores = host.state / "sandboxes" / made["sandbox_id"] / "files/restores"

    def kill_during_restore():
        server.output("rm -r *; mkdir kind; " + fill.format("new") + "; seq 30 3000 | xargs touch")
        call = server.start("snapshot", action="restore", name="s")
        while server.incoming.empty():
            for work in os.listdir(restores) if restores.exists() else ():
                if (restores / work / marker).exists():
                    server.kill()
                    return True
        return server.finish(call).is_error

    eventually(kill_during_restore, "a restore is caught under way")
    assert serve().output(describe, sandbox_id="work") == described
