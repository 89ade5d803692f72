"""The survey's cases for the commands. A server has the sandbox running."""

from starts import BWRAP

from survey.inputs import NAMES
from survey.mcp import applier, differ


def run(s, scale):
    """`sandpit run`, beside bubblewrap."""
    text = s.inputs.text(scale).read_bytes()
    peer = [*BWRAP.split(), "bash", "-c", "cat"]
    return (
        lambda: s.command("run", "-l", "bash", "-c", "cat", input=text),
        lambda: s.run(*peer, input=text),
    )


def copier(s, path, inwards):
    s.bring(path)

    def ours():
        if inwards:
            return s.command("cp", path, f"{s.sandbox}:{next(NAMES)}")
        return s.command("cp", f"{s.sandbox}:input", next(NAMES))

    return ours, lambda: s.run("cp", "-r", path, next(NAMES))


def copy_tree_in(s, scale):
    """`sandpit cp`, a tree in, beside `cp -r`."""
    return copier(s, s.inputs.tree(scale), True)


def copy_tree_out(s, scale):
    """`sandpit cp`, a tree out, beside `cp -r`."""
    return copier(s, s.inputs.tree(scale), False)


def copy_file_in(s, scale):
    """`sandpit cp`, a file in, beside `cp`."""
    return copier(s, s.inputs.binary(scale), True)


def copy_file_out(s, scale):
    """`sandpit cp`, a file out, beside `cp`."""
    return copier(s, s.inputs.binary(scale), False)


def diff(s, scale):
    """`sandpit diff`, beside `git diff`."""
    return differ(s, scale, lambda: s.command("diff", s.sandbox))


def apply(s, scale):
    """`sandpit apply`, beside `git diff \\| git apply`."""
    return applier(s, scale, lambda: s.command("apply", s.sandbox))


def remove(s, scale):
    """`sandpit rm`, beside `rm -r`."""

    def ours():
        s.sandbox = s.server.create()
        s.bring(s.inputs.tree(scale))
        return s.command("rm", s.sandbox)

    def peer():
        s.run("cp", "-r", s.inputs.tree(scale), name := next(NAMES))
        return s.run("rm", "-r", name)

    return ours, peer


def make_calls(s, scale):
    for number in range(20 * scale):
        s.bash(f"echo {number}")
    return s.cli_flags[0].partition("=")[2]


def logs(s, scale):
    """`sandpit logs`, beside `jq`."""
    timeline = f"{make_calls(s, scale)}/sandboxes/{s.sandbox}/timeline"
    return lambda: s.command("logs", s.sandbox), s.script("jq . $1/calls.*", timeline)


def audit(s, scale):
    """`sandpit audit`, beside `sqlite3`."""
    database = f"{make_calls(s, scale)}/audit.db"
    query = f"select * from log where sandbox_id = '{s.sandbox}'"
    return (
        lambda: s.command("audit", "--sandbox", s.sandbox),
        lambda: s.run("sqlite3", database, query),
    )


CASES = (
    *(run, copy_tree_in, copy_tree_out, copy_file_in, copy_file_out),
    *(diff, apply, remove, logs, audit),
)
