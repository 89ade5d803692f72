"""The time that redaction and the audit log add to a call."""

import sysconfig
from pathlib import Path

from rig import p50, report, report_amount, take_turns

SIZE = 4_000_000
TURN = 50
ROOM = "--max-output=16000000"
# Inputs that start a match repeatedly and never complete one.
AWKWARD = [
    *("eyJ", "eyJaaaaaaaaa.", "-----BEGIN PRIVATE KEY-----", "://a:", "sk-", "sk-ant-", "AKIA"),
    *("a", "a@", "a.", "1", "4111 ", "+1 ", "DE89", "secret_access_key "),
]


def reading(server, path):
    size = server.call("read_file", path=path, byte_count=1)["size"]
    return lambda: server.time_call("read_file", {"size": size}, path=path)


def source_code():
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(each.read_text() for each in modules)[:SIZE]


def bench_rate(rig, level, masking):
    """The time that redaction adds to a read. The rest of the read is spent on JSON."""
    text = source_code()
    with rig.server(ROOM, "--redact=off") as plain:
        for server in (masking, plain):
            server.call("write_file", path="code", content=text)
        seconds = take_turns(reading(masking, "code"), reading(plain, "code"), rig.few(5))
    report(f"Read 4 MB of source, `--redact {level}`", "`--redact off`", seconds)
    added = p50(seconds[0]) - p50(seconds[1])
    report_amount("The time that it adds to 100 MB", added * 1e8 / len(text), " s", 1)


def bench_awkward(rig, server):
    def growth(unit):
        for path, size in (("long", SIZE), ("short", SIZE // 10)):
            server.call("write_file", path=path, content=unit * (size // len(unit)))
        return take_turns(reading(server, "long"), reading(server, "short"), rig.few(40))

    slowest = max(map(growth, AWKWARD), key=lambda seconds: p50(seconds[0]))
    report(f"4 MB of the slowest of {len(AWKWARD)} awkward texts", "a tenth of it", slowest)


def bench_redaction(rig):
    for level in ("secrets", "pii"):
        with rig.server(ROOM, f"--redact={level}") as server:
            bench_rate(rig, level, server)
            if level == "pii":
                bench_awkward(rig, server)


def bench_audit(rig):
    with rig.server() as logged, rig.server("--audit=connections") as unlogged:
        seconds = take_turns(logged.add, unlogged.add, rig.rounds * 50, turn=TURN)
    report("A trivial Python cell, audited", "`--audit connections`", seconds, 1.1)
