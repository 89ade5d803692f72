"""The baseline through snapshots, undo, kills and expiry."""

import contextlib
import json
import os
import signal

import pytest
from harness import children_of, eventually
from projects import Directory, numbers, statuses

pytestmark = pytest.mark.users("either")


@pytest.mark.core
def test_restoring_and_applying_never_reverts_an_edit(agent, project):
    agent.call("snapshot", action="save", name="before")
    agent.output("sed -i 2s/2/agent/ lines")
    agent.call("changes", action="apply")
    project.sh("sed -i 20s/20/user/ lines; echo mine >mine")
    agent.call("changes", action="pull")
    agent.call("snapshot", action="save", name="after")

    agent.call("snapshot", action="restore", name="before")
    assert agent.call("changes")["changes"] == []
    agent.output("sed -i 10s/10/again/ lines")
    agent.call("changes", action="apply")
    assert project.files()["lines"] == numbers({2: "agent", 10: "again", 20: "user"})

    agent.call("snapshot", action="restore", name="after")
    assert agent.call("changes", action="apply")["changes"] == []
    assert "mine" in project.files()


def test_a_snapshot_carries_its_project_past_its_sandbox(agent, project, host):
    agent.output("echo one >one")
    agent.call("changes", action="apply")
    agent.output("echo two >two")
    for _ in range(2):
        agent.call("snapshot", action="save", name="kept")
    agent.call("kill", delete_files=True)
    clone = agent.call("create_sandbox", from_snapshot="kept")
    assert clone["project"]["host_path"] == str(project)
    assert len(os.listdir(host.state / "baselines")) == 2
    agent.call("snapshot", action="delete", name="kept")
    assert os.listdir(host.state / "baselines") == []
    assert statuses(agent.call("changes", action="apply")) == {"two": "added"}


def test_restoring_anothers_snapshot_takes_its_project_or_none(agent, project):
    empty = agent.call("create_sandbox", project="none")["sandbox_id"]
    full = agent.call("create_sandbox")["sandbox_id"]
    agent.output("touch new", sandbox_id=full)
    for each in (empty, full):
        agent.call("snapshot", action="save", sandbox_id=each)
    agent.call("snapshot", action="restore", sandbox_id=full, name=empty)
    agent.call("snapshot", action="restore", sandbox_id=empty, name=full)
    agent.refusal("not_found", "changes", action="apply", sandbox_id=full)
    assert statuses(agent.call("changes", sandbox_id=empty)) == {"new": "added"}


@pytest.mark.parametrize("pulls", [False, True])
def test_undo_keeps_later_edits_and_the_changes_can_be_applied_again(agent, project, host, pulls):
    agent.output("sed -i 2s/2/agent/ lines; rm README; echo new >new")
    sandbox = agent.call("changes", action="apply")["sandbox_id"]
    project.sh("sed -i 20s/20/user/ lines")
    if pulls:
        agent.call("changes", action="pull")
    assert host.run("apply", sandbox, "--undo").returncode == 0
    assert project.sh("git status --short") == " M lines\n"
    assert project.files()["lines"] == numbers({20: "user"})
    assert b"no apply to undo" in host.run("apply", sandbox, "--undo").stderr
    assert len(agent.call("changes", action="apply")["changes"]) == 3
    assert project.files()["lines"] == numbers({2: "agent", 20: "user"})


def test_an_undo_also_counts_for_a_snapshot_from_before_it(agent, project, host):
    agent.output("echo new >new")
    sandbox = agent.call("changes", action="apply")["sandbox_id"]
    agent.call("snapshot", action="save")
    assert host.run("apply", sandbox, "--undo").returncode == 0
    agent.call("snapshot", action="restore")
    assert statuses(agent.call("changes")) == {"new": "added"}


def test_commits_that_are_not_checked_out_are_named_and_outlast_expiry(agent, project, host):
    project.sh("git branch users $(git commit-tree -p HEAD -m Unmerged HEAD^{tree})")
    code = "git checkout -qb fix; echo fix >README; git commit -qam Fix; git checkout -q main"
    first, second = (agent.call("create_sandbox")["sandbox_id"] for _ in range(2))
    for each in (first, second):
        agent.output(f"{code}; echo idea >>lines; git stash -q", sandbox_id=each)
    assert "commits in fix, stash" in agent.call("changes", sandbox_id=first).text
    assert "commits in fix, stash" in agent.call("kill", sandbox_id=first, delete_files=True).text
    agent.close()
    host.run("gc", "--retention", "0")
    (kept,) = json.loads(host.run("ls", "--json").stdout)["patches"]
    project.sh(f"git fetch -q {kept['bundle']} fix:fix refs/stash:idea")
    assert project.sh("git show fix:README; git show idea:lines | tail -1") == "fix\nidea\n"


def test_an_undo_that_would_lose_an_edit_changes_nothing(agent, project, host):
    agent.output("echo new | tee new >other")
    sandbox = agent.call("changes", action="apply")["sandbox_id"]
    project.sh("echo mine >>new")
    refused = host.run("apply", sandbox, "--undo")
    assert refused.returncode == 1
    assert b"Conflict in new" in refused.stderr
    assert "other" in project.files()


def helper_of(server):
    for pid in children_of(server.pid):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as name:
            if name.read() == "sandpit-helper\n":
                return pid
    return None


@pytest.mark.parametrize("stage", ["staging", "renaming"])
@pytest.mark.parametrize("victims", ["server", "helper", "both"])
def test_a_killed_apply_is_finished_or_undone(agent, serve, project, host, stage, victims):
    project.commit("mkdir many; cd many; for n in $(seq 1000 2999); do echo old $n >$n; done")
    old = project.files()
    new = old | {name: text + b"new\n" for name, text in old.items() if name.startswith("many/")}
    sandbox = agent.bash("for f in many/*; do echo new >>$f; done")["sandbox_id"]
    first, journal = project / "many/1000", host.state / f"sandboxes/{sandbox}/project/journal.json"

    call = agent.start("changes", action="apply")
    helper = eventually(lambda: helper_of(agent) or not agent.incoming.empty(), "the helper runs")
    while not (journal.exists() and stage == "staging") and first.stat().st_size == len(
        "old 1000\n"
    ):
        pass
    if victims != "helper":
        with contextlib.suppress(ProcessLookupError):
            os.kill(helper, signal.SIGSTOP) if helper is not True else None
        agent.kill()
    if helper is not True:
        with contextlib.suppress(ProcessLookupError):
            os.kill(helper, signal.SIGCONT if victims == "server" else signal.SIGKILL)
    if victims == "helper":
        agent.finish(call)
    if victims == "both":
        serve()
    eventually(lambda: not journal.exists(), "the apply is recovered")
    assert project.files() in (old, new)
    assert host.run("apply", sandbox).returncode == 0
    assert project.files() == new


@pytest.mark.parametrize("remover", ["server", "gc"])
def test_an_expired_sandbox_leaves_its_patch(agent, serve, project, host, remover):
    agent.call("create_sandbox", name="clean")
    sandbox = agent.call("create_sandbox", name="work")["sandbox_id"]
    agent.output("sed -i 2s/2/agent/ lines; printf 'a\\0' >blob", sandbox_id="work")
    agent.call("kill", sandbox_id="work")
    agent.close()
    if remover == "gc":
        assert b"Removed: 2 sandboxes" in host.run("gc", "--retention", "0").stdout
    server = serve("--retention", 0, "--pool", 0)
    eventually(lambda: not os.listdir(host.state / "sandboxes"), "both have expired")

    (patch,) = json.loads(host.run("ls", "--json").stdout)["patches"]
    assert patch["sandbox_id"] == sandbox
    assert patch["path"] in server.refusal("not_found", "changes", sandbox_id="work")
    project.sh("git apply", stdin=host.run("diff", "work").stdout)
    assert (project.files()["lines"], project.files()["blob"]) == (numbers({2: "agent"}), b"a\0")


def test_a_sandbox_whose_changes_cannot_be_saved_does_not_expire(agent, host):
    sandbox = agent.bash("echo work >work")["sandbox_id"]
    agent.close()
    (host.state / f"sandboxes/{sandbox}/project/log").write_bytes(b"damaged")
    collected = host.run("gc", "--retention", "0")
    assert b"Removed: 0 sandboxes" in collected.stdout
    assert b"baseline is damaged" in collected.stderr


@pytest.mark.parametrize("is_running", [True, False])
def test_deleting_a_sandbox_names_its_unapplied_changes(agent, host, is_running):
    sandbox = agent.bash("echo x | tee applied >forgotten")["sandbox_id"]
    agent.call("changes", action="apply", paths=["applied"])
    if not is_running:
        agent.call("kill")
    result = agent.call("kill", sandbox_id=sandbox, delete_files=True)
    assert statuses(result) == {"forgotten": "added"}
    assert "A forgotten" in result.text
    assert not (host.state / "sandboxes" / sandbox).exists()


def test_a_project_that_has_moved_can_still_be_reviewed(agent, project, host):
    sandbox = agent.bash("echo new >new")["sandbox_id"]
    project.sh("mv ../app ../moved")
    assert b"move it back" in host.run("apply", sandbox).stderr
    moved = Directory(host, "moved")
    moved.sh("git apply", stdin=host.run("diff", sandbox).stdout)
    assert moved.files()["new"] == b"new\n"
