"""The survey's cases for the tools."""

import subprocess
import time
from urllib.parse import urlsplit

from rig import timed

from survey.inputs import FILES, NAMES

CHANGE = "find . -name '*.py' | sort | sed -n '1~4p' | xargs sed -i '1i # changed'"
SERVE = "python3 -um http.server -b 127.0.0.1 0"


def bash_output(s, scale):
    """Bash's output, beside `bash -c`."""
    s.bring(text := s.inputs.text(scale))
    return lambda: s.time_bash("cat input"), s.script("cat $1", text)


def python_output(s, scale):
    """Python's output, line by line, beside `python3 -uc`."""
    code = f"for i in range({200 * scale}): print('line', i)"
    return lambda: s.time("run_code", code=code), lambda: s.run("/usr/bin/python3", "-uc", code)


def python_input(s, scale):
    """Python's input, beside `python3 -c`."""
    code, text = "import sys; len(sys.stdin.read())", s.inputs.text(scale).read_text()
    return (
        lambda: s.time("run_code", code=code, stdin=text),
        lambda: s.run("/usr/bin/python3", "-c", code, input=text.encode()),
    )


def python_code(s, scale):
    """A long Python cell, beside `python3`."""
    code = "".join(f"def f{i}(a):\n    return len(str(a)) + {i}\n" for i in range(50 * scale))
    return (
        lambda: s.time("run_code", code=code),
        lambda: s.run("/usr/bin/python3", "-", input=code.encode()),
    )


def javascript_code(s, scale):
    """A long JavaScript cell, beside `node`."""
    code = "".join(f"function f{i}(a) {{ return String(a) + {i}; }}\n" for i in range(50 * scale))
    return (
        lambda: s.time("run_code", language="javascript", code=code),
        lambda: s.run("node", "-", input=code.encode()),
    )


def bash_code(s, scale):
    """A long bash cell, beside `bash`."""
    code = "".join(f"v{i}=$(( {i} + 1 )); : ${{v{i}}}\n" for i in range(50 * scale))
    return lambda: s.time_bash(code), lambda: s.run("bash", input=code.encode())


def background(s, scale):
    """A background job, to its end, beside `bash -c`."""
    s.bring(text := s.inputs.text(scale))

    def ours():
        start = time.perf_counter()
        job = s.call("run_code", language="bash", code="read; cat input", background=True, wait_s=0)
        begun = time.perf_counter() - start
        arguments = {"process_id": job["process_id"], "sandbox_id": s.sandbox, "close_stdin": True}
        return begun + s.server.time_call("wait_process", {"status": "ok"}, **arguments)

    return ours, s.script("cat $1", text)


def write_file(s, scale):
    """`write_file`, beside `cat >`."""
    text = s.inputs.text(scale).read_text()
    return (
        lambda: s.time("write_file", path=next(NAMES), content=text),
        s.script("cat >$0", input=text.encode()),
    )


def read_file(s, scale):
    """`read_file`, beside `cat`."""
    s.bring(text := s.inputs.text(scale))
    return lambda: s.time("read_file", path="input", line_count=10**6), lambda: s.run("cat", text)


def edit_file(s, scale):
    """`edit_file`, beside `sed -i`."""
    s.bring(text := s.inputs.text(scale))
    s.run("cp", text, copy := next(NAMES))
    edit = {"path": "input", "old_text": "import ", "new_text": "import  ", "replace_all": True}
    return lambda: s.time("edit_file", **edit), lambda: s.run("sed", "-i", "s/import /& /g", copy)


def list_directory(s, scale):
    """`read_file` of a directory, beside `ls -l`."""
    name = next(NAMES)
    s.run("bash", "-c", f"mkdir {name}; cd {name}; touch f{{1..{FILES * scale}}}")
    s.bring(s.rig.share / name)
    return lambda: s.time("read_file", path="input"), lambda: s.run("ls", "-l", name)


def copier(s, direction, path):
    s.bring(path)

    def ours():
        sides = (str(path), next(NAMES)) if direction == "in" else (next(NAMES), "input")
        return s.time("copy_files", direction=direction, host_path=sides[0], path=sides[1])

    return ours, lambda: s.run("cp", "-r", path, next(NAMES))


def copy_tree_in(s, scale):
    """`copy_files`, a tree in, beside `cp -r`."""
    return copier(s, "in", s.inputs.tree(scale))


def copy_tree_out(s, scale):
    """`copy_files`, a tree out, beside `cp -r`."""
    return copier(s, "out", s.inputs.tree(scale))


def copy_file_in(s, scale):
    """`copy_files`, a file in, beside `cp`."""
    return copier(s, "in", s.inputs.binary(scale))


def copy_file_out(s, scale):
    """`copy_files`, a file out, beside `cp`."""
    return copier(s, "out", s.inputs.binary(scale))


def project(s, scale):
    """A sandbox with a project, beside `git clone`."""
    path = s.inputs.repository(scale)
    return (
        lambda: timed(s.server.create, project=str(path)),
        s.script("git clone -q --no-hardlinks $1 $0", path),
    )


def differ(s, scale, ours):
    """A quarter of the files have changed."""
    s.sandbox = s.server.create(project=str(s.inputs.repository(scale)))
    s.bash(CHANGE)
    s.script(CHANGE, cwd=(peer := s.inputs.repository(scale)))()
    return ours, lambda: s.run("git", "diff", cwd=peer)


def applier(s, scale, apply):
    s.sandbox = s.server.create(project=str(s.inputs.repository(scale)))
    source, target = s.inputs.repository(scale), s.inputs.repository(scale)

    def ours():
        s.bash(CHANGE)
        return apply()

    def peer():
        s.script(f"git add -A; {CHANGE}", cwd=source)()
        return s.script("git -C $1 diff | git apply", source, cwd=target)()

    return ours, peer


def diff(s, scale):
    """`changes` diff, beside `git diff`."""
    return differ(s, scale, lambda: s.time("changes", action="diff"))


def apply(s, scale):
    """`changes` apply, beside `git diff \\| git apply`."""
    return applier(s, scale, lambda: s.time("changes", action="apply"))


def snapshot(s, scale):
    """`snapshot`, beside `tar --zstd`."""

    def ours():
        s.sandbox = s.server.create()
        s.bring(s.inputs.tree(scale))
        return s.time("snapshot", name=next(NAMES))

    return ours, s.script("tar --zstd -cf $0 -C $1 .", s.inputs.tree(scale))


def extractor(s, scale):
    s.bring(s.inputs.tree(scale))
    s.call("snapshot", name=(name := next(NAMES)))
    s.run("tar", "--zstd", "-cf", name, "-C", s.inputs.tree(scale), ".")
    return name, s.script("mkdir $0; tar -xf $1 -C $0", name)


def restore(s, scale):
    """A sandbox from a snapshot, beside `tar -x`."""
    name, peer = extractor(s, scale)
    return lambda: timed(s.server.create, from_snapshot=name), peer


def fork(s, scale):
    """`fork`, beside `cp -r`."""
    s.bring(tree := s.inputs.tree(scale))
    return lambda: s.time("fork"), lambda: s.run("cp", "-r", tree, next(NAMES))


def port(s, scale):
    """A download from `expose_port`, beside loopback."""
    s.bring(path := s.inputs.binary(scale))
    (s.inputs.registry.directory / (name := next(NAMES))).symlink_to(path)
    started = s.call("run_code", language="bash", code=SERVE, background=True, until="port")
    url = s.call("expose_port", port=int(started["stdout"].split()[5]))["url"]
    curl = ["curl", "-fsLb", "", "-o", "/dev/null", "--noproxy", "*"]
    direct = f"{s.inputs.registry.url}/{name}"
    exposed = urlsplit(url)._replace(path="/input").geturl()
    return lambda: s.run(*curl, exposed), lambda: s.run(*curl, direct)


def browser(s, scale):
    """`browser_test`, beside `chromium --screenshot`."""
    rows = "".join(f"<tr><td>Row {i}<td><button>Open {i}</button>" for i in range(50 * scale))
    (page := s.rig.share / f"{next(NAMES)}.html").write_text(f"<table>{rows}</table>")
    s.bring(page, "page.html")
    peer = s.script(
        "chromium --headless --no-sandbox --user-data-dir=$0 --screenshot=$0.png "
        "--no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' file://$1",
        page,
        stderr=subprocess.DEVNULL,
    )
    return lambda: s.time("browser_test", url="page.html"), peer


def pip(s, scale):
    """`pip install` from a registry, beside the host."""
    install = f"python3 -m pip install -q --no-cache-dir --no-compile {s.inputs.wheel(scale)} -t "
    if not s.has("/usr/bin/pip"):
        return None
    env = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    peer = s.script(f"/usr/bin/{install} $0", env=env)
    return lambda: s.time_bash(install + next(NAMES)), peer


def apt(s, scale):
    """`apt-get install`, beside `apt-get` and `dpkg --root`."""
    s.inputs.package(scale)
    source = f"echo 'deb [trusted=yes] {s.inputs.registry.url}/ ./' >sample.list"
    get = "apt-get -qy -o Dir::Etc::SourceList=$PWD/sample.list -o Dir::Etc::SourceParts=-"
    s.bash(f"{source}; sudo {get} update")

    (host := s.rig.share / next(NAMES)).mkdir()
    own = f"{get} -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o Debug::NoLocking=1"
    own += " -o Acquire::http::Proxy=DIRECT -o APT::Sandbox::User=$(id -un)"
    dpkg = "PATH=$PATH:/usr/sbin:/sbin dpkg --root=$PWD --log=/dev/null --force-not-root,unsafe-io"
    s.script(
        f"""mkdir -p lists/partial archives/partial; {source}; {own} update
        tar -c --exclude='[Ll]ock' --exclude=lock-frontend -C / var/lib/dpkg | tar -x""",
        cwd=host,
    )()

    def peer():
        elapsed = s.script(f"{own} install -d sample; {dpkg} -i archives/*.deb", cwd=host)()
        s.script(f"{dpkg} --purge sample; rm archives/*.deb", cwd=host)()
        return elapsed

    def ours():
        elapsed = s.time_bash(f"sudo {get} install sample")
        s.bash("sudo dpkg --purge sample")
        return elapsed

    return ours, peer


CASES = (
    *(bash_output, python_output, python_input, python_code, javascript_code, bash_code),
    *(background, write_file, read_file, edit_file, list_directory),
    *(copy_tree_in, copy_tree_out, copy_file_in, copy_file_out, project, diff, apply),
    *(snapshot, restore, fork, port, browser, pip, apt),
)
