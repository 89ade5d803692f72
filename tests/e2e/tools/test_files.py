"""The read_file, write_file and edit_file tools."""

import hashlib
import random

import pytest
from files import page_bytes, pages, read_bytes, write_bytes

BOM = "\ufeff"


@pytest.mark.core
def test_write_creates_directories_and_read_returns_the_content(server):
    written = server.call("write_file", path="a/./b//é ü.txt", content="héllo\n")
    assert (written["path"], written["size"]) == ("/workspace/a/b/é ü.txt", 7)
    read = server.call("read_file", path="/workspace/a/b/é ü.txt")
    assert (read["content"], read["encoding"], read["size"]) == ("héllo\n", "utf8", 7)
    assert "next_byte_offset" not in read
    assert server.output("cat a/b/*") == "héllo\n"
    assert server.call("write_file", path="~/x", content="")["path"] == "/home/sandpit/x"
    assert server.call("read_file", path="~/x")["content"] == ""


def test_append_and_modes(server):
    server.call("write_file", path="new/log", content="a", append=True)
    assert server.call("write_file", path="new/log", content="b", append=True)["size"] == 2
    server.call("write_file", path="run", content="#!/bin/sh\necho one\n", executable=True)
    server.call("edit_file", path="run", old_text="one", new_text="two")
    assert server.output("cat new/log; ./run; chmod 600 run") == "abtwo\n"
    server.call("write_file", path="run", content="")
    assert server.output("stat -c %a run new/log; ls -A") == "600\n644\nnew\nrun\n"


@pytest.mark.needs("speed")
def test_32_mib_arrive_byte_for_byte(serve):
    server = serve("--max-output", 4_000_000)
    data = random.Random(1).randbytes(32 * 2**20)
    assert write_bytes(server, "big", data)["size"] == len(data)
    assert server.output("sha256sum <big")[:64] == hashlib.sha256(data).hexdigest()
    assert read_bytes(server, "big") == data


def test_large_write_completes_before_the_next_call(server):
    server.start("write_file", path="big", content="x" * 5_000_000)
    assert server.output("wc -c <big") == "5000000\n"


def test_binary_files(server):
    write_bytes(server, "bin", bytes(range(256)))
    page = server.call("read_file", path="bin")
    assert (page["encoding"], page_bytes(page)) == ("base64", bytes(range(256)))
    assert server.call("read_file", path="bin", encoding="utf8")["content"].endswith(
        "\x7f" + "�" * 128
    )
    server.call("write_file", path="t", content="YQ\r\n", encoding="base64")
    assert server.call("read_file", path="t", encoding="base64")["content"] == "YQ=="
    server.refusal("invalid_argument", "write_file", path="t", content="a!b", encoding="base64")
    assert read_bytes(server, "t") == b"a"


SAMPLES = {
    "lines": "".join(f"{i} é😀\r\n" for i in range(900)).encode(),
    "one line": (BOM + "😀é€a" * 900).encode(),
    "random": random.Random(2).randbytes(5000),
    "text, then not": "é".encode() * 2000 + b"\xff\0" + "€".encode() * 900 + b"\xe2\x82",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_pages_concatenate_to_the_exact_file(serve, name):
    server = serve("--max-output", 1000)
    write_bytes(server, "f", SAMPLES[name])
    found = list(pages(server, "f"))
    assert b"".join(map(page_bytes, found)) == SAMPLES[name]
    assert len(found) > 5 and all(len(page.text.encode()) <= 1000 for page in found)
    if name in ("lines", "one line"):
        assert {page["encoding"] for page in found} == {"utf8"}
    assert read_bytes(server, "f", encoding="base64") == SAMPLES[name]
    assert read_bytes(server, "f", byte_count=101) == SAMPLES[name]


def test_pages_smaller_than_a_character(server):
    write_bytes(server, "f", "a😀é".encode())
    assert [page["content"] for page in pages(server, "f", byte_count=1)] == ["a", "😀", "é"]


def test_read_by_line_range(server):
    server.bash("seq 1000000 >f; printf end >>f")
    page = server.call("read_file", path="f", start_line=999_998, line_count=2)
    assert page["content"] == "999998\n999999\n"
    assert "lines 999998-999999" in page.text
    rest = server.call("read_file", path="f", byte_offset=page["next_byte_offset"])
    assert rest["content"] == "1000000\nend"
    for past in ({"start_line": 2_000_000}, {"byte_offset": 10**12}):
        page = server.call("read_file", path="f", **past)
        assert page["content"] == "" and "past the end" in page.text
        assert "next_byte_offset" not in page


def test_read_lists_a_directory(server):
    server.bash("mkdir d; echo hi >f; ln -s f l; mkfifo p; touch $'\\xff'")
    assert server.call("read_file", path=".")["entries"] == [
        {"name": "d", "type": "directory", "size": 0},
        {"name": "f", "type": "file", "size": 3},
        {"name": "l", "type": "symlink", "size": 0},
        {"name": "p", "type": "other", "size": 0},
        {"name": "�", "type": "file", "size": 0},
    ]
    assert server.call("read_file", path="d/")["entries"] == []


def test_large_directory_is_paginated(server):
    server.bash("seq -w 3000 | xargs touch")
    names, start = [], 1
    while start:
        page = server.call("read_file", path=".", start_line=start)
        names += [entry["name"] for entry in page["entries"]]
        start = page.get("next_line")
    assert names == [f"{i:04}" for i in range(1, 3001)]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\nb\nc\n", "b", "x\ny", "a\nx\ny\nc\n"),
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb", "b", "x\ny", "a\r\nx\r\ny"),
        ("a\r\nb\r\n", "\nb\n", "\n", "a\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\ny", "x\r\ny\r\n"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n"),
        (BOM + "a\r\nb\r\n", "a\n", "x\n", BOM + "x\r\nb\r\n"),
        (BOM + "a\n", BOM + "a", "x", BOM + "x\n"),
        (BOM + "a\n", BOM + "a", BOM + "x", BOM + "x\n"),
        ("a\0b", "\0", "", "ab"),
    ],
)
def test_edit_keeps_line_endings_and_bom(server, before, old, new, after):
    write_bytes(server, "f", before.encode())
    assert server.call("edit_file", path="f", old_text=old, new_text=new)["replacements"] == 1
    assert read_bytes(server, "f") == after.encode()


@pytest.mark.core
@pytest.mark.brief
def test_edit_replace_all_and_non_utf8_bytes(server):
    write_bytes(server, "f", b"\xe9 aa\r\naaa\r\n")
    done = server.call("edit_file", path="f", old_text="aa", new_text="aab\n", replace_all=True)
    assert done["replacements"] == 2
    assert read_bytes(server, "f") == b"\xe9 aab\r\n\r\naab\r\na\r\n"


def test_edit_can_change_line_ends_when_asked(server):
    write_bytes(server, "f", b"a\r\nb\r\n")
    server.call("edit_file", path="f", old_text="\r\n", new_text="\n", replace_all=True)
    assert read_bytes(server, "f") == b"a\nb\n"


def test_failed_edit_gives_a_hint_and_changes_nothing(server):
    text = "x = 1\nif x:\n\ty = 2\nx = 1\naaa\n"
    write_bytes(server, "f", text.encode())

    def refusal(old):
        return server.refusal("invalid_argument", "edit_file", path="f", old_text=old, new_text="")

    assert "2 times" in refusal("x = 1") and "lines 1, 4" in refusal("x = 1")
    assert "replace_all" in refusal("aa")
    assert "not found" in refusal("z")
    assert "line 2" in refusal("if x:\n    y = 2") and "\ty = 2" in refusal("if x:\n    y = 2")
    assert "empty" in refusal("")
    assert read_bytes(server, "f") == text.encode()


def test_a_large_file_is_not_edited(server):
    server.output("truncate -s 65M f")
    assert "64 MiB" in server.refusal("limit", "edit_file", path="f", old_text="a", new_text="b")


def test_a_failed_edit_quotes_whole_words_from_the_start_of_the_line(server):
    write_bytes(server, "f", b"    start" + b" abcdefg" * 100)
    arguments = {"path": "f", "old_text": "start\nother", "new_text": ""}
    quoted = server.refusal("invalid_argument", "edit_file", **arguments).rpartition("\n")[2]
    assert quoted == "    start" + " abcdefg" * 23


def test_edit_respects_the_disk_limit(serve):
    server = serve("--disk-mb", 4)
    server.call("write_file", path="f", content="x\n" * 1000)
    everywhere = {"path": "f", "old_text": "x", "replace_all": True}
    assert "--disk-mb" in server.refusal("limit", "edit_file", new_text="y" * 5000, **everywhere)
    assert server.call("edit_file", new_text="x" * 500, **everywhere)["replacements"] == 1000

    server.bash("head -c 4M /dev/zero >filler")
    server.refusal("limit", "edit_file", new_text="xx", **everywhere)
    server.call("edit_file", new_text="", **everywhere)
    assert read_bytes(server, "f") == b"\n" * 1000


def test_write_is_atomic(server):
    size = 1_000_000
    watcher = (
        "import os\nseen = set(); print('up')\n"
        "while not os.path.exists('stop'):\n"
        "    data = open('f').read(); seen.add((len(data), len(set(data))))\n"
        "print(seen)"
    )
    server.call("write_file", path="f", content="a" * size)
    started = server.python(watcher, until="up")
    for letter in "bcdefghijklmnopq":
        server.call("write_file", path="f", content=letter * size)
    server.call("write_file", path="stop", content="")
    assert server.wait(started)["stdout"] == f"{{({size}, 1)}}\n"


def test_a_failed_write_leaves_the_old_file(server):
    server.call("create_sandbox", memory_mb=100)
    server.bash("echo old >/dev/shm/f; head -c 49M /dev/zero >/dev/shm/filler")
    for append in (False, True):
        arguments = {"path": "/dev/shm/f", "content": "x" * 2**21, "append": append}
        assert "No space" in server.refusal("limit", "write_file", **arguments)
        assert server.output("cat /dev/shm/f; ls -A /dev/shm") == "old\nf\nfiller\n"


def test_writes_follow_symlinks(server):
    server.bash("echo old >real; ln -s real link; ln -s sub/new dangling")
    server.call("edit_file", path="link", old_text="old", new_text="new")
    server.call("write_file", path="dangling", content="made")
    assert server.output("cat real sub/new; readlink link dangling") == "new\nmadereal\nsub/new\n"


@pytest.mark.parametrize("path", ["fifo", "/dev/zero", "/dev/stdin", "/proc/1/mem", "loop", "f/x"])
def test_non_regular_file_is_refused_at_once(server, path):
    if path.startswith("/proc") and "linux" not in server.backend.traits:
        pytest.skip("gVisor's /proc has no such file")
    server.bash("mkfifo fifo; ln -s loop loop; touch f")
    server.refusal("invalid_argument", "read_file", path=path)
    server.refusal("invalid_argument", "write_file", path=path, content="x")
    server.refusal("invalid_argument", "write_file", path=path, content="x", append=True)
    server.refusal("invalid_argument", "edit_file", path=path, old_text="a", new_text="b")
    assert server.output("stat -c %F fifo") == "fifo\n"


def test_other_refusals(server):
    assert "/workspace/nope" in server.refusal("not_found", "read_file", path="nope")
    server.refusal("not_found", "edit_file", path="nope", old_text="a", new_text="b")
    assert "/workspace" in server.refusal("denied", "write_file", path="/dev/x", content="")
    server.refusal("invalid_argument", "write_file", path="/workspace", content="")
    server.refusal("invalid_argument", "write_file", path="d/", content="")
    server.refusal("invalid_argument", "edit_file", path=".", old_text="a", new_text="b")
    server.refusal("invalid_argument", "write_file", path="x" * 300, content="")


def test_no_path_reaches_host_files(server, host):
    canary = host.own(host.home) / "canary"
    canary.write_text("secret")
    host.own(canary)
    up = "../" * 12
    server.bash(f"ln -s {canary} absolute; ln -s {up}{canary} relative; ln -s /tmp/.. top")
    spellings = [canary, f"{up}{canary}", "absolute", "relative", f"top{canary}", "../sandbox.json"]
    spellings += [f"/proc/{pid}/root{canary}" for pid in (1, "self", server.pid)]

    for path in map(str, spellings):
        assert server.finish(server.start("read_file", path=path)).is_error
    for path in map(str, spellings):
        server.finish(server.start("write_file", path=path, content="overwritten"))
    assert canary.read_text() == "secret"
    assert {path.name for path in host.home.iterdir()} - {".kube"} == {".local", "canary"}


@pytest.mark.core
def test_hard_links_stay_linked(server):
    server.bash("echo one two >a; ln a b")
    server.call("edit_file", path="a", old_text="one", new_text="a longer one,")
    assert server.output("cat b") == "a longer one, two\n"
    server.call("write_file", path="b", content="short\n", executable=True)
    assert server.output("cat a; stat -c '%h %a' a; ls -A") == "short\n2 755\na\nb\n"


def test_a_watcher_sees_every_edit(server):
    server.call("write_file", path="app.js", content="console.log('run 0')\n")
    watcher = server.bash("node --watch app.js", background=True, until="Completed running")
    for number in range(1, 4):
        server.call("edit_file", path="app.js", old_text=str(number - 1), new_text=str(number))
        assert f"run {number}" in server.wait(watcher, until=f"run {number}").text


def test_a_file_that_is_open_does_not_change_under_its_reader(server):
    server.bash("echo old >f; exec 5<f")
    server.call("write_file", path="f", content="new\n")
    assert server.output("cat f - <&5; ls -A") == "new\nold\nf\n"


def test_a_running_program_is_not_split_from_its_links(server):
    server.bash("cp /bin/sh a; ln a b; ./a -c 'echo up; read line'", background=True, until="up")
    assert (
        "other hard links" in server.finish(server.start("write_file", path="a", content="")).text
    )
    assert server.output("cmp a /bin/sh; stat -c %h a; ls -A") == "2\na\nb\n"
