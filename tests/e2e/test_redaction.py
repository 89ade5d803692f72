"""Secrets are masked on their way to the client. The unit tests have each format."""

import base64
import hashlib
import json
from pathlib import Path

BODY = "Zq9" * 12
TOKEN, MASK = "ghp_" + BODY, "[REDACTED:github_token]"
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
    page = server.call("read_file", path="latin1.csv")
    assert base64.b64decode(page["content"]) == b"Zo\xeb,[REDACTED:email]"
    server.python(PRINT + "open('wide', 'w', encoding='utf-16').write(f'A={token} B={token}.')")
    wide = base64.b64decode(server.call("read_file", path="wide")["content"])
    assert wide[2:].replace(b"\0", b"").decode() == f"A={MASK} B={MASK}."


def test_a_pattern_knows_other_scripts(serve):
    server = serve("--redact-pattern", r"id=ID-\w+")
    assert server.output("echo ID-Müller ID-жук") == "[REDACTED:id] [REDACTED:id]\n"


def test_a_rollback_quotes_no_part_of_a_token(server):
    server.python(f"headers = dict(Authorization='Bearer {TOKEN}')")
    result = server.python("import os; os.abort()")
    assert result["state"] == "rolled_back"
    assert_hidden(result)


def test_innocent_text_passes_untouched(serve):
    server = serve("--redact", "pii", "--max-output", 1000000)
    lock = (Path(__file__).parents[2] / "package-lock.json").read_text()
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


def test_a_secret_between_two_looks_or_in_progress(server):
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


def test_a_secret_at_the_truncation_point(serve):
    server = serve("--max-output", 2000)
    for shift in range(0, 41, 10):
        result = server.python(PRINT + f"print('.' * {shift}, (token + ' ') * 3000, '.' * {shift})")
        assert result["truncated"]
        assert_hidden(result)
    grown = server.python("print('a://b:c@d\\n' * 100)")
    assert (grown["truncated"], len(grown.text.encode()) <= 2000) == (True, True)


def test_a_secret_across_pages_and_the_file_unchanged(serve):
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
    encoded = server.call("read_file", path="f", encoding="base64", byte_count=49)
    assert base64.b64decode(encoded["content"]).decode() == f"one {MASK} two\n"

    whole, page = "", {"next_byte_offset": 0}
    while "next_byte_offset" in page:
        page = server.call("read_file", path="f", byte_offset=page["next_byte_offset"])
        assert page.text.endswith(page["content"])
        whole += page["content"]
    assert "Zq9" not in whole
    assert whole.endswith("\n" + "a://b:[REDACTED:url_password]@d\n" * 300)
    assert server.output("sha256sum f").split()[0] == hashlib.sha256(content.encode()).hexdigest()


def test_a_mask_is_not_written_back(server):
    server.call("write_file", path=".env", content=f"TOKEN={TOKEN}\nDEBUG=0\n")
    seen = server.call("read_file", path=".env")["content"]
    for tool, arguments in (
        ("write_file", {"content": seen.replace("0", "1")}),
        ("write_file", {"content": base64.b64encode(seen.encode()).decode(), "encoding": "base64"}),
        ("edit_file", {"old_text": seen, "new_text": seen + "A=1\n"}),
        ("edit_file", {"old_text": TOKEN, "new_text": MASK}),
    ):
        assert "real value" in server.refusal("invalid_argument", tool, path=".env", **arguments)
    server.call("edit_file", path=".env", old_text="DEBUG=0", new_text="DEBUG=1")
    assert server.output(f"grep -c -e {TOKEN} -e DEBUG=1 .env") == "2\n"

    for _ in range(2):  # where there is nothing to lose, it is only text
        writing = server.start("write_file", path="notes", content=seen)
        assert server.output("cat notes") == seen
        assert "is a mask" in server.finish(writing).text
    server.call("edit_file", path="notes", old_text=MASK, new_text="none")
    server.output("truncate -s 5M notes")
    assert "4 MiB" in server.refusal("limit", "write_file", path="notes", content=seen)


def test_logs_are_masked(host, serve):
    server = serve("--audit", "code")
    server.bash(f"true {TOKEN}")
    server.refusal("not_found", "read_file", path=TOKEN)
    assert host.run("audit", "--json").stdout.count(MASK.encode()) == 3
    for path in (*host.state.glob("spool/*"), *host.state.glob("audit.db*")):
        assert BODY.encode() not in path.read_bytes()
    assert MASK.encode() in host.run("run", TOKEN).stderr
