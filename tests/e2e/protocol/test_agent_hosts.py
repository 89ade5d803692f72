"""Claude Code, Codex and Gemini CLI, set up by `sandpit config`, with a scripted model.

Each runs in a network that has only loopback.
"""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH
from http_server import start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

ROOT = Path(__file__).parents[3]
MODULES = ROOT / "tests/env/agent_hosts/node_modules"
CHART = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]); plt.show(); print('sum', 1 + 4 + 9)"
CALLS = [
    ("create_sandbox", {"name": "work"}),
    ("run_code", {"code": CHART, "sandbox_id": "work"}),
    ("read_file", {"path": "absent", "sandbox_id": "work"}),
]
PNG_IN_BASE64 = base64.b64encode(b"\x89PNG\r\n\x1a\n\0").decode()


def claude_code(home, snippet, url):
    (home / "mcp.json").write_text(snippet)
    program = MODULES / "@anthropic-ai/claude-code/cli-wrapper.cjs"
    flags = ["--mcp-config", "mcp.json", "--strict-mcp-config", "--allowedTools", "mcp__sandpit"]
    return [program, "-p", "go", *flags], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",
    }


def codex(home, snippet, url):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        'model = "scripted"\nmodel_provider = "scripted"\n'
        "analytics.enabled = false\nfeatures.plugins = false\n"
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}/v1"\n'
        f'{snippet}default_tools_approval_mode = "approve"\nrequired = true\n'
    )
    return [MODULES / ".bin/codex", "exec", "--skip-git-repo-check", "go"], {}


def gemini(home, snippet, url):
    settings = json.loads(snippet) | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    settings["privacy"] = {"usageStatisticsEnabled": False}
    settings["mcpServers"]["sandpit"]["trust"] = True
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    flags = ["-m", "gemini-2.5-flash", "--approval-mode", "auto_edit"]
    return [MODULES / ".bin/gemini", *flags, "-p", "go"], {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "scripted",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


HOSTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


@pytest.fixture
def model(tools, host, scratch):
    if os.getuid() != 0:
        pytest.skip("making a network for the host needs root")
    script = [sys.executable, ROOT / "tests/mocks/model_api.py"]
    command = ["unshare", "--net", *script, scratch / "request.json", json.dumps(CALLS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.url = process.stdout.readline().strip()
        process.enter = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
        yield process
        process.terminate()


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, (dict, list)):
            yield from objects_in(member)


def check_tools(offered):
    named = {
        re.sub("^mcp_+sandpit_+", "", str(each.get("name"))): each for each in objects_in(offered)
    }
    for path in ROOT.glob("schemas/*.json"):
        schema = json.loads(path.read_text())
        tool = named[path.stem]
        assert schema["description"] in tool["description"]
        given = tool.get("input_schema") or tool.get("parameters") or tool["parametersJsonSchema"]
        assert given["properties"].keys() >= schema["inputSchema"]["properties"].keys()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("name", HOSTS)
def test_model_receives_every_tool_text_and_a_chart(
    tools, host, scratch, serve, model, name, transport
):
    # With a share, the server lists every tool and argument.
    shared = host.home / "shared"
    shared.mkdir()
    flags, env = ["--share", str(shared)], {"HOME": str(host.home), "PATH": SYSTEM_PATH}
    if transport == "http":
        flags = ["--http", start(serve, *flags, wrapper=model.enter).url.split("/")[2]]
        env["SANDPIT_TOKEN"] = (host.state / "tokens").read_text().split()[-1]
    snippet = host.run("config", name, *flags).stdout.decode()
    command, its_env = HOSTS[name](host.home, snippet, model.url)
    done = subprocess.run(
        [*model.enter, tools / "bin/node", *command],
        env=env | its_env,
        cwd=host.home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=3 * HANG_TIMEOUT_S,
        check=False,
    )
    assert done.returncode == 0 and "The script has ended." in done.stdout, done.stderr

    request = json.loads((scratch / "request.json").read_text())
    check_tools(request.pop("tools"))
    seen = json.dumps(request)
    assert "sum 14" in seen and PNG_IN_BASE64 in seen and "Failed (not_found)" in seen


def test_readme_command_adds_sandpit_to_claude_code(tools, host, model):
    (line,) = re.findall("^claude mcp add .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    (host.home / "build").symlink_to(host.program.parent)
    (program, *_), env = claude_code(host.home, "", model.url)
    script = f'claude() {{ "{tools}/bin/node" "{program}" "$@"; }}\n{line}\nclaude mcp list'
    done = host.run(wrapper=[*model.enter, "bash", "-c", script], env=env)
    assert re.search("sandpit: .* Connected", done.stdout.decode()), done
