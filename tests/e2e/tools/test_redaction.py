"""Secrets are masked on their way to the client. The unit tests have each format."""

import base64
import hashlib
import json
import random
from pathlib import Path

import pytest

pytestmark = pytest.mark.users("either")

BODY = "Zq9" * 12
TOKEN, MASK = "ghp_" + BODY, "[REDACTED:github_token]"
URL_MASK = "[REDACTED:url_password]"
ENV = f"TOKEN={TOKEN}\nDB=postgres://app:hunter2@db/main\nDEBUG=0\n"
PRINT = "token = 'ghp_' + 'Zq9' * 12\n"


def assert_hidden(result):
    assert "Zq9" not in result.text + json.dumps(result), result


def test_every_part_of_a_result_is_masked_and_counted(server):
    result = server.python(
        PRINT + "import sys; print(token, 'db://a:pw@db'); print(token, file=sys.stderr); token"
    )
    assert result["stdout"] == f"{MASK} db://a:[REDACTED:url_password]@db\n"
    assert (result["stderr"], result["result"]) == (MASK + "\n", repr(MASK))
    assert result["redacted"] == {"github_token": 3, "url_password": 1}
    assert "3 github_token, 1 url_password" in result.text
    assert server.value("len(token)") == "40"

    server.python("open(token, 'w').close()")
    server.bash(f"sleep 100 # {'.' * 50} {TOKEN}", background=True, wait_s=0)
    for result in (
        server.python("raise ValueError('x' * 80 + ' ' + token)"),
        server.python("raise ValueError('x' * 4070 + ' ' + token)"),
        server.call("read_file", path="."),
        server.call("list_sandboxes"),
        server.finish(server.start("read_file", path=f"no/{TOKEN}")),
        server.finish(server.start("run_code", code="", language=TOKEN)),
    ):
        assert_hidden(result)
        assert result["redacted"] == {"github_token": 1}


def test_levels_and_the_operators_own_secrets_and_patterns(host, serve):
    code = PRINT + "print(token, 'a@example.org', 'TK-123456', 'correct' + '-horse')"
    own = ["--secret", "KEY@a.test", "--allow-host", "a.test", "--redact-pattern", r"ticket=TK-\d+"]
    for flags, shown in (
        (["--redact", "off"], f"{TOKEN} a@example.org TK-123456 correct-horse\n"),
        ([], f"{MASK} a@example.org TK-123456 correct-horse\n"),
        (
            ["--redact", "pii", *own],
            f"{MASK} [REDACTED:email] [REDACTED:ticket] [REDACTED:secret]\n",
        ),
    ):
        assert serve(*flags, env={"KEY": "correct-horse"}).python(code)["stdout"] == shown
    for pattern, cause in (("TK-1", b"NAME=REGEX"), ("a=(", b"parenthesis")):
        assert cause in host.run("serve", "--redact-pattern", pattern).stderr


def test_other_spellings_and_encodings_are_masked(serve):
    flags = ["--redact", "pii", "--secret", "KEY@a.test", "--allow-host", "a.test"]
    server = serve(*flags, env={"KEY": "p@ss/w+rd"})
    shown = server.output(r"echo 'p%40ss%2Fw%2Brd p&#64;ss\/w\u002brd db://a:2024-Winter@db pass'")
    assert shown == "[REDACTED:secret] [REDACTED:secret] db://a:[REDACTED:url_password]@db pass\n"
    server.output(r"printf 'Zo\353,a@example.org' >latin1.csv")
    page = server.call("read_file", path="latin1.csv", encoding="utf8")
    assert page["content"] == "Zo\ufffd,[REDACTED:email]"
    for encoding in ("utf-16", "utf-16-be", "utf-32"):
        server.python(PRINT + f"open('wide', 'w', encoding='{encoding}').write(f'A={{token}}.')")
        for wide in (
            server.call("read_file", path="wide", encoding="utf8")["content"],
            server.output("cat wide"),
        ):
            assert wide.replace("\0", "").endswith(f"A={MASK}.")


def test_a_pattern_knows_other_scripts(serve):
    server = serve("--redact-pattern", r"id=ID-\w+")
    assert server.output("echo ID-Müller ID-жук") == "[REDACTED:id] [REDACTED:id]\n"


def test_rollback_notice_quotes_no_part_of_a_token(server):
    server.python(f"headers = dict(Authorization='Bearer {TOKEN}')")
    result = server.python("import os; os.abort()")
    assert result["state"] == "rolled_back"
    assert_hidden(result)


def test_innocent_text_passes_untouched(serve):
    server = serve("--redact", "pii", "--max-output", 1000000)
    lock = (Path(__file__).parents[3] / "package-lock.json").read_text()
    server.call("write_file", path="lock", content=lock)
    assert server.call("read_file", path="lock")["content"] == lock
    result = server.python("""
import hashlib, random, uuid
random.seed(1)
for n in range(3000):
    print(hashlib.sha256(bytes(n)).hexdigest(), uuid.UUID(int=random.getrandbits(128)),
          random.random(), -1e6 * random.random(), 1798243200123456 + n, random.getrandbits(40))
""")
    assert (len(result["stdout"].splitlines()), result.get("redacted")) == (3000, None)


def test_secret_split_between_polls_or_in_progress_is_masked(server):
    code = PRINT + "print('a', token[:20], end=''); input(); print(token[20:], 'b'); input()"
    first = server.python(code, background=True, until="ghp_")
    assert (first["stdout"], "20 bytes" in first.text) == ("a ", True)
    assert server.wait(first, stdin="\n", until="b")["stdout"].strip() == f"{MASK} b"

    prompt = server.python("input('pick ghp_')", background=True, until="ghp_")
    assert prompt["stdout"] + server.wait(prompt, stdin="\n")["stdout"] == "pick ghp_"

    slow = {"code": PRINT + "print(token + ' x' * 90); import time; time.sleep(60)"}
    params = {"name": "run_code", "arguments": slow, "_meta": {"progressToken": 1}}
    request = server.ask("tools/call", params)
    note = server.receive(lambda each: " x x" in each.get("params", {}).get("message", ""))
    assert "Zq9" not in note["params"]["message"]
    server.cancel(request)


def test_secret_at_the_truncation_point_is_masked(serve):
    server = serve("--max-output", 2000)
    for shift in range(0, 41, 10):
        result = server.python(PRINT + f"print('.' * {shift}, (token + ' ') * 3000, '.' * {shift})")
        assert result["truncated"]
        assert_hidden(result)
    grown = server.python("print('a://b:c@d\\n' * 100)")
    assert (grown["truncated"], len(grown.text.encode()) <= 2000) == (True, True)
    assert server.output(f"grep -c b:c@d {grown['output_path']}") == "100\n"


def test_secret_across_pages_is_masked_and_file_is_unchanged(serve):
    server = serve("--max-output", 1500)
    key = "-----BEGIN {0}\n{1}-----END {0}\n".format("PRIVATE KEY-----", (BODY + "\n") * 50)
    content = f"one {TOKEN} two\n{key}" + "a://b:c@d\n" * 300
    server.call("write_file", path="f", content=content)
    for place in (
        {"byte_count": 20},
        {"byte_offset": 20, "byte_count": 10},
        {"start_line": 20, "line_count": 2},
    ):
        page = server.call("read_file", path="f", **place)
        assert_hidden(page)
        assert page["redacted"]
        server.refusal("denied", "read_file", path="f", encoding="base64", **place)

    whole, page = "", {"next_byte_offset": 0}
    while "next_byte_offset" in page:
        page = server.call("read_file", path="f", byte_offset=page["next_byte_offset"])
        assert page.text.endswith(page["content"])
        whole += page["content"]
    assert "Zq9" not in whole
    assert whole.endswith("\n" + "a://b:[REDACTED:url_password]@d\n" * 300)
    assert server.output("sha256sum f").split()[0] == hashlib.sha256(content.encode()).hexdigest()


def real_bytes(server, path=".env"):
    return bytes.fromhex(server.value(f"open({path!r}, 'rb').read().hex()").strip("'"))


def show(server, content=ENV, path=".env"):
    """Writes a file, and returns it as the client then sees it."""
    server.call("write_file", path=path, content=content)
    return server.call("read_file", path=path)["content"]


@pytest.mark.core
@pytest.mark.parametrize("encoding", ["utf8", "base64"])
def test_a_file_that_is_read_extended_and_written_back_keeps_its_secrets(server, encoding):
    added = "CACHE=redis://app:other@cache\n"
    content = show(server) + added
    assert "hunter2" not in content
    if encoding == "base64":
        content = base64.b64encode(content.encode()).decode()
    writing = server.start("write_file", path=".env", content=content, encoding=encoding)
    assert real_bytes(server).decode() == ENV + added, "a later call does not overtake it"
    assert "In place of 2 masks" in server.finish(writing).text


KEY = "-----BEGIN {0}\n{1}\n-----END {0}\n".format("PRIVATE KEY-----", BODY * 2)
SECTIONS = "[dev]\nurl=db://a:one@db\n[prod]\nurl=db://a:two@db\n"
EDITS = {
    "lines reordered": (ENV, lambda text: "".join(reversed(text.splitlines(True)))),
    "a secret's line removed": (ENV, lambda text: text.partition("\n")[2]),
    "the rest of the line changed": (ENV, lambda text: text.replace("/main", "/test # new")),
    "indented": (ENV, lambda text: "  " + text.replace("\n", "\n  ")),
    "CRLF and BOM dropped": (
        "\ufeff" + ENV.replace("\n", "\r\n"),
        lambda text: text.replace("\r", "")[1:],
    ),
    "identical lines in sections": (SECTIONS, lambda text: f"# top\n{text}x=1\n"),
    "several on a line": ("a://u:one@h a://u:two@h\n", lambda text: text + "x\n"),
    "a key of several lines": (KEY, lambda text: f"# comment\n{text}"),
    "a literal mask beside a real one": (f"{ENV}# shown as {MASK}\n", lambda text: text + "x\n"),
}


def test_each_mask_is_restored_to_its_own_value(server):
    for name, (content, edit) in EDITS.items():
        server.output("rm -f .env")
        server.python(f"open('.env', 'wb').write(bytes.fromhex('{content.encode().hex()}'))")
        seen = server.call("read_file", path=".env")["content"]
        server.call("write_file", path=".env", content=edit(seen))
        assert real_bytes(server).decode() == edit(content), name


def test_ambiguous_mask_is_refused(server):
    line = f"url=db://a:{URL_MASK}@db\n"
    for content, edited in (
        (ENV, f"DB=postgres://app:{URL_MASK}@elsewhere/main\n"),
        (ENV, f"PASSWORD={URL_MASK}\n"),
        (ENV, f"TOKEN={MASK}\nTOKEN={MASK}\n"),
        (ENV, f"TOKEN={MASK}\nOTHER={MASK}\nMINE=ghp_{'Ab1' * 12}\n"),
        (SECTIONS, f"[prod]\n{line}"),
        (SECTIONS, f"[prod]\n{line}[dev]\n{line}"),
    ):
        show(server, content)
        message = server.refusal("invalid_argument", "write_file", path=".env", content=edited)
        assert "real value" in message and "edit_file" in message
        assert real_bytes(server).decode() == content


def assert_refused_everywhere(server, seen, **where):
    waiting = server.bash("cat >typed", background=True, wait_s=0, **where)
    for tool, arguments in (
        ("write_file", {"path": "copy", "content": seen}),
        ("write_file", {"path": "plain", "content": seen}),
        ("write_file", {"path": ".env", "content": seen, "append": True}),
        ("edit_file", {"path": "plain", "old_text": "text", "new_text": seen}),
        ("edit_file", {"path": ".env", "old_text": TOKEN, "new_text": MASK}),
        ("run_code", {"language": "bash", "code": f"cat >.env <<'EOF'\n{seen}EOF"}),
        ("run_code", {"code": f"%%writefile .env\n{seen}"}),
        ("run_code", {"language": "bash", "code": "cat >.env", "stdin": seen}),
        ("wait_process", {"process_id": waiting["process_id"], "stdin": seen}),
    ):
        assert "real value" in server.refusal("invalid_argument", tool, **arguments, **where)
    server.wait(waiting, close_stdin=True, **where)
    kept = server.output("grep -c -e hunter2 -e ghp_ .env; cat plain typed; ls", **where)
    assert kept == "2\ntext\nplain\ntyped\n"


def test_a_shown_mask_is_refused_as_input_also_after_a_restart(serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.call("write_file", path="plain", content="text\n")
    seen = show(server)
    assert_refused_everywhere(server, seen)
    server.kill()
    assert_refused_everywhere(serve("--redact", "off"), seen, sandbox_id="work")


def test_a_mask_is_refused_once_its_file_has_moved(server):
    server.call("write_file", path=".env", content=ENV)
    seen = server.output("cat .env; mv .env old")
    server.refusal("invalid_argument", "write_file", path=".env", content=seen)
    assert server.output("ls -A") == "old\n"


def test_mask_never_shown_by_this_sandbox_is_plain_text(server):
    other = server.call("create_sandbox")["sandbox_id"]
    seen = show(server)
    mine = {"sandbox_id": server.call("create_sandbox")["sandbox_id"]}
    assert "plain text" in server.call("write_file", path="doc", content=seen, **mine).text
    server.call("write_file", path="doc", content=MASK, append=True, **mine)
    server.call("edit_file", path="doc", old_text="DEBUG=0", new_text=URL_MASK, **mine)
    assert server.output(f"cat doc - # {MASK}", stdin=MASK, **mine).count("[REDACTED:") == 5
    assert server.output("echo [REDACTED:jwt]", sandbox_id=other) == "[REDACTED:jwt]\n"

    server.call("write_file", path=".env", content=ENV, **mine)  # but it replaces no secret
    content = f"X={URL_MASK}\nY=db://a:b@c\n"
    server.refusal("invalid_argument", "write_file", path=".env", content=content, **mine)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_edit_may_span_a_mask(server, line_end):
    show(server, (ENV + SECTIONS).replace("\n", line_end))
    for old, new in (
        (f"app:{URL_MASK}@db/main\nDEBUG=0", f"app:{URL_MASK}@db/test\nA=1\nDEBUG=1"),
        (f"TOKEN={MASK}\n", ""),
        (f"[prod]\nurl=db://a:{URL_MASK}@db", f"[live]\nurl=db://a:{URL_MASK}@db"),
    ):
        server.call("edit_file", path=".env", old_text=old, new_text=new)
    edited = "DB=postgres://app:hunter2@db/test\nA=1\nDEBUG=1\n" + SECTIONS.replace("prod", "live")
    for old, new in ((f"a:{URL_MASK}", f"b:{URL_MASK}"), (f"app:{URL_MASK}", f"P={URL_MASK}")):
        arguments = {"path": ".env", "old_text": old, "new_text": new, "replace_all": True}
        server.refusal("invalid_argument", "edit_file", **arguments)
    assert real_bytes(server).decode() == edited.replace("\n", line_end)


def test_an_edit_may_change_what_surrounds_a_single_mask(server):
    token, url = f"TOKEN={MASK}", f"DB=postgres://app:{URL_MASK}@db"
    for old, before, after in (
        (url, "@db", "@other"),
        (url, "DB=", "# DB="),
        (token, "TOKEN=", "GH="),
        (token, "TOKEN=", "export TOKEN="),
    ):
        show(server)
        server.call("edit_file", path=".env", old_text=old, new_text=old.replace(before, after))
        assert real_bytes(server).decode() == ENV.replace(before, after)
    show(server)
    for old, new in (
        (url, f"PASSWORD={URL_MASK} # db"),
        (token, f"GH={MASK}x"),
        (token, f"GH={URL_MASK}"),
        (token, f"A={MASK} B={MASK}"),
    ):
        server.refusal("invalid_argument", "edit_file", path=".env", old_text=old, new_text=new)
    assert real_bytes(server).decode() == ENV


KEY_MASK = "[REDACTED:private_key]"


def make_key(size, seed=0):
    body = base64.encodebytes(random.Random(seed).randbytes(size)).decode()
    return "-----BEGIN {0}\n{1}-----END {0}\n".format("PRIVATE KEY-----", body)


def test_output_between_the_parts_of_a_key_is_shown(server):
    server.call("write_file", path="k", content=make_key(400))
    for between in (
        "\nFAILED\ntest_login FAILED: 3 errors\nrc=1\n",
        "AssertionError: in tests/e2e/test_login.py\n",
    ):
        code = f"(head -2 k; printf '{between}'; tail -2 k; echo end) | tee mixed"
        seen = server.output(code)
        assert seen == f"{KEY_MASK}\n{between}{KEY_MASK}\nend\n"
        real = real_bytes(server, "mixed")
        server.call("write_file", path="mixed", content=seen + "more\n")
        assert real_bytes(server, "mixed") == real + b"more\n"


@pytest.mark.parametrize("part", ["cat", "tail -4", "tail -3"])
def test_a_key_is_masked_in_every_form(server, part):
    forms = (
        "cat",
        "cat -n",
        "grep -Hn ''",
        "sed G",
        "sed 's/^/    /'",
        "sed 's/^/+/'",
        "sed 's/^/-/'",
        r"sed 's/$/\r/'",
        r"""sed 's/.*/add("&\\n");/'""",
        "sed 's/^/web_1 | 2027-01-02 10:00:00 INFO /'",
        r"sed -z 's/\n/\\n/g'",
        r"tr '\n' ' '",
        r"sed '/BEGIN/a Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n' | cat -n",
        "sed '/END/i =Ab3d'",
    )
    for size in (400, 402, 405, 420, 456):
        key = make_key(size, seed=size)
        server.call("write_file", path="k", content=key)
        for form in forms:
            seen = server.output(f"{part} k | {form}")
            assert seen.count(KEY_MASK) == 1 and "-END" not in seen, (form, seen)
            assert not any(line[:8] in seen for line in key.splitlines()[1:]), (form, seen)


def test_a_literal_mask_can_be_edited_away(server):
    server.call("write_file", path="damaged", content=f"A={MASK}\nB={MASK}\n")
    show(server)
    server.call("edit_file", path="damaged", old_text=MASK, new_text="none", replace_all=True)
    assert server.output("cat damaged") == "A=none\nB=none\n"


def test_a_file_too_long_to_search_is_not_replaced(server):
    seen = show(server)
    server.output("truncate -s 5M .env")
    assert "4 MiB" in server.refusal("limit", "write_file", path=".env", content=seen)
    server.call("write_file", path=".env", content="[REDACTED:jwt]")


MAKE_BINARIES = """
import sqlite3, zipfile
text = 'postgres://app:' + 'hunter2@db'
with sqlite3.connect('app.db') as db:
    db.execute('create table t(url)').execute('insert into t values (?)', [text])
for name, method in (('stored.zip', zipfile.ZIP_STORED), ('packed.zip', zipfile.ZIP_DEFLATED)):
    with zipfile.ZipFile(name, 'w', method) as archive:
        archive.writestr('url', text * 9)
open('wide', 'w', encoding='utf-16').write(text)
open('latin1', 'wb').write(b'\\xe9 ' + text.encode())
open('people', 'wb').write(b'\\0 a@example.org ');
"""


@pytest.mark.parametrize("level", ["pii", "off"])
def test_binary_reads_are_exact_or_refused(serve, level):
    server = serve("--redact", level)
    sandbox = server.python(MAKE_BINARIES)["sandbox_id"]
    for name in ("app.db", "stored.zip", "packed.zip", "wide", "latin1", "people"):
        page = server.finish(server.start("read_file", path=name))
        whole = server.request("resources/read", {"uri": f"sandbox://{sandbox}/workspace/{name}"})
        if name == "wide":  # its text is masked, and its bytes are exact or refused
            assert ("hunter2" in page["content"]) == (level == "off")
            page = server.finish(server.start("read_file", path=name, encoding="base64"))
        if level == "pii" and name != "packed.zip":
            assert page["error"]["code"] == whole["error"]["data"]["code"] == "denied"
            assert "copy_files" in page.text and "copy_files" in whole["error"]["message"]
            continue
        assert page["content"] == whole["result"]["contents"][0]["blob"]
        digest = hashlib.sha256(base64.b64decode(page["content"])).hexdigest()
        assert server.output(f"sha256sum {name}").startswith(digest)
    header = server.call("read_file", path="app.db", byte_count=16)["content"]
    assert base64.b64decode(header) == b"SQLite format 3\0"


def test_logs_are_masked(host, serve):
    server = serve("--audit", "code")
    server.bash(f"true {TOKEN}")
    server.refusal("not_found", "read_file", path=TOKEN)
    assert host.run("audit", "--json").stdout.count(MASK.encode()) == 3
    for path in (*host.state.glob("spool/*"), *host.state.glob("audit.db*")):
        assert BODY.encode() not in path.read_bytes()
    assert MASK.encode() in host.run("run", TOKEN).stderr
