"""Seeded comparisons with git's own three-way merge and ignore rules."""

import random
import shlex

import pytest
from projects import Directory

pytestmark = pytest.mark.users("either")

FILES = ["a", "b", "c", "d/e", "d/f", "d/g/h", "i j"]
NEW = ["new", "d/new", "k/new"]


def random_edit(chance, side):
    """Each file's lines are unique, so there is only one way to align or to pair files."""
    path, new = (shlex.quote(chance.choice(names)) for names in (FILES, NEW))
    line = chance.randint(1, 40)
    text = f"{chance.choice([side, side, side, 'both'])}-{line}"
    edit = chance.choices(
        [
            f"sed -i '{line}s/.*/{text}/' {path}",
            f"sed -i '{line}a {text}' {path}",
            f"sed -i {line}d {path}",
            f"chmod +x {path}",
            f"rm {path}",
            f"mv {path} {path}-{chance.choice([side, 'moved'])}",
            f"mkdir -p $(dirname {new}); echo {chance.choice([side, 'both'])} {new} >{new}",
            f"ln -sfn {chance.choice([side, 'both'])} link",
        ],
        [8, 4, 3, 1, 1, 2, 2, 1],
    )[0]
    return f"if [ -f {path} ]; then {edit}; fi"


@pytest.mark.parametrize("seed", range(4))
def test_a_merge_has_the_outcome_of_gits(serve, host, seed, endurance):
    chance = random.Random(seed)
    project, reference = Directory(host, "app"), Directory(host, "reference")
    fill = "; ".join(f"seq -f '{name} line %g' 40 >'{name}'" for name in FILES)
    project.commit(f"git init -q; mkdir -p d/g; {fill}")
    reference.sh(f"git clone -q {project} .; git config merge.directoryRenames false")
    server = serve("--project", f"{project}:rw")
    outcomes = set()

    for _ in range(200 if endurance else 12):
        edits = {
            side: "\n".join(random_edit(chance, side) for _ in range(chance.randint(1, 6)))
            for side in ("user", "agent")
        }
        merged = reference.sh(
            "".join(
                f"git checkout -qfB {side} origin/main\n{script}\n"
                f"git add -A; git commit -q --allow-empty -m {side}\n"
                for side, script in edits.items()
            )
            + "git merge -q --no-edit user >/dev/null && echo merged || git reset -q --hard"
        )
        project.sh("git reset -q --hard; git clean -qfd")
        server.output(edits["agent"])
        project.sh(edits["user"])
        before = project.files()
        first, second = chance.sample(["apply", "pull"], 2)

        result = server.finish(server.start("changes", action=first))
        outcomes.add(bool(merged))
        assert result.is_error != bool(merged), (edits, result)
        if merged:
            server.call("changes", action=second)
            assert server.call("changes")["changes"] == [], edits
            assert server.call("changes", action="pull")["changes"] == [], edits
            everything = (
                "find . -name .git -prune -o -type f -printf '%m ' -exec cksum {} \\; | sort"
            )
            assert server.output(everything) == reference.sh(everything), edits
        else:
            assert result["error"]["code"] == "conflict"
        assert project.files() == (reference.files() if merged else before), edits
        server.call("kill", delete_files=True)
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(2))
def test_the_ignore_rules_are_gits(serve, host, seed, endurance):
    chance = random.Random(seed)
    project = Directory(host, "app")
    project.sh(
        """git init -q; mkdir -p {a,b,ab}/{a,b}/{a,b}
        for d in $(find . -name .git -prune -o -type d -print); do touch $d/{x,y.c,'z ','#','!x'}; done"""
    )
    parts = [
        "a",
        "b",
        "*",
        "**",
        "a*",
        "?",
        "[ab]",
        "[!a]",
        "x",
        "*.c",
        "z\\ ",
        "\\#",
        "\\!x",
        "x ",
    ]
    server = serve("--project", project)

    def pattern():
        body = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 2, 3])))
        return (
            chance.choice(["", "", "!"])
            + chance.choice(["", "", "/"])
            + body
            + chance.choice(["", "", "/"])
        )

    for _ in range(300 if endurance else 15):
        rules = {}
        for name in (".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"):
            rules[name] = "".join(f"{pattern()}\n" for _ in range(chance.randint(0, 4)))
            (project / name).write_text(rules[name])
        found = server.output("find . -name .git -prune -o -type f -printf '%P\\n'")
        expected = project.sh("git ls-files -o --exclude-standard")
        assert sorted(found.splitlines()) == sorted(expected.splitlines()), rules
        server.call("kill", delete_files=True)
