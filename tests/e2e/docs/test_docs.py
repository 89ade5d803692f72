"""Checks the manual against the program and the source tree."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

ROOT = Path(__file__).parents[3]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

# These change the machine, or need an account or an engine. Only their paths are checked here.
NOT_RUN = re.compile(
    r"(sudo|meson|install|cp|systemctl|npm|docker|kubectl|cosign|claude|curl|git|ssh|wsl|limactl) "
    r"|(.*[ (])?scripts/"
)
# These commands must fail for lack of an engine, a registry or an image, with this message.
MISSING = {
    "doctor --backend kubernetes": "fail  kubernetes",
    "doctor --backend modal": "fail  modal",
    "image pull": "Cannot pull python:3.13",
    "image import": "Cannot read app.tar",
    "image disk": "python:3.13",
    "image rm": "python:3.13",
}
LONG_RUNNING = re.compile("serve .*--http|--follow|sandpit ui")
PREPARE = """
echo word >words.txt; echo 'print(1)' >script.py; mkdir projects bin; ln -s bin build
ln -s "$0" bin/sandpit; ln -s /bin/false bin/skopeo; ln -s /bin/false bin/kubectl
openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key.pem -out chain.pem 2>/dev/null
echo "someone $(openssl rand -hex 24)" >tokens; touch cosign.pub; "$0" run -c pass
git init -q app; call() { printf '{"jsonrpc":"2.0","id":"%s","method":"tools/call","params":{"name":"%s","arguments":%s}}\\n' $1 $1 $2; }
{ call create_sandbox '{"name":"my-fix"}'; call write_file '{"path":"a","content":""}'; until [ -e .local/state/sandpit/sandboxes/*/files/workspace/a ]; do sleep 0.02; done; } | "$0" --project app --pool 0 >/dev/null
"""


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r" +# .*", "", line) for line in lines if line]


def run_without_network(host, command):
    """Returns the exit code, or None for a long-running command, and the output."""
    own_user = ["--user", "--map-current-user", "--keep-caps"] if host.uid else []
    enter = 'ip link set lo up && exec setpriv --inh-caps=-all --ambient-caps=-all bash -c "$0"'
    env = {"PATH": f"{host.home}/bin:{SYSTEM_PATH}:/usr/sbin:/sbin", "GITHUB_TOKEN": "a" * 20}
    env["DOCKER_HOST"] = f"unix://{host.home}/absent"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["unshare", *own_user, "--net", "sh", "-c", enter, command],
        text=True,
        **host.options(env, **streams),
    ) as process:
        if LONG_RUNNING.search(command):
            first_line = process.stdout.readline()
            process.terminate()
            return None, first_line
        output = process.communicate(timeout=HANG_TIMEOUT_S)[0]
        return process.returncode, output


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if commands_in(page)])
def test_documented_commands_run(host, name):
    assert host.run(wrapper=["bash", "-ec", PREPARE]).returncode == 0
    for command in commands_in(PAGES[name]):
        for path in re.findall(r"\b(?:scripts|deploy|images|packaging)/[\w./-]+", command):
            assert (ROOT / path).exists(), command
        if NOT_RUN.match(command):
            continue
        code, output = run_without_network(host, command)
        missing = next((hint for words, hint in MISSING.items() if words in command), None)
        if missing:
            assert code == 1 and missing in output, (command, output)
        else:
            assert code == 0 or (
                code is None and re.search("/mcp|TIME|http://127|create_sandbox", output)
            ), (command, output)


def test_configuration_files_are_accepted(host):
    host.run(wrapper=["bash", "-ec", PREPARE])
    texts = [text for page in PAGES.values() for text in blocks(page, "json")]
    texts = [text for text in texts if "mcpServers" not in json.loads(text)]
    assert texts
    for text in texts:
        (host.home / "config.json").write_text(text)
        done = host.run("config", "cursor", "--config", "config.json")
        assert done.returncode == 0, done.stderr


def test_the_readme_has_a_real_exchange(server):
    (exchange,) = blocks(PAGES["README.md"], "text")
    calls = re.findall(r"^> (\w+) (.*)\n((?:.+\n)+)", exchange, re.MULTILINE)
    assert calls
    for tool, arguments, text in calls:
        assert server.call(tool, **json.loads(arguments)).text.strip() == text.strip()


def test_the_manual_has_every_command_and_flag(host):
    manual = "".join(page.read_text() for page in PAGES.values())
    for command in re.findall(r"^  ([a-z]+) ", host.run("--help").stdout.decode(), re.MULTILINE):
        assert f"sandpit {command}" in PAGES["command-line.md"].read_text()
        for flag in re.findall(r"--[\w-]+", host.run(command, "--help").stdout.decode()):
            assert re.search(rf"{flag}(?![\w-])", manual), flag


def test_links_and_anchors_resolve():
    for page in PAGES.values():
        assert page.name == "README.md" or f"(docs/{page.name})" in PAGES["README.md"].read_text()
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, (page, path, anchor)


def run_script(root, name, *arguments):
    """Returns its exit code and its stderr."""
    command = [sys.executable, root / "scripts" / name, *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


def test_tool_reference_matches_the_schemas_and_an_edit_is_caught(tmp_path):
    for directory in ("docs", "schemas", "scripts", "tools"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    assert run_script(tmp_path, "document_tools.py", "--check") == (0, "")
    with (tmp_path / "docs/tools.md").open("a") as file:
        print("By hand.", file=file)
    assert "differs from schemas/" in run_script(tmp_path, "document_tools.py", "--check")[1]


def test_source_tree_follows_its_layers():
    assert run_script(ROOT, "check_includes.py") == (0, "")


def include(header):
    return f'#include "{header}"\n'


def ring(size):
    """Modules that each include the next."""
    return {f"src/base/m{n}.c": include(f"base/m{(n + 1) % size}.h") for n in range(size)}


# A tree that passes, with a cycle and a directory that are as large as the rules allow.
LAYERED_TREE = {
    "layers.txt": "[server]\ntools\nsrc/left src/right\n[guest]\nsrc/guest\n[shared]\nsrc/base\n",
    "tools/a.c": include("left/a.h") + include("base/m0.h"),
    "src/left/a.c": include("left/a.h"),
    "src/guest/a.c": include("base/m0.h"),
    **{f"src/right/m{n}.c": "" for n in range(16)},
    **ring(4),
}
# The files to write over that tree, and the fault that the check must report.
LAYER_FAULTS = {
    "upward": ({"src/left/a.c": include("tools/a.h")}, "includes tools/a.h, which is not below"),
    "sideways": ({"src/left/a.c": include("right/a.h")}, "src/right/a.h, which is not below"),
    "other section": ({"tools/a.c": include("guest/a.h")}, "src/guest/a.h, which is not below"),
    "from shared": ({"src/base/a.h": include("left/a.h")}, "src/left/a.h, which is not below"),
    "through dots": ({"src/left/a.c": include("left/../right/a.h")}, "which is not below"),
    "unlisted directory": ({"src/new/a.c": ""}, "src/new is either missing"),
    "empty directory": (
        {"layers.txt": LAYERED_TREE["layers.txt"] + "src/gone\n"},
        "src/gone is either missing",
    ),
    "private header": (
        {"tools/a.c": include("sandbox/core/sandbox_private.h")},
        "is for src/sandbox alone",
    ),
    "too many sources": ({"src/right/m16.c": ""}, "src/right has 17 sources"),
    "large cycle": (ring(5), "These 5 modules form a cycle"),
}


@pytest.mark.parametrize("fault", LAYER_FAULTS)
def test_include_check_reports_each_fault(tmp_path, fault):
    def check_with(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return run_script(ROOT, "check_includes.py", tmp_path)

    assert check_with(LAYERED_TREE) == (0, "")
    files, message = LAYER_FAULTS[fault]
    code, stderr = check_with(files)
    assert code == 1 and message in stderr
