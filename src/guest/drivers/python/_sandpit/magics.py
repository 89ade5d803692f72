"""The IPython magics that models write from habit. magic_syntax.py generates the calls to these.
IPython, if it is installed, runs any others."""

from __future__ import annotations

import os
import sys
import time
from types import FrameType

from _sandpit import cells, control, history, streams

with control.LibraryImports():
    import codecs
    import importlib.util
    import re
    import runpy
    import select
    import shlex
    import subprocess
    import timeit
    from collections.abc import Callable
    from typing import Any

SHELL_ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
CELL_MAGICS = ("bash", "file", "sh", "time", "timeit", "writefile")
WITHOUT_EFFECT = ("config", "xmode", "precision")
# Notebooks often begin with these, and usually work without them.
OPTIONAL = ("load_ext", "reload_ext", "autoreload", "aimport")
EXIT_POLL_S = 0.05
PLACEHOLDER = re.compile(r"\$\$|\{\{|\}\}|\$([A-Za-z_]\w*)|(?<!\$)\{([^{}]+)\}")

previous_directory = control.WORKSPACE
cell_watch: Stopwatch | None = None


class UsageError(Exception):
    __module__ = "builtins"


class Lines(list):  # type: ignore[type-arg]
    """A command's output, with the attributes of IPython's SList."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not find_ipython():
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(sys.modules["IPython.utils.text"].SList(self), name)


def show(value: object) -> None:
    if value is not None:
        cells.display(value)


def duration(seconds: float) -> str:
    scales = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((each for each in scales if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.4g} {unit}"


class Stopwatch:
    def __init__(self) -> None:
        self.cpu, self.wall = time.process_time(), time.perf_counter()

    def report(self) -> None:
        cpu, wall = time.process_time() - self.cpu, time.perf_counter() - self.wall
        print(f"CPU times: total: {duration(cpu)}\nWall time: {duration(wall)}")


def time_cell() -> None:
    global cell_watch
    cell_watch = Stopwatch()


def finish_cell(interrupted: bool) -> None:
    global cell_watch
    watch, cell_watch = cell_watch, None
    if watch:
        watch.report()


def expand(text: str, frame: FrameType) -> str:
    """Expands $name and {expression}. Names that Python does not know are left for the shell."""

    def value_of(match: re.Match[str]) -> str:
        if match[1] and match[1] not in frame.f_locals and match[1] not in frame.f_globals:
            return match[0]
        if match[1] and text.count("'", 0, match.start()) % 2:
            return match[0]
        return str(eval(match[1] or match[2], frame.f_globals, frame.f_locals))

    try:
        return PLACEHOLDER.sub(lambda m: value_of(m) if m.lastindex else m[0][0], text)
    except Exception:  # the braces belong to the shell or to awk
        return text


def forward_output(process: subprocess.Popen[bytes]) -> None:
    """Copies its pipes to sys.stdout and sys.stderr until it exits."""
    pipes: dict[Any, Any] = {process.stdout: sys.stdout, process.stderr: sys.stderr}
    decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in pipes}
    has_exited = False
    while pipes and not has_exited:
        has_exited = process.poll() is not None  # if so, one more read takes all that it wrote
        for pipe in select.select(list(pipes), [], [], 0 if has_exited else EXIT_POLL_S)[0]:
            stream, data = pipes[pipe], os.read(pipe.fileno(), 1 << 20)
            if hasattr(stream, "buffer"):
                stream.buffer.write(data)
            else:
                stream.write(decoders[pipe].decode(data))
            if not data:
                del pipes[pipe]
    for pipe in pipes:  # a background process may have it, and would die if nothing read it
        ending = select.poll()
        ending.register(pipe)
        if ending.poll(0) != [(pipe.fileno(), select.POLLHUP)]:
            fd = 1 if pipe is process.stdout else 2
            subprocess.run(["sh", "-c", "exec 3<&0; cat <&3 &"], stdin=pipe, stdout=fd, check=False)


def run_with_output(*argv: str) -> int:
    """The output goes through sys.stdout, so that %%capture and %notebook get it."""
    if streams.ON_TERMINAL:
        return subprocess.run(argv, check=False).returncode
    with subprocess.Popen(
        argv, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            forward_output(process)
        except BaseException:
            process.kill()
            raise
    return process.returncode


def run_program(*argv: str) -> None:
    if code := run_with_output(*argv):
        control.note(f"A command in this cell ended with exit code {code}.")


def system(command: str, frame: FrameType) -> None:
    if command.rstrip().endswith("&"):
        history.is_repeatable = False
    run_program("bash", "-c", expand(command, frame))


def output_lines(command: str, frame: FrameType) -> list[str]:
    argv = ["bash", "-c", expand(command, frame)]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return Lines(done.stdout.decode(errors="replace").splitlines())


def pip(arguments: str, frame: FrameType) -> None:
    from _sandpit import imports

    program = [sys.executable, "-m", "pip"]
    own = importlib.util.find_spec("pip")
    if sys.prefix != sys.base_prefix and not (own and (own.origin or "").startswith(sys.prefix)):
        # An environment may have been made without pip.
        program = [os.path.realpath(sys.executable), "-m", "pip", "--python", sys.executable]
    # No shell, which would take the > of "numpy>=2" for a redirection.
    run_program(*program, *shlex.split(expand(arguments, frame), comments=True))
    imports.notice_new_packages()


def path_in(text: str, frame: FrameType) -> str:
    return os.path.expanduser(expand(text, frame).strip("'\""))


def change_directory(text: str, frame: FrameType) -> None:
    global previous_directory
    here = os.getcwd() if os.path.exists("/proc/self/cwd/.") else control.WORKSPACE
    os.chdir(previous_directory if text == "-" else path_in(text or "~", frame))
    previous_directory = here
    print(os.getcwd())


def environment(text: str, frame: FrameType) -> object:
    name, *value = re.split(r"\s*[=\s]\s*", expand(text, frame), maxsplit=1)
    if not value:
        return os.environ[name] if name else dict(os.environ)
    os.environ[name] = value[0]
    print(f"env: {name}={value[0]}")
    return None


def time_statement(statement: str, frame: FrameType) -> object:
    try:
        code = compile(statement, "<timed>", "eval", dont_inherit=True)
    except SyntaxError:
        code = None
    code = code or compile(statement, "<timed>", "exec", dont_inherit=True)
    watch = Stopwatch()
    value = eval(code, frame.f_globals, frame.f_locals)
    watch.report()
    return value


def time_repeatedly(text: str, frame: FrameType) -> None:
    counts = {"n": 0, "r": 5}
    while match := re.match(r"\s*-([nr])\s*(\d+)\s", text):
        counts[match[1]], text = int(match[2]), text[match.end() :]
    timer = timeit.Timer(text.strip(), globals={**frame.f_globals, **frame.f_locals})
    loops = counts["n"] or timer.autorange()[0]
    best = min(timer.repeat(counts["r"], loops)) / loops
    print(f"{duration(best)} per loop (best of {counts['r']} runs, {loops} loops each)")


def run_script(text: str, frame: FrameType) -> None:
    saved, sys.argv = sys.argv, shlex.split(expand(text, frame))
    try:
        if not os.path.exists(sys.argv[0]) and os.path.exists(f"{sys.argv[0]}.py"):
            sys.argv[0] += ".py"
        defined = runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        sys.argv = saved
    frame.f_globals.update(each for each in defined.items() if not each[0].startswith("__"))


def export_notebook(text: str, frame: FrameType) -> None:
    path = path_in(text.removeprefix("-e "), frame)  # older versions of IPython need that flag
    if not path.endswith(".ipynb"):
        raise UsageError("%notebook needs a file name that ends in .ipynb.")
    with control.LibraryImports():
        from _sandpit import notebook
    notebook.export(path)


def show_last_traceback(text: str, frame: FrameType) -> None:
    from _sandpit import errors

    print(errors.last_traceback or "No cell has raised an exception.")


def refuse_debugger() -> None:
    raise UsageError(
        "%debug needs a terminal. Catch the exception and print what you need, or run pdb on a "
        "script with background: true and pty: true."
    )


def find_ipython() -> Any:
    """Returns IPython's shell, or None if it is not installed."""
    with control.LibraryImports():
        if not importlib.util.find_spec("IPython"):
            return None
        from _sandpit import ipython
    return ipython.shell


def require_ipython(magic: str, own: str) -> Any:
    if shell := find_ipython():
        return shell
    raise UsageError(
        f"{magic} needs IPython, which is not installed. Run %pip install ipython. These work "
        f"without it: {own}."
    )


def has_other_options(name: str, text: str) -> bool:
    """Whether a magic of ours has an option that only IPython's has."""
    if name == "timeit":
        return bool(re.match(r"(\s*-[nr]\s*\d+)*\s*-[a-mo-qs-z]+\d*(\s|$)", text))
    return name in ("run", "cd", "bash", "sh") and bool(re.match(r"-\S", text))


def run_optional(name: str, text: str) -> None:
    shell = find_ipython()
    if not shell or not shell.find_line_magic(name):
        reason = "its extension is not loaded" if shell else "IPython is not installed"
        control.note(f"%{name} has no effect, as {reason}.")
        return
    try:
        shell.run_line_magic(name, text)
    except ImportError as error:
        control.note(f"%{name} has no effect: {error}.")


LINE_MAGICS: dict[str, Callable[[str, FrameType], object]] = {
    "cd": change_directory,
    "env": environment,
    "matplotlib": lambda *_: None,  # figures are always shown
    "notebook": export_notebook,
    "pip": pip,
    "pwd": lambda *_: os.getcwd(),
    "run": run_script,
    "sx": output_lines,
    "system": system,
    "tb": show_last_traceback,
    "time": time_statement,
    "timeit": time_repeatedly,
}


def line(name: str, text: str) -> object:
    frame = sys._getframe(1)
    if name in LINE_MAGICS and not has_other_options(name, text):
        return LINE_MAGICS[name](text, frame)
    if name in SHELL_ALIASES:
        system(f"{name} {text}", frame)
    elif name in WITHOUT_EFFECT:
        control.note(f"%{name} has no effect here.")
    elif name == "debug":
        refuse_debugger()
    elif name in OPTIONAL:
        run_optional(name, text)
    else:
        magic = f"%{name} with that option" if name in LINE_MAGICS else f"%{name}"
        shell = require_ipython(magic, ", ".join(f"%{each}" for each in LINE_MAGICS))
        return shell.run_line_magic(name, text, _stack_depth=2)
    return None


def write_file(text: str, body: str, frame: FrameType) -> None:
    appending = text.startswith("-a ")
    path = path_in(text.removeprefix("-a ").strip(), frame)
    verb = "Writing" if not os.path.exists(path) else "Appending to" if appending else "Overwriting"
    with open(path, "a" if appending else "w", encoding="utf-8") as file:
        file.write(body)
    print(verb, path)


def cell(name: str, text: str, body: str) -> object:
    frame = sys._getframe(1)
    if name not in CELL_MAGICS or has_other_options(name, text):
        magic = f"%%{name} with that option" if name in CELL_MAGICS else f"%%{name}"
        shell = require_ipython(magic, ", ".join(f"%%{each}" for each in CELL_MAGICS))
        return shell.run_cell_magic(name, text, body)
    if name == "timeit":
        time_repeatedly(f"{text}\n{body}", frame)
    elif name in ("writefile", "file"):
        write_file(text, body, frame)
    elif code := run_with_output(name, "-c", body):
        raise subprocess.CalledProcessError(code, f"%%{name}")
    return None
