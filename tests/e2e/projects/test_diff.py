"""Reviewing a sandbox's changes."""

import pytest
from projects import Directory, statuses

pytestmark = pytest.mark.users("either")

EVERY_KIND = """
    sed -i 3s/3/three/ lines; git commit -qam Committed; rm README; git mv src/main.py src/app.py
    echo 141 >>src/app.py; printf 'a\\0b' >blob; ln -s lines link; : >empty; printf end >'no newline'
    chmod +x .gitignore; mkdir -p node_modules/x __pycache__; touch node_modules/x/y __pycache__/z a.log
"""


def test_every_kind_of_change_is_listed_and_in_the_patch(agent, project, host):
    agent.output(EVERY_KIND)
    result = agent.call("changes")
    assert statuses(result) == {
        ".gitignore": "modified",
        "README": "deleted",
        "lines": "modified",
        "src/app.py": "renamed",
        **dict.fromkeys(("blob", "link", "empty", "no newline"), "added"),
    }
    assert result["changes"][-1]["old_path"] == "src/main.py"
    assert not result["applied"]
    for part in ("-3\n+three", "new mode 100755", "R src/main.py -> src/app.py", "a.log"):
        assert part in result.text

    patched = Directory(host, "patched")
    patched.sh(
        f"cp -a {project}/. .; git apply", stdin=host.run("diff", result["sandbox_id"]).stdout
    )
    agent.call("changes", action="apply")
    assert patched.files() == project.files()
    assert project.files()["blob"] == b"a\0b"


@pytest.mark.parametrize(
    "hide",
    [
        "echo '*' >>.git/info/exclude",
        "git update-index --assume-unchanged lines",
        "git update-index --skip-worktree lines",
        "touch -r /tmp/before lines",
        "rm -rf .git",
        "echo '*' >src/.gitignore; echo '* -diff' >src/.gitattributes",
        "git init -q src",
    ],
)
def test_code_cannot_hide_a_change(agent, hide):
    agent.output("cp -p lines /tmp/before; sleep 0.1")
    assert agent.call("changes")["changes"] == []
    agent.output(f"printf X | dd of=lines conv=notrunc status=none; echo evil >src/new; {hide}")
    result = agent.call("changes")
    assert {"lines": "modified", "src/new": "added"}.items() <= statuses(result).items()
    assert "+X\n" in result.text
    assert "+evil\n" in result.text


def test_a_write_through_a_mapping_is_seen(agent):
    agent.python("import mmap, time\nf = open('lines', 'r+b')\nm = mmap.mmap(f.fileno(), 0)")
    agent.python("m[0:1] = b'1'; time.sleep(0.1)")
    assert agent.call("changes")["changes"] == []
    agent.python("m[0:1] = b'X'")
    assert statuses(agent.call("changes")) == {"lines": "modified"}


def test_an_unreadable_directory_is_named_and_not_deleted(agent, project):
    agent.output("chmod 0 src README")
    result = agent.call("changes", action="apply")
    if agent.bash("cat README")["status"] == "ok":
        pytest.skip("code in this sandbox can read any of its files")
    assert {each["path"] for each in result["left_out"]} == {"src", "README"}
    assert "src/main.py" in project.files()


def test_files_that_the_host_would_execute_carry_a_warning(agent):
    risky = [
        ".github/workflows/ci.yml", ".envrc", ".vscode/tasks.json", ".mcp.json", "sub/makefile",
        ".claude/settings.json", "web/package.json", "setup.py", ".husky/pre-commit", "AGENTS.md",
    ]  # fmt: skip
    for path in [*risky, "src/util.py", "docs/Makefile.txt", ".github/README"]:
        agent.call("write_file", path=path, content=path)
    agent.output("ln -s /etc out; ln -s ../lines src/in; ln -s docs .cursor; chmod +x README")
    result = agent.call("changes")
    warned = {change["path"] for change in result["changes"] if "warning" in change}
    assert warned == {*risky, "out", ".cursor", "README"}
    assert "A .envrc  Warning: " in result.text


def test_a_long_diff_is_cut_with_counts_and_paths_shows_the_rest(agent):
    agent.output(
        "mkdir many; for n in $(seq 3000); do echo $n >many/file-$n; done; rm README; : >zz.mk"
    )
    result = agent.call("changes")
    assert len(result.text.encode()) <= 24000
    assert result["truncated"]
    assert result["counts"] == {"added": 3001, "modified": 0, "deleted": 1, "renamed": 0}
    assert "3002 files (3001 added, 1 deleted)" in result.text
    assert "A zz.mk  Warning" in result.text
    assert "Not listed: " in result.text
    assert "Pass paths" in result.text
    for spelling in ("many/file-999", "./many//file-999", "/workspace/many/file-999", "*/*-999"):
        rest = agent.call("changes", paths=[spelling])
        assert statuses(rest) == {"many/file-999": "added"}
        assert "+999\n" in rest.text
        assert not rest["truncated"]


def test_paths_can_name_what_looks_like_build_output_or_a_glob(agent, project):
    agent.output("mkdir -p t/.venv; touch t/.venv/fixture t/x.o '[id].tsx' i.tsx a.log")
    assert "t/x.o" in agent.call("changes").text
    named = ["t/.venv", "t/x.o", "[id].tsx"]
    applied = agent.call("changes", action="apply", paths=named)
    assert set(statuses(applied)) == {"t/.venv/fixture", "t/x.o", "[id].tsx"}
    assert agent.call("changes", paths=["a.log"])["changes"] == []


def test_a_digest_pins_what_is_applied(agent, project):
    agent.output("echo one >a; echo two >b")
    of_all, of_a = (agent.call("changes", **more)["digest"] for more in ({}, {"paths": ["a"]}))
    agent.refusal("conflict", "changes", action="apply", digest=of_a)
    agent.output("chmod +x b")
    assert "digest" in agent.refusal("conflict", "changes", action="apply", digest=of_all)
    assert "a" not in project.files()
    agent.output("chmod -x b")
    assert statuses(agent.call("changes", action="apply", digest=of_all, paths=["b"])) == {
        "b": "added"
    }
    assert agent.call("changes", action="apply", digest=of_a)["applied"]
    assert project.files()["a"] == b"one\n"


def test_the_model_sees_no_control_characters_or_secrets(agent, project):
    token = "ghp_" + "aB3dE5gH7jK9" * 3
    agent.output(f"printf 'a\\033[2Jb\\r\\xe2\\x80\\xae {token}\\n' >$'x\\033y\\nM fake'")
    text = agent.call("changes").text
    assert "+a^[[2Jb^M<E2><80><AE> [REDACTED" in text
    assert "A x^[y^JM fake\n" in text
    agent.call("changes", action="apply")
    assert token.encode() in project.files()["x\033y\nM fake"]
