"""Python's variables survive a crash, and the standby process that saves them has no other
effect."""

import subprocess
from pathlib import Path

import pytest
from harness import eventually, marker
from selection import CONDA

pytestmark = pytest.mark.users("either")

CRASH = "import os; os.kill(os.getpid(), 11)"
# Code, arguments and expected status. The hog bounds itself, in case the limit is broken.
DEATHS = {
    "segfault": ("import ctypes; ctypes.string_at(0)", {}, "crashed"),
    "exit": ("import os; os._exit(5)", {}, "error"),
    "memory": (
        "import time\nhog = [b'x' * 2**20 for _ in range(1500)]; time.sleep(20)",
        {},
        "out_of_memory",
    ),
    "deaf loop": ("sum(range(10**15))", {"timeout_s": 0.5}, "timeout"),
}
COUNT_PYTHONS = "cat /proc/[0-9]*/comm 2>/dev/null | grep -c ^python || true"


@pytest.fixture(
    params=[None, *(pytest.param(name, marks=CONDA) for name in ("oldest-python", "."))],
    ids=["system", "oldest", "newest"],
)
def each_python(request, serve_with):
    return serve_with(request.param, "--memory-mb", 200)


def await_pythons(server, count):
    eventually(lambda: server.output(COUNT_PYTHONS) == f"{count}\n", f"{count} Pythons are left")


def crash(server):
    result = server.python(CRASH)
    assert (result["status"], result["state"]) == ("crashed", "rolled_back"), result
    return result.text


@pytest.mark.parametrize("death", DEATHS)
def test_variables_survive_each_kind_of_crash_twice(each_python, death):
    server, (code, arguments, status) = each_python, DEATHS[death]
    server.python("data = [1, 2]\ndef total(): return sum(data)")
    for cell in (1, 3):
        result = server.python(f"data.append(9); print('last words')\n{code}", **arguments)
        assert (result["status"], result["state"]) == (status, "rolled_back")
        assert (result["stdout"], result["rolled_back_to"]) == ("last words\n", cell)
        assert f"rolled back to the end of cell {cell} (`" in result.text
        after = server.python("total()")
        assert (after.text, after["state"]) == ("ok\n=> 3", "kept")
    await_pythons(server, 2)


@pytest.mark.core
def test_consecutive_crashes_roll_back_to_the_same_cell(server):
    server.python("x = 1")
    for _ in range(3):
        assert "cell 1 (`x = 1`). Files stay" in crash(server)
    assert "<cell 5>" in server.python("x / 0")["exception"]["traceback"]


def test_quick_cells_that_are_undone_are_counted(server):
    calls = [server.start("run_code", code=f"n = {n}") for n in range(1, 41)]
    last = server.start("run_code", code=CRASH)
    assert all(server.finish(call)["status"] == "ok" for call in calls)
    result = server.finish(last)
    assert server.value("n") == str(result["rolled_back_to"])
    assert ("finished after it" in result.text) == (result["rolled_back_to"] < 40)


def test_crash_between_calls_is_reported_by_the_next(server):
    pid = server.value("import os; x = 1; os.getpid()")
    server.python("pass")
    server.bash(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    result = server.python("x")
    assert (result["result"], result["state"]) == ("1", "rolled_back")
    assert "died before this call" in result.text
    assert server.python("x")["state"] == "kept"


def test_when_the_standby_is_gone_too_the_state_is_lost(server):
    server.python("x = 1")
    result = server.python("import os, time; os.kill(-1, 9); time.sleep(0.2); os._exit(1)")
    assert result["state"] == "lost" and "Variables were lost" in result.text
    assert server.value("'x' in dir()") == "False"


def test_a_standby_that_is_killed_is_replaced(server):
    pid = server.value("import os; x = 1; os.getpid()")
    server.python("pass")
    others = f"grep -l ^python /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3 | grep -vx {pid} || true"
    first = eventually(lambda: server.output(others).split(), "there is a standby")
    server.bash(f"kill -9 {' '.join(first)}")
    eventually(lambda: set(server.output(others).split()) - set(first), "there is another")
    crash(server)
    assert server.value("x") == "1"


def test_reset_and_the_setting_leave_no_standby(serve):
    server = serve()
    server.python("x = 1")
    server.python("y = 2")
    assert server.python(CRASH, reset=True)["state"] == "lost"
    await_pythons(server, 0)

    plain = serve("--no-standby")
    plain.python("import os; forks = []; os.register_at_fork(before=lambda: forks.append(1))")
    assert plain.value("import time; time.sleep(0.2)") is None and plain.value("forks") == "[]"


def test_crashed_cells_processes_end_and_earlier_ones_live(server):
    earlier, own = marker(), marker()
    server.python(f"import subprocess; child = subprocess.Popen(['sleep', '{earlier}'])")
    result = server.python(f"subprocess.Popen(['setsid', 'sleep', '{own}'])\n{CRASH}")
    assert "child processes" in result.text
    assert server.pids_with(earlier) and not server.pids_with(own)
    assert server.value("child.poll()") is None
    assert server.value("child.kill(); child.wait()") == "255"


# Cells, and the last one's value. A standby is made before each.
STANDBY_PROBES = {
    "a pipe ends": (
        "import subprocess as s; cat = s.Popen('cat', stdin=s.PIPE, stdout=s.PIPE)",
        "cat.communicate(b'hi', timeout=30)[0]",
        "b'hi'",
    ),
    "a port is freed": (
        "import socket; listener = socket.create_server(('127.0.0.1', 8000))",
        "listener.close(); socket.create_server(('127.0.0.1', 8000)).getsockname()[1]",
        "8000",
    ),
    "a lock is freed": (
        "import fcntl; held = open('lock', 'w'); fcntl.flock(held, fcntl.LOCK_EX)",
        "held.close(); fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB) or 'free'",
        "'free'",
    ),
    "a program can run": (
        "import os; f = open('true', 'wb'); f.write(open('/bin/true', 'rb').read())",
        "f.close(); os.chmod('true', 0o755); os.system('./true')",
        "0",
    ),
    "there is no child to wait for": (
        "import os",
        "try: os.wait()\nexcept ChildProcessError: none = True\nnone",
        "True",
    ),
    "random goes on": (
        "import random; random.seed(1); first = random.random()",
        "twin = random.Random(1); (first, random.random()) == (twin.random(), twin.random())",
        "True",
    ),
    "buffers are written once": (
        "log = open('log', 'a'); log.write('once')",
        "log.close()",
        "open('log').read()",
        "'once'",
    ),
    "no child is heard of": (
        "import signal; heard = []; signal.signal(signal.SIGCHLD, lambda *_: heard.append(1));",
        "pass",
        "heard",
        "[]",
    ),
    "a thread goes on": (
        "import threading, queue; q = queue.Queue(); t = threading.Thread(target=q.get); t.start()",
        "q.put(1); t.join(30); t.is_alive()",
        "False",
    ),
}


def test_the_standby_is_invisible(each_python):
    server = each_python
    for name, (*cells, expected) in STANDBY_PROBES.items():
        server.python(
            "import os; forks = []; os.register_at_fork(before=lambda: forks.append(1))", reset=True
        )
        results = [server.python(cell) for cell in cells]
        assert results[-1].get("result") == expected, (name, results)
        assert not any(each["stdout"] or each["stderr"] or "notes" in each for each in results)
        assert int(server.value("len(forks)")) >= len(cells), "else this shows nothing"


def test_a_thread_in_numpy_does_not_hang(server):
    server.python(
        "import numpy, threading\n"
        "matrix, rounds, stop = numpy.ones((300, 300)), [], threading.Event()\n"
        "def work():\n"
        "    while not stop.is_set(): rounds.append((matrix @ matrix).sum())\n"
        "thread = threading.Thread(target=work); thread.start()"
    )
    for name in "abcdef":
        server.python(f"{name} = 1")
    assert server.value("stop.set(); thread.join(30); thread.is_alive()") == "False"


def test_file_offsets_and_random_state_continue_after_rollback(each_python):
    server = each_python
    server.call("write_file", path="lines", content="a\nb\nc\n")
    server.python(
        "import random; random.seed(1); random.random()\n"
        "lines = open('lines', 'rb', buffering=0); lines.readline()\n"
        "flushed, unflushed = open('flushed', 'a'), open('unflushed', 'a')\n"
        "flushed.write('one '); unflushed.write('one ')"
    )
    assert (
        server.python(f"random.random(); lines.read(); flushed.flush()\n{CRASH}")["state"]
        == "rolled_back"
    )
    assert server.value("lines.readline(), random.random()") == "(b'b\\n', 0.8474337369372327)"
    server.value("for f in flushed, unflushed: f.write('two'); f.close()")
    assert server.output("cat flushed; echo; cat unflushed") == "one two\none two"


def test_stale_writer_does_not_damage_crashed_cells_output(server):
    server.python(
        "import zipfile; archive = zipfile.ZipFile('a.zip', 'w'); archive.writestr('a', '1')\n"
        "draft, untouched = open('draft', 'w'), open('untouched', 'w'); draft.write('draft')"
    )
    finish = "archive.writestr('b', '2' * 999); archive.close(); open('draft', 'w').write('final')"
    assert "changed since" in server.python(f"{finish}\n{CRASH}").text
    server.python("archive = draft = None; untouched.write('fine'); untouched.close()")
    assert server.output("cat draft untouched") == "finalfine"
    assert server.value("len(zipfile.ZipFile('a.zip').read('b'))") == "999"


def test_multiprocessing_objects_do_not_fail_silently(each_python):
    server = each_python
    server.python(
        "import multiprocessing as mp, time; queue = mp.Queue(); queue.put(0); queue.get()\n"
        "child = mp.Process(target=time.sleep, args=[300]); child.start()"
    )
    text = crash(server)
    assert "child processes" in text and "queues" in text
    assert server.python("queue.put(1)")["exception"]["name"] == "ValueError"
    assert (
        server.value("alive = child.is_alive(); child.kill(); child.join(); alive, child.exitcode")
        == "(True, 255)"
    )


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_sqlite_loses_no_commit(each_python, mode):
    server = each_python
    server.python(
        "import sqlite3\n"
        "disk, memory = sqlite3.connect('db'), sqlite3.connect(':memory:')\n"
        f"disk.execute('pragma journal_mode = {mode}')\n"
        "for c in disk, memory: c.executescript('create table t (n); insert into t values (1)')"
    )
    result = server.python(f"disk.executescript('insert into t values (2)')\n{CRASH}")
    assert "SQLite connections" in result.text
    assert server.python("disk.execute('select 1')")["exception"]["name"] == "ProgrammingError"
    assert server.value("memory.execute('select n from t').fetchall()") == "[(1,)]"
    server.value("disk = sqlite3.connect('db'); disk.executescript('insert into t values (3)')")
    assert server.output("sqlite3 db 'select n from t'") == "1\n2\n3\n"


def test_unrestored_objects_are_named_and_raise(each_python):
    server = each_python
    server.python(
        "import asyncio, fcntl, socket\n"
        "near, far = socket.socketpair()\n"
        "locked = open('lock', 'wb', buffering=0); fcntl.flock(locked, fcntl.LOCK_EX)\n"
        "task = asyncio.create_task(asyncio.sleep(300))"
    )
    text = crash(server)
    assert all(loss in text for loss in ("sockets", "were locked", "asyncio"))
    for code in ("await task", "near.send(b'x')", "locked.write(b'x')"):
        assert server.python(code, timeout_s=20)["status"] == "error", code
    assert server.value("await asyncio.sleep(0, 3)") == "3"


@pytest.mark.needs("host")
def test_a_child_between_vfork_and_exec_is_not_counted_as_a_copy(serve):
    server = serve("--memory-mb", 500)
    server.python("import numpy, os; array = numpy.ones(300 * 2**20 // 8); os.mkfifo('gate')")
    server.bash("(sleep 2; : >gate) &")
    held = "[(os.POSIX_SPAWN_OPEN, 9, 'gate', os.O_RDONLY, 0)]"
    spawn = f"os.posix_spawn('/bin/true', ['true'], {{}}, file_actions={held})"
    assert server.value(f"{spawn} and array[-1]") == "1.0"


def test_in_place_array_change_is_charged_to_the_standby(serve):
    server = serve("--memory-mb", 500)
    server.python("import numpy, time; array = numpy.ones(300 * 2**20 // 8)")
    gone = f"while __import__('subprocess').getoutput({COUNT_PYTHONS!r}) != '1': time.sleep(0.01)"
    assert (
        server.value(
            f"for part in numpy.split(array, 100): part += 1; time.sleep(0.02)\n{gone}\narray[-1]",
            timeout_s=50,
        )
        == "2.0"
    )
    hog = server.python(DEATHS["memory"][0])
    assert (hog["status"], hog["state"]) == ("out_of_memory", "rolled_back")
    assert "500 MB" in hog.text and "--memory-mb" in hog.text
    assert server.value("array[-1]") == "2.0"


def test_memory_limit_is_per_sandbox_and_names_its_victim(server):
    assert "--memory-mb" in server.refusal("limit", "create_sandbox", memory_mb=4096)
    made = server.call("create_sandbox", memory_mb=100)
    assert made["limits"]["memory_mb"]["value"] == 100
    hog = "python3 -c 'import time; hog = b\"x\" * {}; time.sleep({})'"
    assert server.bash(hog.format(50 * 2**20, 0.3))["status"] == "ok"
    result = server.bash(hog.format(300 * 2**20, 20))
    assert (result["status"], result["state"]) == ("out_of_memory", "kept")
    assert "was killed" in result.text and result["limits_met"] == ["memory_mb"]

    server.bash(f"(until [ -e go ]; do sleep 0.01; done; {hog.format(300 * 2**20, 20)}) 2>&- &")
    bystander = server.bash("touch go; wait")
    assert bystander["status"] == "ok" and "was killed" in bystander.text
    assert "killed" not in server.bash("true").text


def test_large_data_frame_survives_repeated_crashes(request, serve, endurance):
    if not (endurance or request.config.getoption("--tools")):
        pytest.skip("it needs much memory: run scripts/test --slow")
    server = serve("--memory-mb", 1024)
    server.python(
        "import numpy, pandas\nframe = pandas.DataFrame(numpy.random.rand(6_250_000, 10))"
    )
    assert int(server.value("frame.memory_usage().sum()")) >= 500e6
    total = server.value("frame[3].sum()")

    def footprint():
        await_pythons(server, 2)
        sizes = server.output("cat /proc/[0-9]*/smaps_rollup 2>/dev/null | grep ^Pss_Anon")
        return sum(map(int, sizes.split()[1::3])) / 1024, server.output(
            "ls -d /proc/[0-9]* | wc -l"
        )

    mib_before, processes = footprint()
    for code, arguments, status in DEATHS.values():
        for _ in range(20 if endurance else 2):
            result = server.python(f"frame.iloc[0, 3] = 9\n{code}", **arguments)
            assert (result["status"], result["state"]) == (status, "rolled_back")
            assert server.value("frame[3].sum()") == total
    eventually(lambda: footprint()[0] < mib_before + 40, "no memory is left behind")
    eventually(lambda: footprint()[1] <= processes, "no process is left behind")


def test_deleting_the_drivers_files_keeps_variables(server):
    server.python("import shutil, time; shutil.rmtree('/run/sandpit/python'); time.sleep(0.2)")
    server.call("snapshot")
    assert server.value("time.__name__") == "'time'"


# Interpreters that have threads

POOL_SOURCE = Path(__file__).with_name("thread_pool.c")
THREADS_GO_ON = "Threads go on from that point."
WAIT_UNTIL = """
import time
def wait_until(condition):
    while not condition(): time.sleep(0.01)
"""


def load_pool(server, openmp=None):
    server.call("write_file", path="/tmp/pool.c", content=POOL_SOURCE.read_text())
    compiling, linking = ("-fopenmp", f"-l{openmp}") if openmp else ("", "")
    server.output(
        f"cc -D_GNU_SOURCE -c -fPIC -O2 {compiling} /tmp/pool.c -o /tmp/pool.o && "
        f"cc -shared -pthread /tmp/pool.o {linking} -o /tmp/pool.so"
    )
    server.value(f"import ctypes; pool = ctypes.CDLL('/tmp/pool.so')\n{WAIT_UNTIL}")


def survives_rollbacks(server, probe, expected):
    """Alternates crashes and restores, so that revived threads are checkpointed too."""

    def check():
        result = server.python(probe, timeout_s=50, wait_s=50)
        assert (result.get("result"), result["state"]) == (expected, "kept"), result
        assert "Traceback" not in result["stderr"]

    check()
    texts = []
    for _ in range(2):
        server.call("snapshot", action="save")
        for _ in range(2):
            texts.append(crash(server))
            check()
            assert server.call("snapshot", action="restore")["state"] == "rolled_back"
            check()
    return texts


@pytest.mark.needs("linux")
def test_a_native_thread_pool_outlives_crashes_and_restores(each_python):
    server = each_python
    load_pool(server)
    server.value("pool.start_workers()")
    for text in survives_rollbacks(server, "pool.sum_of_squares(100)", "338350"):
        assert THREADS_GO_ON in text and "did not come back" not in text
    assert server.value("pool.stop_workers()") == "0"
    await_pythons(server, 3)  # with the snapshot's copy


def test_threads_that_are_computing_keep_their_registers_and_locks(server):
    load_pool(server)
    server.value("pool.start_busy_threads()")
    survives_rollbacks(server, "pool.count_busy_mistakes()", "0")


@pytest.mark.parametrize("runtime", ["gomp", ":libomp.so.5"], ids=["gnu", "llvm"])
def test_openmp_outlives_crashes_and_restores(server, runtime):
    if server.bash(f"cc -shared -l{runtime} -o /tmp/probe.so")["status"] != "ok":
        pytest.skip(f"this needs the OpenMP runtime {runtime}")
    load_pool(server, runtime)
    server.python("pool.omp_set_num_threads(3);")
    survives_rollbacks(server, "pool.openmp_sum(1000), pool.omp_get_max_threads()", "(499500, 3)")


@pytest.mark.needs("host")
def test_joblib_starts_new_workers(server):
    pytest.importorskip("joblib")
    server.python("from joblib import Parallel, delayed; import numpy; big = numpy.ones(10**6)")
    probe = "Parallel(n_jobs=2)(delayed(len)(big[n:]) for n in range(2))"
    for text in survives_rollbacks(server, probe, "[1000000, 999999]"):
        assert "joblib's worker processes" in text and "keep running" not in text
        assert "resource_tracker" not in text and "still held" not in text


@pytest.mark.core
def test_python_threads_outlive_crashes_and_restores(each_python):
    server = each_python
    server.python(
        "import concurrent.futures as futures, multiprocessing.pool, sqlite3, threading\n"
        "executor, pool = futures.ThreadPoolExecutor(2), multiprocessing.pool.ThreadPool(2)\n"
        "go = threading.Event(); pending = executor.submit(go.wait)\n"
        "lock, rounds = threading.Lock(), [0]\n"
        "def work():\n"
        "    database = sqlite3.connect(':memory:')\n"
        "    while True:\n"
        "        with lock: rounds[0] += database.execute('select 1').fetchone()[0]\n"
        "        time.sleep(0.001)\n"
        f"{WAIT_UNTIL}threading.Thread(target=work).start()"
    )
    probe = (
        "with lock: seen = rounds[0]\n"
        "wait_until(lambda: rounds[0] > seen)\n"
        "executor.submit(abs, -2).result(), pool.map(abs, [-3]), pending.done()"
    )
    survives_rollbacks(server, probe, "(2, [3], False)")
    assert server.value("go.set(); pending.result()") == "True"


@pytest.mark.needs("linux")
def test_event_loops_and_servers_in_threads_keep_running(each_python):
    server = each_python
    server.python(
        "import asyncio, http.server, threading, urllib.request\n"
        "loop = asyncio.new_event_loop(); threading.Thread(target=loop.run_forever).start()\n"
        "async def tick():\n"
        "    while True: await asyncio.sleep(0.001)\n"
        "far = asyncio.run_coroutine_threadsafe(tick(), loop); near = asyncio.create_task(tick())\n"
        "web = http.server.HTTPServer(('127.0.0.1', 8000), http.server.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=web.serve_forever).start()"
    )
    probe = (
        "asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, 1), loop).result(), "
        "await asyncio.sleep(0.01, 2), far.done() or near.done(), "
        "urllib.request.urlopen('http://127.0.0.1:8000').read()[:2]"
    )
    for text in survives_rollbacks(server, probe, "(1, 2, False, b'<!')"):
        assert "listening" not in text and "asyncio tasks" not in text


IDLE_THREAD = "import threading; threading.Thread(target=threading.Event().wait).start()\n"


def test_with_threads_inner_pipes_keep_their_data_and_files_their_offsets(server):
    server.call("write_file", path="lines", content="a\nb\nc\n")
    server.python(
        f"{IDLE_THREAD}import os, socket\n"
        "reader, writer = os.pipe(); twin = os.dup(writer); os.write(writer, b'one ')\n"
        "near, far = socket.socketpair(); near.send(b'two')\n"
        "lines = open('lines', 'rb', buffering=0); lines.readline()\n"
        "log = open('log', 'a'); log.write('once')"
    )
    server.call("snapshot", action="save")
    use = (
        "os.write(twin, b'more'); log.close()\n"
        "os.read(reader, 99), far.recv(99), lines.read(), open('log').read()"
    )
    expected = "(b'one more', b'two', b'b\\nc\\n', 'once')"
    assert "did not come back" not in server.python(f"{use}\n{CRASH}").text
    assert server.value(use) == expected
    server.call("snapshot", action="restore")
    assert server.value(use) == expected


@pytest.mark.needs("linux")
def test_with_threads_unrestored_objects_are_named_and_raise(each_python):
    server = each_python
    server.python(
        "import concurrent.futures as futures, fcntl, multiprocessing, subprocess, time\n"
        "pool, processes = multiprocessing.Pool(1), futures.ProcessPoolExecutor(1)\n"
        "pending, mapping = processes.submit(time.sleep, 300), pool.map_async(time.sleep, [300])\n"
        "items = pool.imap(time.sleep, [300])\n"
        "thread_pool = multiprocessing.pool.ThreadPool(1)\n"
        "near, far = multiprocessing.Pipe()\n"
        "multiprocessing.Process(target=far.recv).start()\n"
        "child = subprocess.Popen(['sleep', '300'], stdout=subprocess.PIPE)\n"
        "threads = futures.ThreadPoolExecutor(3)\n"
        "reading, waiting = threads.submit(child.stdout.read), threads.submit(child.wait)\n"
        "locked = open('lock', 'wb', buffering=0); fcntl.flock(locked, fcntl.LOCK_EX)\n"
        "time.sleep(0.2)"
    )
    text = crash(server)
    for loss in ("worker pools", "process pools", "child processes", "pipes", "were locked"):
        assert loss in text
    uses = ("pool.map(abs, [1])", "mapping.get()", "processes.submit(abs, 1)", "pending.result()")
    for code in (*uses, "list(items)", "near.recv()", "reading.result()", "locked.write(b'x')"):
        result = server.python(code, timeout_s=20)
        assert result["status"] == "error" and "in thread" not in result["stderr"], code
    assert server.value("child.kill(); waiting.result()") == "255"
    assert server.value("[thread_pool.apply(abs, [-n]) for n in (1, 2)]") == "[1, 2]"
    assert server.value("multiprocessing.Pool(1).map(abs, [-4])") == "[4]"


def test_with_threads_multiprocessing_locks_are_rolled_back(server):
    server.python(
        f"{IDLE_THREAD}from multiprocessing import Lock\n"
        "free, held = Lock(), Lock(); held.acquire()"
    )
    server.python(f"free.acquire(); held.release()\n{CRASH}")
    assert server.value("free.acquire(False), held.acquire(False)") == "(True, False)"


def test_another_threads_sqlite_connection_is_closed_only_if_it_is_to_a_file(server):
    server.python(
        "import concurrent.futures as futures, sqlite3; thread = futures.ThreadPoolExecutor(1)\n"
        "def there(function, *arguments): return thread.submit(function, *arguments).result()\n"
        "disk, memory = there(sqlite3.connect, 'db'), there(sqlite3.connect, ':memory:')\n"
        "there(disk.executescript, 'pragma journal_mode = wal; create table t (n)')"
    )
    result = server.python(f"there(disk.executescript, 'insert into t values (1)')\n{CRASH}")
    assert "SQLite connections" in result.text
    assert "closed" in server.python("there(disk.execute, 'select 1')")["exception"]["message"]
    server.value("there(memory.execute, 'select 1');")
    server.value("sqlite3.connect('db').executescript('insert into t values (2)');")
    assert server.output("sqlite3 db 'select n from t'") == "1\n2\n"


@pytest.mark.needs("linux")
def test_checkpoints_neither_interrupt_nor_prolong_blocking_calls(server):
    load_pool(server)
    server.value("pool.start_sleepers()")
    standbys = set()

    def sleepers_have_woken():
        server.value("time.sleep(0.06)")  # enough work to be worth a checkpoint
        standbys.update(server.bash("grep -ls ^python /proc/[0-9]*/comm")["stdout"].split())
        return server.value("pool.count_woken_sleepers()") == "3"

    eventually(sleepers_have_woken, "each sleep has ended, though checkpoints came more often")
    assert server.value("pool.count_interruptions()") == "0"
    assert len(standbys) > 2, "else this shows nothing"


@pytest.mark.needs("linux")
def test_a_blocked_write_is_not_cut_short(server):
    server.python(
        "import concurrent.futures as futures, os, time; reader, writer = os.pipe()\n"
        "threads = futures.ThreadPoolExecutor()\n"
        "written = threads.submit(os.write, writer, bytes(2**20))\n"
        "os.read(reader, 1); time.sleep(0.2)"
    )
    server.python("time.sleep(0.2)")
    assert server.value("len(open(reader, 'rb').read(2**20 - 1)), written.result()") == str(
        (2**20 - 1, 2**20)
    )
    assert THREADS_GO_ON in crash(server)


# Code that takes away what reviving threads needs.
UNREVIVABLE = {
    "a thread blocks every signal": "pool.start_unparkable_thread()",
    "another libc": "import os; os.confstr = lambda name: None",
    "no ctypes": "import sys; sys.modules['ctypes'] = None",
    "the library does not load": (
        "open('/run/sandpit/python/native/standby.so', 'r+b').write(b'not ELF')"
    ),
}


@pytest.mark.parametrize("obstacle", UNREVIVABLE)
def test_unreliable_checkpoint_is_not_used(server, obstacle):
    load_pool(server)
    crash(server)
    server.value(f"{UNREVIVABLE[obstacle]}; pool.start_workers()")
    assert "could not be copied" in server.call("snapshot", action="save").text
    assert server.value("pool.sum_of_squares(3)") == "14"
    result = server.python(CRASH)
    assert (result["status"], result["state"]) == ("crashed", "lost")
    assert server.value("'pool' in dir()") == "False"


def test_thread_library_loads_from_a_noexec_directory(server):
    server.python(
        f"{IDLE_THREAD}import ctypes; load, paths = ctypes.PyDLL, []\n"
        "def refuse(path):\n"
        "    paths.append(path)\n"
        "    if path.startswith('/run'): raise OSError('failed to map segment')\n"
        "    return load(path)\n"
        "ctypes.PyDLL = refuse"
    )
    assert THREADS_GO_ON in crash(server)
    assert server.value("len(paths)") == "2"


def test_a_thread_that_keeps_crashing_is_not_revived_for_ever(server):
    server.python(
        f"import os, threading\n{WAIT_UNTIL}"
        "def fail(): wait_until(lambda: os.path.exists('go')); os.abort()\n"
        "threading.Thread(target=fail).start()"
    )
    server.python("pass")
    server.bash("touch go")
    await_pythons(server, 0)
    assert server.python("1")["state"] == "lost"


def test_thread_library_needs_no_particular_libc(build):
    library = build / "src/guest/drivers/python/native/standby.so"
    listing = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", library], text=True)
    assert "standby_fork" in listing and "NEEDED" not in listing and "GLIBC" not in listing
    imported = {line.split()[-1] for line in listing.splitlines() if " UND " in line} - {"UND"}
    assert all(name.startswith(("mem", "str", "stp", "bcmp")) for name in imported), imported


# What to set up, a probe, and its value.
LIBRARIES = {
    "polars": (
        "import polars as pl; frame = pl.DataFrame({'n': range(10**6)}); frame.write_parquet('f')",
        "pl.scan_parquet('f').group_by(pl.col('n') % 7).len().sort('n').collect()['len'].sum(), "
        "frame.sort('n', descending=True)['n'][0]",
        "(1000000, 999999)",
    ),
    "scikit-learn": (
        "import numpy; from sklearn.cluster import KMeans\n"
        "points = numpy.repeat(numpy.eye(3), 5000, axis=0)",
        "numpy.bincount(KMeans(3, n_init=2).fit(points).labels_).tolist()",
        "[5000, 5000, 5000]",
    ),
    "duckdb": (
        "import duckdb; duckdb.sql('create table t as select range n from range(1000000)');",
        "duckdb.sql('select count(distinct n) from t').fetchone()",
        "(1000000,)",
    ),
    "pyarrow": (
        "import pyarrow as pa, pyarrow.parquet as pq\n"
        "pq.write_table(pa.table({'n': range(10**6)}), 'f', row_group_size=10**5)",
        "pq.read_table('f').group_by('n').aggregate([]).num_rows",
        "1000000",
    ),
}


@pytest.mark.parametrize("library", [pytest.param(name, marks=CONDA) for name in LIBRARIES])
def test_data_libraries_outlive_crashes_and_restores(serve_with, library):
    server, (setup, probe, expected) = serve_with("data-python"), LIBRARIES[library]
    server.value(setup, wait_s=50)
    survives_rollbacks(server, probe, expected)


# Native libraries that keep state about a file

DUCKDB_TABLE = "create table t (n int); insert into t values (1); checkpoint"
DUCKDB_ROWS = "con.sql('from t order by n').fetchall()"
NATIVE_LOCK = (
    "import ctypes, os; x = 1; fd = os.open('data', os.O_RDWR | os.O_CREAT); os.write(fd, b'1')\n"
    "ctypes.CDLL(None).flock(fd, 2);"
)


@pytest.mark.parametrize("later", ["select 1", "checkpoint"])
@pytest.mark.parametrize(
    "earlier", ["select 1", "insert into t values (0); delete from t where n = 0"]
)
@pytest.mark.slow
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_duckdb_loses_no_commit(serve_with, earlier, later):
    server = serve_with("data-python")
    server.value(
        "import duckdb; memory = duckdb.connect(); memory.sql('create table m as select 7')\n"
        f"old = {{'db': (duckdb.connect('f.db'),)}}; old['db'][0].execute('{DUCKDB_TABLE}; {earlier}');"
    )
    result = server.python(f"old['db'][0].execute('insert into t values (2); {later}')\n{CRASH}")
    assert (
        result["state"] == "rolled_back" and "DuckDB connections to /workspace/f.db" in result.text
    )
    assert "closed" in server.python("old['db'][0].sql('from t')")["exception"]["message"]
    server.value("con = duckdb.connect('f.db'); con.sql('insert into t values (3)'); con.close()")
    assert server.value(f"con = duckdb.connect('f.db'); {DUCKDB_ROWS}") == "[(1,), (2,), (3,)]"
    assert server.value("memory.sql('from m').fetchall()") == "[(7,)]"


@pytest.mark.slow
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_an_in_memory_duckdb_detaches_its_files(serve_with):
    server, attach = serve_with("data-python"), "duckdb.sql(\"attach 'f.db'\")"
    server.value(
        f"import duckdb; {attach}; duckdb.sql('create table m as select 7; create table f.t (n int)')"
    )
    server.python(f"duckdb.sql('insert into f.t values (1)')\n{CRASH}")
    assert server.value(f"{attach}; duckdb.sql('from m, f.t').fetchall()") == "[(7, 1)]"


@pytest.mark.parametrize("later", ["select 1", "checkpoint"])
@pytest.mark.parametrize("with_variables", [False, True])
@pytest.mark.slow
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_duckdb_has_the_restored_rows(serve_with, with_variables, later):
    server = serve_with("data-python")
    server.value(
        "import duckdb; old = duckdb.connect('f.db')\n"
        f"old.execute('{DUCKDB_TABLE}; insert into t values (2)');"
    )
    server.call("snapshot", name="s")
    server.value(f"old.execute('insert into t values (9); {later}; begin; delete from t');")
    if not with_variables:
        server.call("snapshot", name="later")
    assert server.call("snapshot", action="restore", name="s")["stopped"] == []
    assert "closed" in server.python("old.commit()")["exception"]["message"]
    server.value("con = duckdb.connect('f.db'); con.sql('insert into t values (3)'); con.close()")
    assert server.value(f"con = duckdb.connect('f.db'); {DUCKDB_ROWS}") == "[(1,), (2,), (3,)]"


@pytest.mark.slow
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_a_duckdb_query_ends_with_its_cell(serve_with):
    server = serve_with("data-python")
    server.value("import duckdb; con = duckdb.connect(config={'threads': 8})")
    for _ in range(5):
        query = "con.sql('select sum(hash(n)) from range(1000000000000) r(n)').fetchall()"
        assert server.python(query, timeout_s=0.5)["status"] == "timeout"
        assert server.python("con.sql('select 1').fetchall()", timeout_s=20)["result"] == "[(1,)]"


@pytest.mark.parametrize("threads", ["", IDLE_THREAD], ids=["plain", "threads"])
def test_a_native_librarys_lock_loses_the_state(server, threads):
    server.value(f"{threads}{NATIVE_LOCK}")
    result = server.python(CRASH)
    assert result["state"] == "lost"
    assert threads or "/workspace/data" in result.text


@pytest.mark.needs("linux")
def test_a_restore_ends_a_native_library_whose_file_it_replaces(server):
    server.value(NATIVE_LOCK)
    assert not server.call("snapshot", name="s")["variables"]
    server.value("os.write(fd, b'2')")
    assert server.call("snapshot", action="restore", name="s")["state"] == "lost"


def test_a_multiprocessing_lock_that_stays_held_is_reported(server):
    server.value("import multiprocessing; lock = multiprocessing.Lock()")
    assert "still held" not in crash(server)
    assert "still held" in server.python(f"lock.acquire()\n{CRASH}").text


def test_a_long_line_without_spaces_still_labels_its_cell(server):
    server.value(f"size=len('a;{'b' * 80}')")
    assert "cell 1 (`size=len(…`)" in crash(server)
