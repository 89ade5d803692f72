"""Toolchains on the server's PATH work in a sandbox, and the credentials beside them stay out.

Version managers are represented by their directory layouts, with scripts for programs.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("host")

SECRET = "hunter2-canary"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def binary(path):
    """A real executable that prints its arguments."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy("/usr/bin/echo", path)
    return path


def release(prefix, name, text, data="lib/data"):
    """A program that prints a file from another part of its installation."""
    write(prefix / data, f"{text}\n")
    return script(prefix / "bin" / name, f"cat '{prefix / data}'").parent


def go_release(goroot, text):
    (goroot / "pkg/tool").mkdir(parents=True)
    write(goroot / "go.env", f"GOPROXY=https://me:{SECRET}@proxy.test\n")
    return release(goroot, "go", text, "src/data")


def secrets(root, *names):
    for name in names:
        write(root / name, SECRET)


def shims(root, *names):
    for name in names:
        script(root / "shims" / name, f"touch {root}/shim-ran")
    return root / "shims"


class Machine:
    """Starts servers and `doctor` with directories before /usr/bin on PATH."""

    def __init__(self, host, serve):
        self.host, self.serve, self.home = host, serve, host.home

    def options(self, directories, env, cwd=None):
        self.host.own(self.home)
        path = ":".join(map(str, (*directories, "/usr/bin")))
        return {"env": {"PATH": path, **env}, "cwd": cwd or self.home}

    def start(self, *directories, cwd=None, **env):
        """Also checks that no secret in the home directory can be read inside."""
        server = self.serve(**self.options(directories, env, cwd))
        probe = ["grep", "-Rls", SECRET, str(self.home), "--exclude-dir=sandpit"]
        assert subprocess.run(probe, capture_output=True, check=False).stdout
        assert server.bash(f"{' '.join(probe)}; env | grep {SECRET}")["stdout"] == ""
        assert not list(self.home.glob("**/shim-ran"))
        return server

    def doctor(self, *directories, **env):
        done = self.host.run("doctor", "--json", **self.options(directories, env))
        assert done.returncode == 0, done
        checks = json.loads(done.stdout)["checks"]
        return [(check["status"], check["name"], check["detail"]) for check in checks]


@pytest.fixture
def machine(host, serve):
    secrets(host.home, ".npmrc", ".m2/settings.xml", ".gradle/gradle.properties")
    return Machine(host, serve)


def test_no_toolchain_adds_nothing(machine):
    server = machine.start()
    assert server.output(f"grep ' {machine.home}' /proc/self/mounts; echo $RUSTUP_HOME") == "\n"


def install_with_rustup(home, rustup):
    cargo = home / ".cargo"
    default = "$(sed -n 's/^default_toolchain = \"\\(.*\\)\"/\\1/p' $RUSTUP_HOME/settings.toml)"
    script(cargo / "bin/rustup", f"exec $RUSTUP_HOME/toolchains/${{1:-{default}}}/bin/rustc")
    link(cargo / "bin/rustc", "rustup")
    script(cargo / "bin/installed", "echo installed")
    release(rustup / "toolchains/stable", "rustc", "stable")
    release(rustup / "toolchains/1.80.0-x86_64", "rustc", "1.80")
    release(home / "stage1", "rustc", "linked")
    link(rustup / "toolchains/mine", home / "stage1")
    write(rustup / "settings.toml", f'default_toolchain = "stable"\n[overrides]\n"/{SECRET}" = "a"')
    secrets(cargo, "credentials.toml", "config.toml", "git/db/private/config")
    return cargo


@pytest.mark.parametrize("is_moved", [False, True])
def test_rustup(machine, is_moved):
    rustup = machine.home / ("rust" if is_moved else ".rustup")
    cargo = install_with_rustup(machine.home, rustup)
    env = {"RUSTUP_HOME": str(rustup)} if is_moved else {}
    server = machine.start(cargo / "bin", CARGO_REGISTRY_TOKEN=SECRET, **env)
    assert server.output("rustc; rustc mine; installed") == "stable\nlinked\ninstalled\n"
    for directory in (cargo / "bin", rustup / "toolchains/stable"):
        assert "Read-only" in server.bash(f"touch {directory}/x")["stderr"]
    server.output("mkdir -p ~/.cargo/bin && cp /usr/bin/true ~/.cargo/bin/new && new")


@pytest.mark.users("own")
def test_real_rustup_builds_a_crate(host, serve):
    cargo = Path(shutil.which("rustup") or pytest.skip("rustup is not installed")).parent
    rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    server = serve(env={"PATH": f"{cargo}:/usr/bin", "RUSTUP_HOME": rustup})
    code = "cargo new -q hello && cargo install -q --offline --path hello && hello"
    assert server.output(code, timeout_s=120) == "Hello, world!\n"


def test_go(machine):
    goroot, gopath = machine.home / "sdk/go1.22", machine.home / "go"
    script(gopath / "bin/gopls", "echo gopls")
    secrets(machine.home, ".config/go/env", "go/pkg/mod/private.test/a.go", "go/src/mine/.env")
    server = machine.start(go_release(goroot, "go1.22"), gopath / "bin")
    assert server.output("go; gopls") == "go1.22\ngopls\n"
    assert "GOSUMDB=" in server.output(f"cat {goroot}/go.env")


def test_sdkman(machine):
    root = machine.home / ".sdkman"
    java, maven, gradle = (root / "candidates" / name for name in ("java", "maven", "gradle"))
    write(root / "bin/sdkman-init.sh")
    release(java / "17-tem", "java", "17")
    release(java / "21-tem", "java", "21", "conf/security/java.security")
    release(maven / "3.9", "mvn", "maven", "boot/classworlds.jar")
    write(maven / "3.9/bin/m2.conf")
    release(machine.home / "local-gradle", "gradle", "gradle")
    link(java / "current", "21-tem")
    link(maven / "current", maven / "3.9")
    link(gradle / "current", machine.home / "local-gradle")
    secrets(root, "etc/config", "candidates/maven/3.9/conf/settings.xml")
    secrets(java, "21-tem/conf/management/jmxremote.password")
    secrets(machine.home, "local-gradle/init.d/repository.gradle")

    server = machine.start(*(each / "current/bin" for each in (java, maven, gradle)))
    assert server.output("java; mvn; gradle; $JAVA_HOME/bin/java") == "21\nmaven\ngradle\n21\n"


def install_with_mise(home):
    root = home / ".local/share/mise"
    installs = root / "installs"
    for version in ("1.9.0", "1.10.2", "2.0.0"):
        release(installs / "tool" / version, "tool", version)
    go_release(installs / "go/1.22.1", "go")
    script(installs / "jq/1.7/jq", "echo flat")
    script(installs / "aqua-a-rg/14.0/rg-14.0-linux/rg", "echo nested")
    release(installs / "pipx-black/24.1/black", "black", "linked")
    link(installs / "pipx-black/24.1/bin/black", "../black/bin/black")
    secrets(installs, "tool/2.0.0/etc/npmrc", "tool/2.0.0/data/table", "jq/1.7/settings.json")
    write(
        home / ".config/mise/config.toml",
        f'[env]\nTOKEN = "{SECRET}"\ntool = "1.9"\n[tools]\ntool = "latest" # newest\n'
        'go = { os = ["linux"], version = "1.22" }\njq = [\n  "1.7",\n]\n"aqua:a/rg" = \'14\'\n'
        '[tools."pipx:black"]\nversion = "24"\n',
    )
    return shims(root, "tool", "go", "jq", "rg", "black")


def test_mise_shims(machine):
    server = machine.start(install_with_mise(machine.home))
    assert server.output("tool; go; jq; rg; black") == "2.0.0\ngo\nflat\nnested\nlinked\n"


@pytest.mark.parametrize(
    ("name", "text", "env", "version"),
    [
        ("mise.toml", '[tools]\ntool = "1"', {}, "1.10.2"),
        (".tool-versions", "tool 1.9.0", {}, "1.9.0"),
        ("mise.toml", 'tools.tool = "1"', {"MISE_TOOL_VERSION": "1.9"}, "1.9.0"),
    ],
)
@pytest.mark.users("either")
def test_mise_follows_the_project(machine, name, text, env, version):
    write(machine.home / "project" / name, text)
    cwd = write(machine.home / "project/src/main").parent
    server = machine.start(install_with_mise(machine.home), cwd=cwd, **env)
    assert server.output("tool; jq") == f"{version}\nflat\n"


@pytest.mark.users("either")
def test_version_file_cannot_name_a_directory(machine):
    private = machine.home / "private"
    release(private, "tool", SECRET)
    versions = f"../../../../../private path:{private} {private} .."
    project = write(machine.home / "project/.tool-versions", f"tool {versions}\n").parent
    server = machine.start(install_with_mise(machine.home), cwd=project)
    assert server.output("command -v tool; jq") == "flat\n"


@pytest.mark.users("either")
def test_mise_selects_a_toolchain_of_rustup(machine):
    cargo = install_with_rustup(machine.home, machine.home / ".rustup")
    root = machine.home / ".local/share/mise"
    link(root / "installs/rust/1.80.0", cargo / "bin")
    write(machine.home / "mise.toml", '[tools]\nrust = "1.80"')
    assert machine.start(shims(root, "rustc")).output("rustc") == "1.80\n"


def test_mise_activated(machine):
    installs = install_with_mise(machine.home).parent / "installs"
    link(installs / "tool/1", "./1.10.2")
    server = machine.start(installs / "tool/1/bin", installs / "jq/1.7")
    assert server.output(f"tool; jq; {installs}/tool/1/bin/tool") == "1.10.2\nflat\n1.10.2\n"


def test_asdf(machine):
    root = machine.home / ".asdf"
    release(root / "installs/nodejs/20.1.0", "npx", "20")
    release(root / "installs/nodejs/22.0.0", "npx", "22")
    go_release(root / "installs/golang/1.22.1/go", "go")
    script(root / "installs/golang/1.22.1/packages/bin/gopls", "echo gopls")
    write(machine.home / ".tool-versions", "nodejs 20.1.0 # old\r\ngolang 9.9 1.22.1\n")
    secrets(root, "plugins/private/.git/config", "installs/nodejs/20.1.0/etc/npmrc", "../.asdfrc")
    server = machine.start(shims(root, "npx", "go", "gopls"))
    assert server.output("npx; go; gopls") == "20\ngo\ngopls\n"


@pytest.mark.parametrize("is_pinned", [False, True])
def test_volta(machine, is_pinned):
    root = machine.home / ".volta"
    image = root / "tools/image"
    for version in ("20.1.0", "22.0.0"):
        release(image / "node" / version, "npx", version)
        release(image / "node" / version, "npm", "bundled", "lib/npm")
    release(image / "npm/10.9.0", "npm", "separate", "node_modules/data")
    write(image / "npm/10.9.0/package.json", "{}")
    release(image / "packages/typescript", "tsc", "tsc")
    release(image / "packages/@vue/cli", "vue", "vue")
    for name in ("npx", "npm", "tsc", "vue"):
        script(root / "bin" / name, f"touch {root}/shim-ran")
    platform = {"node": {"runtime": "22.0.0", "npm": "10.9.0"}, "pnpm": None, "yarn": None}
    write(root / "tools/user/platform.json", json.dumps(platform))
    if is_pinned:
        write(machine.home / "package.json", '{"volta": {"node": "20.1.0"}}')
    secrets(root, "hooks.json", "tools/image/node/22.0.0/etc/npmrc")

    node = "20.1.0" if is_pinned else "22.0.0"
    server = machine.start(root / "bin")
    assert server.output("npx; npm; tsc; vue") == f"{node}\nseparate\ntsc\nvue\n"


def test_bun_and_deno(machine):
    bun, deno = machine.home / ".bun", machine.home / ".deno"
    link(bun / "bin/bunx", binary(bun / "bin/bun"))
    script(bun / "install/global/node_modules/cow/cli", "echo moo")
    link(bun / "bin/cow", "../install/global/node_modules/cow/cli")
    binary(deno / "bin/deno")
    script(deno / "bin/served", "exec deno served")
    secrets(bun, "install/global/.npmrc", "install/cache/private/index.js", "../.bunfig.toml")
    secrets(deno, "bin/.served/.npmrc")
    server = machine.start(bun / "bin", deno / "bin")
    assert server.output("bun a; bunx b; cow; deno c; served") == "a\nb\nmoo\nc\nserved\n"


def test_single_program_among_personal_scripts(machine):
    directory = binary(machine.home / ".local/bin/deno").parent
    script(directory / "deno-deploy", f"TOKEN={SECRET}")
    assert machine.start(directory).output(f"deno a; ls {directory}") == "a\ndeno\n"


def install_with_homebrew(home):
    prefix = home / ".linuxbrew"
    release(prefix / "Cellar/hello/1.0", "hello", "hello")
    link(prefix / "opt/hello", "../Cellar/hello/1.0")
    link(prefix / "bin/hello", "../Cellar/hello/1.0/bin/hello")
    script(prefix / "bin/cat", 'exec /usr/bin/cat "$@"')
    release(prefix / "Cellar/keg/2.0", "keg", "keg-only")
    link(prefix / "opt/keg", "../Cellar/keg/2.0")
    maven = prefix / "Cellar/maven/3.9"
    write(release(maven / "libexec", "mvn", "maven", "conf/logging/data") / "m2.conf")
    link(prefix / "bin/mvn", script(maven / "bin/mvn", f"exec {maven}/libexec/bin/mvn"))
    secrets(prefix, "etc/npmrc", "var/postgresql/table", "Homebrew/Library/Taps/a/b/.git/config")
    secrets(maven, "libexec/conf/settings.xml")
    return prefix


def test_homebrew(machine):
    prefix = install_with_homebrew(machine.home)
    server = machine.start(prefix / "opt/keg/bin", prefix / "bin", HOMEBREW_GITHUB_API_TOKEN=SECRET)
    assert server.output("hello; keg; mvn") == "hello\nkeg-only\nmaven\n"


@pytest.mark.no_pool
def test_sandboxes_start_after_a_formula_is_removed(machine):
    prefix = install_with_homebrew(machine.home)
    server = machine.start(prefix / "bin")
    shutil.rmtree(prefix / "Cellar/maven")
    created = server.call("create_sandbox", name="later")
    assert server.output("hello", sandbox_id=created["sandbox_id"]) == "hello\n"


@pytest.mark.users("either")
def test_order_of_path_is_kept(machine):
    directory = install_with_homebrew(machine.home) / "bin"
    assert machine.start(directory).output("command -v cat") == f"{directory}/cat\n"
    server = machine.start("/usr/bin", directory)
    assert server.output("command -v cat; hello") == "/usr/bin/cat\nhello\n"


def install_with_nix(home, libraries=1):
    """Returns a profile whose `hello` needs that many other store paths, and whose `small` none."""
    store = home / "nix/store"
    needed = [write(store / f"{i}-library/data", "hello\n").parent for i in range(libraries)]
    hello = script(store / "a-hello/bin/hello", f"cat {needed[-1]}/data")
    small = script(store / "b-small/bin/small", "echo small")
    link(store / "c-profile/bin/hello", link(store / "d-home-path/bin/hello", hello))
    link(store / "c-profile/bin/small", small)
    secrets(store, "e-source/.env", "d-home-path/etc/profile.d/variables.sh", "../../.netrc")

    path = write(home / "nix/var/nix/db/db.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE ValidPaths (id INTEGER PRIMARY KEY, path TEXT UNIQUE)")
        database.execute(
            "CREATE TABLE Refs (referrer, reference, PRIMARY KEY (referrer, reference))"
        )
        paths = [store / "e-source", store / "b-small", store / "a-hello", *needed]
        database.executemany("INSERT INTO ValidPaths VALUES (?, ?)", enumerate(map(str, paths)))
        database.executemany(
            "INSERT INTO Refs VALUES (?, ?)",
            [(i, j) for i in range(2, len(paths) - 1) for j in (i, i + 1)],
        )
    path.parent.chmod(0o555)
    return link(home / ".nix-profile", store / "c-profile") / "bin"


def test_nix_shows_only_the_closure(machine):
    server = machine.start(install_with_nix(machine.home, libraries=3))
    assert server.output("hello; small") == "hello\nsmall\n"


@pytest.mark.users("either")
def test_nix_closure_that_is_too_large_is_reported(machine):
    profile = install_with_nix(machine.home, libraries=1100)
    assert machine.start(profile).output("command -v hello; small") == "small\n"
    (detail,) = (each[2] for each in machine.doctor(profile) if each[:2] == ("warn", "Nix"))
    assert "hello" in detail and f"--mount {machine.home}/nix/store" in detail
    server = machine.serve("--mount", machine.home / "nix/store", **machine.options([profile], {}))
    assert server.output("hello") == "hello\n"


@pytest.mark.users("either")
def test_doctor_lists_what_was_found_and_skipped(machine):
    home = machine.home
    go = go_release(home / "sdk/go", "go")
    personal = script(home / "bin/deploy", f"TOKEN={SECRET}").parent
    other = script(home / "other/thing", "true").parent
    rustup = script(home / ".cargo/bin/rustup", "true").parent
    release(home / ".asdf/installs/tool/1.0", "tool", "unselected")
    directories = (go, personal, other, rustup, shims(home / ".asdf", "tool"))

    machine.start(*directories, GOBIN=str(personal))
    checks = machine.doctor(*directories, GOBIN=str(personal))
    assert ("ok", "Go", str(go)) in checks
    details = {(status, name): detail for status, name, detail in checks}
    assert "holds your home directory" in details["warn", "go install"]
    assert "has no toolchains" in details["warn", "rustup"]
    assert "no installed version is selected" in details["warn", "asdf"]
    assert details["ok", "rest of PATH"].endswith(f": {other}")
