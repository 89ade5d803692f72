"""Git works in a mount whose repository is outside it, or the result says why not."""

import pytest
from test_mounts import COMMIT, STATUS, Share

pytestmark = pytest.mark.needs("mounts")

LINKED = "repo main; echo secret >main/.env; git -C main worktree add -q ../linked"
INSIDE_BARE = "repo r; git clone -q --bare r bare; git -C bare worktree add -q linked"
SUBMODULE = "repo up; repo main; git -C main submodule add -q ../up sub; git -C main commit -qm 2"


@pytest.fixture
def share(host, serve):
    return Share(host, serve)


def warnings_of(result):
    warnings = [mount["git_warning"] for mount in result["mounts"] if "git_warning" in mount]
    assert all(warning in result.text and "project" in warning for warning in warnings)
    return warnings


def mounted(result):
    return {mount["host_path"]: mount["writable"] for mount in result["mounts"]}


@pytest.mark.core
@pytest.mark.parametrize(
    ("layout", "place"),
    [
        (LINKED, "linked"),
        ("repo main; git -C main worktree add -q trees/linked", "main/trees/linked"),
        ("repo r; git clone -q --bare r main; git -C main worktree add -q ../linked", "linked"),
    ],
    ids=["beside", "inside", "bare"],
)
def test_git_works_in_a_linked_worktree(share, layout, place):
    share.run(layout)
    server = share.mount(below=place)
    assert warnings_of(server.made) == []
    result = server.bash("echo >f && git add f && git commit -qm inside")
    assert result["status"] == "ok" and "new_repositories" not in result, result["stderr"]
    assert server.bash(f"ls {share.path}/main/.env")["status"] == "error"
    server.call("kill")
    server.call("create_sandbox", name="work")
    assert server.output("git status --short; git log -1 --format=%s") == "inside\n"
    server.call("kill")
    assert share.run("git -C main log -1 --format=%s linked") == "inside\n"
    assert share.run(f"git -C {place} status --short; find . -name locked") == ""


def test_pruning_in_the_sandbox_removes_no_worktree(share):
    share.run(f"{LINKED}; git -C main worktree add -q ../other")
    share.run("for d in linked other; do echo >$d/f; git -C $d add f; done")
    server = share.mount(below="linked")
    server.bash("git worktree prune; git -c gc.worktreePruneExpire=now gc -q")
    assert server.output("git status --short") == "A  f\n"
    server.call("kill")
    assert share.run("git -C linked status -s; git -C other status -s") == "A  f\n" * 2


def test_a_server_that_exits_during_the_launch_leaves_no_lock(share):
    share.run(LINKED)
    server = share.serve("--share", f"{share.path}:rw")
    for _ in range(4):
        server.start("create_sandbox", mounts=share.mounts("linked"))
    assert server.close() == 0
    assert share.run("find . -name locked") == ""


def test_the_users_own_lock_is_kept(share):
    share.run(f"{LINKED}; git -C main worktree lock ../linked")
    share.mount(below="linked").call("kill")
    assert (share.path / "main/.git/worktrees/linked/locked").exists()


@pytest.mark.parametrize(
    ("change", "use"),
    [
        ("config $git/config", f"cd main; {STATUS}"),
        ("hook $git/hooks/pre-commit", f"cd linked; {COMMIT}"),
        ("fake $git/x; echo x >$git/commondir", f"cd main; {STATUS}"),
        ("fake $git/x; echo ../../x >$git/worktrees/linked/commondir", f"cd linked; {STATUS}"),
    ],
    ids=["config", "hook", "commondir", "worktree commondir"],
)
def test_the_main_repository_is_protected(share, change, use):
    share.run(LINKED)
    script = f"{share.tools()} git={share.path}/main/.git; {change}"
    server = share.mount(below="linked")
    server.output(COMMIT)
    server.bash(script)
    server.call("kill")
    share.run(use, check=False)
    assert not share.canary.exists()

    share.run(script, check=False)
    share.run(use, check=False)
    assert share.canary.exists()


def test_a_read_only_worktree_gets_a_read_only_repository(share):
    share.run(LINKED)
    server = share.mount(below="linked", writable=False)
    assert warnings_of(server.made) == []
    assert server.output("git status --short; git log --format=%s") == "1\n"
    assert "Read-only" in server.bash("git branch new")["stderr"]


def test_the_operators_mount_of_a_worktree(share):
    share.run(LINKED)
    flags = ("--mount", share.path / "linked")
    (warning,) = warnings_of(share.serve(*flags).call("create_sandbox"))
    assert "not shared" in warning
    server = share.serve(*flags, "--share", f"{share.path}:rw")
    made = server.call("create_sandbox")
    assert not any(mounted(made).values())
    assert server.output(f"git -C {made['mounts'][0]['path']} log --format=%s") == "1\n"


def test_two_worktrees_of_one_repository(share):
    share.run(f"{LINKED}; git -C main worktree add -q ../other")
    server = share.serve("--share", f"{share.path}:rw")
    mounts = share.mounts("other", "other", writable=False) + share.mounts("linked", "linked")
    assert warnings_of(server.call("create_sandbox", mounts=mounts)) == []
    server.output(f"git -C other status && cd linked && {COMMIT}")


@pytest.mark.parametrize("how", ["shared", "mounted"])
def test_a_read_only_main_repository_stays_read_only(share, how):
    share.run(LINKED)
    main = f"{share.path}/main" + ("" if how == "shared" else ":rw")
    server = share.serve("--share", f"{share.path}/linked:rw", "--share", main)
    mounts = share.mounts("linked", "linked")
    if how == "mounted":
        mounts += share.mounts("main", "main", writable=False)
    (warning,) = warnings_of(server.call("create_sandbox", mounts=mounts))
    assert "cannot stage or commit" in warning
    assert server.output("git -C linked log --format=%s") == "1\n"
    assert "Read-only" in server.bash("git -C linked branch new")["stderr"]


def test_a_repository_that_is_no_longer_shared_stays_out(share):
    share.run(LINKED)
    probe = f"cat {share.path}/main/.git/config"
    first = share.mount(below="linked")
    first.output(probe)
    first.close()
    server = share.mount(share.serve("--share", f"{share.path}/linked:rw"), below="linked")
    (warning,) = warnings_of(server.made)
    assert f"{share.path}/main/.git, which is not shared" in warning and "--share" in warning
    assert server.bash(probe)["status"] == "error"


@pytest.mark.parametrize(
    "script",
    [
        'echo "gitdir: $git" >.git',
        'echo "gitdir: $git/worktrees/linked" >.git',
        'ln -s "$git/worktrees/linked" .git',
        "mkdir g; cp $git/HEAD g; echo $git >g/commondir; echo ../.git >g/gitdir; "
        'echo "gitdir: $PWD/g" >.git',
    ],
    ids=["repository", "worktree", "link", "commondir"],
)
def test_a_forged_git_file_mounts_nothing(share, script):
    share.run(f"{LINKED}; git=$PWD/main/.git; mkdir plain; cd plain; {script}")
    assert list(mounted(share.mount(below="plain").made)) == [str(share.path / "plain")]


@pytest.mark.parametrize(
    ("layout", "place", "reason", "remedy"),
    [
        (SUBMODULE, "main/sub", "mount the superproject", "main"),
        ("repo main; mkdir -p main/a/b", "main/a/b", "subdirectory of {share}/main.", "main"),
        (f"{LINKED}; mkdir linked/a", "linked/a", "subdirectory of {share}/linked.", "linked"),
    ],
    ids=["submodule", "subdirectory", "subdirectory of a worktree"],
)
def test_a_part_of_a_repository_gets_a_warning(share, layout, place, reason, remedy):
    share.run(layout)
    server = share.mount(below=place)
    (warning,) = warnings_of(server.made)
    assert reason.format(share=share.path) in warning
    assert server.bash(STATUS)["status"] == "error"

    made = server.call("create_sandbox", mounts=share.mounts(remedy))
    assert warnings_of(made) == []
    server.output(f"cd {place.partition('/')[2]}; {STATUS}", sandbox_id=made["sandbox_id"])


@pytest.mark.parametrize(
    "layout",
    [
        f"{LINKED}; echo 'gitdir: ../main/.git/worktrees/linked' >linked/.git",
        f"{SUBMODULE}; git -C main worktree add -q ../linked; git -C linked submodule -q update",
    ],
    ids=["relative", "with submodules"],
)
def test_a_worktree_with_relative_paths_works_at_its_host_path(share, layout):
    share.run(layout)
    server = share.mount(below="linked")
    (warning,) = warnings_of(server.made)
    assert "path equal to host_path" in warning
    assert server.bash(STATUS)["status"] == "error"

    path = str(share.path / "linked")
    made = server.call("create_sandbox", mounts=share.mounts("linked", path))
    assert warnings_of(made) == []
    server.output(f"cd {path} && {STATUS} && {COMMIT}", sandbox_id=made["sandbox_id"])


def test_a_worktree_inside_a_bare_repository_gets_a_warning(share):
    share.run(INSIDE_BARE)
    server = share.mount(below="bare/linked")
    (warning,) = warnings_of(server.made)
    assert "git worktree move" in warning
    server.output("echo >f")


def test_a_second_mount_from_inside_a_bare_repository_is_protected(share):
    share.run(INSIDE_BARE)
    change = share.tools() + 'fake x; echo "gitdir: x" >.git'
    server = share.serve("--share", f"{share.path}:rw")
    server.call("create_sandbox", mounts=share.mounts("bare/linked") + share.mounts("bare", "/b"))
    server.bash(change)
    server.close()
    share.run(f"cd bare/linked; {STATUS}")
    assert not share.canary.exists()

    share.run(f"cd bare/linked; {change}; {STATUS}")
    assert share.canary.exists()


@pytest.mark.parametrize("layout", [":", "repo .", "git init -q --bare"])
def test_other_directories_get_no_warning(share, layout):
    share.run(layout)
    made = share.mount().made
    assert warnings_of(made) == [] and len(made["mounts"]) == 1
