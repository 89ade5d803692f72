"""What a native sandbox sees in /etc, /sys and /proc/meminfo, and what it must not see there."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest
from harness import eventually

pytestmark = pytest.mark.needs("host")

MIB = 2**20


class FakeSystem:
    """An /etc and a package database, which a server sees in a mount namespace of its own."""

    def __init__(self, host, serve, scratch):
        self.host, self.start = host, serve
        self.etc, self.lib = scratch / "etc", scratch / "lib"
        (self.lib / "dpkg").mkdir(parents=True)
        (self.etc / "alternatives").mkdir(parents=True)
        for name in ("passwd", "group", "ld.so.cache"):
            shutil.copy(f"/etc/{name}", self.etc)
        self.conffiles = []

    def write(self, name, text, mode=0o644):
        path = self.etc / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def ship(self, name, text, mode=0o644):
        self.write(name, text, mode)
        self.conffiles.append(f" /etc/{name} {hashlib.md5(text.encode()).hexdigest()}\n")
        (self.lib / "dpkg/status").write_text(f"Package: a\nConffiles:\n{''.join(self.conffiles)}")

    def serve(self):
        self.host.own(self.etc)
        script = f'mount --bind {self.etc} /etc && mount --bind {self.lib} /var/lib && exec "$@"'
        unshare = ["unshare", "-Urm" if self.host.uid else "-m"]
        return self.start("--pool=0", wrapper=[*unshare, "sh", "-c", script, "-"])


@pytest.fixture
def system(host, serve, scratch):
    return FakeSystem(host, serve, scratch)


def canaries_in(server, **arguments):
    found = server.bash("grep -Rsho 'CANARY-[a-z]*' /etc", **arguments)["stdout"]
    return {word.removeprefix("CANARY-") for word in found.split()}


def new_sandbox(server):
    return {"sandbox_id": server.call("create_sandbox")["sandbox_id"]}


def test_only_shipped_and_allowed_files_are_visible(system, scratch):
    system.ship("app/shipped.conf", "CANARY-shipped")
    system.write("timezone", "CANARY-allowed")
    system.ship("app/edited.conf", "password=")
    system.write("app/edited.conf", "password=CANARY-edited")
    system.ship("app/upgraded.conf", "CANARY-dist")
    system.write("app/upgraded.conf.dpkg-dist", "CANARY-dist")
    system.write("app/upgraded.conf", "CANARY-kept")
    system.write("app/local.conf", "CANARY-local")
    system.ship("app/mode.conf", "CANARY-mode", 0o640)
    system.ship("closed/app.conf", "CANARY-directory")
    (system.etc / "closed").chmod(0o750)
    system.write("papersize", "CANARY-private", 0o600)
    system.ship("pip.conf", "CANARY-pip")
    system.ship("maven/settings.xml", "CANARY-maven")
    system.write("java-17-openjdk/security/java.security", "CANARY-java")
    system.write("java-17-openjdk/net.properties", "http.proxyPassword=CANARY-proxy")
    system.write(
        "ssl/openssl.cnf", "a = CANARY-openssl\ninput_password = CANARY-key\nPIN=CANARY-pin"
    )
    system.ship("../outside", "CANARY-outside")
    system.ship("app/replaced.conf", "CANARY-replaced")
    (system.etc / "app/replaced.conf").rename(scratch / "replaced")
    links = {
        "replaced.conf": scratch / "replaced",
        "to-local": "local.conf",
        "to-shipped": "shipped.conf",
    }
    for name, target in links.items():
        (system.etc / "app" / name).symlink_to(target)

    server = system.serve()
    assert canaries_in(server) == {"shipped", "allowed", "dist", "java", "openssl"}
    assert server.output("ls /etc/app | xargs") == "shipped.conf to-shipped upgraded.conf\n"


def test_host_without_dpkg_gets_the_allowed_files(system):
    (system.lib / "dpkg").rmdir()
    system.write("services", "CANARY-allowed")
    system.write("app.conf", "CANARY-unknown")
    assert canaries_in(system.serve()) == {"allowed"}


def test_etc_follows_the_host_and_old_views_are_removed(host, system):
    system.ship("one.conf", "CANARY-one")
    system.write("timezone", "CANARY-before")
    server = system.serve()
    first, twin = new_sandbox(server), new_sandbox(server)
    assert canaries_in(server, **first) == canaries_in(server, **twin) == {"one", "before"}
    (original,) = host.state.glob("views/root-*")

    system.ship("two.conf", "CANARY-two")
    assert canaries_in(server, **new_sandbox(server)) == {"one", "two", "before"}
    system.write("timezone", "CANARY-after")
    assert canaries_in(server, **new_sandbox(server)) == {"one", "two", "after"}
    assert canaries_in(server, **first) == {"one", "before"}
    assert server.close() == 0

    system.ship("three.conf", "CANARY-three")
    assert "three" in canaries_in(system.serve())
    (current,) = host.state.glob("views/root-*")
    assert current != original


def test_sandbox_cannot_change_the_shared_views(server):
    probe = "cat /etc/profile /etc/hosts /sys/devices/system/cpu/possible; ls /etc"
    before = server.output(probe)
    server.bash("""chmod u+w /etc /etc/profile /sys/devices/system/cpu/possible
        echo changed | tee -a /etc/profile /etc/new /sys/devices/system/cpu/possible
        rm /etc/hosts; ln /etc/profile link && echo changed >>link""")
    assert server.bash(probe)["stdout"] != before
    assert server.output(probe, **new_sandbox(server)) == before


def test_sandbox_starts_if_the_views_cannot_be_written(host, serve):
    host.state.mkdir(parents=True, mode=0o700)
    (host.state / "views").touch()
    host.own(host.home)
    server = serve("--pool=0")
    assert "Parts of /etc and /sys are missing" in server.call("create_sandbox").text
    assert server.output("cat /etc/hostname; id -un; nproc")


@pytest.mark.users("root")
def test_mount_points_of_an_earlier_release_hide_nothing(host, server):
    made = server.call("create_sandbox", name="work")
    services = server.output("echo kept >/etc/own; cat /etc/services")
    server.call("kill")
    files = host.state / "sandboxes" / made["sandbox_id"] / "files"
    (files / "root.changes/etc").rename(files / "etc")
    (files / "etc/services").touch(0)
    (files / "etc/ld.so.cache").symlink_to("/.ld.so.cache")
    server.call("create_sandbox", name="work")
    assert (
        server.output("test -s /etc/ld.so.cache && cat /etc/own /etc/services")
        == f"kept\n{services}"
    )


def test_login_shell_keeps_the_path(server):
    assert server.output("bash -lc 'echo $PATH'").startswith(server.output("echo -n $PATH"))


@pytest.mark.users("root")
@pytest.mark.parametrize("command", ["su nobody -s /bin/sh -c", "runuser -u nobody -- sh -c"])
def test_root_switches_user_and_keeps_the_jobs_tag(server, command):
    assert server.output(f"{command} 'id -un'") == "nobody\n"
    probe = "grep locks /proc/self/limits"
    ours, theirs = server.output(f'{probe}; echo; {command} "{probe}"').split("\n\n")
    assert ours.strip() == theirs.strip()


def test_sys_holds_only_the_topology_and_the_limits(server):
    expected = re.compile(
        r"/sys/fs/cgroup/(memory|cpu)\.max|/sys/devices/system/(sandbox_cpus|cpu/"
        r"(online|present|possible|kernel_max|cpu\d+/topology/(core|thread|physical)_\w+))"
    )
    files = server.output("find /sys ! -type d").split()
    assert files and [path for path in files if not expected.fullmatch(path)] == []
    assert not re.search(r" - (sysfs|cgroup2?) ", server.output("cat /proc/self/mountinfo"))
    assert Path("/sys/class/net/lo/address").exists()


def test_lscpu_counts_the_sandboxs_cpus(server):
    server.call("create_sandbox", cpus=1)
    cpus = server.output("lscpu --parse=cpu,core | grep -v '#' | cut -d, -f1").split()
    assert cpus == server.output("taskset -cp $$").split()[-1:]
    assert "Architecture" in server.output("lscpu")


@pytest.mark.parametrize(
    ("program", "probe"),
    [
        ("free", "free -b | awk '/^Mem/ { print $2 }'"),
        ("getconf", "echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE)))"),
        ("cat", "cat /sys/fs/cgroup/memory.max"),
        ("node", "node -p 'os.totalmem()'"),
        ("java", "java -XX:+PrintFlagsFinal -version | awk '/ MaxHeapSize/ { print $4 * 4 }'"),
    ],
)
def test_programs_see_the_memory_limit(server, program, probe):
    if not os.path.exists(f"/usr/bin/{program}"):
        pytest.skip(f"{program} is not installed")
    server.call("create_sandbox", memory_mb=768)
    assert int(server.output(probe)) == 768 * MIB


def test_available_memory_follows_use(server):
    def available():
        return int(server.output("grep MemAvailable /proc/meminfo").split()[1]) * 1024

    server.call("create_sandbox", memory_mb=1024)
    assert available() > 800 * MIB
    server.python("held = b'x' * (300 * 2**20)")
    eventually(lambda: available() < 724 * MIB, "the allocation shows")
    assert server.bash("echo >/proc/meminfo || echo >>/run/sandpit/meminfo")["stderr"]
    assert available() < 724 * MIB


def test_sysinfo_with_a_bad_address_fails_as_usual(server):
    call = "import ctypes; libc = ctypes.CDLL(None, use_errno=True)\n"
    assert server.value(f"{call}libc.sysinfo(None), ctypes.get_errno()") == "(-1, 14)"


@pytest.mark.slow
@pytest.mark.users("own")
def test_data_libraries_see_the_limits(serve_with):
    server = serve_with("data-python")
    server.call("create_sandbox", memory_mb=1024, cpus=1)
    result = server.python("""
import duckdb, joblib, sklearn.cluster
sklearn.cluster.KMeans(2).fit([[0], [1], [5], [6]])
settings = "select current_setting('memory_limit'), current_setting('threads')"
joblib.cpu_count(only_physical_cores=True), duckdb.sql(settings).fetchone()""")
    assert (result["result"], result["stderr"]) == ("(1, ('819.1 MiB', 1))", "")
