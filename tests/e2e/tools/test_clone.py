"""create_sandbox with a git repository."""

import random
import subprocess

import pytest
from git_server import GitServer, commit, git, make_certificate
from harness import children_of, eventually

pytestmark = pytest.mark.users("either")

TOKEN = "s3cr3t-t0k3n"


@pytest.fixture
def repos(scratch):
    (scratch / "repos").mkdir()
    return scratch / "repos"


@pytest.fixture
def git_host(repos):
    servers = []

    def start(**options):
        servers.append(GitServer(repos, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def app(repos):
    """Commits: the first, which is tagged; main; and a branch."""
    folder = repos / "app"
    first = commit(folder, {"a.txt": "one\n"})
    git(folder, "tag", "-a", "v1", "-m", "v1")
    (folder / "run").write_text("#!/bin/sh\necho ran\n")
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("a.txt")
    main = commit(folder, {"d/é b.bat": "x\r\n", ".gitattributes": "*.bat text eol=crlf\n"})
    git(folder, "checkout", "-q", "-b", "feature/x")
    feature = commit(folder, {"a.txt": "two\n"})
    git(
        folder,
        "update-ref",
        "refs/pull/1/head",
        git(folder, "commit-tree", "HEAD^{tree}", "-m", "pr"),
    )
    git(folder, "checkout", "-q", "main")
    return first, main, feature


def assert_nothing_is_left(server, host):
    assert server.states() == {}
    eventually(lambda: not list(host.state.glob("*/sb-*")), "its folder is gone")
    eventually(lambda: not children_of(server.pid), "its processes are gone")


@pytest.mark.parametrize("way", ["http", "https", "local"])
def test_git_works_at_once(serve, scratch, repos, git_host, app, way):
    certificate = make_certificate(scratch) if way == "https" else None
    remote = git_host(certificate=certificate)
    server = serve(
        "--git-host", remote.host, "--share", repos, env={"SSL_CERT_FILE": str(certificate)}
    )
    creating = server.start("create_sandbox", repo=f"{repos if way == 'local' else remote.url}/app")
    check = (
        "git status -sb; ./run; readlink link; git fsck --no-dangling; git diff; cat -A d/*; git tag;"
        "echo new >a.txt; git commit -qam mine; git log --format=%s origin/feature/x main | wc -l"
    )
    assert server.output(check) == "## main...origin/main\nran\na.txt\nx^M$\nv1\n4\n"
    made = server.finish(creating)
    assert made["commit"] == app[1] and app[1] in made.text and "Warning" not in made.text


@pytest.mark.core
def test_refs(serve, git_host, app):
    remote = git_host()
    server = serve("--git-host", remote.host)
    first, _, feature = app
    pull = git(remote.root / "app", "rev-parse", "refs/pull/1/head")
    for ref, wanted in [
        ("feature/x", feature),
        ("v1", first),
        (first, first),
        (feature[:8], feature),
        ("pull/1/head", pull),
        (pull, pull),
    ]:
        made = server.call("create_sandbox", repo=f" {remote.url}/app\n", ref=ref)
        head = server.output("git status -s; git rev-parse HEAD", sandbox_id=made["sandbox_id"])
        assert head.strip() == made["commit"] == wanted
        assert made.get("branch") == (ref if ref == "feature/x" else None)


@pytest.mark.no_pool
def test_each_clone_failure_has_its_own_error(host, serve, repos, git_host, app):
    remote, closed, private = git_host(), git_host(), git_host(token=TOKEN)
    closed.close()
    git(repos, "init", "-q", "empty")
    commit(repos / "big", {"f": random.Random(4).randbytes(3 * 2**20)})
    commit(repos / "unfolds", {"f": bytes(3 * 2**20)})
    server = serve(
        *(f"--git-host={each.host}" for each in (remote, closed, private)), "--share", repos
    )

    for code, hint, arguments in [
        ("not_found", "no repository at", {"repo": f"{remote.url}/nope"}),
        ("not_found", "feature/x, main", {"repo": f"{remote.url}/app", "ref": "nope"}),
        ("not_found", "no branch, tag or commit", {"repo": f"{remote.url}/app", "ref": "abcdef12"}),
        ("not_found", "is empty", {"repo": f"{remote.url}/empty"}),
        ("not_found", "is empty", {"repo": f"{repos}/empty"}),
        ("not_found", "not the top", {"repo": f"{repos}/app/d"}),
        ("unavailable", "refused", {"repo": f"{closed.url}/app"}),
        ("denied", f"--secret NAME@{private.host}", {"repo": f"{private.url}/app"}),
        ("denied", "rejected the credentials", {"repo": f"http://me:wrong@{private.host}/app"}),
        ("limit", "disk limit of 2 MB", {"repo": f"{remote.url}/big", "disk_mb": 2}),
        ("limit", "disk limit of 2 MB", {"repo": f"{remote.url}/unfolds", "disk_mb": 2}),
        ("denied", "--git-host github.com", {"repo": "owner/name"}),
        ("denied", "--git-host a.test", {"repo": "git@a.test:owner/name.git"}),
        ("denied", "https", {"repo": "ext::sh -c id"}),
        ("denied", "not in a shared folder", {"repo": f"file://{host.home}"}),
    ]:
        assert hint in server.refusal(code, "create_sandbox", name="work", **arguments)
    assert_nothing_is_left(server, host)
    assert server.call("create_sandbox", name="work")["resumed"] is False


@pytest.mark.parametrize("how", ["secret", "password", "user"])
def test_clone_token_works_and_is_never_exposed(host, serve, scratch, git_host, app, how):
    remote = git_host(token=TOKEN, certificate=make_certificate(scratch))
    env = {"SSL_CERT_FILE": f"{scratch}/cert.pem", "T": TOKEN}
    secret = f"T@{remote.host if how == 'secret' else 'other.test'}"
    server = serve("--git-host", remote.host, "--secret", secret, env=env)
    login = {"secret": "", "password": f"me:{TOKEN}@", "user": f"{TOKEN}@"}[how]
    failed = server.refusal(
        "not_found", "create_sandbox", repo=f"https://{login}{remote.host}/nope"
    )
    made = server.call("create_sandbox", repo=f"https://{login}{remote.host}/app")

    assert server.output("git remote get-url origin") == f"{remote.url}/app\n"
    assert any(TOKEN in each for each in remote.logins)
    assert TOKEN not in failed + repr(made) + server.output("env") + server.log.read_text()
    assert subprocess.run(["grep", "-rqs", TOKEN, host.state], check=False).returncode != 0


@pytest.mark.parametrize("names", [None, "DNS:other.test"])
def test_token_is_not_sent_to_an_unverified_server(serve, scratch, git_host, app, names):
    certificate = make_certificate(scratch, *filter(None, [names]))
    remote = git_host(token=TOKEN, certificate=certificate)
    env = {"T": TOKEN, **({"SSL_CERT_FILE": str(certificate)} if names else {})}
    server = serve("--git-host", remote.host, "--secret", f"T@{remote.host}", env=env)
    assert "not trusted" in server.refusal(
        "unavailable", "create_sandbox", repo=f"{remote.url}/app"
    )
    assert remote.logins == []


def test_clone_does_not_follow_redirects(serve, git_host, app):
    first, second = git_host(), git_host()
    first.redirect = second.url
    server = serve("--git-host", first.host, "--git-host", second.host)
    assert "redirects" in server.refusal("denied", "create_sandbox", repo=f"{first.url}/app")
    assert second.logins == []


def test_a_wildcard_does_not_reach_loopback(serve, git_host, app):
    remote = git_host()
    server = serve("--git-host", f"*:{remote.server_port}")
    assert "--git-host" in server.refusal("denied", "create_sandbox", repo=f"{remote.url}/app")
    by_name = remote.url.replace("127.0.0.1", "localhost")
    assert "private" in server.refusal("denied", "create_sandbox", repo=f"{by_name}/app")
    assert remote.logins == []


def test_submodules_obey_the_host_policy(serve, repos, git_host, app):
    remote, canary = git_host(), git_host()
    urls = {"lib": "../app", "far": f"{canary.url}/app", "host": f"{repos}/app"}
    modules = "".join(
        f'[submodule "{name}"]\npath = v/{name}\nurl = {url}\n' for name, url in urls.items()
    )
    commit(repos / "top", {".gitmodules": modules}, {f"v/{name}": app[0] for name in urls})

    server = serve("--git-host", remote.host, "--share", repos)
    made = server.call("create_sandbox", repo=f"{remote.url}/top")
    assert [each["path"] for each in made["skipped_submodules"]] == ["v/far", "v/host"]
    assert f"--git-host {canary.host}" in made.text and canary.logins == []
    check = "git status -s; find v -name a.txt; git submodule status v/lib | cut -c1-41"
    assert server.output(check) == f"v/lib/a.txt\n {app[0]}\n"

    server = serve("--git-host", canary.host, "--share", repos)
    assert server.call("create_sandbox", repo=f"{repos}/top")["skipped_submodules"] == []
    assert server.output("git status -s; find v -name a.txt | wc -l") == "3\n"


def test_url_credentials_go_only_to_submodules_on_the_same_server(serve, repos, git_host, app):
    remote, other = git_host(token=TOKEN), git_host(token=TOKEN)
    urls = {"near": "../app", "far": f"{other.url}/app"}
    modules = "".join(f'[submodule "{n}"]\npath = {n}\nurl = {url}\n' for n, url in urls.items())
    commit(repos / "top", {".gitmodules": modules}, dict.fromkeys((*urls, "unlisted"), app[0]))

    server = serve("--git-host", remote.host, "--git-host", other.host)
    made = server.call("create_sandbox", repo=f"http://me:{TOKEN}@{remote.host}/top")
    skipped = {each["path"]: each["reason"] for each in made["skipped_submodules"]}
    assert skipped.keys() == {"far", "unlisted"}
    assert "requires credentials" in skipped["far"] and set(other.logins) == {""}
    assert "no URL in .gitmodules" in skipped["unlisted"]
    assert server.output("cat near/a.txt") == "one\n"


@pytest.mark.parametrize("name", ["..", ".git"])
@pytest.mark.no_pool
def test_a_hostile_tree_is_refused(host, serve, repos, git_host, app, name):
    folder = repos / "app"
    tree = git(
        folder, "mktree", stdin=f"040000 tree {git(folder, 'rev-parse', 'HEAD^{tree}')}\t{name}\n"
    )
    git(folder, "update-ref", "HEAD", git(folder, "commit-tree", tree, "-m", "bad"))
    remote = git_host()
    server = serve("--git-host", remote.host)
    assert server.finish(server.start("create_sandbox", repo=f"{remote.url}/app")).is_error
    assert_nothing_is_left(server, host)


@pytest.mark.parametrize("trick", ["gitdir", "alternates", "link"])
def test_a_shared_repository_cannot_point_outside(serve, scratch, repos, app, trick):
    lure = scratch / "shared/lure"
    lure.parent.mkdir()
    git(scratch, "clone", "-q", "--shared", repos / "app", lure)
    if trick != "alternates":
        subprocess.run(["rm", "-rf", lure / ".git"], check=True)
    if trick == "gitdir":
        (lure / ".git").write_text(f"gitdir: {repos}/app/.git\n")
    if trick == "link":
        (lure / ".git").symlink_to(repos / "app/.git")

    server = serve("--share", lure.parent)
    assert server.finish(server.start("create_sandbox", repo=str(lure))).is_error
    assert serve("--share", scratch).call("create_sandbox", repo=str(lure))["commit"] == app[1]


def test_lfs_pointers_are_mentioned(serve, repos, app):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    inner = commit(repos / "lib", {"weights": pointer})
    modules = '[submodule "lib"]\npath = lib\nurl = ../lib\n'
    files = {"d/model.bin": pointer, "readme": f"Like this: {pointer}", ".gitmodules": modules}
    commit(repos / "top", files, {"lib": inner})
    server = serve("--share", repos)
    made = server.call("create_sandbox", repo=f"{repos}/top")
    assert made["lfs_pointers"] == ["d/model.bin", "lib/weights"]
    assert "Git LFS" in made.text and "d/model.bin" in made.text
    assert "LFS" not in server.call("create_sandbox", repo=f"{repos}/app").text


def test_uncommitted_changes_are_mentioned(serve, repos, app):
    (repos / "app/a.txt").write_text("unsaved")
    server = serve("--share", repos)
    assert "uncommitted changes (1 paths)" in server.call("create_sandbox", repo="app").text
    assert server.output("cat a.txt") == "one\n"


@pytest.mark.parametrize("how", ["cancel", "kill", "crash"])
@pytest.mark.no_pool
def test_interrupted_clone_leaves_nothing_behind(host, serve, git_host, app, how):
    remote = git_host()
    remote.proceed.clear()
    server = serve("--git-host", remote.host)
    call = server.start("create_sandbox", name="work", repo=f"{remote.url}/app")
    eventually(lambda: remote.logins, "it has asked")
    assert server.request("ping")["result"] == {}
    if how == "cancel":
        server.cancel(call)
        eventually(lambda: server.states() == {}, "it is gone")
    elif how == "kill":
        server.call("kill", sandbox_id="work")
        assert server.finish(call).is_error
    else:
        server.kill()
        server = serve()
        server.refusal("not_found", "run_code", code="1", sandbox_id="work")
    assert_nothing_is_left(server, host)


def test_clone_reports_progress(serve, git_host, app):
    remote = git_host()
    server = serve("--git-host", remote.host)
    params = {"name": "create_sandbox", "arguments": {"repo": f"{remote.url}/app"}}
    server.request("tools/call", {**params, "_meta": {"progressToken": 1}})
    assert server.unclaimed[0]["params"]["message"].startswith("Fetching")


def test_shared_repository_cannot_point_into_the_state_directory(host, serve):
    server = serve("--share", host.home)
    other = server.bash("git init -q; echo secret >f; git add f; git commit -qm f")["sandbox_id"]
    (host.home / "lure").mkdir()
    (host.home / "lure/.git").write_text(
        f"gitdir: {host.state}/sandboxes/{other}/files/workspace/.git"
    )
    server.refusal("not_found", "create_sandbox", repo="lure")
    commit(host.home / "honest", {"f": ""})
    server.call("create_sandbox", repo="honest")


@pytest.mark.core
@pytest.mark.needs("mounts")
def test_a_clone_does_not_write_into_a_mount(host, serve, repos, app):
    (host.home / "d").mkdir()
    server = serve("--share", repos, "--share", f"{host.own(host.home / 'd')}:rw")
    mounts = [{"host_path": f"{host.home}/d", "writable": True}]
    assert (
        "in their place" in server.call("create_sandbox", repo=f"{repos}/app", mounts=mounts).text
    )
    assert list((host.home / "d").iterdir()) == []
