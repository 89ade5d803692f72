"""Options and fixtures of the end-to-end tests."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from backends import BACKENDS
from harness import SYSTEM_PATH, Host, Server, eventually
from outside import Outside
from power_cut import disk  # noqa: F401
from projects import agent, project  # noqa: F401
from selection import Run
from terminals import terminal  # noqa: F401

# Most hosts have no account with this id, which is also the case in many containers.
ORDINARY_UID = 54321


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


def is_sanitized(build):
    path = build / "meson-info/intro-buildoptions.json"
    if not path.exists():
        return False  # collecting tests needs no build
    options = json.loads(path.read_text())
    (value,) = (option["value"] for option in options if option["name"] == "b_sanitize")
    return value not in ("none", [])


def pytest_collection_modifyitems(config, items):
    run = Run(
        backend=BACKENDS[config.getoption("--backend")],
        is_sanitized=is_sanitized(config.getoption("--build")),
        is_slow=bool(config.getoption("--tools")),
        is_endurance=config.getoption("--endurance"),
    )
    selected, deselected = [], []
    for item in items:
        (selected if run.includes(item) else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    # The longest test starts first, so that it does not run alone at the end.
    items[:] = sorted(selected, key=lambda item: item.originalname != "test_soak")


def pytest_runtest_setup(item):
    if item.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("this would disturb other tests: run it with --numprocesses 0")


@pytest.fixture(scope="session")
def backend(request):
    return BACKENDS[request.config.getoption("--backend")]


@pytest.fixture(scope="session")
def build(request):
    return request.config.getoption("--build").resolve()


@pytest.fixture(scope="session")
def sanitized(build):
    return is_sanitized(build)


@pytest.fixture(scope="session")
def programs(build):
    """Copies of the built programs, which must work outside the build tree and for any user."""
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


def keep_guest_profiles(folder, into):
    mover = ["mv", "--backup=numbered", "-t", tempfile.mkdtemp(dir=into), "{}", "+"]
    subprocess.run(["find", folder, "-name", ".profile-*", "-exec", *mover], check=False)


@pytest.fixture
def scratch(build):
    """A temporary directory. The test fails if a sanitizer leaves a report in it."""
    folder = Path(tempfile.mkdtemp(prefix="sandpit-test-")).resolve()
    folder.chmod(0o755)
    yield folder
    if (build / "profiles").exists():  # see scripts/coverage
        keep_guest_profiles(folder, build / "profiles")
    reports = subprocess.run(
        ["find", folder, "-name", "sanitizer.*", "-exec", "cat", "{}", "+"],
        capture_output=True,
        check=False,
    ).stdout
    subprocess.run(["chmod", "-R", "u+rwx", folder], check=False, stderr=subprocess.DEVNULL)
    # A server that a real client has left behind may still be exiting.
    eventually(lambda: subprocess.call(["rm", "-rf", folder]) == 0, "the folder is removed")
    assert not reports, reports.decode()


@pytest.fixture(params=["root", "user"])
def host(request, programs, backend, scratch):
    """The user who runs a test's servers. The `users` marker says which parameters a run keeps."""
    if request.param == "root" and os.getuid() != 0:
        pytest.skip("a root server can be tested only when the tests run as root")
    uid = 0 if request.param == "root" else os.getuid() or ORDINARY_UID
    host = Host(uid, scratch / "home", programs / "sandpit", backend)
    host.home.mkdir(mode=0o700)
    host.own(host.home)
    return host


@pytest.fixture
def serve(request, host, sanitized):
    """Starts servers, and checks at the end that each exits cleanly.

    In the sanitized build and on engines the pool is off by default, so that cold starts are
    tested as well as warm ones.
    """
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
def endurance(request, host):
    """Whether to use the repeat counts of --endurance, which only one of the users gets."""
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
    """Programs from npm and conda-forge. Only the slow run has them, or the tests that use them."""
    return request.config.getoption("--tools").resolve()


@pytest.fixture
def serve_with(request, serve):
    """Starts a server with the interpreters of a directory in --tools, or for None the system's.

    A test or parameter that names a directory needs the marks in `selection.CONDA`.
    """

    def start(name, *flags):
        if name is None:
            return serve(*flags)
        prefix = (request.getfixturevalue("tools") / name).resolve()
        return serve(*flags, env={"PATH": f"{prefix}/bin:{SYSTEM_PATH}"})

    return start
