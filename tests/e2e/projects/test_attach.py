"""What a sandbox gets of the user's project, and what stays out."""

import json
import os

import pytest
from projects import STATUS, Directory, conflicts, statuses

pytestmark = pytest.mark.users("either")

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\\nAAAA\\n-----END OPENSSH PRIVATE KEY-----\\n"
LISTING = "find . -name .git -prune -o ! -type d -printf '%P\\n'"
EVERY_OBJECT = "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'"


def attach(serve, directory):
    server = serve("--project", f"{directory}:rw", "--redact", "off")
    return server, server.call("create_sandbox", project=str(directory))


def files_in(server):
    return set(server.output(LISTING).splitlines())


def assert_same_repository(server, directory):
    assert server.output(STATUS) == directory.sh(STATUS)
    assert server.output("git fsck --strict --no-dangling 2>&1 | grep -v ^notice || :") == ""
    assert server.call("changes")["changes"] == []


@pytest.mark.users("both")
def test_the_sandbox_gets_what_the_user_sees(agent, project):
    project.commit("echo kept >tracked.log; git add -f tracked.log; ln -s src link; git tag v1")
    project.sh(
        """git checkout -qb topic; echo staged >>lines; git add lines; echo unstaged >>lines
        rm README; echo new >'a new file'; chmod +x src/main.py; touch intended; git add -N intended
        mkdir -p node_modules/dep empty; echo x >node_modules/dep/i.js; echo S=1 >.env; : >run.log"""
    )
    created = agent.call("create_sandbox")
    assert created["project"] | {"left_out": [], "notices": []} == created["project"]
    assert created["project"]["host_path"] == str(project)
    assert created["project"]["commit"] == project.sh("git rev-parse HEAD").strip()
    assert created["project"]["branch"] == "topic"
    expected = {
        ".gitignore",
        "lines",
        "src/main.py",
        "tracked.log",
        "link",
        "a new file",
        "intended",
    }
    assert files_in(agent) == expected
    assert created["project"]["files"] == len(expected)
    assert_same_repository(agent, project)
    same = "git log --all --format='%H %D'; git diff; git diff --cached; git var GIT_AUTHOR_IDENT | cut -d'>' -f1; ls -d empty"
    assert agent.output(same) == project.sh(same)
    assert agent.call("list_sandboxes")["sandboxes"][0]["project"]["branch"] == "topic"


def test_the_default_sandbox_gets_the_project_and_says_so_once(agent, project):
    first = agent.bash("cat README")
    assert first["stdout"] == "hello\n"
    assert str(project) in first.text
    assert "project" not in agent.bash("true")


def test_a_call_can_decline_or_replace_the_project(serve, project):
    server = serve("--project", project, "--share", project)
    for arguments in ({"project": "none"}, {"repo": str(project)}):
        created = server.call("create_sandbox", **arguments)
        assert "project" not in created
        message = server.refusal("not_found", "changes", sandbox_id=created["sandbox_id"])
        assert "has no project" in message
    assert "only one" in server.refusal("invalid_argument", "create_sandbox", project=".", repo=".")


def test_hooks_credentials_and_other_settings_stay_out(serve, project):
    project.sh(
        """git remote add origin https://me:SECRET@forge.test/a/b.git?private_token=SECRET
        git remote add token https://SECRET@forge.test/a/b; git remote add ssh git@forge.test:a/b
        git config remote.origin.pushurl https://SECRET@forge.test; git config alias.x '!SECRET'
        git config http.extraheader 'Authorization: SECRET'; git config credential.helper SECRET
        git config branch.main.remote https://SECRET@forge.test/c; git config user.name 'A "B" \\ C'
        echo SECRET >.git/hooks/pre-commit"""
    )
    server, _ = attach(serve, project)
    assert project.sh("grep -rl SECRET .git")
    assert server.output("grep -rl SECRET .git || :") == ""
    assert server.output("git remote | xargs -n1 git remote get-url; git config user.name") == (
        'https://forge.test/a/b.git\ngit@forge.test:a/b\nhttps://forge.test/a/b\nA "B" \\ C\n'
    )


@pytest.mark.parametrize(
    "packing", [":", "git gc -q", "git -c repack.usedeltabaseoffset=false gc -q"]
)
def test_stashes_and_abandoned_commits_stay_out_of_the_history(serve, project, packing):
    """The large file's abandoned version is the base of the deltas for its other versions."""
    project.commit("seq 5000 >large")
    project.commit("seq 5100 >large")
    project.commit("{ seq 6000; echo SECRET; } >large")
    project.sh(
        f"""git reset -q --hard HEAD~; echo SECRET=1 >.env; git stash -qa
        echo SECRET=2 >oops; git add oops; git rm -qf oops; {packing}"""
    )
    server, _ = attach(serve, project)
    assert project.sh(f"{EVERY_OBJECT} | grep -c SECRET") == "3\n"
    assert server.output(f"{EVERY_OBJECT} | grep -c SECRET || :") == "0\n"
    assert_same_repository(server, project)
    assert server.output("git log -p | cksum; git gc -q") == project.sh("git log -p | cksum")


def test_untracked_credentials_are_left_out_and_named(serve, project):
    project.commit(f"printf -- '{KEY}' >fixture.pem; echo A=1 >.env.test; : >.gitignore")
    project.sh(
        f"""echo S=1 | tee .env src/.env.local .env.example >id_rsa.pub; printf -- '{KEY}' >deploy
        echo //r.test/:_authToken=x >.npmrc; mkdir .ssh; : >.ssh/config"""
    )
    server, created = attach(serve, project)
    secret = {".env", "src/.env.local", "deploy", ".npmrc", ".ssh/"}
    assert {each["path"] for each in created["project"]["left_out"]} == secret
    assert all(name in created.text for name in secret)
    assert files_in(server) >= {"fixture.pem", ".env.test", ".env.example", "id_rsa.pub"}
    assert not files_in(server) & secret
    assert server.call("changes", action="pull")["changes"] == []


def test_every_source_of_ignore_rules_counts(serve, project, host):
    project.sh(
        """mkdir -p ~/.config/git; echo global >~/.config/git/ignore; echo info >>.git/info/exclude
        printf '\\xef\\xbb\\xbfwindows\\r\\n!keep.log\\r\\n' >src/.gitignore
        touch global info src/windows src/keep.log src/other.log"""
    )
    server, _ = attach(serve, project)
    assert files_in(server) == set(project.sh("git ls-files -co --exclude-standard").splitlines())
    assert "src/keep.log" in files_in(server)


@pytest.mark.parametrize(
    "setup",
    [
        "git config extensions.worktreeConfig true; cp ~/work .git/config.worktree",
        "git remote add origin https://forge.test/work/app; git config --global 'includeIf.hasconfig:remote.*.url:https://forge.test/work/**.path' work",
        "git config --global 'includeIf.gitdir:~/app/.path' ~/work",
    ],
)
def test_settings_from_other_files_count(serve, project, setup):
    project.sh(
        f"""git config -f ~/work core.excludesFile '~/rules'; git config -f ~/work user.name Work
        echo notes >~/rules; touch notes; {setup}"""
    )
    server, _ = attach(serve, project)
    assert server.output("git config user.name") == project.sh("git config user.name") == "Work\n"
    assert "notes" not in files_in(server)


def test_nothing_in_a_directory_switches_off_the_rules_above_it(serve, project):
    project.commit("mkdir .aws; touch .aws/task.json")
    project.sh("mkdir -p empty/.git; git init -q src; touch src/a.log empty/a.log .aws/credentials")
    server, _ = attach(serve, project)
    assert files_in(server) == set(project.sh("git ls-files").splitlines())


def test_an_index_without_its_checksum(serve, project):
    project.sh("touch forced.log; git add -f forced.log")
    status = project.sh(STATUS)
    index = project / ".git/index"
    index.write_bytes(index.read_bytes()[:-20] + bytes(20))  # as with feature.manyFiles
    server, _ = attach(serve, project)
    assert server.output(STATUS) == status


def test_a_linked_worktree(serve, project, host):
    project.sh("git worktree add -q ../linked -b side; echo main-only >untracked")
    linked = Directory(host, "linked")
    linked.sh("echo more >>lines")
    server, created = attach(serve, linked)
    assert created["project"]["branch"] == "side"
    assert_same_repository(server, linked)
    server.output("echo fixed >README; git commit -qm Fix README")
    server.call("changes", action="apply", branch="fix")
    assert project.sh("git show fix:README") == "fixed\n"


def test_submodules(serve, project, host):
    library = Directory(host, "library")
    library.commit("git init -q; seq 9 >code; echo '*.tmp' >.gitignore")
    project.commit("git submodule -q add ../library lib; git submodule -q add ../library unused")
    project.sh(
        "git submodule -q deinit -f unused; echo dirty >>lib/code; touch lib/a.tmp lib/a.log"
    )
    server, _ = attach(serve, project)
    assert {"lib/code", "lib/a.log"} <= files_in(server)
    assert "lib/a.tmp" not in files_in(server)
    assert_same_repository(server, project)
    assert server.output("git submodule status") == project.sh("git submodule status")
    server.output("sed -i 1s/1/one/ lib/code")
    assert statuses(server.call("changes", action="apply")) == {"lib/code": "modified"}
    assert project.sh("sed -n '1p;$p' lib/code") == "one\ndirty\n"


@pytest.fixture
def filtered(project):
    """Like Git LFS: the repository has a pointer, and the working tree the content."""
    project.commit(
        """git config filter.lfs.clean 'echo version https://git-lfs.github.com/spec/v1; cksum'
        echo '*.bin filter=lfs' >.gitattributes; seq 1000 | tee a.bin >b.bin; touch -d -1hour *.bin"""
    )
    return project


def test_checked_out_lfs_files(serve, filtered):
    server, _ = attach(serve, filtered)
    assert server.output("wc -l <a.bin") == "1000\n"
    assert_same_repository(server, filtered)
    server.output("echo more >>a.bin; rm b.bin")
    assert "filter" in server.finish(server.start("changes", action="apply", branch="b")).text
    server.call("changes", action="apply")
    assert filtered.sh("wc -l <a.bin; ls *.bin") == "1001\na.bin\n"
    server.output("git checkout -q a.bin")
    assert "LFS pointer" in server.finish(server.start("changes", action="apply")).text
    server.output("mv a.bin c.bin")
    assert "c.bin" in conflicts(server)


def test_autocrlf(serve, project):
    project.sh("git config --global core.autocrlf true; rm lines; git checkout -q lines")
    server, _ = attach(serve, project)
    assert_same_repository(server, project)
    server.output("sed -i 1s/1/one/ lines")
    project.sh("sed -i 30s/30/last/ lines")
    server.call("changes", action="apply", branch="fix")
    assert project.sh("git diff --numstat main fix") == "1\t1\tlines\n"
    server.call("changes", action="apply")
    assert project.sh("sed -n '1p;30p' lines") == "one\r\nlast\r\n"


def test_a_merge_in_progress_can_be_finished(serve, project):
    project.commit("git checkout -qb other; echo theirs >README")
    project.commit("git checkout -q main; echo ours >README")
    project.sh("! git merge -q other >/dev/null")
    server, _ = attach(serve, project)
    assert_same_repository(server, project)
    server.output("echo ours >README; git commit -qam Merge")
    assert statuses(server.call("changes", action="apply")) == {"README": "modified"}
    assert len(server.output("git log -1 --format=%p").split()) == 2


@pytest.mark.parametrize(
    ("clone", "then", "notice"),
    [
        ("--depth 1", ":", None),
        ("--shared", ":", None),
        ("--sparse", "git sparse-checkout set src", None),
        ("--sparse", "git sparse-checkout set --sparse-index src", "index"),
        ("--filter=blob:none", ":", "partial clone"),
        ("--filter=blob:none --sparse", "git sparse-checkout set src", "partial clone"),
        ("", "git update-index --split-index", "index"),
        ("", "git update-index --index-version 4", None),
        ("", "git checkout -q --detach", None),
    ],
)
def test_other_kinds_of_clone(serve, project, host, clone, then, notice):
    project.commit("mkdir docs; echo text >docs/page; git config uploadpack.allowfilter true")
    project.commit("echo second >>src/main.py")
    copy = Directory(host, "copy")
    source = project if "shared" in clone else f"file://{project}"
    copy.sh(f"git clone -q {clone} {source} .; {then}; echo dirty >>lines")
    server, created = attach(serve, copy)
    assert files_in(server) == set(copy.files())
    assert_same_repository(server, copy)
    assert [notice in each["reason"] for each in created["project"]["notices"]] == (
        [True] if notice else []
    )
    server.output("echo fix >>src/main.py; git commit -qm Fix src; git log --oneline")
    assert server.call("changes", action="apply", branch="fix")["branch"] == "fix"
    assert copy.sh("git diff --name-only HEAD fix") == "src/main.py\n"


@pytest.mark.parametrize("setup", [":", "git init -q", "git init -q --object-format=sha256"])
def test_a_directory_with_no_history(serve, host, setup):
    plain = Directory(host, "plain")
    plain.sh(f"{setup}; echo out/ >.gitignore; mkdir out; touch a out/b .env")
    server, created = attach(serve, plain)
    assert files_in(server) == {".gitignore", "a"}
    assert created["project"]["commit"] is None
    assert bool(created["project"]["notices"]) == ("sha256" in setup)
    server.output("echo new >c; echo changed >a")
    assert statuses(server.call("changes", action="apply")) == {"a": "modified", "c": "added"}
    assert (plain / "c").read_text() == "new\n"


def test_a_subdirectory_brings_nothing_of_its_siblings(serve, project, host):
    project.commit(
        """mkdir -p apps/web apps/SIBLING; echo SIBLING >apps/SIBLING/f; seq 5 >apps/web/page
        echo /apps/SIBLING/cache >>.gitignore; git remote add origin https://forge.test/SIBLING"""
    )
    project.sh("git gc -q; echo 6 >>apps/web/page; touch apps/web/x.log apps/web/new")
    web = Directory(host, "app/apps/web")
    server = serve("--project", f"{web}:rw")
    assert files_in(server) == {"page", "new"}
    assert server.output(STATUS) == "## main\n M page\n?? new\n"
    assert server.output(f"git fsck; ({EVERY_OBJECT}; grep -ra '' .git) | grep SIBLING || :") == ""
    server.output("touch y.log; sed -i 1d page")
    assert statuses(server.call("changes")) == {"page": "modified"}

    patch = host.run("diff", server.call("changes")["sandbox_id"]).stdout
    web.sh("git apply", stdin=patch)
    assert (web / "page").read_text() == "2\n3\n4\n5\n6\n"


@pytest.mark.parametrize(
    ("where", "why"),
    [
        (".", "home directory"),
        ("..", "home directory"),
        ("/", "home directory"),
        ("notes", "not a git working tree"),
        ("app/node_modules", "ignores it"),
        ("app/.git", "not a git working tree"),
    ],
)
def test_starting_anywhere_attaches_nothing_unasked(serve, project, host, where, why):
    project.sh("mkdir node_modules ~/notes; touch node_modules/f ~/notes/f; cd; git init -q")
    server = serve("--project", ".", cwd=host.home / where)
    result = server.bash("ls -A")
    assert result["stdout"] == ""
    assert why in result["no_project"]
    assert why in result.text
    assert why in server.call("create_sandbox").text
    if why == "home directory":
        server.refusal("denied", "create_sandbox", project=".")
        server.refusal("denied", "create_sandbox", project=str(project))


def test_only_granted_directories_can_be_named(serve, project, host):
    other = Directory(host, "other")
    project.sh("mkdir -p node_modules/dep; git init -q node_modules/dep; ln -s ../other out")
    server = serve("--project", project)
    for path in (other, "..", "out", "node_modules", "node_modules/dep", ".git"):
        server.refusal("denied", "create_sandbox", project=str(path))
    server.refusal("denied", "copy_files", direction="in", host_path=str(project), path="x")
    assert server.call("create_sandbox", project="src")["project"]["files"] == 1
    assert serve("--share", host.home).call("create_sandbox", project="other")["project"]
    assert "--project" in serve().refusal("denied", "create_sandbox", project=str(project))


def test_with_two_projects_the_call_chooses(serve, project, host):
    other = Directory(host, "other")
    other.commit("git init -q; touch f")
    server = serve("--project", project, "--project", other)
    assert str(other) in server.call("create_sandbox")["no_project"]
    assert server.call("create_sandbox", project=str(other))["project"]["files"] == 1


@pytest.mark.parametrize(
    "large", ["head -c 9M /dev/zero >big", "head -c 9M /dev/urandom >big; git add big; rm big"]
)
def test_a_project_that_is_too_large(serve, project, large):
    project.sh(large)
    server = serve("--project", project, "--disk-mb", 5)
    result = server.bash("ls -A")
    assert result["stdout"] == ""
    assert "disk_mb" in result.text
    server.refusal("limit", "create_sandbox", project=str(project), name="asked")
    assert "asked" not in server.states()


def test_a_planted_git_file_reaches_no_other_repository(serve, project, host):
    shared = Directory(host, "shared/planted")
    shared.sh(f"echo gitdir: {project}/.git >.git; touch f")
    created = serve("--share", f"{shared.path.parent}:rw").call("create_sandbox", project="planted")
    assert created["project"]["commit"] is None
    assert serve("--project", shared).call("create_sandbox")["project"]["commit"]


def test_the_state_directory_stays_out(serve, project):
    server = serve("--project", f"{project}:rw", "--state-dir", project / "state")
    assert not any(name.startswith("state") for name in files_in(server))
    server.output("mkdir state; touch state/tokens")
    assert server.call("changes", action="apply")["changes"] == []


def test_a_mount_is_no_part_of_the_project(serve, project, host):
    data = Directory(host, "src")
    data.sh("touch table")
    server = serve("--project", project, "--share", data)
    server.call("create_sandbox", mounts=[{"host_path": str(data)}])
    assert server.output("ls src") == "table\n"
    result = server.call("changes")
    assert result["changes"] == []
    server.close()
    assert host.run("diff", result["sandbox_id"]).stdout == b""  # it starts without the mount


def test_odd_names_and_unreadable_files(serve, project, host):
    project.sh(
        "touch $'new\\nline' $'latin\\xe9' -- '-dash' 'sp ace' locked; mkfifo pipe; chmod 0 locked"
    )
    server, created = attach(serve, project)
    assert [each["path"] for each in created["project"]["left_out"]] == ["locked"] * (host.uid != 0)
    server.output('for f in new* latin* ./-dash sp*; do echo x >"$f"; done')
    assert len(server.call("changes", action="apply")["changes"]) == 4
    assert (project / os.fsdecode(b"latin\xe9")).read_text() == "x\n"


def test_changes_is_listed_only_where_it_can_be_used(serve, project):
    def listed(*flags):
        return serve(*flags).request("tools/list")["result"]["tools"]

    without, with_project = listed(), listed("--project", project)
    assert "changes" not in [tool["name"] for tool in without]
    assert "project" not in without[0]["inputSchema"]["properties"]
    assert "changes" in [tool["name"] for tool in with_project]
    assert "project" in with_project[0]["inputSchema"]["properties"]
    assert len(json.dumps(with_project, separators=(",", ":"))) < 14000
