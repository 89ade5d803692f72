"""How a cell's output is decoded, ordered, truncated and saved."""

import re

import pytest
from harness import eventually
from selection import variants

pytestmark = pytest.mark.users("either")


def test_character_split_between_reads(server):
    result = server.bash(r"printf '\xf0\x9f'; sleep 0.1; echo e >&2; sleep 0.1; printf '\x98\x80'")
    assert (result["stdout"], result.text) == ("😀", "ok\ne\n😀")


def test_character_split_between_polls(server):
    started = server.bash(r"printf 'a\xc3'; read -r; printf '\xa9'", background=True, until="a")
    assert started["stdout"] == "a"
    assert server.wait(started, stdin="\n")["stdout"] == "é"


def test_invalid_bytes_nul_and_no_final_newline(server):
    assert server.output(r"printf 'a\xffb\0c\xed\xa0\x80d\xe2\x82'") == "a�b\0c���d��"


def test_streams_are_shown_in_the_order_they_arrived(server):
    code = "echo 1; sleep 1; echo 2 >&2; sleep 1; echo 3"
    result = server.bash(code)
    assert (result["stdout"], result["stderr"], result.text) == ("1\n3\n", "2\n", "ok\n1\n2\n3\n")


def test_python_keeps_its_streams_in_order_without_pauses(server):
    code = "import sys\nfor i in range(6): print(i, file=(sys.stdout, sys.stderr)[i % 2])"
    assert server.python(code).text == "ok\n0\n1\n2\n3\n4\n5\n"


@pytest.mark.core
def test_long_output_keeps_head_and_tail_and_is_saved(server):
    result = server.bash("seq 100000; exit 3")
    whole = "".join(f"{i}\n" for i in range(1, 100001))
    head, omitted, tail = re.split(r"\[\.\.\. (\d+) bytes omitted \.\.\.\]\n", result["stdout"])
    assert whole.startswith(head) and whole.endswith("\n" + tail)
    assert len(head) + int(omitted) + len(tail) == len(whole)
    assert 22000 < len(result.text.encode()) <= 24000
    assert result["truncated"] and result["stderr"] == ""
    path = result["output_path"]
    assert result.text.startswith(
        f"error: exit code 3\nOutput truncated (--max-output); all of it is in {path}\n"
    )
    assert server.output(f"seq 100000 | cmp - {path} && echo same") == "same\n"


def test_output_that_fits_is_not_truncated(server):
    result = server.python("print('x' * 23000)")
    assert (len(result["stdout"]), result["truncated"]) == (23001, False)
    assert "output_path" not in result


@pytest.mark.parametrize("limit", [100, 1000, 24000, 500_000])
@pytest.mark.parametrize("unit", [b"x", "😀".encode(), b"\xff", b"ab\n"])
def test_text_never_passes_the_limit(serve, limit, unit):
    server = serve("--max-output", limit)
    for size in (limit // 2, limit - 300, limit, limit + 1, 2 * limit - 1, 3 * limit):
        code = f"import sys; sys.stdout.buffer.write({unit!r} * {max(size, 0) // len(unit)}); 1 / 0"
        result = server.python(code)
        assert len(result.text.encode()) <= limit
        assert result.text.startswith("error")
        if unit != b"\xff":
            assert "�" not in result["stdout"]
        if limit >= 1000:
            assert result.text.endswith("division by zero\n")
            assert "[...]" not in result.text
    assert result["truncated"]


def test_long_value_is_cut_and_saved(server):
    result = server.python("'a' + 'x' * 5_000_000 + 'z'")
    assert re.fullmatch(r"'ax+\n\[\.\.\. \d+ bytes omitted \.\.\.\]\nx+z'", result["result"])
    assert server.output(f"wc -c < {result['output_path']}") == "5000004\n"


@pytest.mark.needs("linux")
@variants("checks_memory", pytest.mark.unsanitized)
def test_gigabyte_of_output_is_capped(server, checks_memory):
    server.output("true")
    before = server.peak_mib()
    result = server.bash("echo first; head -c 1000000000 /dev/zero; echo; echo last", wait_s=55)
    assert result["status"] == "ok"
    assert result["stdout"].startswith("first\n\0") and result["stdout"].endswith("\0\nlast\n")
    assert "up to 64 MiB" in result.text
    assert server.output(f"stat -c %s {result['output_path']}") == f"{64 * 2**20}\n"
    assert server.peak_mib() < before + 8
    agent_kib = int(server.output("awk '/VmHWM/ { print $2 }' /proc/1/status"))
    if checks_memory:
        assert agent_kib < 8 * 1024


def run_between_calls(server, command, then=""):
    server.bash(f"(until [ -e go ]; do sleep 0.01; done; {command}; touch done) & {then}")
    server.call("write_file", path="go", content="")
    eventually(lambda: "done" in server.call("read_file", path=".").text, "it has printed")


def test_output_between_calls_is_kept_apart(server):
    run_between_calls(server, "echo late")
    result = server.bash("echo now")
    assert (result["stdout"], result["earlier_output"]) == ("now\n", "late\n")
    assert result.text == "ok\n[printed between calls]\nlate\n[this call]\nnow\n"


def test_noisy_leftover_process_neither_blocks_nor_floods(server):
    run_between_calls(server, "seq 300000", then="exit")
    result = server.bash("echo now")
    assert result["earlier_output"].endswith("\n300000\n") and len(result.text) < 2500
    assert "between-calls.log" in result.text


def test_progress_between_calls_names_its_log(server):
    run_between_calls(server, r"printf '1%%\r2%%\n'")
    result = server.bash("echo now")
    assert result["earlier_output"] == "2%\n" and "between-calls.log" in result.text
