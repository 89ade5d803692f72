"""Resource limits. Each hog bounds itself, in case the limit under test is broken."""

import os
import subprocess

import pytest
from harness import cgroups_of, children_of, eventually, marker, pids_with
from selection import variants


@pytest.fixture(params=["cgroup", "watchdog"])
def limited(request, host, serve):
    """Starts a server whose limits are enforced in one of the two ways."""

    def start(*flags):
        server = serve(*flags, *["--no-cgroups"] * (request.param == "watchdog"))
        server.made = server.call("create_sandbox")
        if server.made["limits"]["memory_mb"]["enforced_by"] != request.param:
            assert not request.config.getoption("--delegate")
            pytest.skip(f"no {request.param} enforces limits for this user and backend")
        server.has_cgroups = request.param == "cgroup"
        server.sandbox_id = server.made["sandbox_id"]
        server.neighbour = server.call("create_sandbox")["sandbox_id"]
        return server

    return start


def assert_both_sandboxes_work(server):
    for sandbox in (server.made["sandbox_id"], server.neighbour):
        assert server.output("/bin/echo well", sandbox_id=sandbox) == "well\n"


@pytest.mark.needs("host")
def test_create_reports_how_each_limit_is_enforced(limited):
    server = limited("--memory-mb", 300, "--cpus", 0.5, "--pids", 99, "--disk-mb", 50)
    strict = server.has_cgroups
    assert {name: tuple(each.values()) for name, each in server.made["limits"].items()} == {
        "memory_mb": (300, "cgroup" if strict else "watchdog"),
        "cpus": (0.5, "cgroup") if strict else (1, "affinity"),
        "disk_mb": (50, "watchdog"),
        "pids": (99, "cgroup" if strict else "rlimit"),
        "open_files": (8192, "rlimit"),
        "idle_timeout_s": (900, "server"),
        "max_lifetime_s": (86400, "server"),
    }
    assert "memory 300 MB" in server.made.text
    for name, value in (("memory_mb", 301), ("cpus", 0.6), ("disk_mb", 51)):
        flag = f"--{name.replace('_', '-')}"
        assert flag in server.refusal("limit", "create_sandbox", **{name: value})


def hog(megabytes, seconds=20):
    return f"import time; hog = b'x' * {megabytes} * 2**20; time.sleep({seconds})"


@pytest.mark.core
@pytest.mark.brief
def test_memory_hog_is_killed(limited):
    server = limited("--memory-mb", 150)
    assert server.bash(f'python3 -c "{hog(80, 0.3)}"')["status"] == "ok"
    result = server.bash(f'python3 -c "{hog(500)}"')
    assert (result["status"], result["limits_met"]) == ("out_of_memory", ["memory_mb"])
    assert "150 MB" in result.text and "--memory-mb" in result.text

    server.python("x = 1")
    assert server.python(hog(500))["state"] == "rolled_back" and server.value("x") == "1"
    assert "limits_met" not in server.bash("false")
    assert_both_sandboxes_work(server)


def test_memfd_memory_counts_and_bystander_is_spared(limited):
    server = limited("--memory-mb", 150)
    bystander = server.bash("read -r; exit 1", background=True, wait_s=0)
    fill = "import os, time; f = os.memfd_create('f')\nfor _ in range(500): os.write(f, bytes(2**20)); time.sleep(0.004)\ntime.sleep(20)"
    assert server.python(fill)["status"] == "out_of_memory"
    assert server.wait(bystander, stdin="\n")["status"] == "error"


def test_standby_does_not_make_code_run_out_of_memory(limited):
    server = limited("--memory-mb", 300)
    server.python("import time; parts = [bytearray(b'x' * 2**20) for _ in range(200)]")
    result = server.python("for part in parts: part[:] = b'y' * 2**20; time.sleep(0.01)")
    assert (result["status"], result["state"], result.get("limits_met")) == ("ok", "kept", None)


def test_files_in_memory_count_and_can_be_deleted(limited):
    server = limited("--memory-mb", 200)
    result = server.bash("head -c 300M /dev/zero >/dev/shm/filler")
    assert result["status"] == "error" and "--memory-mb" in result.text
    assert server.output("stat -c %s /dev/shm/filler") == f"{100 * 2**20}\n"
    assert server.bash(f'python3 -c "{hog(130)}"')["status"] == "out_of_memory"
    assert server.bash(f'rm /dev/shm/filler; python3 -c "{hog(130, 0.3)}"')["status"] == "ok"


FORK_UNTIL_REFUSED = """
import os, time
children = []
try:
    while len(children) < 200:
        children.append(os.fork() or time.sleep(300))
except OSError as error:
    print(error)
for child in children:
    os.kill(child, 9); os.waitpid(child, 0)
len(children)
"""


def test_forks_are_refused_at_the_limit(limited):
    server = limited("--pids", 40)
    result = server.python(FORK_UNTIL_REFUSED)
    assert 35 <= int(result["result"]) < 40 and "--pids" in result.text
    assert "limits_met" not in server.python("1")
    assert_both_sandboxes_work(server)


def bomb(word):
    """A fork bomb that stops at 1024 processes."""
    script = "f() { (($1)) && { f $(($1 - 1)) & f $(($1 - 1)) & }; while :; do read -t 1 <>/dev/zero; done; }; f 9"
    return f"bash -c '{script}' {word}"


@pytest.mark.core
@pytest.mark.needs("linux")
def test_fork_bomb_is_reported_and_can_be_killed(limited):
    server, word = limited("--pids", 48), marker()
    started = server.bash(bomb(word), background=True, until="fork: retry")
    assert started["status"] == "running" and "48 processes" in started.text
    assert server.output("/bin/echo well", sandbox_id=server.neighbour) == "well\n"
    eventually(lambda: len(pids_with(word)) >= 40, "the retried forks have filled the limit")
    assert len(pids_with(word)) <= 48
    server.call("kill", process_id=started["process_id"])
    assert not pids_with(word)
    assert_both_sandboxes_work(server)


def test_fork_bomb_that_outlives_its_call_is_killed(limited):
    server, word = limited("--pids", 48), marker()
    texts = [
        server.bash(f"({bomb(word)} &) 2>&-; until [ -e /proc/$(($$ + 18)) ]; do :; done").text
    ]
    eventually(lambda: not pids_with(word), "it has been killed")
    texts.append(server.bash("true").text)
    assert "earlier call had filled the limit of 48 (the server's --pids)" in "".join(texts)
    assert_both_sandboxes_work(server)


@pytest.mark.needs("host")
def test_visible_cpu_count_matches_the_limit(limited):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("with one processor there is none to take away")
    server = limited()
    probe = "nproc; getconf _NPROCESSORS_ONLN; python3 -c 'import os; print(os.cpu_count())'"
    assert "1" not in server.output(probe).split()
    one = server.call("create_sandbox", cpus=1)["sandbox_id"]
    assert server.output(probe, sandbox_id=one).split() == ["1"] * 3
    widened = server.python("import os; os.sched_setaffinity(0, range(1024))", sandbox_id=one)
    assert widened["status"] == ("ok" if server.has_cgroups else "error")


@pytest.mark.no_pool
@pytest.mark.parametrize("limited", ["cgroup"], indirect=True)
def test_cgroup_throttles_a_busy_loop_and_is_removed_with_the_sandbox(limited):
    server, word = limited("--cpus", 0.2), marker()
    server.bash(f"bash -c 'echo up; while :; do :; done' {word}", background=True, until="up")
    groups = cgroups_of(pids_with(word)[0])
    (stat,) = (each / "cpu.stat" for each in groups if (each / "cpu.stat").exists())
    eventually(lambda: "nr_throttled 0\n" not in stat.read_text(), "it has been throttled")
    assert not any(cgroups_of(agent) for agent in children_of(server.pid))
    server.call("kill")
    assert not any(each.exists() for each in groups)


FILL = "fill() { for i in $(seq 900); do head -c 1M /dev/zero; sleep 0.01; done; }; export -f fill"
FILLERS = {
    "one file": "fill >/tmp/filler",
    "many files": "for i in $(seq 900); do head -c 1M /dev/zero >~/filler$i; sleep 0.01; done",
    "unreadable": "mkdir -p filler/a; exec 5>filler/a/f; chmod 0 filler/a filler; fill >&5",
    "deleted": "exec 5>filler; rm filler; fill >&5",
    "deep": "python3 -c \"import os\nfor i in range(1500): os.mkdir('filler'); os.chdir('filler')\nos.dup2(os.open('f', 66), 1); os.execlp('bash', 'bash', '-c', 'fill')\"",
    "empty files": "mkdir filler; cd filler; seq 900000 | xargs touch",
}


@pytest.mark.parametrize("how", FILLERS)
@variants("on_linux", pytest.mark.needs("linux"))
def test_disk_filler_is_killed(serve, how, on_linux):
    server = serve("--disk-mb", 20)
    if how in ("deep", "empty files") and not on_linux:
        pytest.skip("gVisor refuses such a depth, and takes minutes over so many files")
    filler, neighbour = server.call("create_sandbox"), server.call("create_sandbox")
    server.sandbox_id = filler["sandbox_id"]
    bystander = server.python(
        "import time\nwhile True: open('/dev/null', 'w').write('x' * 10**6); time.sleep(0.01)",
        background=True,
        wait_s=0,
    )
    result = server.bash(
        f"{FILL}; {FILLERS[how]} && echo finished", background=True, until="finished"
    )
    assert (result["status"], result["stdout"]) == ("killed", "")
    assert "20 MB" in result.text and "--disk-mb" in result.text
    assert (
        server.output("head -c 9M /dev/zero >f; echo $?", sandbox_id=neighbour["sandbox_id"])
        == "0\n"
    )
    if on_linux and how != "empty files":  # otherwise every process is killed
        assert server.wait(bystander, wait_s=0)["status"] == "running"

    server.output("chmod -R u+rwx . && rm -rf filler /tmp/filler ~/filler*")
    assert server.bash("head -c 9M /dev/zero >f").keys().isdisjoint({"limits_met", "signal"})


@pytest.mark.core
def test_over_the_disk_limit_writes_are_refused_also_after_a_restart(serve):
    server = serve("--disk-mb", 4)
    server.call("create_sandbox", name="full")
    if "linux" in server.backend.traits:  # gVisor counts holes
        server.output("truncate -s 1G sparse")
    assert server.bash("head -c 3M /dev/zero >a; ln a b").text == "ok (no output)"
    assert "--disk-mb" in server.refusal("limit", "write_file", path="c", content="x" * 2**21)
    assert server.bash("head -c 2M /dev/zero")["limits_met"] == ["disk_mb"], "its log counts"
    server.call("kill")
    server.call("create_sandbox", name="full")
    server.refusal("limit", "write_file", path="c", content="x")
    server.output("rm a b")
    server.call("write_file", path="c", content="x")


def test_repeated_calls_and_copies_cannot_exceed_the_disk_limit(host, serve):
    (host.home / "share").mkdir()
    (host.home / "share/part").write_bytes(bytes(8 * 2**20))
    server = serve("--disk-mb", 10, "--share", host.own(host.home / "share"))
    server.call("copy_files", direction="in", host_path="part", path="a")
    assert "--disk-mb" in server.refusal(
        "limit", "copy_files", direction="in", host_path="part", path="b"
    )
    assert server.bash(f"{FILL}; fill >filler")["status"] == "killed"
    assert "--disk-mb" in server.bash("head -c 30M /dev/zero >more").text
    assert server.output("stat -c %s more; rm filler a") == f"{2**20}\n"
    server.output("head -c 5M /dev/zero >more")


def test_preallocation_cannot_outrun_the_disk_limit(host, server):
    reserve = "fallocate -l 1M f; echo $?"
    assert (
        subprocess.run(["bash", "-c", reserve], capture_output=True, **host.options()).stdout
        == b"0\n"
    )
    assert server.bash(reserve)["stdout"] == "1\n"
    assert (
        server.value("import os; os.posix_fallocate(os.open('g', 66), 0, 9); os.stat('g').st_size")
        == "9"
    )


def test_descriptor_hog_hits_the_limit(serve):
    server = serve("--open-files", 1100)
    result = server.python("files = []\nwhile len(files) < 5000: files.append(open('/dev/null'))")
    assert result["exception"]["name"] == "OSError" and "--open-files" in result.text
    assert server.output("echo well") == "well\n"
    assert 1080 < int(server.value("count = len(files); files.clear(); count")) < 1100


@pytest.mark.needs("host")
def test_gpu_needs_the_allow_gpu_flag(host, serve):
    assert "--allow-gpu" in serve().refusal("denied", "create_sandbox", gpu=True)
    assert serve().call("create_sandbox", gpu=False)["gpu"] is False


@pytest.mark.needs("host")
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU driver")
def test_missing_gpu_driver_is_reported(serve):
    assert "nvidiactl" in serve("--allow-gpu").refusal("unavailable", "create_sandbox", gpu="any")


@pytest.mark.needs("host")
@pytest.mark.users("root")  # to mount a private /dev
def test_gpu_devices_are_passed_in(host, serve, scratch):
    """Harmless devices replace the driver's, in a /dev that only this server sees."""
    script = (
        f"mkdir {scratch}/dev && mount -t tmpfs none {scratch}/dev && cd {scratch}/dev && "
        "cp -a /dev/null /dev/zero /dev/urandom . && cp -a zero nvidiactl && cp -a zero nvidia0 && "
        'mount --bind . /dev && exec "$@"'
    )
    server = serve("--allow-gpu", wrapper=["unshare", "--mount", "sh", "-c", script, "-"])
    probe = "for f in /dev/nvidia*; do head -c 1 $f | wc -c; done 2>&-"
    made = [server.call("create_sandbox", gpu=gpu)["sandbox_id"] for gpu in ("any", None)]
    assert [server.bash(probe, sandbox_id=each)["stdout"] for each in made] == ["1\n1\n", "0\n"]


@pytest.mark.users("both")
@variants("fortified", pytest.mark.unsanitized)
def test_the_executable_is_hardened(host, fortified):
    def readelf(option):
        return subprocess.run(
            ["readelf", "-W", option, host.program], capture_output=True, text=True, check=True
        ).stdout

    assert "GNU_RELRO" in readelf("-l") and "NOW PIE" in readelf("-d")
    assert "__stack_chk_fail" in readelf("--dyn-syms")
    if fortified:
        assert "printf_chk" in readelf("--dyn-syms")


@pytest.mark.core
def test_processes_past_the_limit_are_refused_and_the_rest_can_be_killed(serve):
    server = serve("--pids", 40)
    code = "for _ in {1..60}; do sleep 300 & done; wait"
    result = server.bash(code, background=True, until="fork: retry")
    assert "--pids" in result.text and result["limits_met"] == ["pids"]
    server.call("kill", process_id=result["process_id"])
    assert int(server.output("ls -d /proc/[0-9]* | wc -l")) < 10


@pytest.mark.needs("host")
@pytest.mark.parametrize(
    ("option", "rlimit", "name", "value", "unit"),
    [
        ("--nofile=512", "NOFILE", "open_files", 448, 1),
        ("--nofile=64:200", "NOFILE", "open_files", 175, 1),
        ("--nproc=20:1000", "NPROC", "pids", 1000, 1),
        (f"--fsize={2**29}", "FSIZE", "file_size_mb", 512, 2**20),
        ("--cpu=100:200", "CPU", "cpu_time_s", 200, 1),
        (f"--as={2**33}", "AS", "address_space_mb", 8192, 2**20),
        (f"--data={2**32}", "DATA", "data_mb", 4096, 2**20),
        ("--locks=10", "NOFILE", "open_files", 8192, 1),
    ],
)
@pytest.mark.users("both")
def test_an_inherited_rlimit_is_reported(serve, sanitized, option, rlimit, name, value, unit):
    if sanitized and rlimit in ("AS", "DATA"):
        pytest.skip("AddressSanitizer reserves terabytes")
    server = serve(wrapper=["prlimit", option])
    assert server.call("create_sandbox")["limits"][name] == {
        "value": value,
        "enforced_by": "rlimit",
    }
    soft = f"import resource; resource.getrlimit(resource.RLIMIT_{rlimit})[0]"
    assert server.value(soft) == str(value * unit)
    assert server.bash("sleep 60", timeout_s=0.2)["status"] == "timeout"
