"""The files that `meson install` and packaging ship. scripts/check-install covers the rest."""

import json
import os
import platform
import pty
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH
from http_server import Caller, rpc, start

pytestmark = pytest.mark.needs("host")

CHECKOUT = Path(__file__).parents[3]
SERVER_JSON = json.loads((CHECKOUT / "server.json").read_text())
PROMPT = "ready>"

# The text typed before a tab, and the completion that it must give.
COMPLETIONS = {
    "doc": "doctor",
    "--allow-reg": "--allow-registries",
    "run --timeo": "--timeout",
    "run -l rub": "ruby",
    "run scr": "script.py",
    "serve --validate bl": "block",
    "serve --redact=se": "--redact=secrets",
    "serve --share s": "shared",
    "serve --config scr": "script.py",
    "image pu": "pull",
    "audit --verdict d": "denied",
}
NOT_COMPLETED = ["ls --timeo", "serve --pids scr"]


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=HANG_TIMEOUT_S, **options)


def needs_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    destination = tmp_path_factory.mktemp("installed")
    (build / "meson-logs/install-log.txt").unlink(missing_ok=True)  # root may own it after sudo
    output("meson", "install", "-C", build, "--no-rebuild", "--destdir", destination)
    (program,) = destination.glob("**/bin/sandpit")
    return program.parents[1]


def test_the_installed_program_runs_code(host, prefix):
    host.program = shutil.copy(prefix / "bin/sandpit", host.home)
    assert host.run("run", "-c", "print(6 * 7)").stdout == b"42\n"


def test_the_manual_page_has_every_command_and_flag(prefix):
    needs_program("groff")
    render = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/sandpit.1"]
    page = subprocess.run(render, capture_output=True, text=True, check=True)
    assert page.stderr == ""

    source = "".join(path.read_text() for path in (CHECKOUT / "src/cli").rglob("*.c"))
    flags = set(re.findall(r'{ "(--[\w-]+)", (?:NULL|"-\w"), FOR_', source))
    assert len(flags) > 50 and flags <= set(re.findall(r"--[\w-]+", page.stdout))
    for command in ("serve", "run", "doctor", "image", "gc"):
        assert f"sandpit {command} [FLAGS]" in page.stdout
    assert output(prefix / "bin/sandpit", "--version").strip() in page.stdout


def read_until(terminal, pattern):
    text = ""
    while not (found := re.search(pattern, text, re.DOTALL)):
        assert select.select([terminal], [], [], HANG_TIMEOUT_S)[0], text
        text += os.read(terminal, 4096).decode()
    return found


def completed_at_a_terminal(shell, setup, lines, **options):
    """Types each line and a tab, where `sandpit` is a function that shows its last word."""
    setup += '; sandpit() { for last; do :; done; echo "<<$last>>"; }'
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *shell]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **options) as child:
        try:
            os.write(ours, f"{setup}; PS1={PROMPT[:-1]}'{PROMPT[-1]}'\n".encode())
            read_until(ours, PROMPT)
            for line in lines:
                os.write(ours, f"sandpit {line}\t\n".encode())
                yield read_until(ours, f"<<(.*?)>>.*{PROMPT}")[1]
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def completed_by_bash(share, lines, **options):
    setup = f"source {share}/bash-completion/completions/sandpit.bash"
    return completed_at_a_terminal(["bash", "--norc"], setup, lines, **options)


def completed_by_zsh(share, lines, **options):
    setup = f"fpath+={share}/zsh/site-functions; autoload compinit; compinit -u -D"
    return completed_at_a_terminal(["zsh", "-f"], setup, lines, **options)


def completed_by_fish(share, lines, **options):
    for line in lines:
        script = (
            f"source {share}/fish/vendor_completions.d/sandpit.fish; complete -C 'sandpit {line}'"
        )
        offers = output("fish", "--no-config", "-c", script, **options).split()
        yield (offers or line.split()[-1:])[0]


@pytest.mark.parametrize("completed", [completed_by_bash, completed_by_zsh, completed_by_fish])
def test_a_shell_completes_commands_flags_and_values(prefix, tmp_path, completed):
    needs_program(completed.__name__.removeprefix("completed_by_"))
    (folder := tmp_path / "work").mkdir()
    (folder / "script.py").touch()
    (folder / "shared").mkdir()
    expected = COMPLETIONS | {line: line.split()[-1] for line in NOT_COMPLETED}
    env = {"HOME": str(tmp_path), "PATH": f"{prefix}/bin:{SYSTEM_PATH}", "TERM": "dumb"}

    words = list(completed(prefix / "share", expected, cwd=folder, env=env))
    assert dict(zip(expected, (word.rstrip("/") for word in words))) == expected


def test_the_apparmor_profile_is_the_one_that_doctor_prints(host, programs, prefix):
    script = (
        "mount -t tmpfs none /proc/sys/kernel && "
        "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns && "
        'exec unshare --map-user=1000 --map-group=1000 "$@"'
    )
    wrapper = ["unshare", "-Urm", "sh", "-c", script, "-", programs / "deny", "mount"]
    advice = json.loads(host.run("doctor", "--json", wrapper=wrapper).stdout)["checks"][-1]
    shipped = re.sub("#.*", "", (prefix / "share/sandpit/apparmor-profile").read_text())
    path = re.search('"(.*)"', shipped)[1]

    assert str(prefix / "bin/sandpit").endswith(path)
    assert " ".join(shipped.split()).replace(path, str(host.program)) in advice["detail"]


def test_server_json_describes_this_version(host, serve):
    (remote,) = SERVER_JSON["remotes"]
    token = "t" * 32
    (tokens := host.home / "tokens").write_text(f"alice {token}\n")
    caller = Caller(start(serve, "--token-file", tokens), None)
    headers = {each["name"]: each["value"].format(token=token) for each in remote["headers"]}
    path = urlsplit(remote["url"]).path

    assert caller.post(rpc("initialize"), path=path).status == 401
    (reply,) = caller.post(rpc("initialize"), headers, path=path).messages
    assert reply["result"]["serverInfo"]["version"] == SERVER_JSON["version"]
    assert len(SERVER_JSON["description"]) <= 100  # the registry's limit


def test_seccomp_filters_match_their_architecture(build, tmp_path):
    def check(folder):
        script = CHECKOUT / "tests/env/install/filters.py"
        command = [sys.executable, script, platform.machine(), "cc", folder]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    own = check(build / "backends/native/seccomp")
    assert own.returncode == 0, own.stderr

    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    names = [f"{name}.bpf" for name in ("allow", "deny", "setid", "pinned", "helper", "fakeroot")]
    listed = CHECKOUT / "backends/native/seccomp/syscalls.txt"
    output(build / "backends/native/seccomp/compile_filters", other, listed, *names, cwd=tmp_path)
    assert "differ on read" in check(tmp_path).stderr
