"""A new sandbox's Python, restored from an image of a started driver."""

import json
import os
import subprocess

import pytest
from harness import SYSTEM_PATH, eventually, marker
from http_server import Caller, start

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="images need x86-64")

IS_RESTORED = "'/start-images/' in open('/proc/self/maps').read()"
SAMPLE = """
import multiprocessing, random, numpy
version = 1
own, fixed = random.Random(), random.Random(7)
generator, fixed_generator = numpy.random.default_rng(), numpy.random.default_rng(7)
"""


def images(host, principal="local"):
    return sorted(host.state.glob(f"start-images/{principal}/python-*"))


def is_restored(server, **arguments):
    """Makes a new sandbox the one that calls go to."""
    if server.sandbox_id:
        server.call("kill")
    server.sandbox_id = None
    server.sandbox_id = server.call("create_sandbox", **arguments)["sandbox_id"]
    return server.value(IS_RESTORED) == "True"


def await_image(server, **arguments):
    eventually(lambda: is_restored(server, **arguments), "a new sandbox's Python is restored")
    return server


@pytest.fixture
def packages(host):
    """The site-packages of the host's Python, which `preloading` puts first on the PATH."""
    venv = ["/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", "env"]
    subprocess.run(venv, check=True, **host.options())
    (directory,) = host.home.glob("env/lib/python3*/site-packages")
    return directory


@pytest.fixture
def preloading(host, serve, packages):
    def start_with(source):
        (packages / "sample.py").write_text(source)
        subprocess.run(
            ["env/bin/python3", "-m", "compileall", "-q", packages], **host.options(), check=True
        )
        path = f"{host.home}/env/bin:{SYSTEM_PATH}"
        return serve("--pool=0", "--preload=sample", env={"PATH": path})

    return start_with


def test_restored_python_is_like_a_started_one(serve):
    probe = """import os, resource, signal, sys, threading, time
print(sys.path, sys.argv, sys.flags, sys.executable, dir(), sorted(os.environ.items()), os.getcwd())
print(sorted(os.listdir('/proc/self/fd')), os.umask(0o22), time.tzname, os.cpu_count())
print(signal.pthread_sigmask(0, []), [str(signal.getsignal(n))[:12] for n in range(1, 32)])
print(resource.getrlimit(resource.RLIMIT_NOFILE), threading.main_thread().native_id == os.getpid())
print(In, sys.stdin.read(), os.system('env | sort'))"""
    server = serve("--pool=0")
    assert not is_restored(server)
    started = server.python(probe)
    restored = await_image(server).python(probe)
    assert restored["status"] == "ok" and restored.text == started.text
    assert server.python("x = 1; import time; time.sleep(60)", timeout_s=0.3)["status"] == "timeout"
    assert server.python("x = 2; os.abort()")["state"] == "rolled_back"
    assert server.value("x") == "1"


def test_each_sandbox_draws_its_own_random_numbers(preloading):
    server, draws = await_image(preloading(SAMPLE)), []
    for _ in range(2):
        assert is_restored(server)
        assert server.value("import sys; 'sample' in sys.modules") == "True"
        result = server.python("""from sample import *; import uuid
print(own.random(), generator.random(), random.random(), numpy.random.rand(), uuid.uuid4())
print(multiprocessing.current_process().authkey.hex())
fixed.random() == random.Random(7).random() and fixed_generator.random() == numpy.random.default_rng(7).random()""")
        assert result["result"] == "True", result
        draws += result["stdout"].split()
    assert len(set(draws)) == 12


def test_image_is_remade_when_the_hosts_packages_change(preloading, packages):
    server = await_image(preloading("version = 1"))
    (packages / "sample.py").write_text("version = 22")
    assert not is_restored(server) and server.value("import sample; sample.version") == "22"
    assert await_image(server).value("import sample; sample.version") == "22"

    (packages / "new.pth").write_text("import colorsys")
    assert not is_restored(server)
    assert await_image(server).value("import sys; 'colorsys' in sys.modules") == "True"


def test_files_that_a_module_read_or_looked_for_count_too(preloading, packages):
    (data := packages / "data/text").parent.mkdir()
    data.write_text("old")
    server = preloading("""import os
os.environ['SET_AT_IMPORT'] = 'yes'
os.makedirs(os.path.expanduser('~/.cache/sample'), exist_ok=True)
data = f'{os.path.dirname(__file__)}/data'
found = open(f'{data}/text').read(), len(os.listdir(data)), os.path.exists('samplerc')""")
    found = "import sample; sample.found"
    assert await_image(server).value(found) == "('old', 1, False)"
    assert server.python("import os; os.system('echo $SET_AT_IMPORT')")["stdout"] == "yes\n"
    data.write_text("new")
    assert not is_restored(server) and await_image(server).value(found) == "('new', 1, False)"
    data.with_name("plugin").touch()
    assert not is_restored(server) and await_image(server).value(found) == "('new', 2, False)"

    for path, expected in (("other.py", "True"), ("samplerc", "False")):
        server.sandbox_id = server.call("create_sandbox")["sandbox_id"]
        server.call("write_file", path=path, content="")
        assert server.value(IS_RESTORED) == expected
    assert server.value(found) == "('new', 2, True)"


def test_sandbox_that_differs_starts_its_own_python(host, preloading):
    server, secret = await_image(preloading("version = 1")), marker()
    for _ in range(3):
        assert not is_restored(server, env={"TOKEN": secret})
    assert not is_restored(server, memory_mb=300)
    await_image(server, memory_mb=300)
    assert len(images(host)) == 2
    assert not any(secret.encode() in each.read_bytes() for each in images(host))

    for change in ("echo 'version = 3' >sample.py", "mkdir -p $(python3 -m site --user-site)"):
        await_image(server).sandbox_id = server.call("create_sandbox")["sandbox_id"]
        server.output(change)
        assert server.value(IS_RESTORED) == "False"


def test_module_that_makes_files_gets_no_image(host, preloading):
    server = preloading("import tempfile; directory = tempfile.mkdtemp()")
    eventually(
        lambda: is_restored(server) or "made files" in server.log.read_text(), "it is refused"
    )
    assert not images(host)
    assert server.value("import os, sample; os.path.isdir(sample.directory)") == "True"


def test_image_is_read_only_and_belongs_to_one_principal(host, serve):
    (tokens := host.home / "tokens").write_text(f"one {'1' * 32}\ntwo {'2' * 32}\n")
    server = start(serve, "--pool=0", "--token-file", host.own(tokens))
    one, two = await_image(Caller(server, "1" * 32)), Caller(server, "2" * 32)
    (image,) = images(host, "one")
    before = image.read_bytes()
    result = one.bash("cd /run/sandpit/start-images; echo >>*; rm -f *; : >new; ls")
    assert result["stderr"].count("Read-only file system") == 3, result
    assert result["stdout"] == f"{image.name}\n" and image.read_bytes() == before
    two.sandbox_id = two.call("create_sandbox")["sandbox_id"]
    assert two.output("ls /run/sandpit/start-images") == ""


def test_variables_outlast_the_image(host, serve):
    server = await_image(serve("--pool=0"))
    assert is_restored(server, name="work")
    server.python("x = 41")
    server.call("snapshot", name="saved")
    server.close()
    images(host)[0].unlink()
    server = serve()
    assert server.value("x + 1", sandbox_id="work") == "42"
    child = server.call("create_sandbox", from_snapshot="saved")["sandbox_id"]
    assert server.value("x + 1", sandbox_id=child) == "42"


def test_damaged_image_is_replaced_and_a_refused_one_costs_nothing(host, serve):
    server = await_image(serve("--pool=0"))
    (path,) = images(host)
    with path.open("r+b") as image:
        image.seek(1 << 20)
        image.write(bytes(1 << 20))
    assert not is_restored(server)

    await_image(server)
    before = path.stat()
    with path.open("r+b") as image:
        image.seek(24)  # the fingerprint of the CPU
        image.write(b"another")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_restored(server) and server.python("1 + 1").text == "ok\n=> 2"


def test_first_burst_gets_an_image_that_the_next_server_finds(host, serve):
    server = serve("--pool=0", "--max-sandboxes=8")
    create = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "create_sandbox"}}
    server.write(b"".join(json.dumps({**create, "id": -n}).encode() + b"\n" for n in range(1, 9)))
    assert not any(server.finish(-n).is_error for n in range(1, 9)) and len(server.states()) == 8
    eventually(lambda: images(host), "an image is made, although no Python has run")
    assert is_restored(serve("--pool=0"))
