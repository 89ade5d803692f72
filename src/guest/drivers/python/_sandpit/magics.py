"""The IPython magics that models write from habit. magic_syntax.py generates the calls to these."""

from __future__ import annotations

import os
import sys
import time
from types import FrameType

from _sandpit import control

with control.LibraryImports():
    import importlib.util
    import re
    import runpy
    import shlex
    import subprocess
    import timeit
    from collections.abc import Callable

SHELL_ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
WITHOUT_EFFECT = ("load_ext", "reload_ext", "autoreload", "config", "xmode", "precision")
PLACEHOLDER = re.compile(r"\$\$|\{\{|\}\}|\$([A-Za-z_]\w*)|(?<!\$)\{([^{}]+)\}")

previous_directory = control.WORKSPACE
cell_watch: Stopwatch | None = None


class UsageError(Exception):
    __module__ = "builtins"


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


def run_program(*argv: str) -> None:
    code = subprocess.run(argv, check=False).returncode
    if code:
        control.note(f"A command in this cell ended with exit code {code}.")


def system(command: str, frame: FrameType) -> None:
    run_program("bash", "-c", expand(command, frame))


def output_lines(command: str, frame: FrameType) -> list[str]:
    argv = ["bash", "-c", expand(command, frame)]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.stdout.decode(errors="replace").splitlines()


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
        defined = runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        sys.argv = saved
    frame.f_globals.update(each for each in defined.items() if not each[0].startswith("__"))


LINE_MAGICS: dict[str, Callable[[str, FrameType], object]] = {
    "cd": change_directory,
    "env": environment,
    "matplotlib": lambda *_: None,  # figures are always shown
    "pip": pip,
    "pwd": lambda *_: os.getcwd(),
    "run": run_script,
    "sx": output_lines,
    "system": system,
    "time": time_statement,
    "timeit": time_repeatedly,
}


def line(name: str, text: str) -> object:
    frame = sys._getframe(1)
    if name in LINE_MAGICS:
        return LINE_MAGICS[name](text, frame)
    if name in SHELL_ALIASES:
        system(f"{name} {text}", frame)
    elif name in WITHOUT_EFFECT:
        control.note(f"%{name} has no effect here.")
    else:
        known = ", ".join(f"%{each}" for each in LINE_MAGICS)
        raise UsageError(f"There is no %{name} here. There are: {known}.")
    return None


def write_file(text: str, body: str, frame: FrameType) -> None:
    appending = text.startswith("-a ")
    path = path_in(text.removeprefix("-a ").strip(), frame)
    verb = "Writing" if not os.path.exists(path) else "Appending to" if appending else "Overwriting"
    with open(path, "a" if appending else "w", encoding="utf-8") as file:
        file.write(body)
    print(verb, path)


def cell(name: str, text: str, body: str) -> None:
    frame = sys._getframe(1)
    if name in ("bash", "sh"):
        code = subprocess.run([name, "-c", body], check=False).returncode
        if code:
            raise subprocess.CalledProcessError(code, f"%%{name}")
    elif name == "writefile":
        write_file(text, body, frame)
    elif name == "timeit":
        time_repeatedly(f"{text}\n{body}", frame)
    else:
        raise UsageError(
            f"There is no %%{name} here. There are: %%bash, %%sh, %%time, %%timeit, %%writefile."
        )
