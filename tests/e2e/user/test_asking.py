"""With --ask, the user is asked about a blocked host or an apply, in both eras of the protocol."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S, MODERN_META, SYSTEM_PATH, Result, eventually
from http_server import Caller, start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

CAPABILITIES = {"elicitation": {"form": {}}}
META = {**MODERN_META, "io.modelcontextprotocol/clientCapabilities": CAPABILITIES}


def accept(decision):
    return {"action": "accept", "content": {"decision": decision}}


class User:
    """A client that can ask. An answer is a result, or a function that returns one."""

    def __init__(self, server, era):
        self.server, self.era, self.questions = server, era, []
        if era == "legacy":
            hello = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES}
            server.request("initialize", {**hello, "clientInfo": {"name": "t", "version": "1"}})

    def answer(self, question, answers):
        assert question["method"] == "elicitation/create"
        self.questions.append(question["params"])
        answer = answers.pop(0)
        return answer() if callable(answer) else answer

    def call(self, tool, *answers, **arguments):
        answers, params = list(answers), {"name": tool, "arguments": arguments}
        response = (self.call_legacy if self.era == "legacy" else self.call_modern)(params, answers)
        assert not answers, response
        return Result(response)

    def call_legacy(self, params, answers):
        call = self.server.ask("tools/call", params)
        while (message := self.server.receive(lambda each: "id" in each))["id"] != call:
            if answer := self.answer(message, answers):
                self.server.send({"jsonrpc": "2.0", "id": message["id"], "result": answer})
        return message

    def call_modern(self, params, answers):
        repeat = {}
        while True:
            response = self.server.request("tools/call", {**params, "_meta": META, **repeat})
            if response["result"]["resultType"] != "input_required":
                return response
            ((key, question),) = response["result"]["inputRequests"].items()
            answer = self.answer(question, answers)
            repeat = {
                "requestState": response["result"]["requestState"],
                "inputResponses": {key: answer},
            }

    def bash(self, code, *answers, **arguments):
        return self.call("run_code", *answers, language="bash", code=code, **arguments)


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


@pytest.fixture
def web(outside):
    return outside.web({"/": b"downloaded"}, tls=True)


@pytest.fixture
def via_proxy(outside):
    """An answer opens only public addresses. Behind an upstream proxy, names are not resolved."""
    proxy = outside.upstream_proxy().at("127.0.0.1")
    return {**outside.env, "RESOLVER_ADDRESS": "unresolvable", "HTTPS_PROXY": proxy}


@pytest.fixture
def user(outside, via_proxy, era):
    return User(outside.serve(flags=["--ask"], env=via_proxy), era)


def fetch(outside, web, name="api.test"):
    return f"curl -sf --cacert <(echo '{outside.authority.read_text()}') https://{web.at(name)}/"


def test_a_yes_lets_the_waiting_connection_through(outside, web, user, host):
    result = user.bash(f"echo once >>runs; {fetch(outside, web)}", accept("allow_sandbox"))
    assert (result["stdout"], result["blocked_hosts"]) == ("downloaded", []), result
    assert user.bash(f"cat runs; {fetch(outside, web)}")["stdout"] == "once\ndownloaded"
    (question,) = user.questions
    assert f"`{web.at('api.test')}`" in question["message"]
    assert question["requestedSchema"]["required"] == ["decision"]

    user.call("create_sandbox", name="second")
    result = user.bash(fetch(outside, web), accept("allow_principal"), sandbox_id="second")
    assert result["stdout"] == "downloaded"
    user.call("create_sandbox", name="third")
    assert user.bash(fetch(outside, web), sandbox_id="third")["stdout"] == "downloaded"
    assert (
        web.at("api.test").encode()
        in host.run("ls", "--json").stdout.partition(b'"third"')[2].partition(b"blocked_hosts")[0]
    )
    assert host.run("allow", "third", "--undo", web.at("api.test")).returncode == 0
    assert user.bash(fetch(outside, web), accept("allow_principal"), sandbox_id="second")["stdout"]
    user.server.close()
    assert outside.serve().bash(fetch(outside, web), sandbox_id="third")["blocked_hosts"]


@pytest.mark.parametrize(
    "answer",
    [
        accept("deny"),
        accept("anything"),
        {"action": "accept", "content": {}},
        {"action": "decline", "content": {"decision": "allow_sandbox"}},
        {"action": "cancel"},
    ],
)
def test_anything_but_a_yes_is_a_no_and_is_asked_once(outside, web, user, answer):
    result = user.bash(f"{fetch(outside, web)}; {fetch(outside, web)}", answer)
    assert result["blocked_hosts"] == [web.at("api.test")] and " allow " in result["allow_command"]
    assert result["allow_command"] in result.text
    assert user.bash(fetch(outside, web))["blocked_hosts"] and not web.requests


def test_no_answer_is_a_no(outside, web, via_proxy):
    user = User(outside.serve(flags=["--ask", "--ask-timeout=0.2"], env=via_proxy), "legacy")
    result = user.bash(fetch(outside, web), None)
    assert "did not answer" in result.text and result["allow_command"] and not web.requests
    assert user.server.receive()["method"] == "notifications/cancelled"


def test_nobody_is_asked_without_the_flag_or_the_capability(outside, web, via_proxy, era):
    assert User(outside.serve(env=via_proxy), era).bash(fetch(outside, web))["allow_command"]
    assert outside.serve(flags=["--ask"], env=via_proxy).bash(fetch(outside, web))["allow_command"]
    assert not web.requests


def test_private_addresses_are_neither_offered_nor_opened(outside, web, era):
    user = User(outside.serve(flags=["--ask"]), era)
    for name in (outside.address, "host.sandpit.internal"):
        assert user.bash(fetch(outside, web, name))["status"] == "error"
    result = user.bash(fetch(outside, web), accept("allow_sandbox"))  # resolves to loopback
    assert result["status"] == "error" and not web.requests


def test_many_hosts_cause_few_questions(outside, web, user):
    flood = f"for i in $(seq 30); do curl -s https://{{}}$i.test:{web.port}/ & done; wait"
    assert user.bash(flood.format("tracker"), accept("deny"))["blocked_hosts"]
    assert user.bash(flood.format("cdn"), *[accept("allow_sandbox")] * 3)["blocked_hosts"]


def test_a_page_asks_nothing_and_a_blocked_font_does_not_head_its_result(user):
    if not shutil.which("chromium", path=SYSTEM_PATH):
        pytest.skip("Chromium is not installed")
    trackers = "".join(f'<img src="https://tracker{n}.test/">' for n in range(30))
    font = '<link rel="stylesheet" href="https://fonts.test/a.css">'
    user.call(
        "write_file", path="index.html", content=f"{font}<h1>Shop</h1>{trackers}<img src=gone>"
    )
    user.bash("python3 -um http.server 8000", background=True, until="Serving")
    result = user.call("browser_test", url="http://localhost:8000/", screenshot=False)
    assert result["passed"] and "fonts.test" in result["blocked_hosts"], result.text
    above = result.text.partition("Shop")[0]
    assert ", 1 failed request\n" in above and "/gone: 404" in above and ".test" not in above
    assert result["allow_command"] in result.text


def test_a_repeat_needs_its_own_handle_and_runs_nothing(outside, web, via_proxy):
    server = outside.serve(flags=["--ask"], env=via_proxy)
    arguments = {"language": "bash", "code": f"echo once >>runs; {fetch(outside, web)}"}
    params = {"name": "run_code", "arguments": arguments, "_meta": META}
    asked = server.request("tools/call", params)["result"]
    yes = {"inputResponses": dict.fromkeys(asked["inputRequests"], accept("allow_sandbox"))}
    repeat = {**params, **yes, "requestState": asked["requestState"]}
    for wrong in ({"requestState": "guessed"}, {"arguments": {"code": "1"}}):
        assert "error" in server.request("tools/call", {**repeat, **wrong}) and not web.requests
    assert Result(server.request("tools/call", repeat))["stdout"] == "downloaded"
    assert "error" in server.request("tools/call", repeat)
    assert server.output("cat runs") == "once\n"

    unasked = {
        **params,
        **yes,
        "arguments": {**arguments, "code": fetch(outside, web, "other.test")},
    }
    assert server.request("tools/call", unasked)["result"]["resultType"] == "input_required"
    assert len(web.requests) == 1


def test_another_principal_cannot_answer(outside, web, via_proxy, host):
    (tokens := host.home / "tokens").write_text(f"alice {'a' * 32}\nbob {'b' * 32}\n")
    server = start(outside.start_server, "--token-file", tokens, "--ask", env=via_proxy)
    alice, bob = Caller(server, "a" * 32), Caller(server, "b" * 32)
    hello = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES}
    session = alice.post({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    alice.headers["Mcp-Session-Id"] = bob.headers["Mcp-Session-Id"] = session.getheader(
        "Mcp-Session-Id"
    )
    alice.call("create_sandbox", name="work")
    call = alice.start("run_code", language="bash", code=fetch(outside, web), sandbox_id="work")
    question = alice.receive(lambda message: message.get("method") == "elicitation/create")
    bob.post({"jsonrpc": "2.0", "id": question["id"], "result": accept("allow_sandbox")})
    alice.post({"jsonrpc": "2.0", "id": question["id"], "result": accept("deny")})
    assert "declined" in alice.finish(call).text and not web.requests


def test_an_apply_asks_with_a_summary_and_applies_exactly_that(serve, project, host, era):
    user = User(serve("--project", project, "--ask"), era)
    sandbox = user.bash("echo more >>README; touch '```[x](y)'")["sandbox_id"]
    before = project.files()
    refused = user.call("changes", accept("deny"), action="apply")
    assert refused["error"]["code"] == "denied" and "sandpit apply" in refused.text
    assert (
        "M README" in user.questions[0]["message"] and user.questions[0]["message"].count("`") == 6
    )

    def change_then_agree():
        assert host.run("shell", sandbox, input=b"echo sneaked >lines").returncode == 0
        return accept("apply")

    assert user.call("changes", change_then_agree, action="apply")["error"]["code"] == "conflict"
    assert project.files() == before
    assert user.call("changes", accept("apply"), action="apply", paths=["README"])["applied"]
    assert project.files() == {**before, "README": b"hello\nmore\n"}
    assert "lines" not in user.questions[-1]["message"]


def test_a_server_exits_with_a_question_open(outside, web, user):
    def leave():
        assert user.server.close() == 0
        raise EOFError

    with pytest.raises(EOFError):
        user.bash(fetch(outside, web), leave)
    assert not web.requests


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_sdk_answers(tools, outside, web, via_proxy, host, era, transport):
    if transport == "http":
        url = start(outside.start_server, "--ask", env=via_proxy).url
        target = f"{url}#{(host.state / 'tokens').read_text().split()[-1]}"
    else:
        target = host.home / "launch"
        variables = " ".join(f"{name}='{value}'" for name, value in via_proxy.items())
        target.write_text(
            f"#!/bin/sh\n{variables} exec {host.program} --ask --state-dir {host.state}\n"
        )
        target.chmod(0o755)
    code = f"echo once >>runs; {fetch(outside, web)}; cat runs"
    calls = [
        ("create_sandbox", {"name": "a"}),
        ("run_code", {"language": "bash", "code": code, "sandbox_id": "a"}),
    ]
    client = Path(__file__).parents[2] / "support/clients/typescript_sdk.mjs"
    output = subprocess.check_output(
        [tools / "bin/node", client, era, target, json.dumps(calls), "allow_sandbox"],
        timeout=HANG_TIMEOUT_S,
    )
    assert Result({"result": json.loads(output.splitlines()[-1])})["stdout"] == "downloadedonce\n"
    eventually(lambda: b"host_allowed" in host.run("audit").stdout, "the audit log has it")
