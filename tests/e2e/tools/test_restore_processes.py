"""What a restore does to the processes and interpreters that are using the files."""

import shutil
from pathlib import Path

import pytest
from harness import (
    children_of,
    descendants_of,
    eventually,
    interpreters_are_stopped,
    marker,
    process_field,
)

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def save(server, with_variables=False):
    """A snapshot lacks Python's variables if a cell is running."""
    if with_variables:
        server.call("snapshot", name="s")
        return
    wait = "import os, time; print('up')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.005)"
    cell = server.python(f"{wait}\nos.remove('/tmp/go')", until="up")
    assert server.call("snapshot", name="s")["variables"] is False
    server.call("write_file", path="/tmp/go", content="")
    assert server.wait(cell)["status"] == "ok"


def restore(server):
    return server.call("snapshot", action="restore", name="s")


def commands(processes):
    return sorted(each["command"] for each in processes)


def daemons(server):
    (sandbox,) = server.call("list_sandboxes")["sandboxes"]
    return sandbox["daemons"]


def await_command(server, word):
    eventually(lambda: server.pids_with(word), "the program has started")


@pytest.mark.core
@pytest.mark.parametrize(
    "change", ["echo later >>f", "cp f g; mv g f; chmod 600 f", "rm f; touch f"]
)
def test_a_process_with_a_replaced_file_is_stopped_with_its_job(server, change):
    holder, sibling, bystander = marker(), marker(), marker()
    server.output("echo saved >f")
    save(server)
    server.output(change)
    server.output(f"setsid sleep {holder} <f & sleep {sibling} &")
    server.output(f"sleep {bystander} &")
    for word in (holder, sibling, bystander):
        await_command(server, word)
    server.output("while grep -qsx setsid /proc/[0-9]*/comm; do sleep 0.01; done")

    restored = restore(server)
    assert commands(restored["stopped"]) == sorted([f"sleep {holder}", f"sleep {sibling}"])
    assert all(set(each) == {"pid", "command"} for each in restored["stopped"])
    assert holder in restored.text and bystander not in restored.text
    assert not server.pids_with(holder) and not server.pids_with(sibling)
    assert server.pids_with(bystander) and server.output("cat f") == "saved\n"


def test_commands_are_masked(server):
    save(server)
    server.output("bash -c 'sleep 300; :' https://me:hunter2hunter2@example.test/ >f &")
    eventually(lambda: "example.test" in str(daemons(server)), "it has started")
    for result in (server.call("list_sandboxes"), restore(server)):
        assert "example.test" in result.text and "hunter2" not in f"{result.text}{dict(result)}"


def test_stopped_job_says_why_and_cannot_write(server):
    save(server)
    code = "trap 'echo late >state' EXIT INT TERM; exec 3>>log; echo up; sleep 300"
    background = server.bash(code, background=True, until="up")
    cell = server.bash("(echo up; exec sleep 300) 3>>log; touch went_on", until="up")
    restore(server)
    for job in (background, cell):
        ended = server.wait(job)
        assert ended["status"] == "killed" and "A restore ended it" in ended.text
    assert server.output("ls") == ""


@pytest.mark.parametrize("use", ["<d/f", "; cd d"], ids=["file", "working_directory"])
def test_process_is_stopped_if_its_deleted_file_is_restored(server, use):
    server.output("mkdir d; touch d/f")
    save(server)
    job = server.bash(f"exec {use}; echo up; sleep 300", background=True, until="up")
    other = server.bash("exec 3>temp; rm temp; echo up; sleep 300", background=True, until="up")
    server.output("rm -r d")
    assert restore(server)["stopped"] and server.wait(job)["status"] == "killed"
    assert server.wait(other, wait_s=0)["status"] == "running"


@pytest.mark.needs("linux")
def test_processes_that_have_lost_their_tag_are_stopped_together(server):
    """su resets the rlimit that carries the tag."""
    holder, sibling = marker(), marker()
    save(server)
    server.output(
        f"setsid -f bash -c 'ulimit -Sx unlimited; sleep {holder} >f & sleep {sibling}; :'"
    )
    for word in (holder, sibling):
        await_command(server, word)
    (daemon,) = daemons(server)
    assert "process_id" not in daemon
    assert len(restore(server)["stopped"]) == 3 and not server.pids_with(sibling)


@pytest.mark.needs("host")
def test_process_that_maps_a_replaced_program_is_stopped(server):
    word = marker()
    save(server)
    server.output(f"cp /bin/sleep ~/program; ~/program {word} &")
    await_command(server, word)
    assert commands(restore(server)["stopped"]) == [f"/home/sandpit/program {word}"]


@pytest.mark.needs("host")
def test_process_with_unchanged_files_keeps_running(server):
    """It also keeps the names that the snapshot has for them, and only those."""
    server.output("mkdir -p a/b c; echo saved >a/b/log; cp /bin/bash a/sh; ln a/sh c/twin")
    server.output("touch -d 2020-01-01 a/b/log a/b c a")
    describe = "find . -mindepth 1 -printf '%p %m %n %T@\\n' | sort"
    described = server.output(describe)
    save(server)
    server.output("touch a/b/log a/b/junk; ln a/sh a/extra; rm c/twin")
    code = "a/sh -c 'exec 3>>a/b/log; echo up; read; echo appended >&3'"
    job = server.bash(code, background=True, until="up")
    for _ in range(2):
        assert restore(server)["stopped"] == []
        eventually(lambda: server.output(describe) == described, "the old links are gone")
    assert server.wait(job, stdin="\n")["status"] == "ok"
    assert server.output("cat a/b/log") == "saved\nappended\n"


@pytest.mark.needs("linux")
def test_a_listening_socket_stays_or_its_server_is_stopped(server):
    listen = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('PATH'); s.listen()"
    server.output("mkdir run")
    save(server)
    server.output("mkdir later")
    kept, lost = (
        server.python(
            listen.replace("PATH", path) + "; print('up'); time.sleep(300)",
            background=True,
            until="up",
        )
        for path in ("run/socket", "/workspace/later/socket")
    )
    assert len(restore(server)["stopped"]) == 1
    assert server.wait(lost)["status"] == "killed"
    assert server.wait(kept, wait_s=0)["status"] == "running"
    server.value("import socket; socket.socket(socket.AF_UNIX).connect('run/socket')")


@pytest.mark.needs("mounts")
def test_a_file_in_a_host_directory_is_not_replaced(host, serve):
    share = host.home / "share"
    share.mkdir()
    server = serve("--share", f"{host.own(share)}:rw")
    mount = {"host_path": str(share), "path": "/workspace/host", "writable": True}
    server.call("create_sandbox", mounts=[mount])
    save(server)
    server.bash("exec 3>>host/log; echo up; sleep 300", background=True, until="up")
    assert restore(server)["stopped"] == []


@pytest.mark.parametrize(
    "hold",
    ["exec 3<>db/index", "cd db; echo $$ >server.pid"],
    ids=["open_for_update", "pid_file"],
)
def test_a_database_is_stopped_if_any_file_of_its_directory_changed(server, hold):
    server.output("mkdir db; echo saved | tee db/index >db/table")
    job = server.bash(f"{hold}; echo up; sleep 300", background=True, until="up")
    save(server)
    server.output("echo later >elsewhere")
    assert restore(server)["stopped"] == []
    server.output("echo later >db/table")
    assert restore(server)["stopped"] and server.wait(job)["status"] == "killed"


def test_redis_is_stopped_if_its_dump_changed(server):
    word = marker()
    server.output(f"cp /bin/sleep ~/redis-server; echo saved >dump.rdb; ~/redis-server {word} &")
    await_command(server, word)
    server.call("snapshot", name="s")
    server.output("echo later >other")
    assert restore(server)["stopped"] == []
    server.output("echo later >dump.rdb")
    assert commands(restore(server)["stopped"]) == [f"/home/sandpit/redis-server {word}"]


def test_a_process_that_hides_its_descriptors_is_stopped(server):
    save(server)
    code = "import ctypes, time; f = open('f', 'w'); ctypes.CDLL(None).prctl(4, 0); print('up')"
    job = server.python(f"{code}; time.sleep(300)", background=True, until="up")
    assert restore(server)["stopped"] and server.wait(job)["status"] == "killed"


@pytest.mark.needs("host")
@pytest.mark.skipif(not POSTGRES, reason="this needs Debian's package postgresql")
def test_postgresql_rows_are_restored(host, server):
    user = ""
    if host.uid == 0:  # it refuses to run as root
        user = "setpriv --reuid 1 --regid 1 --clear-groups"
        server.output("chmod 755 ~; install -d -o 1 -g 1 ~/data")
    server.output(
        f'pg() {{ {user} {POSTGRES}/$1 "${{@:2}}"; }}\n'
        'sql() { pg psql -h /tmp -U me -qAtc "$1" postgres; }\n'
        "start() { pg pg_ctl -D ~/data -l /tmp/log -o '-k /tmp -c autovacuum=off' -sw start; }\n"
        "cd /tmp; pg initdb -U me --no-sync ~/data >/dev/null"
    )
    server.output("start; sql 'create table t as select generate_series(1, 100)'")
    (daemon,) = daemons(server)
    assert "postgres" in daemon["command"]
    save(server)
    assert server.output("sql 'delete from t'; sql 'select count(*) from t'") == "0\n"

    stopped = restore(server)["stopped"]
    assert daemon["pid"] in [each["pid"] for each in stopped] and len(stopped) > 1
    assert daemons(server) == []
    assert server.output("start; sql 'select count(*) from t'") == "100\n"


@pytest.mark.parametrize("with_variables", [False, True])
@pytest.mark.core
def test_pythons_log_handlers_follow_the_new_file(server, with_variables):
    modes = "aw" if "linux" in server.backend.traits else "a"  # gVisor does not show offsets
    server.python(
        "import logging; log = logging.getLogger()\n"
        f"for mode in '{modes}': log.addHandler(logging.FileHandler(mode, mode))\n"
        "log.warning('saved')"
    )
    save(server, with_variables)
    for _ in range(2):
        server.python("log.warning('undone')")
        restored = restore(server)
        assert restored["state"] == ("rolled_back" if with_variables else "kept")
        assert restored["stopped"] == []
        assert server.python("log.warning('after')")["stderr"] == ""
        for mode in modes:
            assert server.output(f"cat {mode}") == "saved\nafter\n"


def test_a_log_that_was_deleted_is_followed_when_it_comes_back(server):
    server.python("log = open('log', 'a', buffering=1); log.write('saved\\n')")
    save(server)
    server.output("rm log")
    restore(server)
    server.value("log.write('after\\n')")
    assert server.output("cat log") == "saved\nafter\n"


def test_a_crash_after_a_restore_does_not_bring_the_old_file_back(server):
    server.python("log = open('log', 'a', buffering=1); log.write('saved\\n')")
    save(server)
    server.python("log.write('undone\\n')")
    count = "cat /proc/[0-9]*/comm 2>&- | grep -c ^python"
    eventually(lambda: server.output(count) == "2\n", "there is a standby")
    restore(server)
    assert server.python("import os; os._exit(1)")["state"] == "rolled_back"
    server.value("log.write('after\\n')")
    assert server.output("cat log") == "saved\nafter\n"


def test_other_python_file_handles_raise(server):
    server.output("echo saved | tee changed >same")
    save(server)
    server.python(
        "import os; open('changed', 'w').write('later\\n' * 3)\n"
        "text, binary, same = open('changed'), open('changed', 'rb'), open('same')\n"
        "text.readline(); binary.readline()\n"
        "update, gone, raw = open('changed', 'r+'), open('gone', 'a'), os.open('changed', 0)"
    )
    restored = restore(server)
    assert restored["stopped"] == [] and "/workspace/changed" in restored.text
    uses = ("text.readline()", "binary.readline()", "update.write('x')", "gone.write('x')")
    for use in (*uses, "os.read(raw, 1)"):
        assert server.python(use)["exception"]["name"] in ("ValueError", "OSError"), use
    assert server.value("same.read(), open('changed').read()") == "('saved\\n', 'saved\\n')"


@pytest.mark.parametrize("with_variables", [False, True])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_pythons_sqlite_connections_are_closed_and_harm_nothing(server, journal, with_variables):
    server.value(
        "import sqlite3; memory = sqlite3.connect(':memory:'); db = sqlite3.connect('db')\n"
        f"db.executescript('pragma journal_mode = {journal}; create table t(x); insert into t values (1)');"
    )
    save(server, with_variables)
    server.value(
        "db.execute('delete from t'); db.commit(); db.execute('insert into t values (2)');"
    )
    assert restore(server)["stopped"] == []
    assert server.python("db.commit()")["exception"]["name"] == "ProgrammingError"
    assert server.value("memory.execute('select 1').fetchall()") == "[(1,)]"
    query = "select x from t union all select * from pragma_integrity_check"
    assert server.value(f"sqlite3.connect('db').execute('{query}').fetchall()") == "[(1,), ('ok',)]"


@pytest.mark.parametrize("with_variables", [False, True])
def test_pythons_mappings_follow_the_new_file(server, with_variables):
    server.output("printf saved >f")
    server.value("import mmap\nwith open('f', 'r+b') as file: view = mmap.mmap(file.fileno(), 0)")
    save(server, with_variables)
    for _ in range(2):
        server.value("view[:] = b'later'")
        assert restore(server)["stopped"] == []
        assert server.value("view[:], view.size()") == "(b'saved', 5)"
        server.value("view[:] = b'after'; view.flush()")
        assert server.output("cat f") == "after"


def test_mapping_that_cannot_be_remapped_is_closed(server):
    server.output("printf saved | tee short >private")
    save(server)
    server.output("seq 9999 | tee short private >gone")
    server.value(
        "import mmap; views = []\n"
        "for name, access in (('short', mmap.ACCESS_READ), ('gone', mmap.ACCESS_READ), ('private', mmap.ACCESS_COPY)):\n"
        "    with open(name) as file: views.append(mmap.mmap(file.fileno(), 0, access=access))"
    )
    assert restore(server)["stopped"] == []
    assert server.python("[view.closed for view in views]").text == "ok\n=> [True, True, True]"


def test_interpreter_that_cannot_release_files_is_ended(server):
    server.output("printf saved >f")
    save(server)
    server.value(
        "import ctypes, os; x = 1; fd = os.open('f', os.O_RDWR); os.write(fd, b'later')\n"
        "ctypes.CDLL(None).mmap(None, 5, 3, 1, fd, 0);"
    )
    restored = restore(server)
    assert restored["state"] == "lost" and "driver.py" in restored["stopped"][0]["command"]
    assert server.value("'x' in dir()") == "False"


def test_a_running_cell_with_a_replaced_file_is_ended(server):
    server.python("x = 1; log = open('log', 'a', buffering=1); log.write('saved\\n')")
    save(server)
    cell = server.python("log.write('undone\\n'); print('up')\nwhile True: pass", until="up")
    restored = restore(server)
    assert restored["state"] == "rolled_back" and len(restored["stopped"]) == 1
    assert server.wait(cell)["status"] == "killed"
    assert server.value("log.write('after\\n'); x") == "1"
    assert server.output("cat log") == "saved\nafter\n"


# Opens `log` for appending and `data` for reading; appends a word; reads.
HANDLES = {
    "bash": ("x=1; exec 5>>'a log' 6<data", "echo WORD >&5", "read -u 6", 'test -z "$x"'),
    "javascript": (
        "const x = 1, fs = require('fs'), gap = fs.openSync('/', 'r'), data = fs.openSync('data'),"
        " log = fs.createWriteStream('a log', {flags: 'a'}); fs.closeSync(gap)",
        "await new Promise((done) => log.write('WORD\\n', done))",
        "fs.readSync(data, Buffer.alloc(1))",
        "x",
    ),
    "ruby": (
        "require 'logger'; x = 1; log = Logger.new(File.open('a log', 'a').tap { _1.sync = true });"
        " data = File.open('data'); nil",
        'log << "WORD\\n"',
        "data.readline",
        "x",
    ),
}


@pytest.mark.parametrize("language", HANDLES)
def test_other_interpreters_handles_follow_or_raise(server, language):
    if language == "ruby" and not shutil.which("ruby"):
        pytest.skip("this needs Ruby")
    opening, append, read, check_variable = HANDLES[language]
    server.output("echo saved | tee data >'a log'")
    save(server)
    server.output("seq 9 >data")
    for code in (opening, append.replace("WORD", "undone"), read):
        server.value(code, language)

    assert restore(server)["stopped"] == []
    assert server.run(language, read)["status"] == "error"
    server.value(append.replace("WORD", "after"), language)
    server.value(check_variable, language)
    assert server.output("cat 'a log'") == "saved\nafter\n"


@pytest.mark.core
@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("setsid sh -c 'sleep WORD; :' &", {"language": "bash"}),
        ("sh -c 'sleep WORD; :' &", {"language": "bash", "background": True, "wait_s": 30}),
        ("import subprocess; subprocess.Popen(['sh', '-c', 'sleep WORD; :'])", {}),
    ],
    ids=["bash", "background", "python"],
)
def test_daemons_are_listed_and_can_be_killed(server, code, options):
    word = marker()
    server.python("x = 1")
    server.bash("echo up; sleep 300", background=True, until="up")
    assert daemons(server) == []
    server.call("run_code", code=code.replace("WORD", word), **options)
    await_command(server, word)

    (daemon,) = eventually(lambda: daemons(server), "its call has finished")
    assert daemon["command"] == f"sh -c sleep {word}; :"
    assert f"of {daemon['process_id']}: sh" in server.call("list_sandboxes").text
    assert server.call("kill", process_id=daemon["process_id"])["killed"]
    assert daemons(server) == [] and not server.pids_with(word)


def test_a_daemon_is_remembered_after_many_calls_and_listed_in_a_pause(server):
    server.output("sleep 300 &")
    for _ in range(11):
        for call in [server.start("run_code", code="pass") for _ in range(100)]:
            server.finish(call)
    server.call("pause")
    (sandbox,) = server.call("list_sandboxes")["sandboxes"]
    assert sandbox["state"] == "paused"
    assert server.call("kill", process_id=sandbox["daemons"][0]["process_id"])["killed"]


@pytest.mark.no_pool
@pytest.mark.needs("host")
def test_listing_does_not_wake_an_idle_sandbox(server):
    server.python("x = 1")
    (agent,) = children_of(server.pid)

    def wakeups():
        return [
            process_field(pid, "voluntary_ctxt_switches") for pid in (agent, *descendants_of(agent))
        ]

    eventually(lambda: interpreters_are_stopped(server), "it dozes")
    server.call("list_sandboxes")
    assert interpreters_are_stopped(server)

    def sleeps_through_lists():
        before = wakeups()
        for _ in range(5):
            server.call("list_sandboxes")
        return wakeups() == before

    eventually(sleeps_through_lists, "a list leaves it asleep")
