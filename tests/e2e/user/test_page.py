"""`sandpit ui`: its guards over plain HTTP, and the page in Chromium."""

import http.client
import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)"


class Page:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        self.parts = urlsplit(self.url)

    def request(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.parts.netloc, timeout=HANG_TIMEOUT_S)
        path = path if path.startswith("/") else self.parts.path + path
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def act(self, action, **members):
        return self.request("api", json.dumps({"action": action, **members}))


@pytest.fixture
def page(host):
    options = host.options(stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([host.program, "ui"], **options) as process:
        yield Page(process)
        process.terminate()
        assert process.wait(HANG_TIMEOUT_S) == 0


@pytest.fixture
def browse(tools, page):
    """Runs a scenario of page_scenarios.mjs, and each step that it asks for."""

    def run(scenario, argument="", **steps):
        script = Path(__file__).with_name("page_scenarios.mjs")
        chromium = shutil.which("chromium", path=SYSTEM_PATH) or pytest.skip("no Chromium")
        command = [tools / "bin/node", script, chromium, page.url, scenario, argument]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        taken = set()
        with subprocess.Popen(command, text=True, **pipes) as person:
            for step in map(str.strip, person.stdout):
                assert steps[step](), step
                taken.add(step)
                print(file=person.stdin, flush=True)
        assert person.returncode == 0 and taken == steps.keys()

    return run


def test_only_the_page_itself_gets_an_answer(server, page):
    server.call("create_sandbox", name="work")
    own, body = f"http://{page.parts.netloc}", '{"action": "list"}'
    assert page.parts.hostname == "127.0.0.1" and len(page.parts.path) > 28
    for path, headers in [
        ("/api", {}),
        (f"{page.parts.path[:-2]}/api", {}),
        (f"/{'x' * (len(page.parts.path) - 2)}/api", {}),
        ("api", {"Host": f"rebound.test:{page.parts.port}"}),
        ("api", {"Origin": "http://127.0.0.1:1"}),
        ("api", {"Origin": "null"}),
    ]:
        refused = page.request(path, body, **headers)
        assert refused.status == 403 and b"work" not in refused.body
    assert b'"work"' in page.request("api", body, Origin=own).body

    document = page.request("")
    policy = document.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert not document.getheader("Set-Cookie")


def test_bad_requests_change_nothing(agent, project, page):
    sandbox = agent.bash("echo more >>README; mkfifo pipe; truncate -s 65M big")["sandbox_id"]
    before = project.files()
    for response, status, hint in [
        (page.request("run_code.json"), 404, "no such file"),
        (page.request("api", "[]"), 400, "JSON"),
        (page.request("api", " " * 20_000), 413, ""),
        (page.request(f"images/{sandbox}/5"), 404, "no longer kept"),
        (page.act("shell", sandbox=sandbox), 422, "no such action"),
        (page.act("timeline", sandbox="../x"), 404, "no sandbox"),
        (page.act("apply", sandbox=sandbox), 422, "digest"),
        (page.act("allow", sandbox=sandbox, host="10.0.0.1"), 422, "private"),
        (page.act("download", sandbox=sandbox, path="pipe"), 422, "pipe"),
        (page.act("download", sandbox=sandbox, path="big"), 422, "sandpit cp"),
    ]:
        assert response.status == status and hint in response.body.decode(), response.body
    assert project.files() == before and "user_actions" not in agent.bash(":")


def test_undo_takes_back_only_its_own_apply(agent, project, page):
    def apply(name):
        sandbox = agent.bash(f"touch {name}")["sandbox_id"]
        digest = json.loads(page.act("diff", sandbox=sandbox).body)["digest"]
        applied = json.loads(page.act("apply", sandbox=sandbox, digest=digest).body)
        return lambda: page.act("undo", sandbox=sandbox, digest=applied["id"]).body

    undo_first, undo_second = apply("first"), apply("second")
    assert b"another apply" in undo_first() and "second" in project.files()
    assert b"summary" in undo_second() and project.files().keys() & {"first", "second"} == {"first"}


def test_hostile_output_and_file_names_stay_text(agent, browse):
    def work():
        agent.call("create_sandbox", name="work", labels={"tag": HOSTILE})
        agent.python(
            f"import matplotlib.pyplot as p; p.plot([1, 2]); print({HOSTILE!r}, '\\u202e')"
        )
        return agent.python(f"open({HOSTILE!r}, 'w').write({HOSTILE!r}); open('two\\nlines', 'w')")

    browse("hostile_text", HOSTILE, work=work)


def test_apply_applies_exactly_what_was_shown(serve, project, browse):
    server, before = serve("--project", project), project.files()
    server.bash("echo more >>README")
    browse(
        "apply",
        change_again=lambda: server.bash("echo unseen >>README"),
        nothing_is_applied=lambda: project.files() == before,
        all_is_applied=lambda: project.files() == {**before, "README": b"hello\nmore\nunseen\n"},
    )


def test_a_narrow_window_can_be_used_by_keyboard(outside, host, page, browse):
    web = outside.web({"/": b"reached"})
    proxy = outside.upstream_proxy().at("127.0.0.1")  # an Allow opens only public addresses
    server = outside.serve(env={"RESOLVER_ADDRESS": "unresolvable", "HTTPS_PROXY": proxy})
    server.sandbox_id = server.call("create_sandbox", name="work")["sandbox_id"]
    outside.serve().call("create_sandbox", name="elsewhere")
    fetch = f"curl -sfp http://{web.at('api.test')}/"
    assert server.bash(rf"mkdir out; printf '\0\377\n' >'out/a b.html'; {fetch}")["blocked_hosts"]
    browse(
        "keyboard",
        web.at("api.test"),
        is_allowed=lambda: server.output(fetch) == "reached",
        delete=lambda: host.run("rm", "work").returncode == 0,
        end_the_page_server=lambda: page.process.terminate() or page.process.wait() == 0,
    )


def test_an_exposed_app_cannot_use_the_page(server, browse):
    sandbox = server.call("create_sandbox", name="work")["sandbox_id"]
    server.bash("python3 -um http.server 8000", background=True, until="Serving")
    server.call("expose_port", port=8000)
    browse(
        "exposed_app",
        sandbox,
        is_running=lambda: server.states()["work"] == "running",
        is_stopped=lambda: server.states()["work"] == "stopped",
    )


def test_many_sandboxes_and_calls_are_shown_a_page_at_a_time(serve, browse):
    server = serve("--max-sandboxes=210")
    for _ in range(199):
        server.call("create_sandbox")
    server.sandbox_id = server.call("create_sandbox", name="busy")["sandbox_id"]

    def count(*bounds):
        return [server.value(str(number)) for number in range(*bounds)]

    count(10_000)
    browse("many", call_more=lambda: count(10_000, 11_000))
