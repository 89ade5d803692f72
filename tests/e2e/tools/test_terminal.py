"""Programs that draw on a terminal, and programs that need one."""

import json

import pytest

pytestmark = pytest.mark.users("either")

# No text is lost from these.
STYLED = {
    "\x1b[1;31mred\x1b[0m \x1b(Bplain\x1b[?25l\n": "red plain\n",
    "\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\a!": "link !",
    "N\bNA\bA _\bx": "NA x",
    "> a\x1b[1G\x1b[0J> ab\n": "> ab\n",
    "one\ntwo\n\x1b[2A\x1b[Jthree\nfour\n": "one\rthree\ntwo\rfour\n",
    "kept\n\x1b[H\x1b[2J\x1b[A\x1b[2K": "kept\n",
}

# These come through as they are.
DATA = [
    "a,b\r\n1,2\r\n",
    "a,b\r\r\n1,2\r\r\n",
    "a,b\n\r1,2\n\r",
    "name,age\rann,31\r\rbob,42\r",
    "\r1\r1\r12\r",
    "a,10%\ra,20%\r",
    "10%;a\r20%;a\r",
    "a\t1/2\ra\t2/2\r",
    "1, 10%\r1, 20%\r",
    "1/2/2024 x\r1/3/2024 x\r",
    "Ann 10%\rBob 20%\r",
    "10% agree\r20% do not\r",
    "12:00:01 sent at 5 MB/s\r12:00:02 sent at 6 MB/s\r",
    "Title 1\r=======\rtext\r",
    "a long line\rdone\r\n",
    "last\r",
    "ab\b\bcd\n",
    "\0a\rb\bc\x1b[1md\x1b]e\n",
    "\r" * 200,
]

REDRAWN = {
    "start\n10%\r20%\r100%\nend\n": "start\n100%\nend\n",
    "file 1/3\rfile 2/3\rfile 3/3\r\n": "file 3/3\n",
    "spin |\b/\bé\bok\n": "spin ok\n",
    "old\x1b[2K\x1b[1Gnew\x1b[K\n": "new\n",
    "keep\nA 1\nB 1\n\x1b[2AA 2\nB 2\n": "keep\nA 2\nB 2\n",
    "outer 1\ninner 1\x1b[A\router 2\n\rinner 2\x1b[A": "outer 2\ninner 2",
    "bar\r   \r": "",
    "name\x1b[20G50%\x1b[3D60%": "name 60%",
    "cut \x1b[3\nshort \x1b]never ends\nnext": "cut \nshort \nnext",
    "\0\n\n10%\r20%": "\0\n\n20%",
    # As git, apt, curl, pip and npm draw them.
    "Receiving objects:  50% (1/2)\rReceiving objects:  99% (2/2), 1.00 KiB | 9 KiB/s\r"
    "Receiving objects: 100% (2/2), done.\n": "Receiving objects: 100% (2/2), done.\n",
    "Receiving objects:  33% (1/3)\rremote: Total 3\n": "remote: Total 3\n",
    "\r0% [Working]\r            \rHit:1 a\n\rReading... 0%\r\rReading... Done\r\n": (
        "Hit:1 a\nReading... Done\n"
    ),
    "\r  0     0    0 --:--:-- --:--:-- --:--:--     0\r 50 10.0M 5120k  0:00:02  0:00:01  0:00:01 5120k"
    "\r100 10.0M\n": "100 10.0M\n",
    "\x1b[?25l ━╺━ 0.1/2.0 MB ? eta -:--:--\r\x1b[2K ━━━ 2.0/2.0 MB\n": " ━━━ 2.0/2.0 MB\n",
    "⠙\x1b[1G\x1b[0K⠹\x1b[1G\x1b[0Kadded 1 package\n⠹\x1b[1G\x1b[0K": "added 1 package\n",
}


@pytest.mark.parametrize(
    "writer", ["os.write(1, data)", "for b in data: os.write(1, bytes([b])); time.sleep(0.001)"]
)
def test_only_progress_is_collapsed_and_the_result_says_so(server, writer):
    for drawn, text in {**STYLED, **{data: data for data in DATA}, **REDRAWN}.items():
        result = server.python(f"import os, time; data = {drawn.encode()!r}\n{writer};")
        assert (result["stdout"], "output_path" in result) == (text, drawn in REDRAWN), drawn
        if drawn in REDRAWN:
            assert f"omitted; all of it is in {result['output_path']}" in result.text
            saved = server.value(f"open({result['output_path']!r}, 'rb').read()")
            assert saved == repr(drawn.encode())


@pytest.mark.core
@pytest.mark.parametrize("tty", [False, True])
def test_a_file_with_cr_line_ends_is_shown_whole(server, tty):
    rows = "\r".join(f"{number},{number % 100}%" for number in range(2000))
    server.call("write_file", path="mac.csv", content=rows)
    result = server.bash("cat mac.csv", tty=tty, until="never")
    assert (result["stdout"], result["truncated"]) == (rows, False)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_keeps_all_its_bytes(server, encoding):
    data = "name,city\r\nZoë,Děčín Ĉ\r\n".encode(encoding)
    server.python(f"open('wide.csv', 'wb').write({data!r})")
    result = server.bash("head wide.csv")
    assert result["stdout"] == data.decode(errors="replace")
    assert "not UTF-8" in result.text and "iconv" in result.text
    server.output(f"cmp wide.csv {result['output_path']}")


def test_real_programs_stay_tidy(server):
    code = """
    git init -q a && cd a && touch {1..300} && git add . && git commit -qm x && cd ..
    git clone --progress --no-local a b
    head -c 300K /dev/zero >big
    python3 -um http.server -b 127.0.0.1 8000 &>/dev/null &
    until curl -so /dev/null 127.0.0.1:8000; do sleep 0.05; done
    curl --limit-rate 200K -o /dev/null 127.0.0.1:8000/big
    curl -# --limit-rate 900K -o /dev/null 127.0.0.1:8000/big
    """
    result = server.bash(code)
    assert "Receiving objects: 100%" in result["stderr"] and "100.0%" in result["stderr"]
    assert "\r" not in result["stderr"] and "output_path" in result


def test_unterminated_escape_sequence_is_dropped_at_a_character_boundary(server):
    for length in (2045, 2046):
        assert server.python(f"print('\\x1b]' + 'x' * {length} + 'é' * 3)")["stdout"] in (
            "éé\n",
            "é\n",
        )


def test_a_long_progress_bar_is_one_line_and_is_not_cut(server):
    result = server.python(
        "from tqdm import tqdm\n"
        "for i in tqdm(range(3000), mininterval=0, miniters=1):\n"
        "    if i % 1000 == 0: print('step', i)"
    )
    assert (result["stdout"], result["truncated"]) == ("step 0\nstep 1000\nstep 2000\n", False)
    assert result["stderr"].count("\n") == 1 and result["stderr"].count("%") == 1
    assert "3000/3000" in result["stderr"] and "output_path" in result


def test_the_log_keeps_what_was_written(server):
    result = server.bash(r"printf 'a\rb\033[1m\n'; seq 20000")
    assert result["stdout"].startswith("a\rb\n1\n")
    assert (
        server.output(f"head -c 8 {result['output_path']} | od -An -tx1")
        == " 61 0d 62 1b 5b 31 6d 0a\n"
    )


def test_until_ignores_colours_and_each_poll_has_the_latest_state(server):
    code = r"printf '1%%\r2%% \033[32mre\033[0mady'; read -r; printf '\r3%%\r4%%\n'"
    started = server.bash(code, background=True, until="% ready")
    assert (started["status"], started["stdout"]) == ("running", "2% ready")
    assert server.wait(started, stdin="\n")["stdout"] == "4%\n"


def converse(server, started, *exchanges):
    """Types each line and waits for the text that goes with it. Returns the last result."""
    for line, awaited in exchanges:
        result = server.wait(started, stdin=line, until=awaited)
        assert awaited is None or awaited in result["stdout"], result
    while result["status"] == "running" and awaited is None:
        result = server.wait(started)
    return result


@pytest.mark.needs("linux")
def test_only_tty_gives_a_terminal(server):
    probe = "test -t 0 && test -t 1 && test -t 2 && : </dev/tty && stty size"
    assert server.bash(probe, tty=True, until="never")["stdout"] == "50 200\n"
    assert server.bash(probe, background=True, until="never")["status"] == "error"


def test_a_prompt_ends_the_wait(server):
    started = server.bash("read -rsp 'Password: ' word; echo; echo \"${#word}\"", tty=True)
    seen = started["stdout"] or server.wait(started, until=": ")["stdout"]
    assert (started["status"], seen) == ("running", "Password: ")
    ended = server.wait(started, stdin="secret\n", until="never")
    assert (ended["status"], ended["stdout"]) == ("ok", "\n6\n")


@pytest.mark.core
def test_pdb(server):
    started = server.python(
        "x = 1\nbreakpoint()\nx += 1\nprint('x is', x)", tty=True, until="(Pdb) "
    )
    assert "-> x += 1" in started["stdout"]
    ended = converse(
        server,
        started,
        ("x = 40\n", "(Pdb) "),
        ("n\n", "-> print("),
        ("c\n", "x is 41"),
        (None, None),
    )
    assert ended["status"] == "ok"


def test_sqlite3_and_the_end_of_input(server):
    started = server.bash("sqlite3", tty=True, until="sqlite> ")
    converse(server, started, ("select 6 * 7;\r\n", "42\nsqlite> "))
    assert server.wait(started, close_stdin=True, until="never")["status"] == "ok"


@pytest.mark.needs("linux")
def test_control_c_reaches_the_program(server):
    started = server.python("import time; print('up'); time.sleep(300)", tty=True, until="up")
    ended = server.wait(started, stdin="\x03", until="never")
    assert ended["exception"]["name"] == "KeyboardInterrupt"


@pytest.mark.slow
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_npm_init(serve_with):
    server = serve_with(".")
    started = server.bash("npm init", tty=True, until="package name: ")
    prompts = [
        "version:",
        "description:",
        "entry point:",
        "test command:",
        "git repository:",
        "keywords:",
        "author:",
        "license:",
    ]
    converse(server, started, *zip(["made\n", "2.0.0\n", *"\n" * 6], prompts))
    result = server.wait(started, stdin="\n")
    while result["status"] == "running":
        result = server.wait(started, stdin="\n")
    made = json.loads(server.call("read_file", path="package.json")["content"])
    assert (result["status"], made["name"], made["version"]) == ("ok", "made", "2.0.0")
