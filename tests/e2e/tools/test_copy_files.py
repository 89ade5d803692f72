"""copy_files, mounts and --mount."""

import os
import subprocess

import pytest
from harness import children_of, eventually, pids_with


@pytest.fixture
def share(host):
    for name in ("share", "share-x"):
        (host.home / name).mkdir()
    (host.home / "share-x/canary").write_text("secret")
    host.own(host.home)
    return host.home / "share"


@pytest.fixture
def server(serve, share):
    return serve("--share", f"{share}:rw")


def copy(server, direction, host_path, path, **more):
    return server.call(
        "copy_files", direction=direction, host_path=str(host_path), path=path, **more
    )


def refusal(server, code, direction, host_path, path="f"):
    return server.refusal(
        code, "copy_files", direction=direction, host_path=str(host_path), path=path
    )


def skipped(result):
    return sorted(each["path"] for each in result["skipped"])


@pytest.mark.core
@pytest.mark.brief
def test_tree_round_trips_through_the_host(host, server, share):
    server.output(
        "mkdir -p t/d/empty; cd t; head -c 700000 /dev/urandom >big; : >$'d/\\xff \\n'; ln -s ../big d/link;"
        "echo >run; chmod 4755 run; touch -d 2020-01-01 run; mkfifo pipe; cd .."
    )
    out = copy(server, "out", share / "new/t", "t")
    assert (out["files"], out["bytes"], skipped(out)) == (4, 700001, ["pipe"])
    assert (share / "new/t/run").stat().st_mode & 0o7777 == 0o755
    assert (share / "new/t/big").stat().st_uid == host.uid

    os.mkfifo(share / "new/t/pipe")
    assert skipped(copy(server, "IN", "new/t", "/tmp/a/back")) == ["pipe"]
    assert server.output("diff -r -x pipe t /tmp/a/back; date -r /tmp/a/back/run +%Y") == "2020\n"


def test_directories_merge_and_only_overwrite_replaces_files(host, server, share):
    for name in ("same", "differs", "theirs"):
        (share / name).write_text("host\n")
    host.own(share)
    server.output("echo host >same; echo guest >differs; echo guest >ours")
    assert skipped(copy(server, "out", share, ".")) == ["differs"]
    assert copy(server, "out", share / "differs", "differs").text.startswith(
        "Skipped 1, and copied"
    )
    assert (share / "differs").read_text() == "host\n"
    assert copy(server, "out", share / "differs", "differs", overwrite=True)["files"] == 1
    assert {path.name: path.read_text()[0] for path in share.iterdir()} == {
        "same": "h",
        "differs": "g",
        "theirs": "h",
        "ours": "g",
    }
    copy(server, "in", share / "theirs", "ours", overwrite=True)
    assert server.output("cat ours") == "host\n"


def test_nothing_outside_the_share_is_reached(host, serve, server, share):
    outside = host.home / "share-x"
    (share / "link").symlink_to(outside)
    (share / "file-link").symlink_to(outside / "canary")
    (share / "dangling").symlink_to(outside / "new")
    server.output(
        "echo guest >f; mkdir -p t/link; echo guest | tee t/link/canary t/file-link t/dangling"
    )
    for path in (
        outside / "canary",
        share / "../share-x/canary",
        share / "link/canary",
        share / "file-link",
        "../share-x",
    ):
        for direction in ("in", "out"):
            refusal(server, "denied", direction, path)

    copy(server, "in", share, "got")
    assert server.bash("cat got/file-link got/link/canary")["stdout"] == ""
    assert skipped(copy(server, "out", share, "t", overwrite=True)) == ["link"]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"canary": "secret"}
    assert copy(serve("--share", outside), "in", outside / "canary", "f")["bytes"] == 6


def test_dot_git_and_escaping_symlinks_are_not_copied_out(server, share):
    server.output(
        "mkdir -p t/.git/hooks t/a/.GIT; touch t/.git/hooks/x t/a/.GIT/x t/a/ok; cd t/a;"
        "ln -s /etc/passwd abs; ln -s ../../x up; ln -s .. top; ln -s top/.. sly"
    )
    assert skipped(copy(server, "out", share, "t")) == [".git", "a/.GIT", "a/abs", "a/sly", "a/up"]
    assert sorted(path.name for path in (share / "a").iterdir()) == ["ok", "top"]
    assert ".git" in refusal(server, "denied", "out", share / ".git/config", "t/a/ok")


def test_invalid_copies_are_refused(host, serve, server, share):
    server.output("echo >f; mkdir d")
    os.mkfifo(share / "pipe")
    assert "--share" in refusal(serve(), "denied", "in", share)
    assert ":rw" in refusal(serve("--share", share), "denied", "out", share / "f")
    refusal(server, "not_found", "in", share / "nope")
    refusal(server, "not_found", "out", share / "a/b", "nope")
    refusal(server, "invalid_argument", "in", share / "pipe")
    assert "whole path" in refusal(server, "invalid_argument", "out", share)
    refusal(server, "denied", "in", share, "/dev/x")
    assert [path.name for path in share.iterdir()] == ["pipe"]


def test_state_directory_is_never_shared(host, serve):
    server = serve("--share", f"{host.home}:rw")
    server.output("mkdir -p t/.local/state/sandpit; touch t/.local/state/sandpit/x")
    refusal(server, "denied", "in", host.state)
    assert skipped(copy(server, "in", host.home, "got")) == [".local/state/sandpit"]
    assert skipped(copy(server, "out", host.home, "t")) == [".local/state/sandpit"]
    server.refusal("denied", "create_sandbox", mounts=[{"host_path": str(host.home)}])


@pytest.mark.no_pool
def test_a_copy_that_fails_leaves_the_old_file(host, serve, share):
    (share / "f").write_text("old")
    (share / "big").write_bytes(bytes(3 * 2**20))
    host.own(share)
    server = serve("--share", f"{share}:rw", "--disk-mb", 2)
    server.output("echo old >f; truncate -s 3M big")
    assert "disk limit" in refusal(server, "limit", "in", share / "big")
    assert "disk limit" in refusal(server, "limit", "out", share / "f", "big")
    server.refusal("limit", "create_sandbox", disk_mb=3)

    server = serve("--share", f"{share}:rw")
    server.output("truncate -s 4G endless")
    call = server.start(
        "copy_files", direction="out", host_path="f", path="endless", overwrite=True
    )
    eventually(lambda: len(list(share.iterdir())) == 3, "it is being written")
    server.cancel(call)
    eventually(
        lambda: not set(children_of(server.pid)) & set(pids_with("sandpit-helper")),
        "the helper has gone",
    )
    assert (share / "f").read_text() == "old" and len(list(share.iterdir())) == 2


@pytest.mark.needs("speed")
@pytest.mark.users("both")
def test_a_large_file_takes_bounded_memory(server, share, measures_memory):
    server.output("truncate -s 300M big; echo end >>big")
    assert copy(server, "out", share / "big", "big")["bytes"] == 300 * 2**20 + 4
    copy(server, "in", share / "big", "back")
    assert server.output("cmp big back") == "" and server.peak_mib() < 32


@pytest.mark.no_pool
@pytest.mark.core
@pytest.mark.needs("mounts")
def test_mounts_are_live_and_files_belong_to_the_owner(host, serve, share):
    owner = host.uid or 1234
    for name in ("ro", "rw"):
        (share / name).mkdir(mode=0o700)
        os.chown(share / name, owner, owner if os.getuid() == 0 else -1)
    server = serve("--share", f"{share}:rw")
    mounts = [
        {"host_path": f"{share}/ro", "path": "/data"},
        {"host_path": f"{share}/rw", "writable": "true"},
    ]
    server.call("create_sandbox", name="work", mounts=mounts)
    (share / "ro/f").write_text("live")

    assert (
        server.bash("cat /data/f; touch /data/x; mkdir rw/d; echo mine >rw/d/f")["stdout"] == "live"
    )
    assert not (share / "ro/x").exists() and (share / "rw/d/f").stat().st_uid == owner
    setid = "chmod u+s rw/d/f; python -c \"import os; os.open('rw/d/g', os.O_CREAT, 0o2755)\"; chmod 700 rw/d/f"
    server.bash(setid)
    assert [path.stat().st_mode & 0o7777 for path in (share / "rw/d").iterdir()] == [0o700]

    server.close()
    server = serve("--share", share)
    back = server.bash("cat /data/f; ls rw", sandbox_id="work")
    assert back["stdout"] == "live" and f"{share}/rw is no longer mounted" in back.text
    server.call("kill", sandbox_id="work", delete_files=True)
    eventually(lambda: not list(host.state.glob("*/sb-*")), "its files are gone")
    assert (share / "rw/d/f").read_text() == "mine\n"


@pytest.mark.core
@pytest.mark.needs("mounts")
def test_a_writable_mount_guards_git(host, server, share):
    subprocess.run(["git", "init", "-q", share], check=True)
    host.own(share)
    config = (share / ".git/config").read_text()
    server.call(
        "create_sandbox", mounts=[{"host_path": str(share), "path": "/workspace", "writable": True}]
    )
    server.bash(
        "echo x >>.git/config; echo x >new; mv new .git/config; touch .git/hooks/evil; mv .git/hooks h; mv .git g"
    )
    assert (share / ".git/config").read_text() == config and not (
        share / ".git/hooks/evil"
    ).exists()
    assert not (share / "g").exists()
    assert server.output("touch f; git add f; git commit -qm mine; git log --format=%s") == "mine\n"


def test_mounts_that_are_refused(host, serve, share):
    (share / "link").symlink_to(host.home / "share-x")
    (share / "file").touch()
    (share / os.fsdecode(b"caf\xe9")).mkdir()
    (share / "latin").symlink_to(os.fsdecode(b"caf\xe9"))
    server = serve("--share", share)
    for code, *mounts in [
        ("denied", {"host_path": f"{share}/link"}),
        ("denied", {"host_path": str(share), "writable": True}),
        ("not_found", {"host_path": f"{share}/nope"}),
        ("invalid_argument", {"host_path": f"{share}/file"}),
        ("invalid_argument", {"host_path": f"{share}/latin"}),
        ("invalid_argument", {"host_path": str(share), "path": "/"}),
        ("invalid_argument", {"host_path": str(share), "path": "/tmp/../proc"}),
        (
            "invalid_argument",
            {"host_path": str(share), "path": "/a"},
            {"host_path": str(share), "path": "/a/b"},
        ),
    ]:
        server.refusal(code, "create_sandbox", mounts=mounts)
    assert server.states() == {}


@pytest.mark.needs("mounts")
def test_operator_mount_is_in_every_sandbox(host, serve, share):
    folder = host.home / "share-x"
    server = serve("--mount", folder)
    assert (
        server.bash(f"cat {folder}/canary; touch {folder}/x; ls {host.home}")["stdout"]
        == "secretshare-x\n"
    )
    assert not (folder / "x").exists()


@pytest.mark.core
@pytest.mark.needs("mounts")
@pytest.mark.parametrize("target", [".", "/etc", "/workspace"])
def test_symlink_cannot_redirect_a_mount(host, server, share, target):
    (share / ".git/hooks").mkdir(parents=True)
    (share / ".git/config").write_text("as it was")
    mounts = [{"host_path": str(host.own(share)), "path": "/workspace/a/b", "writable": True}]
    server.call("create_sandbox", name="work", mounts=mounts)
    server.call("kill")
    server.call("create_sandbox", name="work")
    server.bash(f"mv a old && mkdir a && ln -s {target} a/b")
    server.call("kill")
    attack = "for each in a/ a/b/ ./ /etc/; do echo evil > $each.git/config; done"
    for _ in range(2):
        server.finish(server.start("run_code", language="bash", code=attack, sandbox_id="work"))
    assert (share / ".git/config").read_text() == "as it was"
    assert not (share / "passwd").exists()
