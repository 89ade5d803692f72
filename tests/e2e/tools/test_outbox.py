"""copy_files out without host_path: a path in the state directory, or on HTTP a download."""

import contextlib
import hashlib
import io
import json
import os
import ssl
import stat
import subprocess
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from harness import Result, eventually, process_field
from http_server import Caller, rpc, start

MIB = 1 << 20
TOKENS = {"alice": "a" * 32, "bob": "b" * 32}
MAKE_TREE = (
    "mkdir -p t/d/empty t/.git; cd t; echo text >d/café; echo >run; chmod 4755 run; mkfifo pipe;"
    "ln -s d/café near; ln -s /etc/passwd far; : >.git/config; cd .."
)


def hand_over(server, path, **more):
    return server.call("copy_files", direction="out", path=path, **more)


def refusal(server, path, **more):
    result = server.finish(server.start("copy_files", direction="out", path=path, **more))
    assert result.is_error, result
    return result


def fill(server, path, mib):
    command = f"head -c {mib}M /dev/urandom >{path}; sha256sum <{path}"
    return server.output(command).split()[0]


def digest(data):
    return hashlib.sha256(data).hexdigest()


def stored_copies(host):
    return list(host.state.glob("outbox/*/*/*"))


def stored_bytes(host):
    return sum(each.lstat().st_size for each in (host.state / "outbox").rglob("*"))


@pytest.mark.core
def test_files_and_directories_reach_the_user_without_a_share(host, server):
    server.output(MAKE_TREE)
    expected = fill(server, "report.bin", 1)
    file, tree = hand_over(server, "report.bin"), hand_over(server, "/workspace/t/")
    server.call("kill", delete_files=True)
    assert host.run("gc").returncode == 0

    path = Path(file["host_path"])
    assert digest(path.read_bytes()) == expected and path.name == "report.bin"
    assert path.is_relative_to(host.state) and file["sandbox_id"] in path.parts
    assert path.stat().st_uid == host.uid and (host.state / "outbox").stat().st_mode & 0o077 == 0
    assert str(path) in file.text and "kept for 7 days" in file.text
    assert file["retention_s"] == 7 * 86400 and "url" not in file

    top = Path(tree["host_path"])
    assert top.name == "t" and (top / "near").read_text() == "text\n"
    assert (top / "d/empty").is_dir() and (top / "run").stat().st_mode & 0o7777 == 0o755
    assert sorted(each["path"] for each in tree["skipped"]) == [".git", "far", "pipe"]
    assert sorted(os.listdir(top)) == ["d", "near", "run"]


@pytest.mark.parametrize("more", [{}, {"overwrite": True}, {"overwrite": False}, {"host_path": ""}])
@pytest.mark.users("either")
def test_second_copy_has_the_new_content_and_leaves_the_first(server, more):
    server.output("echo one >f")
    first = Path(hand_over(server, "f")["host_path"])
    first.write_text("the user's edit")
    server.output("echo two >f")
    second = Path(hand_over(server, "f", **more)["host_path"])
    assert (first.read_text(), second.read_text()) == ("the user's edit", "two\n")


@pytest.mark.users("either")
def test_copy_is_named_after_its_source(server):
    server.output("mkdir -p a/b; echo >a/b/f; ln -s a/b/f link")
    for path, name in ((".", "workspace"), ("a/b/..", "files"), ("link", "link"), ("~", "sandpit")):
        copy = Path(hand_over(server, path)["host_path"])
        assert copy.name == name and copy.exists() and not copy.is_symlink()


@pytest.mark.users("either")
def test_failed_copies_say_why_and_leave_nothing(host, server):
    server.output("mkfifo pipe; mkdir .git; echo >f")
    message = server.refusal("invalid_argument", "copy_files", direction="in", path="f")
    assert "needs host_path" in message
    assert "leave out host_path" in refusal(server, "f", host_path="/f").text
    for path, code in (("missing", "not_found"), ("pipe", "invalid_argument"), (".git", "denied")):
        assert refusal(server, path)["error"]["code"] == code
    assert not stored_copies(host)


@pytest.mark.needs("host")
def test_no_sandbox_reaches_the_outbox_even_through_a_share_above_it(host, serve):
    (host.home / "canary").write_text("visible")
    server = serve("--share", f"{host.own(host.home)}:rw")
    server.output("echo private >f")
    path = Path(hand_over(server, "f")["host_path"])
    assert path.is_relative_to(host.state)

    server.sandbox_id = server.call("create_sandbox", name="other")["sandbox_id"]
    for direction in ("in", "out"):
        server.refusal("denied", "copy_files", direction=direction, host_path=str(path), path="f")
    server.refusal("denied", "create_sandbox", mounts=[{"host_path": str(path.parent)}])
    server.call("copy_files", direction="in", host_path=str(host.home), path="home")
    seen = server.bash(f"cat home/canary {path} home/{path.relative_to(host.home)}")
    assert seen["stdout"] == "visible"


@pytest.mark.users("either")
def test_full_outbox_refuses_a_copy_until_there_is_room(host, server):
    server.sandbox_id = server.call("create_sandbox", disk_mb=10)["sandbox_id"]
    fill(server, "f", 4)
    first, second = (Path(hand_over(server, "f")["host_path"]) for _ in range(2))
    full = refusal(server, "f")
    assert full["error"]["code"] == "limit" and 0 < full["retry_after_s"] <= 7 * 86400
    assert "10 MB for this sandbox" in full.text and str(first.parents[2]) in full.text
    assert first.exists() and second.exists() and len(stored_copies(host)) == 2

    first.unlink()
    third = Path(hand_over(server, "f")["host_path"])
    server.output("mv f other")
    assert refusal(server, "other", overwrite=True)["error"]["code"] == "limit"
    server.output("rm other")
    expected = fill(server, "f", 4)
    fourth = hand_over(server, "./f", overwrite=True)
    assert fourth["dropped_copies"] == 1 and "deleted" in fourth.text
    assert digest(Path(fourth["host_path"]).read_bytes()) == expected
    assert third.exists() and not second.exists()


@pytest.mark.users("either")
def test_concurrent_copies_and_new_sandboxes_stay_within_the_limit(host, serve):
    server = serve("--disk-mb=10")
    fill(server, "f", 4)
    calls = [server.start("copy_files", direction="out", path="f") for _ in range(6)]
    assert [server.finish(each).is_error for each in calls].count(False) == 2
    server.call("kill", delete_files=True)
    server.sandbox_id = server.call("create_sandbox")["sandbox_id"]
    fill(server, "f", 4)
    assert "all your sandboxes" in refusal(server, "f").text
    assert stored_bytes(host) <= 10 * MIB


@pytest.mark.users("either")
def test_cancelled_copies_do_not_hold_up_later_ones(host, server):
    fill(server, "f", 4)
    calls = [server.start("copy_files", direction="out", path="f") for _ in range(5)]
    for each in (calls[3], calls[1], calls[0]):
        server.cancel(each)
    for each in (calls[2], calls[4]):
        assert Path(server.finish(each)["host_path"]).stat().st_size == 4 * MIB
    assert all((each / "manifest.json").exists() for each in stored_copies(host))


def age(path, days):
    os.utime(path, (0, path.stat().st_mtime - days * 86400))


@pytest.mark.users("either")
def test_copies_expire_after_the_retention_that_they_were_made_with(host, serve):
    server = serve(f"--retention={30 * 86400}")
    server.output("echo >f")
    results = [hand_over(server, "f") for _ in range(4)]
    assert "kept for 30 days" in results[0].text
    server.call("kill", delete_files=True)
    assert server.close() == 0
    kept, expired, newer, unfinished = (Path(each["host_path"]).parents[1] for each in results)
    (newer / "manifest.json").write_text('{"version": 2}')
    (unfinished / "manifest.json").unlink()
    age(unfinished, 1)
    for copy, days in ((kept, 29), (expired, 31), (newer, 31)):
        age(copy / "manifest.json", days)
    assert host.run("gc").returncode == 0
    assert set(stored_copies(host)) == {kept, newer}


@pytest.mark.users("either")
def test_server_that_retains_nothing_leaves_time_to_fetch_a_copy(host, serve):
    server = serve("--retention=0")
    server.output("echo >f")
    result = hand_over(server, "f")
    assert server.close() == 0 and host.run("gc", "--retention=0").returncode == 0
    assert result["retention_s"] == 3600 and Path(result["host_path"]).exists()
    age(stored_copies(host)[0] / "manifest.json", 1)
    assert host.run("gc").returncode == 0 and not stored_copies(host)


# Over HTTP


@pytest.fixture
def team(serve, host):
    (tokens := host.home / "tokens").write_text("".join(f"{k} {v}\n" for k, v in TOKENS.items()))

    def start_team(*flags, tls=None):
        server = start(serve, "--token-file", tokens, *flags)
        alice, bob, stranger = (Caller(server, token) for token in (*TOKENS.values(), None))
        alice.tls = bob.tls = stranger.tls = tls
        alice.sandbox_id = alice.call("create_sandbox", name="work")["sandbox_id"]
        return server, alice, bob, stranger

    return start_team


def fetch(caller, url, method="GET", body=None):
    with contextlib.closing(caller.begin(body, None, method, urlsplit(url).path)) as connection:
        response = connection.getresponse()
        response.body = response.read()
        return response


def stored_file(host, name):
    (path,) = host.state.glob(f"outbox/*/*/*/files/{name}")
    return path


@pytest.mark.needs("host")
def test_url_needs_no_bearer_token_and_outlasts_the_sandbox_and_the_server(host, team):
    server, alice, _, stranger = team("--redact=pii")
    expected = fill(alice, "big", 3)
    alice.output(": >empty")
    result, empty = hand_over(alice, "big"), hand_over(alice, "empty")["url"]
    url = result["url"]
    assert url.startswith(server.url.removesuffix("mcp")) and url in result.text
    assert "host_path" not in result and str(host.state) not in result.text
    assert digest(fetch(stranger, url).body) == expected

    with contextlib.closing(stranger.connect()) as connection:
        for method, each, length in (
            ("HEAD", url, 3 * MIB),
            ("GET", empty, 0),
            ("GET", url, 3 * MIB),
        ):
            connection.request(method, urlsplit(each).path)
            response = connection.getresponse()
            assert (response.status, response.headers["Content-Length"]) == (200, str(length))
            assert len(response.read()) == (length if method == "GET" else 0)

    alice.call("kill", delete_files=True)
    assert server.close() == 0
    token = url.split("/")[-2]
    assert '"request"' in server.log.read_text() and token not in server.log.read_text()
    for path in host.state.rglob("*"):
        assert token not in str(path)
        assert not path.is_file() or token.encode() not in path.read_bytes()
    assert digest(fetch(team()[3], url).body) == expected


@pytest.mark.needs("host")
def test_directory_downloads_as_a_zip(host, team):
    _, alice, _, stranger = team()
    alice.output(MAKE_TREE + r"; : >t/$'\xff'; : >'t/..\up'; mkdir " + "n" * 255)
    expected = fill(alice, "t/big", 1)
    result = hand_over(alice, "t")
    assert result["url"].endswith("/t.zip") and "zip" in result.text
    with zipfile.ZipFile(io.BytesIO(fetch(stranger, result["url"]).body)) as archive:
        names = ["", "%FF", "..%5Cup", "big", "d/", "d/café", "d/empty/", "near", "run"]
        assert sorted(archive.namelist()) == [f"t/{name}" for name in names]
        assert digest(archive.read("t/big")) == expected
        assert archive.read("t/near") == "d/café".encode()
        assert stat.S_ISLNK(archive.getinfo("t/near").external_attr >> 16)
        assert archive.getinfo("t/run").external_attr >> 16 == 0o100755
    assert os.listdir(stored_file(host, "t.zip").parent) == ["t.zip"]
    assert fetch(stranger, hand_over(alice, "n" * 255)["url"]).body.startswith(b"PK")


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_download_is_never_a_page_and_its_name_stays_text(team):
    _, alice, _, stranger = team()
    name = 'a"; b\r\nX-Extra: 1\\ é?#%41.html'
    alice.call("write_file", path=name, content="<script>alert(1)</script>")
    response = fetch(stranger, hand_over(alice, name)["url"])
    assert response.body == b"<script>alert(1)</script>" and "X-Extra" not in response.headers
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert response.headers["Content-Security-Policy"].startswith("sandbox")
    plain, exact = response.headers["Content-Disposition"].split("; filename*=UTF-8''")
    assert plain == 'attachment; filename="a__ b__X-Extra: 1_ __?#_41.html"'
    assert unquote(exact) == name


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_only_the_exact_url_gives_a_file_and_only_until_it_expires(host, team):
    _, alice, bob, stranger = team()
    alice.output("echo text >f")
    url = hand_over(alice, "f")["url"]
    path = stored_file(host, "f")
    base, token, _ = url.rsplit("/", 2)
    for wrong in (
        f"{base}/",
        f"{base}/{token}",
        f"{base}/{token}/",
        f"{base}/{token}/..",
        f"{base}/{token}/..%2Fmanifest.json",
        f"{base}/{token}/{'f' * 300}",
        f"{base}/{token[:-1]}/f",
        f"{base}/{path.parents[1].name}/f",
        url.replace("/alice/", "/bob/"),
    ):
        assert fetch(bob, wrong).status == 404, wrong
    bob.refusal("not_found", "copy_files", direction="out", path="f", sandbox_id=alice.sandbox_id)
    assert fetch(stranger, url, body="x").status == 400

    path.with_name("link").symlink_to("f")
    assert fetch(stranger, f"{base}/{token}/link").status == 404
    assert fetch(stranger, url).body == b"text\n"
    age(path.parents[1] / "manifest.json", 8)
    assert fetch(stranger, url).status == 404


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_each_principal_has_its_own_room_and_deletes_only_its_own_copies(host, team):
    _, alice, bob, stranger = team("--disk-mb=10")
    bob.sandbox_id = bob.call("create_sandbox")["sandbox_id"]
    for each in (alice, bob):
        fill(each, "f", 6)
    url = hand_over(alice, "f")["url"]
    full = refusal(alice, "f")
    assert "DELETE" in full.text and str(host.state) not in full.text
    hand_over(bob, "f")
    statuses = [fetch(each, url, "DELETE").status for each in (stranger, bob, alice, alice)]
    assert statuses == [401, 404, 204, 404]
    hand_over(alice, "f")


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_unread_downloads_are_bounded_and_hold_up_nothing(team, measures_memory):
    server, alice, _, stranger = team()
    fill(alice, "f", 32)
    url = hand_over(alice, "f")["url"]
    before_kib = int(process_field(server.pid, "VmRSS"))
    with contextlib.ExitStack() as stack:
        statuses = []
        for _ in range(33):
            connection = stranger.begin(None, None, "GET", urlsplit(url).path)
            stack.enter_context(contextlib.closing(connection))
            statuses.append(stack.enter_context(connection.getresponse()).status)
        assert statuses == [200] * 32 + [429]
        assert alice.output("echo served") == "served\n"
        assert int(process_field(server.pid, "VmRSS")) - before_kib < 32 * 1024
    eventually(lambda: alice.metric("sandpit_http_requests_in_flight") == 0, "they have ended")
    assert len(fetch(stranger, url).body) == 32 * MIB


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_drain_lets_a_download_finish(team):
    server, alice, _, stranger = team()
    expected = fill(alice, "f", 32)
    path = urlsplit(hand_over(alice, "f")["url"]).path
    with contextlib.closing(stranger.begin(None, None, "GET", path)) as connection:
        response = connection.getresponse()
        server.process.terminate()
        eventually(lambda: stranger.get("/healthz")[0] == 503, "it drains")
        assert stranger.get(path)[0] == 503
        assert digest(response.read()) == expected
    eventually(lambda: server.process.poll() == 0, "it exits")


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_url_has_the_host_and_scheme_that_a_proxy_reports(team):
    _, alice, _, _ = team("--http-host=sandpit.test")
    alice.output("echo >f")
    arguments = {"direction": "out", "path": "f", "sandbox_id": "work"}
    call = rpc("tools/call", {"name": "copy_files", "arguments": arguments})
    response = alice.post(json.dumps(call), {"Host": "sandpit.test", "X-Forwarded-Proto": "https"})
    assert Result(response.messages[-1])["url"].startswith("https://sandpit.test/downloads/alice/")


@pytest.mark.needs("host")
@pytest.mark.users("either")
def test_download_over_tls(host, team):
    pair = ["-keyout", key := host.home / "key.pem", "-out", certificate := host.home / "cert.pem"]
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), *pair], capture_output=True, check=True)
    trust = ssl.create_default_context(cafile=certificate)
    _, alice, _, stranger = team("--tls-cert", certificate, "--tls-key", host.own(key), tls=trust)
    expected = fill(alice, "f", 3)
    url = hand_over(alice, "f")["url"]
    assert url.startswith("https://") and digest(fetch(stranger, url).body) == expected
