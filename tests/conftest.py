import contextlib
import inspect
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from backends import BACKENDS, TRAITS
from harness import SYSTEM_PATH, Host, Server, eventually
from outside import Outside
from power_cut import disk  # noqa: F401

# On most hosts no account has it, as in many containers.
ORDINARY_UID = 54321
# What these test depends little on who runs the server, so a run tries only one user.
ALIKE_FOR_ROOT = {
    f"test_{topic}"
    for topic in (
        *("arguments", "audit", "bash", "browser", "clone", "config_file", "http", "javascript"),
        *("languages", "notebook", "output", "pictures", "ports", "protocol", "python", "quotas"),
        *("redaction", "secrets", "standby", "terminal", "validation"),
        *("docs", "hosts", "resources", "specification"),
        *("delivery", "idle", "overload", "retention"),
    )
}

# A test with one of these fixtures may do more in the slow run than in the sanitized one.
DIFFERS_WHEN_SANITIZED = {
    "measures_memory",
    "request",
    "runs_images",
    "sanitized",
    "serve_with",
    "endures",
    "tools",
}


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.addoption(
        "--backend", choices=BACKENDS, default="native", help="see scripts/with-engine"
    )
    parser.addoption("--delegate", action="store_true", help="start servers in scopes of systemd")
    parser.addoption(
        "--endurance", action="store_true", help="repeat the soak, kills and deaths many more times"
    )
    parser.addoption("--tools", type=Path, help="the folder that scripts/test --slow fills")


def pytest_collection_modifyitems(items):
    """The longest starts first, so that it does not run alone at the end."""
    items.sort(key=lambda item: item.originalname != "test_soak")


def pytest_runtest_setup(item):
    name = item.config.getoption("--backend")
    if item.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("this would disturb other tests: run it with --numprocesses 0")
    for mark in item.iter_markers("on"):
        if BACKENDS[name].name not in mark.args:
            pytest.skip(f"this is for {', '.join(mark.args)}: run scripts/test --slow")
    if item.get_closest_marker("mocked") and BACKENDS[name].account == "real":
        pytest.skip("this steers a mock")
    for mark in item.iter_markers("needs"):
        for trait in set(mark.args) - BACKENDS[name].traits:
            pytest.skip(f"this needs a back end that {TRAITS[trait]}, which {name} does not")


@pytest.fixture(scope="session")
def backend(request):
    return BACKENDS[request.config.getoption("--backend")]


@pytest.fixture(scope="session")
def build(request):
    return request.config.getoption("--build").resolve()


@pytest.fixture(scope="session")
def sanitized(build):
    options = json.loads((build / "meson-info/intro-buildoptions.json").read_text())
    (value,) = (option["value"] for option in options if option["name"] == "b_sanitize")
    return value not in ("none", [])


@pytest.fixture(scope="session")
def programs(build):
    """Copies, alone in a folder: that is how the program must work, and any user can run them."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in (
            "sandpit",
            "src/guest/sandpit-agent",
            "tests/sandpit-scripted",
            "tests/deny",
            "tests/resolver.so",
            "tests/clock_jump.so",
        ):
            shutil.copy(build / name, folder)
        yield Path(folder)


def keep_agents_profiles(folder, into):
    mover = ["mv", "--backup=numbered", "-t", tempfile.mkdtemp(dir=into), "{}", "+"]
    subprocess.run(["find", folder, "-name", ".profile-*", "-exec", *mover], check=False)


@pytest.fixture
def scratch(build):
    folder = Path(tempfile.mkdtemp(prefix="sandpit-test-")).resolve()
    folder.chmod(0o755)
    yield folder
    if (build / "profiles").exists():  # see scripts/coverage
        keep_agents_profiles(folder, build / "profiles")
    reports = subprocess.run(
        ["find", folder, "-name", "sanitizer.*", "-exec", "cat", "{}", "+"],
        capture_output=True,
        check=False,
    ).stdout
    subprocess.run(["chmod", "-R", "u+rwx", folder], check=False, stderr=subprocess.DEVNULL)
    # A server that a real client has left behind may still be exiting.
    eventually(lambda: subprocess.call(["rm", "-rf", folder]) == 0, "the folder is removed")
    assert not reports, reports.decode()


@pytest.fixture
def users(request, backend, sanitized):
    """Whose servers a test gets. Between them, the slow and the sanitized run try both for each."""
    if os.getuid() != 0:
        return {"user"}
    if backend.name == "firecracker" and not request.node.get_closest_marker("as_user"):
        return {"root"}  # the fake needs that for its mounts, and the real one for its jailer
    if "host" not in backend.traits:
        return {"root", "user"} if request.node.get_closest_marker("as_root") else {"user"}
    if request.path.stem in ALIKE_FOR_ROOT:
        is_long = request.config.getoption("--tools") or request.config.getoption("--endurance")
        return {"root"} if is_long else {"user"}
    if sanitized:
        return {"root"}
    asked_for = {
        *inspect.signature(request.function).parameters,
        *({"tools"} & {*request.fixturenames}),
    }
    is_repeat = request.config.getoption("--tools") and not asked_for & DIFFERS_WHEN_SANITIZED
    return {"user"} if is_repeat else {"root", "user"}


@pytest.fixture(params=["root", "user"])
def host(request, users, programs, backend):
    if request.param == "root" and os.getuid() != 0:
        pytest.skip("a root server can be tested only when the tests run as root")
    if request.param not in users:
        pytest.skip(f"in this run, the other user's server stands for that of {request.param}")
    scratch = request.getfixturevalue("scratch")
    uid = 0 if request.param == "root" else os.getuid() or ORDINARY_UID
    host = Host(uid, scratch / "home", programs / "sandpit", backend)
    host.home.mkdir(mode=0o700)
    host.own(host.home)
    return host


@pytest.fixture
def serve(request, host, sanitized):
    """Starts servers, and checks at the end that each exits cleanly. Those of the sanitized build,
    and those on an engine, have no pool unless they ask, so that both ways to start are tried."""
    servers = []
    is_costly = sanitized or "host" not in host.backend.traits
    pool = ["--pool=0"] if is_costly or request.node.get_closest_marker("no_pool") else []

    def start(*flags, **options):
        if request.config.getoption("--delegate"):
            manager = ["--user"] if host.uid else []
            options["wrapper"] = ["systemd-run", *manager, "--scope", "-q", "-p", "Delegate=yes"]
            options["env"] = {**options.get("env", {}), "XDG_RUNTIME_DIR": f"/run/user/{host.uid}"}
        servers.append(Server(host, *pool, *flags, **options))
        return servers[-1]

    yield start
    try:
        for server in servers:
            assert server.close() in (0, -signal.SIGKILL), server.log.read_text()
    finally:
        for server in servers:
            server.kill()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def outside(host, serve, programs):
    with contextlib.closing(Outside(host, serve, programs)) as world:
        yield world


@pytest.fixture
def endures(request, host):
    return request.config.getoption("--endurance") and host.uid == os.getuid()


@pytest.fixture
def measures_memory(sanitized):
    if sanitized:
        pytest.skip("AddressSanitizer holds on to freed memory, so its use cannot be bounded")


@pytest.fixture
def runs_images(sanitized):
    if sanitized:
        pytest.skip("the sanitized agent needs libraries, which these images lack")


@pytest.fixture
def tools(request):
    folder = request.config.getoption("--tools")
    if not folder:
        pytest.skip("this needs programs from npm and conda-forge: run scripts/test --slow")
    return folder.resolve()


@pytest.fixture
def serve_with(request, host, serve):
    """Starts a server with the interpreters of a folder in --tools, or with None the system's."""

    def start(name, *flags):
        if name is None:
            return serve(*flags)
        if "host" not in host.backend.traits:
            pytest.skip("an image has interpreters of its own")
        prefix = (request.getfixturevalue("tools") / name).resolve()
        if host.uid != os.getuid():
            pytest.skip("the test user may not be able to read the checkout")
        return serve(*flags, env={"PATH": f"{prefix}/bin:{SYSTEM_PATH}"})

    return start
