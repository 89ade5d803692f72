"""copy_files loses no work, in the sandbox or on the host, and gives the host's git nothing to run."""

import ctypes.util
import json
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from git_server import GIT_ENV, commit, git
from harness import eventually

HISTORY = "~/.local/state/sandpit/copies-1"
MAKE_BARE = """
bare() {
    mkdir -p $1/objects $1/refs; touch $1/{objects,refs}/keep; echo 'ref: refs/heads/main' >$1/HEAD
    printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = touch ran' >$1/config
}
"""


class Share:
    """A writable share and its server. Host paths start from the share."""

    def __init__(self, host, serve):
        self.host, self.serve, self.path = host, serve, host.home / "share"
        self.path.mkdir()
        host.own(self.path)
        self.server = None

    def start(self, *flags, share=None, **options):
        if self.server:
            self.server.close()
        self.server = self.serve("--share", f"{share or self.path}:rw", *flags, **options)
        return self.server

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.host.own(self.path)

    def arguments(self, direction, host_path, path=None, **more):
        return {
            "direction": direction,
            "host_path": str(host_path),
            "path": path or host_path,
            **more,
        }

    def attempt(self, *args, **more):
        return self.server.finish(self.server.start("copy_files", **self.arguments(*args, **more)))

    def copy(self, *args, **more):
        return self.server.call("copy_files", **self.arguments(*args, **more))

    def deny(self, *args, **more):
        return self.server.refusal("denied", "copy_files", **self.arguments(*args, **more))

    def conflicts(self, *args, **more):
        result = self.attempt("in", *args, **more)
        assert result.is_error and result["error"]["code"] == "conflict", result
        assert result["conflicts"][0]["path"] in result.text
        return paths(result["conflicts"])


@pytest.fixture
def share(host, serve):
    made = Share(host, serve)
    made.start()
    return made


def paths(entries):
    return sorted(each["path"] for each in entries)


def contents(directory):
    files = (each for each in directory.rglob("*") if each.is_file())
    return {str(each.relative_to(directory)): each.read_text() for each in files}


def is_repository(directory):
    command = ["git", "-c", "safe.directory=*", "--git-dir", directory, "rev-parse"]
    return subprocess.run(command, env=GIT_ENV, capture_output=True, check=False).returncode == 0


# Copying in


@pytest.mark.core
def test_updated_host_files_replace_their_earlier_copies(share):
    share.write({"t/a": "one", "t/d/b": "one", "t/same": "same"})
    (share.path / "t/link").symlink_to("a")
    first = share.copy("in", "t")
    assert (first["files"], first["unchanged"], first["replaced"]) == (4, 0, [])
    again = share.copy("in", "t")
    assert (again["files"], again["bytes"], again["unchanged"]) == (0, 0, 4)

    share.server.output("touch t/a; rm t/d/b")
    share.write({"t/a": "two", "t/new": "new"})
    (share.path / "t/link").unlink()
    (share.path / "t/link").symlink_to("new")
    result = share.copy("in", "t")
    assert (result["files"], result["unchanged"]) == (4, 1)
    assert sorted(result["replaced"]) == ["a", "link"] and "Replaced a" in result.text
    share.write({"t/a": "three"})
    assert share.copy("in", "t/a", "/workspace/t/../t/a")["files"] == 1
    assert share.server.output("cat t/{a,d/b,link}") == "threeonenew"


@pytest.mark.parametrize(
    "change",
    [
        "echo -n own >t/a",
        "cp -p t/a /tmp/a; echo -n own >t/a; touch -r /tmp/a t/a",
        "chmod +x t/a",
        "ln -sf b t/a",
    ],
)
def test_a_file_changed_in_the_sandbox_is_a_conflict(share, change):
    share.write({"t/a": "one", "t/b": "one"})
    share.copy("in", "t")
    look = "find t ! -type d -printf '%p %m %l %T@\\n' -o -print | sort; cat t/{a,b,mine}"
    before = share.server.output(f"{change}; echo >t/mine; {look}")
    assert share.conflicts("t") == ["a"]
    share.write({"t/b": "two", "t/mine": "x", "t/new": "x", "t/deep/er/f": "x", "t/.git/HEAD": "x"})
    assert share.conflicts("t") == ["a", "mine"]
    assert share.server.output(look) == before

    assert paths(share.copy("in", "t", overwrite=False)["skipped"]) == ["a", "b", "mine"]
    assert sorted(share.copy("in", "t", overwrite=True)["replaced"]) == ["a", "b", "mine"]
    assert share.server.output("cat t/{a,b,mine}") == "onetwox"


@pytest.mark.core
def test_copies_are_remembered_across_a_restart(share):
    share.write({"a": "one", "b": "one"})
    share.server.call("create_sandbox", name="work")
    for arguments in (["a"], ["b"], ["a", "/tmp/a"]):
        share.copy("in", *arguments)
    share.server.output("echo own >b")
    share.start().call("create_sandbox", name="work")
    share.write({"a": "two"})
    assert share.copy("in", "a")["files"] == share.copy("in", "a", "/tmp/a")["files"] == 1
    assert share.conflicts("b") == ["/workspace/b"]


@pytest.mark.core
def test_the_history_follows_snapshots(share):
    def update(text, **more):
        share.write({"f": text})
        for path in ("f", "~/f", "/tmp/f"):
            assert share.copy("in", "f", path, **more)["files"] == 1

    update("one")
    share.server.call("snapshot", name="early")
    update("two")
    share.server.call("snapshot", action="restore")
    update("three")
    share.server.output("echo -n one >f")
    assert share.conflicts("f") == ["/workspace/f"]
    other = share.server.call("create_sandbox", from_snapshot="early")
    update("four", sandbox_id=other["sandbox_id"])


@pytest.mark.core
def test_a_change_that_the_host_has_received_is_no_conflict(share):
    share.write({"t/a": "one", "t/b": "one"})
    share.copy("in", "t")
    share.server.output("echo own | tee t/a t/b t/new")
    share.copy("out", "backup", "t")
    assert paths(share.copy("out", "t")["skipped"]) == ["a", "b"]
    share.copy("out", "t/a", overwrite=True)
    share.write({"t/a": "two", "t/new": "two"})
    assert share.conflicts("t") == ["b"]
    share.copy("out", "t/b", overwrite=True)
    assert sorted(share.copy("in", "t")["replaced"]) == ["a", "new"]


@pytest.mark.parametrize("meanwhile", ["true", "rm -r t"])
def test_work_that_comes_back_from_a_backup_is_still_a_conflict(share, meanwhile):
    share.write({"t/a": "one", "t/b": "one"})
    share.copy("in", "t")
    share.server.output("echo own >t/a")
    share.copy("out", "backup", "t")
    share.server.output(meanwhile)
    share.copy("in", "backup", "t")
    share.write({"t/b": "two"})
    assert share.conflicts("t") == ["a"]
    share.write({"backup/a": "two"})
    assert share.copy("in", "backup", "t")["replaced"] == ["a"]


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_file_that_became_a_directory_is_explained(share, direction):
    share.write({"t/a": "one", "t/b/c": "one"})
    share.server.output("mkdir -p t/a; touch t/a/c t/b")
    skipped = share.copy(direction, "t", overwrite=True)["skipped"]
    assert paths(skipped) == ["a", "b"]
    assert all("remove or rename" in each["reason"] for each in skipped)


def test_a_linked_worktree_comes_without_its_git_file(share):
    commit(share.path / "app", {"a": "one"})
    git(share.path / "app", "worktree", "add", "-q", "../linked")
    share.write({"app/sub/.git": "gitdir: ../.git/modules/sub\n"})
    for name in ("linked", "app/sub"):
        (skipped,) = share.copy("in", name, "alone")["skipped"]
        assert skipped["path"] == ".git" and "create_sandbox's project" in skipped["reason"]
    share.copy("in", "app")
    assert share.server.output("ls -A alone; ls -A app/sub") == "a\n.git\n"


@pytest.mark.parametrize("damage", ["rm", "truncate -s 5", "truncate -s 100M", "shred"])
def test_copy_without_history_guesses_nothing(share, damage):
    share.write({"t/a": "one", "t/b": "one"})
    share.copy("in", "t")
    share.server.output(f"{damage} {HISTORY}")
    share.write({"t/a": "two"})
    assert share.conflicts("t") == ["a"]
    share.copy("in", "t", overwrite=True)
    share.write({"t/a": "three", "t/b": "three"})
    assert share.copy("in", "t")["replaced_count"] == 2


def test_the_history_is_bounded_and_keeps_the_latest(share):
    share.write({"a": "one", "b": "one"})
    share.copy("in", "a")
    share.server.output(f"head -c {2**23 - 32} /dev/urandom >>{HISTORY}")
    share.copy("in", "b")
    assert int(share.server.output(f"stat -c %s {HISTORY}")) < 2**23 - 32
    share.write({"a": "two", "b": "two"})
    assert share.copy("in", "b")["files"] == 1 and share.conflicts("a") == ["/workspace/a"]


@pytest.mark.parametrize("size", [0, 31, 300_013])
def test_the_history_keeps_its_stored_format(share, size):
    if not (library := ctypes.util.find_library("xxhash")):
        pytest.skip("this needs libxxhash to compare with")
    xxh64 = ctypes.CDLL(library).XXH64
    xxh64.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh64.restype = ctypes.c_uint64
    text = random.Random(size).randbytes(size).hex()[:size]
    share.write({"f": text})
    share.copy("in", "f")
    wanted = [xxh64(b"f", 1, xxh64(b"workspace", 9, 0)), xxh64(text.encode(), size, 0)]
    stored = share.server.output(f"od -An -tu8 --endian=little {HISTORY}")
    assert [int(each) for each in stored.split()] == wanted


def test_the_home_directory_goes_out_and_comes_back(share):
    share.write({"f": "one"})
    share.copy("in", "f", "~/f")
    share.copy("out", "home", "~")
    assert share.copy("in", "home", "~")["files"] == 0


def test_many_long_names_are_counted_and_partly_listed(share):
    names = [f"t/{chr(1) * 200}{i}" for i in range(100)]
    share.write(dict.fromkeys(names, "one"))
    share.copy("in", "t")
    share.server.output("for each in t/*; do echo >>$each; done")
    assert share.attempt("in", "t")["conflicts_count"] == 100
    assert share.copy("in", "t", overwrite=False)["skipped_count"] == 100
    result = share.copy("out", "t", overwrite=True)
    assert 0 < len(result["replaced"]) < result["replaced_count"] == 100
    assert contents(Path(result["backup_path"])) == {
        name.removeprefix("t/"): "one" for name in names
    }


def test_repository_is_never_merged_into_an_existing_one(share):
    commit(share.path / "app", {"a": "one", "b": "one"})
    share.write({"app/a": "uncommitted"})
    share.server.call("create_sandbox", repo=str(share.path / "app"))
    result = share.copy("in", "app", ".")
    assert (result["replaced"], paths(result["skipped"])) == (["a"], [".git"])

    look = "find .git -type f | sort | xargs cksum"
    before = share.server.output(f"echo own >b; git commit -qam mine; {look}")
    assert share.conflicts("app", ".") == ["b"]
    assert share.copy("in", "app", ".", overwrite=True)["replaced"] == ["b"]
    for part in (".git", ".git/refs"):
        assert "never merges" in share.deny("in", f"app/{part}", part, overwrite=True)
    assert share.server.output(look) == before

    share.copy("in", "app", "fresh")
    assert share.server.output("git -C fresh log --format=%s") == "change\n"
    assert share.copy("in", "app/a", ".git/hooks/pre-commit")["files"] == 1


def test_a_copy_that_fails_changes_nothing(share):
    share.write({f"t/{name}": "one" for name in ("a", "z")})
    share.start("--disk-mb", 2)
    share.copy("in", "t")
    share.write({f"t/{name}": "x" * 2**19 for name in ("a", "z", ".git/a", "d/a", "d/b")})
    assert share.attempt("in", "t")["error"]["code"] == "limit"
    assert share.server.output("ls -A t; cat t/*") == "a\nz\noneone"


def test_concurrent_copies_share_a_new_directory(share):
    share.write({f"{i}/d/f{i}": "one" for i in range(8)})
    for text in ("two", "three"):
        calls = [share.arguments("in", i, "new/t") for i in range(8)]
        calls = [share.server.start("copy_files", **each) for each in calls]
        assert [share.server.finish(call).get("files") for call in calls] == [1] * 8
        share.write({f"{i}/d/f{i}": text for i in range(8)})


# Copying out


@pytest.mark.core
def test_replaced_host_files_are_kept(host, share):
    share.write({"t/a": "one", "t/d/b": "one", "t/same": "one"})
    (share.path / "t/link").symlink_to("a")
    share.copy("in", "t")
    assert "backup_path" not in share.copy("out", "t", overwrite=True)
    assert not list(host.state.glob("replaced/*"))

    share.write({"t/d/b": "the user's edit"})
    share.server.output("echo -n own >t/a; ln -sf same t/link")
    result = share.copy("out", "t", overwrite=True)
    assert (result["files"], result["unchanged"]) == (3, 1)
    assert sorted(result["replaced"]) == ["a", "d/b", "link"] and result["edited"] == ["d/b"]
    backup = Path(result["backup_path"])
    assert f"7 days in {backup}" in result.text
    assert contents(backup) == {"a": "one", "d/b": "the user's edit", "link": "one"}
    assert os.readlink(backup / "link") == "a"
    assert share.server.bash(f"ls {backup}")["status"] == "error"

    share.server.output("echo -n later >t/a")
    later = share.copy("out", "t/a", overwrite=True)
    assert contents(Path(later["backup_path"])) == {"a": "own"} and "edited" not in later
    share.server.call("kill", delete_files=True)
    assert host.run("gc").returncode == 0 and (backup / "a").read_text() == "one"


def replace_one(share):
    share.write({"f": "old"})
    share.server.output("echo new >f")
    return Path(share.copy("out", "f", overwrite=True)["backup_path"]).parent


def test_replaced_files_expire(host, share):
    old, young, newer_format = (replace_one(share) for _ in range(3))
    share.server.close()
    (newer_format / "manifest.json").write_text(json.dumps({"version": 2}))
    for each, days in ((old, 8), (young, 6), (newer_format, 8)):
        os.utime(each, (time.time() - days * 86400,) * 2)
    assert host.run("gc").returncode == 0
    assert set(host.state.glob("replaced/*")) == {young, newer_format}

    share.start("--retention", 1)
    latest = replace_one(share)
    eventually(lambda: not young.exists() and not latest.exists(), "the server has removed them")


def test_file_is_not_replaced_if_its_backup_fails(host, share):
    share.write({"t/f": "old"})
    share.server.output("mkdir t; echo new >t/f")
    (host.state / "replaced").touch()
    assert share.attempt("out", "t", overwrite=True).is_error
    (host.state / "replaced").unlink()
    assert contents(share.path) == {"t/f": "old"}


@pytest.mark.needs("host")
@pytest.mark.users("ordinary")  # root can read any file
def test_unreadable_host_file_is_not_replaced(share):
    share.write({"t/f": "old"})
    share.server.output("mkdir t; echo new >t/f")
    (share.path / "t/f").chmod(0o200)
    assert paths(share.copy("out", "t", overwrite=True)["skipped"]) == ["f"]
    (share.path / "t/f").chmod(0o600)
    assert contents(share.path) == {"t/f": "old"}


@pytest.mark.users("root")
def test_root_server_backs_up_files_of_the_shares_owner(host, share):
    os.chown(share.path, 1234, 1234)
    assert contents(replace_one(share) / "files") == {"f": "old"}
    assert (share.path / "f").stat().st_uid == 1234


@pytest.mark.needs("host")
@pytest.mark.no_pool
@pytest.mark.parametrize("direction", ["in", "out"])
@pytest.mark.users("both")
def test_only_replacing_a_file_calls_fsync(host, share, sanitized, direction):
    if sanitized or not shutil.which("strace"):
        pytest.skip("this needs strace, under which LeakSanitizer cannot run")
    share.start(wrapper=["strace", "-ff", "--seccomp-bpf", "-e", "/sync|rename", "-o", "trace"])
    for text in ("one", "two"):
        if direction == "in":
            share.write({"copied": text})
        else:
            share.server.output(f"echo {text} >copied")
        share.copy(direction, "copied", overwrite=True)
    share.server.close()

    traces = (each.read_text().partition('"copied"') for each in host.home.glob("trace.*"))
    first, second = sorted(before.count("sync(") for before, found, _ in traces if found)
    assert first == 0 and second >= (1 if direction == "in" else 2)  # with the backup


# Git on the host


@pytest.mark.core
@pytest.mark.parametrize(
    "layout",
    [
        "",
        "mv HEAD real; ln -s real HEAD",
        "rm HEAD; ln -s refs/heads/main HEAD",
        "mv objects o; mv refs r; ln -s o objects; ln -s r refs",
        "rm -r objects refs; touch objects refs; chmod +x objects refs",
        "mkdir common; mv objects refs config common; echo common >commondir",
        "mv HEAD head; mv objects OBJECTS; mv refs Ref\u017f",
        "mv HEAD HE\u200cAD; mv refs 'refs. '",
    ],
)
def test_bare_repository_is_not_copied_out(share, layout):
    share.server.output(f"{MAKE_BARE} bare t/docs; echo text >t/docs/readme; (cd t/docs\n{layout})")
    result = share.copy("out", "t")
    (skipped,) = result["skipped"]
    assert "repository" in skipped["reason"] and not os.path.lexists(
        share.path / "t" / skipped["path"]
    )
    assert not is_repository(share.path / "t/docs")
    assert (share.path / "t/docs/readme").read_text() == "text\n"
    assert not list(share.path.rglob(".~*"))


@pytest.mark.parametrize("last", ["HEAD", "objects", "refs", "refs/keep", "commondir"])
def test_a_repository_is_not_built_up_over_several_copies(share, last):
    share.server.output(f"{MAKE_BARE} bare docs; echo ../other >commondir")
    part = last.split("/")[0]
    for name in {"HEAD", "config", "objects", "refs"} - {"refs" if part == "commondir" else part}:
        share.copy("out", f"docs/{name}")
    source = "commondir" if last == "commondir" else f"docs/{last}"
    assert "repository" in share.deny("out", f"docs/{last}", source, overwrite=True)
    assert share.copy("out", "docs", overwrite=True)["skipped_count"] == 1
    assert not is_repository(share.path / "docs")

    (share.path / "docs/HEAD").write_text("ref: refs/heads/main\n")
    for name in ("objects", "refs"):
        (share.path / "docs" / name).mkdir(exist_ok=True)
    assert is_repository(share.path / "docs")


def test_repository_is_not_assembled_by_concurrent_copies(share):
    share.server.output(f"{MAKE_BARE} bare docs")
    for i in range(5):
        parts = [
            share.arguments("out", f"{i}/{name}", f"docs/{name}")
            for name in ("HEAD", "objects", "refs")
        ]
        for call in [share.server.start("copy_files", **each) for each in parts]:
            share.server.finish(call)
        assert not is_repository(share.path / str(i))


def test_an_existing_repository_is_left_alone(host, share):
    git(share.path, "init", "-q", "--bare", "t/bare")
    git(share.path, "init", "-q", "--separate-git-dir", "t/apart", "t/work")
    (share.path / "link").symlink_to("t/bare")
    before = contents(host.own(share.path))
    share.server.output(
        "mkdir -p t/{bare,apart}/hooks t/work; echo >t/work/.git; echo | tee t/{bare,apart}/{config,hooks/x} f"
    )
    result = share.copy("out", "t", overwrite=True)
    assert paths(result["skipped"]) == ["apart", "bare", "work/.git"]
    share.deny("out", "t/bare", overwrite=True)
    for path in ("t/bare/config", "t/apart/hooks/new/x", "link/config"):
        share.deny("out", path, "f", overwrite=True)
    for inside in ("t/bare", "t/bare/hooks"):
        share.start(share=share.path / inside).output("echo >f")
        share.deny("out", "post-update", "f")
    assert contents(share.path) == before


def test_other_spellings_of_dot_git_are_not_copied_out(share):
    names = sorted([".Git", ".git.", ".git ", "GIT~1", ".g\u200dit", ".g\u0131t"])
    share.server.python(f"for name in {names!r}: open(name, 'w').write('gitdir: elsewhere')")
    assert paths(share.copy("out", "t", ".")["skipped"]) == names


@pytest.mark.parametrize("top", [".", "app"])
def test_configuration_and_hooks_in_a_working_tree_are_left_alone(share, top):
    app = share.path / "app"
    commit(app, {"team.conf": '[includeIf "onbranch:x"]\npath = conf/more', "scripts/check": ""})
    git(app, "config", "include.path", "../team.conf")
    git(app, "config", "core.hooksPath", ".githooks")
    (app / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    share.write({})
    share.server.output(
        "mkdir -p app/{.githooks,scripts,real}; cd app; ln -s real conf;"
        "echo x | tee team.conf .githooks/pre-commit scripts/{check,other} real/more; cd .."
    )
    result = share.copy("out", top, overwrite=True)
    skipped = [path.removeprefix("app/") for path in paths(result["skipped"])]
    assert skipped == [".githooks", "conf", "scripts/check", "team.conf"] and result["files"] == 2
    for path in ("conf/more", ".githooks/new/x"):
        assert "configuration" in share.deny("out", f"app/{path}", "app/team.conf")


def test_the_users_git_configuration_is_left_alone(host, share):
    share.write({"dotfiles/gitconfig": "[include]\npath = ~/local\n[core]\nhooksPath = ~/hooks"})
    (host.home / ".gitconfig").symlink_to("share/dotfiles/gitconfig")
    share.start(share=host.home, env={"GIT_CONFIG_GLOBAL": str(host.home / "named")})
    share.server.output("echo >f")
    for path in (
        ".gitconfig",
        "share/dotfiles/gitconfig",
        "local",
        "hooks/x",
        ".config/git/config",
        "named",
    ):
        assert "configuration" in share.deny("out", path, "f", overwrite=True)
    assert share.copy("out", "share/project/.gitconfig", "f")["files"] == 1


def test_ordinary_files_with_git_like_names_are_copied_out(share):
    share.server.output(
        "mkdir -p t/{a,b/{objects,refs,hooks},c/{head,objects,refs},d/objects}; cd t;"
        "echo 'ref: refs/heads/main' | tee {a,d}/HEAD {a,b,c,d}/config .gitignore .gitmodules; cd .."
    )
    for files in (8, 0):
        result = share.copy("out", "t", overwrite=True)
        assert (result["files"], result["skipped"]) == (files, [])
