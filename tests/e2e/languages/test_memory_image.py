"""Python's memory image: any snapshot restores the variables, also in another sandbox, and they
outlast a stop. test_image_workloads.py compares the results of libraries."""

import contextlib
import os
import re
import shutil
import signal
import struct
import time

import pytest
from harness import descendants_of, eventually, process_field
from selection import CONDA

pytestmark = [pytest.mark.users("either"), pytest.mark.needs("host")]

CRASH = "import os; os.kill(os.getpid(), 11)"
SNAPSHOT_IMAGE = "/var/log/sandpit/checkpoint/python-1.image"
STATE = """
import asyncio, concurrent.futures, os, signal, sqlite3, threading
def fails():
    return 1 / 0
class Point:
    x = 3
numbers = (n * n for n in range(9)); next(numbers); next(numbers)
db = sqlite3.connect(':memory:'); db.execute('create table t as select 7')
pool = concurrent.futures.ThreadPoolExecutor(2); pool.submit(int).result()
queue = asyncio.Queue()
async def double():
    return 2 * await queue.get()
task = asyncio.create_task(double())
os.makedirs('sub'); os.chdir('sub'); os.umask(0o27)
caught = []; signal.signal(signal.SIGUSR1, lambda *_: caught.append(1));
"""
PROBE = """
queue.put_nowait(4); os.kill(os.getpid(), signal.SIGUSR1)
(next(numbers), Point.x, db.execute('select * from t').fetchall(), pool.submit(abs, -5).result(),
 await task, os.getcwd(), os.umask(0o27), caught, os.popen('echo hi').read())
"""
EXPECTED = "(4, 3, [(7,)], 5, 8, '/workspace/sub', 23, [1], 'hi\\n')"


@pytest.fixture(
    params=[None, *(pytest.param(name, marks=CONDA) for name in ("oldest-python", "."))],
    ids=["system", "oldest", "newest"],
)
def python(request):
    return request.param


def clone(server, snapshot="s", **arguments):
    created = server.call("create_sandbox", from_snapshot=snapshot, **arguments)
    assert created["variables"], created
    return created["sandbox_id"]


def named(server, **arguments):
    server.sandbox_id = server.call("create_sandbox", name="box", **arguments)["sandbox_id"]
    return server


def again(serve, *flags, **options):
    server = serve(*flags, **options)
    server.sandbox_id = "box"
    return server


def images_of(host):
    return list(host.state.glob("sandboxes/*/files/logs/**/*.image"))


def check_state(server, **where):
    assert server.value(PROBE, **where) == EXPECTED
    assert "return 1 / 0" in server.python("fails()", **where)["exception"]["traceback"]
    assert server.python(CRASH, **where)["state"] == "rolled_back"
    assert server.python("print(next(numbers))", **where)["stdout"] == "9\n"


# Snapshots


def test_a_new_sandbox_continues_from_the_snapshot(serve_with, python):
    server = named(serve_with(python))
    server.value(STATE)
    assert server.call("snapshot", name="s")["variables"]
    child = clone(server)
    server.call("snapshot", name="of-child", sandbox_id=child)
    check_state(server, sandbox_id=child)
    check_state(server, sandbox_id=clone(server, "of-child"))
    check_state(server)


def test_a_restored_stack_still_grows(server):
    named(server).value("import json, sys; sys.setrecursionlimit(99999)")
    server.call("snapshot", name="s")
    assert server.value("len(json.loads('[' * 900 + ']' * 900))", sandbox_id=clone(server)) == "1"


def test_any_snapshot_restores_its_variables(server):
    server.call("snapshot", name="blank")
    for name in ("a", "b"):
        server.value(f"x = '{name}'")
        server.call("snapshot", name=name)
    for name, value in (("a", "'a'"), ("b", "'b'"), ("blank", None), ("a", "'a'")):
        assert server.call("snapshot", action="restore", name=name)["state"] == "rolled_back"
        assert server.value("globals().get('x')") == value


def test_an_unchanged_interpreter_is_not_written_again(server):
    def save():
        server.call("snapshot", name="s")
        return server.output(f"stat -c '%i %y' {SNAPSHOT_IMAGE}")

    server.value("x = 1")
    first = save()
    assert save() == first
    server.value("x = 2")
    assert save() != first


def test_an_image_is_written_again_if_a_mapped_file_has_changed(server):
    named(server).value(LOAD_LIBRARY)
    server.call("snapshot", name="s")
    server.output("rm lib.so")
    server.call("snapshot", name="s")
    assert server.value("len(x)", sandbox_id=clone(server)) == "59994"


def test_a_save_says_what_it_holds(serve):
    server = named(serve("--disk-mb", 64))
    blank = server.call("snapshot", name="s")
    assert blank["variables"] and "Python" not in blank.text
    server.value("import numpy; m = numpy.memmap('/tmp/m', mode='w+', shape=1)")
    saved = server.call("snapshot", name="s")
    assert "with Python's variables" in saved.text and "has mapped /tmp/m" in saved.text

    server.value("large = b'x' * (60 << 20)")
    saved = server.call("snapshot", name="s")
    assert not saved["variables"] and "disk limit" in saved.text and "still rolls" in saved.text
    server.value("m[0] = 1")
    restored = server.call("snapshot", action="restore")
    assert restored["variables"] and "/tmp/m" not in restored.text


def test_new_sandboxes_say_what_did_not_come(server):
    named(server).value(
        "import concurrent.futures as c, os, tempfile; os.chdir(tempfile.mkdtemp())\n"
        "pool = c.ProcessPoolExecutor(1); pool.submit(int).result()"
    )
    server.call("snapshot", name="s")
    assert "(it is now /workspace)" in server.call("create_sandbox", from_snapshot="s").text
    forked = server.call("fork")
    assert "process pools" in forked.text and "working directory" not in forked.text
    again = server.call("fork", sandbox_id=forked["sandboxes"][0])
    assert again["variables"] and "process pools" not in again.text


def test_a_restore_that_needs_too_much_memory_blames_no_cell(server):
    named(server).value("import mmap; m = mmap.mmap(-1, 80 << 20); m.write(b'x' * len(m))")
    server.call("snapshot", name="s")
    created = server.call("create_sandbox", from_snapshot="s", memory_mb=64)
    if created["variables"]:
        pytest.skip("without a cgroup, the restore ends before the limit is checked")
    assert "limits_met" not in server.python("m", sandbox_id=created["sandbox_id"])


def test_a_death_while_saving_fails_the_save_at_once(server):
    server.value(
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event == 'ctypes.dlopen' and os._exit(1))"
    )
    assert not server.call("snapshot", name="s")["variables"]
    created = server.call("create_sandbox", from_snapshot="s")
    assert not created["variables"] and "could not be written" in created.text


def test_files_are_reopened_in_the_new_sandbox(server):
    named(server).value(
        "import mmap, sqlite3, tempfile\n"
        "log = open('log', 'w'); log.write('a'); log.flush()\n"
        "data = open('data', 'w+b'); data.write(b'12'); data.flush()\n"
        "view = mmap.mmap(data.fileno(), 2); gone = tempfile.TemporaryFile(buffering=0)\n"
        "db = sqlite3.connect('f.db'); db.execute('pragma journal_mode = wal')\n"
        "db.execute('create table t as select 1'); db.execute('insert into t values (2)');"
    )
    server.call("snapshot", name="s")
    created = server.call("create_sandbox", from_snapshot="s")
    assert "uncommitted changes" in created.text and "temporary or deleted files" in created.text
    assert "#" not in created.text
    child = {"sandbox_id": created["sandbox_id"]}
    server.value("log.write('b'); log.flush(); view[0] = ord('x')", **child)
    assert server.output("cat log data", **child) == "abx2"
    assert server.output("cat log data") == "a12"
    assert "closed" in server.python("db.commit()", **child)["exception"]["message"]
    assert server.python("gone.write(b'1')", **child)["exception"]["name"] == "OSError"
    rows = "sqlite3.connect('f.db').execute('select * from t').fetchall()"
    assert server.value(rows, **child) == "[(1,)]"
    assert server.value(f"db.commit(); {rows}") == "[(1,), (2,)]"


def test_an_unfinished_transaction_does_not_damage_its_database(server):
    named(server).value(
        "import sqlite3; db = sqlite3.connect('f.db'); db.execute('pragma cache_size = 5')\n"
        "db.execute('create table t (text)')\n"
        "db.executemany('insert into t values (?)', [['a' * 999]] * 999); db.commit()\n"
        "db.execute('update t set text = upper(text)');"
    )
    server.call("snapshot", name="s")
    check = (
        "new = sqlite3.connect('f.db'); new.execute('pragma integrity_check').fetchall(), "
        "new.execute('select distinct substr(text, 1, 1) from t').fetchall()"
    )
    assert server.value(check, sandbox_id=clone(server)) == "([('ok',)], [('a',)])"


def test_children_share_memory_and_save_only_their_changes(serve, host):
    server = named(serve())
    server.value("import os; data = bytearray(os.urandom(1 << 20)) * 160")
    server.call("snapshot", name="s")
    child = clone(server, name="child", memory_mb=128)
    own = "int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0])"
    assert int(server.value(f"data.count(0); data[9000] ^= 1; {own}", sandbox_id=child)) < 16384
    checksum = "import zlib; zlib.crc32(data)"
    expected = server.value(checksum, sandbox_id=child)
    server.close()
    image = host.state / f"sandboxes/{child}/files/logs/python-1.image"
    assert image.stat().st_blocks * 512 < 16 << 20
    assert serve().value(checksum, sandbox_id="child") == expected


def test_ids_of_the_old_sandbox_mean_nothing_in_the_new(server):
    named(server).value(
        "import ctypes, subprocess, threading\n"
        "sleeper = subprocess.Popen(['sleep', '300']); stop = threading.Event()\n"
        "old = [threading.Thread(target=stop.wait) for _ in range(20)]\n"
        "for each in old: each.start()"
    )
    server.call("snapshot", name="s")
    code = (
        "new = threading.Thread(target=int); new.start(); stop.set()\n"
        "for each in old: each.join()\n"
        "new.native_id > max(each.native_id for each in old), sleeper.wait()"
    )
    assert server.value(code, sandbox_id=clone(server)) == "(True, 255)"


# What a new sandbox does not inherit


@pytest.mark.parametrize("seeded", [False, True])
def test_each_child_has_its_own_entropy(server, seeded):
    draw = (
        "secrets.token_hex(), uuid.uuid4(), ssl.RAND_bytes(8).hex(), tempfile.mktemp(), "
        "db.execute('select random()').fetchone()[0], "
        "random.random(), numpy.random.random()"
    )
    named(server).value(
        f"import numpy.random, random, secrets, sqlite3, ssl, tempfile, uuid\n"
        f"db = sqlite3.connect(':memory:'); {draw}\n"
        "state = random.getstate(); random.seed(5); random.setstate(state)\n"
        f"if {seeded}: random.seed(1); numpy.random.seed(1)"
    )
    server.call("snapshot", name="s")
    draws = [server.value(draw, sandbox_id=clone(server)) for _ in range(2)] + [server.value(draw)]
    distinct = [len(set(each)) for each in zip(*(each.split(", ") for each in draws))]
    assert distinct == [3] * 5 + [1 if seeded else 3] * 2


@pytest.mark.parametrize("seeded", [pytest.param(each, marks=CONDA) for each in (False, True)])
def test_libraries_are_reseeded_or_named(serve_with, seeded):
    draw = "torch.rand(1).item(), polars.Series(range(10**6)).sample(2).sum()"
    server = named(serve_with("data-python"))
    server.value(
        f"import duckdb, polars, torch; {draw}\n"
        f"if {seeded}: torch.manual_seed(1); polars.set_random_seed(1)",
        wait_s=55,
        timeout_s=55,
    )
    forked = server.call("fork", count=2)
    assert "DuckDB's random()" in forked.text
    first, second = (server.value(draw, sandbox_id=each).split() for each in forked["sandboxes"])
    assert [a == b for a, b in zip(first, second)] == [seeded] * 2


@pytest.mark.parametrize("repeats", [1, 60, 400])
def test_an_image_has_no_value_that_the_sandbox_was_given(server, repeats):
    def secret(kind):
        return f"-{kind}-4711" * repeats

    named(server, env={"FIRST": secret("first"), "DELETED": secret("deleted")})
    server.value("import os; del os.environ['DELETED']; kept = 'x' + '-4712'")
    server.call("create_sandbox", name="box", env={"FIRST": secret("second")})
    server.value("y = 1", env={"KEY": secret("call"), "FIRST": secret("third")})
    shown = server.value("os.popen('echo $KEY').read(9)", env={"KEY": "harmless"})
    assert shown == "'harmless\\n'"
    server.call("snapshot", name="s")
    assert set(server.output(f"grep -aoE '[a-z]+-471[12]' {SNAPSHOT_IMAGE}").split()) == {"x-4712"}
    assert server.value("os.environ['FIRST']") == repr(secret("second"))


def test_a_child_has_its_own_environment(server):
    named(server, env={"TOKEN": "of-the-source-4711", "COPIED": "copy", "BOTH": "old"})
    server.value("import os; copy = os.environb[b'COPIED']; os.environ['MINE'] = '1'")
    server.value("del os.environ['PAGER']; len([each * 9 for each in os.environ.values()])")
    server.call("snapshot", name="s")
    assert server.output(f"grep -c MINE {SNAPSHOT_IMAGE}") != "0\n"
    assert server.bash(f"grep -c source-4711 {SNAPSHOT_IMAGE}")["stdout"] == "0\n"

    child = {"sandbox_id": clone(server, env={"BOTH": "new"})}
    names = "TOKEN", "COPIED", "PAGER", "BOTH", "MINE"
    assert server.value(f"copy, *map(os.getenv, {names})", **child) == (
        "(b'copy', None, None, None, 'new', '1')"
    )
    shown = server.python("os.system('env'); print(open('/proc/self/environ').read())", **child)
    assert shown["stdout"].count("BOTH=new") == 2 and "MINE=1" in shown["stdout"]
    assert "TOKEN" not in shown["stdout"]


@pytest.mark.parametrize("source_has_ca", [False, True])
def test_old_tls_clients_trust_a_later_servers_proxy(outside, source_has_ca):
    web = outside.web({"/": lambda handler, _: handler.reply(200, {}, b"hi")}, tls=True)
    host = web.at("api.test")
    with_secret = {"flags": ["--secret", f"TOKEN@{host}"], "env": {"TOKEN": "s3cret-value"}}
    server = outside.serve(host, **with_secret if source_has_ca else {})
    fetch = f"opener.open('https://{host}/').read(), session.get('https://{host}/').content"
    server.value(
        "from pip._vendor import requests; session = requests.Session()\n"
        "import ssl, urllib.request as u\n"
        "opener = u.build_opener(u.HTTPSHandler(context=ssl.create_default_context()))\n"
        "pinned = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)"
    )
    assert server.value(fetch) == "(b'hi', b'hi')"
    server.call("snapshot", name="s")
    server.close()

    server = outside.serve(host, **with_secret)
    server.sandbox_id = clone(server)
    assert server.value(fetch) == "(b'hi', b'hi')"
    assert server.value("pinned.get_ca_certs()") == "[]"


# Stops


@pytest.mark.parametrize("end", ["close", "kill"])
def test_variables_outlast_the_server(serve_with, python, end):
    server = named(serve_with(python))
    server.value(f"{STATE}\nlarge = b'x' * (64 << 20)")
    getattr(server, end)()
    server = serve_with(python)
    server.sandbox_id = "box"
    result = server.python("len(large) >> 20")
    assert (result["state"], result["result"], result["restarted"]) == ("kept", "64", True)
    assert "as are Python's" in result.text
    check_state(server)


@pytest.mark.parametrize("is_paused", [False, True])
def test_variables_wait_for_the_first_python_call(serve, is_paused):
    server = named(serve())
    server.value("x = 1")
    server.bash("v=1")
    if is_paused:
        server.call("pause")
    for _ in range(2):
        server.close()
        server = again(serve)
        result = server.bash("echo $v")
        assert (result["state"], result["stdout"]) == ("kept", "1\n")
        assert "as are Python's" in result.text
    server.call("snapshot", name="s")
    assert server.value("x") == server.value("x", sandbox_id=clone(server)) == "1"


def test_a_changed_file_is_never_read_as_the_old_one(serve):
    server = named(serve())
    server.output("for f in same edited swapped gone; do seq 9999 > $f; done")
    server.value(
        "import mmap, numpy, os; names = sorted(os.listdir())\n"
        "files = {name: open(name, 'rb', 0) for name in names}\n"
        "maps = {name: mmap.mmap(files[name].fileno(), 0, prot=1) for name in names}\n"
        "array = numpy.memmap('edited', mode='c'); array[0] = 7\n"
        "def works(read):\n"
        "    try: return bool(read(1))\n"
        "    except (OSError, ValueError): return False"
    )
    server.close()
    server = again(serve)
    server.output(
        "sed -i s/1/2/ edited; rm gone; tr 1 2 < swapped > new; touch -r swapped new; mv new swapped"
    )
    crashed = server.python("array.sum()")
    assert crashed["state"] == "rolled_back"
    assert "/workspace/edited, /workspace/gone, /workspace/swapped" in crashed.text
    working = server.value("[[n for n in names if works(of[n].read)] for of in (files, maps)]")
    assert working == "[['same'], ['same']]"
    assert "/workspace/" not in server.python(CRASH).text


def test_a_stop_reuses_the_image_of_a_snapshot(serve, host):
    server = named(serve())
    server.value("x = 1")
    server.call("snapshot", name="s")
    server.close()
    assert [image.stat().st_nlink for image in images_of(host)] == [2, 2]
    assert again(serve).value("x") == "1"


def test_a_guest_agent_that_is_slow_to_stop_among_others_still_saves(serve):
    server = named(serve())
    server.value("x = 1")
    server.call("fork", count=9)
    agents = [
        pid
        for pid in descendants_of(server.process.pid)
        if process_field(pid, "Name") == "sandpit-agent"
    ]
    assert len(agents) >= 10
    for pid in agents:  # as if they got no CPU
        os.kill(pid, signal.SIGSTOP)
    server.process.stdin.close()
    time.sleep(1.5)  # longer than a single sandbox gets
    for pid in agents:
        with contextlib.suppress(ProcessLookupError):  # a spare sandbox's
            os.kill(pid, signal.SIGCONT)
    server.close()
    assert again(serve).value("x") == "1"


def test_variables_outlast_an_idle_stop(serve):
    server = named(serve(), idle_timeout_s=1)
    server.value("x = 1")
    eventually(lambda: server.states()["box"] == "stopped", "the sandbox has stopped")
    result = server.python("x")
    assert (result["state"], result["result"]) == ("kept", "1")


def test_an_image_older_than_the_last_cell_is_not_used(serve):
    server = named(serve())
    server.value("x = 1")
    server.close()
    server = again(serve)
    assert server.python("x = 2; import time; time.sleep(300)", wait_s=0.2)["status"] == "running"
    server.kill()
    result = again(serve).python("'x' in dir()")
    assert (result["state"], result["result"]) == ("lost", "False")
    assert "variables and servers are gone" in result.text and "a cell was running" in result.text


def test_a_rollback_that_was_never_reported_is_not_saved(serve):
    server = named(serve())
    pid = server.value("import os; os.getpid()")
    server.python("x = 1")
    server.bash(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    server.close()
    assert again(serve).python("1")["state"] == "lost"


@pytest.mark.parametrize("how", ["no-standby", "kill", "unused", "reset"])
def test_no_image_is_left(serve, host, how):
    server = named(serve(*["--no-standby"] * (how == "no-standby")))
    if how != "unused":
        server.value("x = 1")
    if how in ("no-standby", "unused"):
        server.call("snapshot", name="s")
    if how == "kill":
        server.call("kill")
    server.close()
    if how == "reset":
        assert images_of(host)
        assert again(serve).value("'x' in dir()", reset=True) == "False"
    assert not images_of(host)


def test_an_image_stays_within_the_disk_limit(serve):
    server = named(serve("--disk-mb", 64))
    server.value("x = 1")
    server.call("snapshot", name="s")
    written = server.bash("head -c 62M /dev/zero > large; sleep 1.2; rm large")
    assert written["status"] == "ok" and "limits_met" not in written
    assert server.bash(f"test -e {SNAPSHOT_IMAGE}")["status"] == "error"
    server.value("large = b'x' * (80 << 20)")
    server.close()
    result = again(serve, "--disk-mb", 64).python("1")
    assert result["state"] == "lost" and "disk limit" in result.text


# Refusals


def flip(image, offset):
    contents = bytearray(image.read_bytes())
    contents[offset] ^= 1
    image.write_bytes(contents)


def change_header(image, offset):
    """Keeps the header's checksum right; see image_format.h."""
    flip(image, offset)
    contents = bytearray(image.read_bytes())
    checksum = 0xCBF29CE484222325
    for byte in contents[24:744]:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    struct.pack_into("Q", contents, 16, checksum)
    image.write_bytes(contents)


def change_library(image):
    library = image.parents[1] / "workspace/lib.so"
    library.write_bytes(library.read_bytes() + b"\0")


REFUSALS = {
    "memory": (lambda image: flip(image, image.read_bytes().index(b"needle" * 99)), "damaged"),
    "header": (lambda image: flip(image, 100), "damaged"),
    "tables": (lambda image: flip(image, -9), "damaged"),
    "truncated": (lambda image: image.write_bytes(image.read_bytes()[:200000]), "damaged"),
    "format": (lambda image: flip(image, 9), "another version of sandpit"),
    "cpu": (lambda image: change_header(image, 24), "CPU"),
    "kernel": (lambda image: change_header(image, 32), "kernel"),
    "sandpit": (lambda image: change_header(image, 40), "another version of sandpit"),
    "library": (change_library, "/workspace/lib.so, which it had loaded, has changed"),
}
LOAD_LIBRARY = (
    "import ctypes, shutil, zlib; x = b'needle' * 9999\n"
    "(path, *_) = (line.split()[-1] for line in open('/proc/self/maps') if 'libz.so' in line)\n"
    "library = ctypes.CDLL(shutil.copy(path, '/workspace/lib.so'))"
)


@pytest.mark.needs("host")
@pytest.mark.parametrize("case", REFUSALS)
def test_a_doubtful_image_is_refused(serve, host, case):
    damage, reason = REFUSALS[case]
    server = named(serve())
    server.value(LOAD_LIBRARY)
    server.close()
    damage(*images_of(host))
    result = again(serve).python("import os; 'x' in dir(), os.listdir()")
    assert (result["state"], result["result"]) == ("lost", "(False, ['lib.so'])")
    assert re.search(f"did not outlast the stop, as .*{reason}", result.text)


@pytest.mark.needs("host")
def test_a_snapshot_from_another_kernel_gives_only_its_files(serve):
    server = serve()
    server.value("x = open('file', 'w').write('kept')")
    server.call("snapshot", name="s")
    server.close()
    server = serve(wrapper=[shutil.which("setarch"), "--uname-2.6"])
    created = server.call("create_sandbox", from_snapshot="s")
    assert not created["variables"] and "the kernel has changed" in created.text
    assert server.value("'x' in dir(), open('file').read()", sandbox_id=created["sandbox_id"]) == (
        "(False, 'kept')"
    )


def test_an_upgraded_interpreter_is_refused(serve):
    server = named(serve())
    server.output("python3 -m venv --copies --without-pip .venv")
    server.value("x = 1")
    server.close()
    server = again(serve)
    server.output("printf x >> .venv/bin/python")
    result = server.python("'x' in dir()")
    assert (result["state"], result["result"]) == ("lost", "False")
    assert "/workspace/.venv/bin/python, which it had loaded, has changed" in result.text
