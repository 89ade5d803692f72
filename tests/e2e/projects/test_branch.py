"""Applying to a new branch of the user's repository."""

import pytest
from projects import Directory, conflicts, statuses

pytestmark = pytest.mark.users("either")


def branch(server, name="fix"):
    return server.call("changes", action="apply", branch=name)


def test_commits_keep_their_ids_and_uncommitted_work_is_one_more(agent, project):
    project.sh("echo mine >draft; echo mine >>README")
    agent.output(
        """git checkout -qb side; echo a >a; git add a; git commit -qm Side; git checkout -q main
        git mv src lib; git commit -qm Move; git merge -q --no-edit side; sed -i 1d lines; echo b >b"""
    )
    files, index = project.files(), project.git_state()[0]
    result = branch(agent)
    assert result["commit"] == project.sh("git rev-parse fix").strip()
    assert project.sh("git rev-parse fix~") == agent.output("git rev-parse HEAD")
    assert project.sh("git diff --name-only fix~ fix") == "b\nlines\n"
    assert project.sh("git fsck --strict --no-dangling; git branch --show-current") == "main\n"
    assert (project.files(), project.git_state()[0]) == (files, index)
    assert "b" in statuses(agent.call("changes"))


def test_work_that_was_applied_earlier_is_in_the_branch(agent, project):
    agent.output("echo a >a; rm README")
    agent.call("changes", action="apply")
    agent.output("echo b >b")
    branch(agent)
    assert project.sh("git diff --name-status main fix") == "D\tREADME\nA\ta\nA\tb\n"


def test_the_tip_has_nothing_that_the_diff_hides(agent, project):
    agent.output(
        """echo evil | tee .env >>lines; git add -f .env lines; git commit -qm Hidden
        seq 30 >lines; echo shown >shown"""
    )
    assert statuses(branch(agent)) == {"shown": "added"}
    assert project.sh("git diff --name-only main fix") == "shown\n"


def test_a_commit_with_a_dot_git_in_it_is_refused(agent, project):
    agent.output(
        """blob=$(echo x | git hash-object -w --stdin)
        inner=$(printf '100644 blob %s\\tconfig\\n' $blob | git mktree)
        tree=$(printf '040000 tree %s\\t.GIT\\n' $inner | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m Evil $tree)"""
    )
    assert ".GIT/config" in conflicts(agent, branch="fix")
    assert project.sh("git branch") == "* main\n"


@pytest.mark.parametrize("option", ["", "--amend"])
def test_commits_in_a_subdirectory_go_back_in_their_place(serve, project, host, option):
    server = serve("--project", f"{project}/src:rw")
    server.output(f"echo 141 >>main.py; git commit -qam Fix {option}; echo new >new")
    branch(server)
    assert project.sh("git log --format=%s main..fix").splitlines()[1:] == ["Fix"]
    assert project.sh("git diff --name-status main fix") == "M\tsrc/main.py\nA\tsrc/new\n"


def test_a_branch_needs_no_git_in_the_sandbox(agent, project):
    agent.output("rm -rf .git; echo new >new")
    branch(agent)
    assert project.sh("git diff --name-only main fix") == "new\n"


def test_names_that_cannot_be_used(agent, project):
    assert "branch" not in branch(agent)
    agent.output("touch new")
    agent.refusal("conflict", "changes", action="apply", branch="main")
    for name in ("../../hooks/x", "a b", "-x", "HEAD"):
        agent.refusal("invalid_argument", "changes", action="apply", branch=name)
    agent.refusal("invalid_argument", "changes", action="apply", branch="b", paths=["new"])
    assert project.sh("git branch") == "* main\n"


def test_a_branch_cannot_change_a_submodule(agent, project, host):
    Directory(host, "library").commit("git init -q; echo code >code")
    project.commit("git submodule -q add ../library lib")
    agent.output("echo more >>lib/code")
    assert "submodule" in conflicts(agent, branch="fix")["lib/code"]
    agent.output(
        "git -C lib checkout -q .; git -C lib commit -qm New --allow-empty; git commit -qam Bump"
    )
    assert "submodule" in conflicts(agent, branch="fix")["lib"]


def test_a_file_that_git_stores_in_another_encoding_is_refused(agent, project):
    project.commit("echo '*.ps1 working-tree-encoding=UTF-16LE' >.gitattributes")
    agent.output("printf 'a\\0' >a.ps1")
    assert "encoding" in conflicts(agent, branch="fix")["a.ps1"]


def test_commits_count_toward_the_disk_limit(serve, project):
    server = serve("--project", f"{project}:rw", "--disk-mb", 8)
    server.output("for n in 1 2 3; do yes | head -c 3M | git commit -qF - --allow-empty; done")
    server.refusal("limit", "changes", action="apply", branch="fix")


def test_a_sandbox_that_stalls_holds_up_no_other(agent, project):
    stalled, other = (agent.call("create_sandbox")["sandbox_id"] for _ in range(2))
    agent.output("touch a; rm .git/packed-refs; mkfifo .git/packed-refs", sandbox_id=stalled)
    agent.output("touch b", sandbox_id=other)
    call = agent.start("changes", action="apply", branch="fix", sandbox_id=stalled)
    assert agent.call("changes", action="apply", sandbox_id=other)["applied"]
    agent.cancel(call)


def test_undo_deletes_the_branch_unless_it_is_in_use(agent, project, host):
    agent.output("touch new")
    sandbox = branch(agent)["sandbox_id"]
    project.sh("git checkout -q fix")
    assert host.run("apply", sandbox, "--undo").returncode == 1
    project.sh("git checkout -q main")
    assert host.run("apply", sandbox, "--undo").returncode == 0
    assert project.sh("git branch") == "* main\n"
