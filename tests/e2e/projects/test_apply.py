"""Merging into the user's files, and out of them."""

import pytest
from projects import Directory, conflicts, numbers, statuses

pytestmark = pytest.mark.users("either")


@pytest.mark.core
@pytest.mark.users("both")
def test_both_sides_edits_are_kept_and_the_baseline_advances(agent, project, host):
    agent.output("sed -i 2s/2/agent/ lines; rm README; mkdir -p a/b; echo new >a/b/c")
    project.sh("sed -i 20s/20/user/ lines; echo mine >mine; chmod 640 lines")
    git_state = project.git_state()
    applied = agent.call("changes", action="apply")
    assert applied["applied"]
    assert statuses(applied) == {"README": "deleted", "a/b/c": "added", "lines": "modified"}
    assert project.files()["lines"] == numbers({2: "agent", 20: "user"})
    assert set(project.files()) == {".gitignore", "a/b/c", "lines", "mine", "src/main.py"}
    assert project.sh("stat -c '%a %u' lines a/b/c") == f"640 {host.uid}\n644 {host.uid}\n"
    assert project.git_state() == git_state

    project.sh("rm -r a")
    agent.output("sed -i 10s/10/later/ lines")
    assert statuses(agent.call("changes", action="apply")) == {"lines": "modified"}
    pulled = agent.call("changes", action="pull")
    assert statuses(pulled) == {"a/b/c": "deleted", "lines": "modified", "mine": "added"}
    assert agent.output("cat lines").encode() == numbers({2: "agent", 10: "later", 20: "user"})
    assert agent.call("changes")["changes"] == []

    agent.output("echo last >>mine")
    agent.close()
    assert host.run("apply", applied["sandbox_id"], *host.backend.visitor_flags).returncode == 0
    assert project.files()["mine"] == b"mine\nlast\n"


@pytest.mark.parametrize("action", ["apply", "pull"])
@pytest.mark.parametrize(
    ("one", "other", "path", "reason"),
    [
        ("sed -i 5s/5/a/ lines", "sed -i 5s/5/b/ lines", "lines", "same lines"),
        ("rm lines", "echo 31 >>lines", "lines", "deleted"),
        ("echo 31 >>lines", "rm lines", "lines", "deleted"),
        ("echo a >new", "echo b >new", "new", "both sides added"),
        ("printf '\\0' >>lines", "sed -i 1d lines", "lines", "binary"),
        ("mv lines a", "mv lines b", "a", "renamed"),
        ("mv lines a", "rm lines", "a", "renamed"),
        ("echo a >new", "mkdir new; echo b >new/b", "new", "directory"),
        ("mkdir new; echo b >new/b", "echo a >new", "new/b", "in the place"),
    ],
)
def test_a_conflict_changes_nothing(agent, project, action, one, other, path, reason):
    sides = [agent.output, project.sh][:: 1 if action == "apply" else -1]
    agent.call("create_sandbox")
    sides[0](f"{one}; echo harmless >other")
    sides[1](other)
    everything = "find . -name .git -prune -o -type f -exec cksum {} + | sort"
    before = sides[1](everything)
    found = conflicts(agent, action=action)
    assert list(found) == [path]
    assert reason in found[path]
    assert sides[1](everything) == before
    assert statuses(agent.call("changes", action=action, paths=["other"])) == {"other": "added"}


def test_a_conflict_can_be_resolved_from_the_sandbox(agent, project):
    agent.output("sed -i 5s/5/agent/ lines")
    project.sh("sed -i 5s/5/user/ lines")
    assert "-5\n+user\n" in agent.finish(agent.start("changes", action="pull")).text
    agent.output("sed -i 5s/agent/user/ lines")
    agent.call("changes", action="pull")
    agent.output("sed -i 5s/user/both/ lines")
    agent.call("changes", action="apply")
    assert project.files()["lines"] == numbers({5: "both"})


def test_edits_follow_a_rename_on_either_side(agent, project):
    agent.output("mv lines moved; echo 141 >>src/main.py")
    project.sh("sed -i 1s/1/one/ lines; mv src lib")
    agent.call("changes", action="apply")
    files = project.files()
    assert set(files) == {".gitignore", "README", "moved", "lib/main.py"}
    assert files["moved"] == numbers({1: "one"})
    assert files["lib/main.py"].endswith(b"140\n141\n")


def test_files_and_directories_can_change_places(agent, project, host):
    before = project.files()
    agent.output("rm -r src README; echo file >src; mkdir -p README/a; echo deep >README/a/b")
    sandbox = agent.call("changes", action="apply")["sandbox_id"]
    assert (project.files()["src"], project.files()["README/a/b"]) == (b"file\n", b"deep\n")
    assert host.run("apply", sandbox, "--undo").returncode == 0
    assert project.files() == before


def test_a_mistyped_path_applies_nothing(agent, project):
    agent.output("touch a b")
    assert "'c'" in agent.refusal("not_found", "changes", action="apply", paths=["a", "c"])
    assert "a" not in project.files()


DIRTY = "sed -i 5s/5/user/ lines; echo draft >draft; rm README; echo staged >staged; git add staged; echo more >>staged"


@pytest.mark.parametrize(
    ("code", "paths"),
    [
        ("git stash -qu", {"lines", "draft", "README", "staged"}),
        ("git checkout -q .", {"lines", "README", "staged"}),
        ("git clean -qf", {"draft"}),
        ("git checkout -q lines; sed -i 20s/20/agent/ lines", {"lines"}),
        ("git checkout -q lines; sed -i 6s/6/agent/ lines", {"lines"}),
        ("git checkout -q lines; sed -i 5s/5/agent/ lines", {"lines"}),
        ("git checkout -q lines; git mv lines moved", {"moved"}),
        (
            "git stash -qu -- draft lines; echo other >draft; sed -i 5d lines; git commit -qm A lines",
            {"draft", "lines"},
        ),
    ],
)
def test_discarding_uncommitted_work_is_a_conflict(agent, project, code, paths):
    project.sh(DIRTY)
    before = project.files()
    agent.output(code)
    found = conflicts(agent)
    assert set(found) == paths
    assert all("not committed" in reason for reason in found.values())
    assert project.files() == before


@pytest.mark.parametrize(
    "code",
    [
        "sed -i 5s/user/better/ lines; echo reworded >draft; echo new text >README",
        "sed -i '4d;6s/6/six/' lines",
        "mv draft final; mv lines moved",
        "git add -A; git commit -qm All; rm src/main.py",
        "git stash -qu; echo fix >>src/main.py; git stash pop -q",
    ],
)
def test_building_on_uncommitted_work_is_no_conflict(agent, project, code):
    project.sh(DIRTY)
    agent.output(code)
    assert agent.call("changes", action="apply")["changes"]


FUNCTION = "printf 'def total(items):\\n    prices = [i.price for i in items]\\n    return sum(prices) + 1\\n'"


@pytest.mark.parametrize(
    ("code", "is_discarded"),
    [
        ("git checkout -q .; printf 'def other():\\n    pass\\n' >>lines; git commit -qam A", True),
        ("git stash -q; printf 'def other(items):\\n    return 1\\n' >>lines", True),
        ("sed -i '$s/ + 1//' lines", False),
        ("git stash -q; git stash pop -q; sed -i '$s/ + 1//' lines", False),
        (
            "seq 30 >lines; printf 'def total(items: list):\\n  return sum(i.price for i in items)\\n' >>lines",
            False,
        ),
    ],
)
def test_a_rewrite_is_told_from_a_discard(agent, project, code, is_discarded):
    project.sh(f"{FUNCTION} >>lines")
    agent.output(code)
    assert agent.finish(agent.start("changes", action="apply")).is_error == is_discarded


def test_one_of_the_users_edits_may_be_taken_back(agent, project):
    project.sh(f"{FUNCTION} >>lines; sed -i 5s/5/typo/ lines")
    agent.output("sed -i 5s/typo/5/ lines")
    assert agent.call("changes", action="apply")["changes"]


@pytest.mark.parametrize(
    ("renames", "discard", "path"),
    [
        (["git mv lines moved"], "git stash -qu", "lines"),
        (["git mv lines moved"], "git reset -q --hard", "lines"),
        (["git mv lines a", "git mv a b"], "git show HEAD:lines >b", "b"),
        (["mv draft final"], "git clean -qf", "final"),
        (["mv draft a", "mv a b"], "rm b", "b"),
    ],
)
def test_uncommitted_work_is_followed_through_renames(agent, project, renames, discard, path):
    project.sh(f"{FUNCTION} >>lines; echo some notes >draft")
    for code in renames:
        agent.output(code)
        agent.call("changes", action="apply")
    before = project.files()
    agent.output(discard)
    assert path in conflicts(agent)
    assert project.files() == before


def test_the_sandbox_may_take_back_its_own_rename_but_not_the_users(agent, project):
    project.sh("git mv README ABOUT")
    before = project.files()
    for code in ("git mv lines moved", "git mv moved lines"):
        agent.output(code)
        agent.call("changes", action="apply")
    assert project.files() == before
    agent.output("git reset -q --hard")
    assert "a rename" in conflicts(agent)["README"]


@pytest.mark.parametrize(("kept", "is_discarded"), [(3, False), (1, True)])
def test_uncommitted_work_may_move_to_another_file(agent, project, kept, is_discarded):
    project.sh(f"{FUNCTION} >>lines; seq -f 'note %g' 3 >draft")
    agent.output(f"tail -n {kept} lines >total.py; tail -n {kept} draft >>src/main.py")
    agent.output("git checkout -q lines; rm draft")
    if is_discarded:
        assert set(conflicts(agent)) == {"lines", "draft"}
    else:
        agent.call("changes", action="apply")


def test_an_uncommitted_mode_is_work_too(agent, project):
    project.sh("chmod +x lines")
    agent.output("git checkout -q .")
    assert list(conflicts(agent)) == ["lines"]


def test_the_sandbox_may_take_back_its_own_work(agent, project):
    project.sh("sed -i 5s/5/user/ lines")
    before = project.files()
    agent.output("sed -i 20s/20/debug/ lines; echo x >scratch; rm README")
    agent.call("changes", action="apply")
    agent.output("git stash -qu")
    assert "scratch" in conflicts(agent)
    agent.output("git stash pop -q; sed -i 20s/debug/20/ lines; rm scratch; git checkout -q README")
    agent.call("changes", action="apply")
    assert project.files() == before


@pytest.mark.parametrize("is_committed", [False, True])
def test_discarding_pulled_work_is_a_conflict(agent, project, is_committed):
    agent.call("create_sandbox")
    (project.commit if is_committed else project.sh)("sed -i 5s/5/user/ lines; echo draft >draft")
    agent.call("changes", action="pull")
    agent.output("git stash -qu")
    assert set(conflicts(agent)) == {"lines", "draft"}
    agent.output("git stash pop -q; git checkout -q .")
    assert set(conflicts(agent)) == {"lines"}
    project.sh("sed -i 5s/user/5/ lines")
    agent.call("changes", action="apply")


def test_only_the_user_may_stop_a_file_being_ignored(agent, project, host):
    project.sh("echo secret >src/private.log")
    for code in ("sed -i /log/d .gitignore", "rm .gitignore", "echo '!*.log' >src/.gitignore"):
        agent.output(f"git checkout -q .; {code}")
        assert "warning" in agent.call("changes")["changes"][0]
        assert "src/private.log" in str(conflicts(agent))
    agent.output("echo '*.tmp' >>.gitignore")
    assert (
        "warning" not in agent.call("changes", action="apply", paths=[".gitignore"])["changes"][0]
    )
    assert host.run("apply", agent.call("changes")["sandbox_id"]).returncode == 0


def test_output_that_came_with_its_ignore_rule_is_ignored_from_then_on(agent):
    agent.output("echo out/ >>.gitignore; mkdir out; echo 1 >out/bundle")
    agent.call("changes", action="apply")
    agent.output("echo 2 >out/bundle; echo fix >>README")
    assert statuses(agent.call("changes", action="apply")) == {"README": "modified"}


def test_a_private_file_stays_private_when_it_is_moved_or_brought_back(agent, project, host):
    project.sh("chmod 600 lines README")
    agent.output("mv lines moved; rm README")
    sandbox = agent.call("changes", action="apply")["sandbox_id"]
    assert project.sh("stat -c %a moved; echo 31 >>moved") == "600\n"
    agent.call("changes", action="pull")
    assert host.run("apply", sandbox, "--undo").returncode == 0
    assert project.sh("stat -c %a lines README; tail -1 lines") == "600\n600\n31\n"


def test_the_result_says_when_the_user_has_switched_branches(agent, project):
    agent.output("touch new")
    assert "switched" not in agent.call("changes").text
    project.sh("git checkout -qb other")
    assert "switched to the branch other" in agent.call("changes", action="apply").text


def test_nothing_is_written_through_a_symlink(agent, project, host):
    outside = Directory(host, "outside")
    outside.sh("echo precious | tee main.py >file")
    agent.output("echo 141 >>src/main.py; mkdir docs; echo x >docs/new; echo changed >README")
    project.sh(
        f"rm -r src README; ln -s {outside} src; ln -s {outside} docs; ln -s {outside}/file README"
    )
    assert set(conflicts(agent)) == {"src/main.py", "docs/new", "README"}
    assert outside.files() == {"main.py": b"precious\n", "file": b"precious\n"}


def test_a_link_that_the_sandbox_applied_is_not_followed(agent, project, host):
    outside = Directory(host, "outside")
    outside.sh("echo precious >file")
    agent.output(f"ln -s {outside} out")
    agent.call("changes", action="apply")
    assert agent.call("changes", action="pull")["changes"] == []
    agent.output("rm out; mkdir out; echo x >out/file")
    agent.call("changes", action="apply")
    assert project.files()["out/file"] == b"x\n"
    assert outside.files() == {"file": b"precious\n"}


def test_an_ignored_file_is_neither_written_nor_read(agent, project):
    project.sh("echo real >.env; echo draft >local.ini")
    agent.output(": >.gitignore; echo fake >.env; echo agent >local.ini")
    project.sh("echo local.ini >>.git/info/exclude")
    assert conflicts(agent) == {"local.ini": "git on the host ignores it"}
    project.sh("echo password >local.ini")
    assert agent.call("changes", action="pull")["changes"] == []

    agent.call("changes", action="apply", paths=[".gitignore"])
    assert ".env" in conflicts(agent)
    assert agent.call("changes", action="pull")["changes"] == []
    assert project.files()[".env"] == b"real\n"


@pytest.mark.parametrize(
    ("host_side", "code", "path"),
    [
        (":", "mkdir -p b/objects b/refs; touch b/HEAD b/objects/x b/refs/x", "b/refs/x"),
        ("mkdir objects refs", "echo 'ref: refs/heads/x' >HEAD", "HEAD"),
        ("git init -q --bare b", "mkdir -p b/hooks; touch b/hooks/update", "b/hooks/update"),
        ("git config core.hooksPath hooks", "mkdir hooks; touch hooks/pre-push", "hooks/pre-push"),
        ("git config include.path ../shared.cfg", "echo '[core]' >shared.cfg", "shared.cfg"),
        ("ln -s ../../README .git/hooks/pre-commit", "echo evil >README", "README"),
    ],
)
def test_nothing_becomes_metadata_of_git(agent, project, host_side, code, path):
    agent.output(code)
    project.sh(host_side)
    assert "git on the host" in conflicts(agent)[path]


def test_no_dot_git_is_applied_in_any_spelling(agent, project):
    config = (project / ".git/config").read_bytes()
    agent.output(
        "git config alias.x y; git init -q new; mkdir .GIT; touch new/f .GIT/config src/.git"
    )
    result = agent.call("changes", action="apply")
    assert statuses(result) == {"new/f": "added"}
    assert (project / ".git/config").read_bytes() == config
    assert project.sh("find . -iname .git") == "./.git\n"


@pytest.mark.users("ordinary")
def test_a_directory_that_cannot_be_written_stops_the_whole_apply(agent, project):
    agent.output("echo x | tee README >src/main.py")
    project.sh("chmod a-w src")
    assert list(conflicts(agent)) == ["src/main.py"]
    assert project.files()["README"] == b"hello\n"


@pytest.mark.users("root")
def test_a_root_server_writes_as_the_owner_of_the_project(agent, project):
    project.sh("chown -R 4321:4321 .; chmod 755 ~")
    agent.output("echo x >new; git add new; git commit -qm New")
    agent.call("changes", action="apply", branch="b")
    agent.call("changes", action="apply")
    assert project.sh("find . ! -user 4321; cat new") == "x\n"


def test_without_rw_the_result_has_the_command_for_the_user(serve, project):
    server = serve("--project", project)
    server.output("""touch "it's; odd" other""")
    reviewed = server.call("changes", paths=["it's; odd"])
    assert reviewed["command"] in reviewed.text
    refused = server.finish(server.start("changes", action="apply", branch="fix"))
    assert refused["error"]["code"] == "denied"
    assert refused["command"] in refused.text
    assert project.sh("git status --short; git branch") == "* main\n"

    project.sh(f"cd /; {reviewed['command']}; {refused['command']}")
    assert project.sh("git status --short; git branch") == '?? "it\'s; odd"\n  fix\n* main\n'


def test_permission_is_that_of_the_current_server(agent, serve, project):
    agent.call("create_sandbox", name="work")
    agent.output("touch new")
    agent.close()
    server = serve()
    assert statuses(server.call("changes", sandbox_id="work")) == {"new": "added"}
    for action in ("apply", "pull"):
        server.refusal("denied", "changes", action=action, sandbox_id="work")


def test_two_sandboxes_apply_at_once(agent, project):
    ids = [agent.call("create_sandbox")["sandbox_id"] for _ in range(4)]
    for n, each in enumerate(ids, 1):
        agent.output(f"sed -i {n * 5}s/.*/changed/ lines", sandbox_id=each)
    calls = [agent.start("changes", action="apply", sandbox_id=each) for each in ids]
    assert all(agent.finish(call)["applied"] for call in calls)
    assert project.files()["lines"] == numbers(dict.fromkeys((5, 10, 15, 20), "changed"))
