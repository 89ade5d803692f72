"""A secret reaches its host, and never the sandbox or anybody else."""

import base64
import gzip
import json
import os
import random
import urllib.parse
import zlib
from pathlib import Path

import pytest
from git_server import commit, git
from harness import descendants_of
from selection import variants

pytestmark = pytest.mark.users("either")

SECRET = 'Zq7/real+s3cret="value"&9xK'
STARS = "*" * len(SECRET)
PLACEHOLDER = "sandpit-TOKEN-placeholder"
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'


@pytest.fixture
def with_secret(outside):
    def start(host, *others, value=SECRET, **env):
        flags = ["--secret", f"TOKEN@{host}"]
        return outside.serve(host, *others, flags=flags, env={"TOKEN": value, **env})

    return start


def logins(web):
    return [request.headers["Authorization"] for request in web.requests]


def echo(handler, request):
    login = request.headers["Authorization"]
    handler.reply(200, {"X-Echo": login}, login.encode())


def holds(pid, needle):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 1 << 28:
                memory.seek(start)
                if needle in memory.read(end - start):
                    return True
    return False


@pytest.mark.no_pool
@variants("scans_files", pytest.mark.needs("host"))
@variants("unsanitized", pytest.mark.unsanitized)
def test_secret_reaches_its_host_and_is_absent_from_the_sandbox(
    host, outside, with_secret, scans_files, unsanitized
):
    web = outside.web({"/": echo}, tls=True)
    server, url = with_secret(web.at("api.test")), f"https://{web.at('api.test')}/"
    assert "$TOKEN" in server.call("create_sandbox").text
    python = f"""
import os, urllib.request as u
headers = {{'Authorization': 'Bearer ' + os.environ['TOKEN']}}
kept = u.urlopen(u.Request({url!r}, headers=headers)).read()
kept.decode()
"""
    assert server.value(python) == repr(f"Bearer {STARS}")
    fetch = f"await (await fetch('{url}', {{headers: {{authorization: 'Bearer ' + process.env.TOKEN}}}})).text()"
    assert STARS in server.value(fetch, "javascript")
    server.output(f'{CURL} -i {url} >saved; wget -q --header "Authorization: Bearer $TOKEN" {url}')
    assert logins(web) == [f"Bearer {SECRET}"] * 4

    seen = server.output(
        "env; cat saved index.html /run/sandpit/network/*[^m] /proc/*/environ 2>&- || :"
    )
    assert PLACEHOLDER in seen
    assert "s3cret" not in seen
    files = [each for each in host.state.rglob("*") if each.is_file() and not each.is_symlink()]
    if not scans_files:
        return  # the engine has the sandbox's files and processes
    assert any(STARS.encode() in each.read_bytes() for each in files)
    assert not any(b"s3cret" in each.read_bytes() for each in files)
    if unsanitized:
        if os.getuid() != 0:
            pytest.skip("only root may read the guest agent's memory")
        inside = descendants_of(server.pid)
        assert holds(server.pid, b"s3cret")
        assert any(holds(pid, PLACEHOLDER.encode()) for pid in inside)
        assert not any(holds(pid, b"s3cret") for pid in inside)


def test_secret_is_substituted_in_headers_but_not_url_or_body(outside, with_secret):
    web = outside.web({"/": echo}, tls=True)
    server = with_secret(web.at("api.test"), value=f"{SECRET}\r\n")
    url = f"https://{web.at('api.test')}/"
    echoed = server.output(
        f'curl -s -u "me:$TOKEN" -H "X-Key: $TOKEN" -d "$TOKEN" "{url}?$TOKEN" --noproxy "*"'
    )
    (request,) = web.requests
    assert base64.b64decode(logins(web)[0].split()[1]).decode() == f"me:{SECRET}"
    assert request.headers["X-Key"] == SECRET
    assert (request.path, request.body) == (f"/?{PLACEHOLDER}", PLACEHOLDER.encode())
    assert echoed.startswith("Basic bWU6" + "*" * 30)


def test_secret_goes_to_no_other_host_port_or_name(outside, with_secret):
    other = outside.web({"/": b"other"}, tls=True)

    def redirect(handler, request):
        handler.reply(302, {"Location": f"https://{other.at(request.path.partition('?')[2])}/"})

    web = outside.web({"/": b"", "/away": redirect}, tls=True)
    hosts = [web.at("api.test"), web.at("other.test"), web.at(outside.address)]
    server = with_secret(*hosts, other.at("other.test"), other.at("api.test"))
    for name in ("other.test", "api.test"):
        assert server.output(f"{CURL} --location-trusted https://{hosts[0]}/away?{name}") == "other"
    assert logins(other) == [f"Bearer {PLACEHOLDER}"] * 2

    web.requests.clear()
    assert "its Host header" in server.output(f"{CURL} -H 'Host: other.test' https://{hosts[0]}/")
    server.output(f"{CURL} https://{hosts[1]}/ https://{hosts[2]}/")
    server.output(f"{CURL} -H 'Host: {hosts[0]}' https://{hosts[1]}/ https://{hosts[2]}/")
    assert logins(web) == [f"Bearer {PLACEHOLDER}"] * 4


def test_tls_is_intercepted_only_for_the_secrets_host_with_a_per_server_ca(outside, with_secret):
    web = outside.web({"/": b""}, tls=True)
    issuers = []
    for _ in range(2):
        server = with_secret(web.at("api.test"), web.at("other.test"))
        for name in ("api.test", "other.test"):
            issuers.append(server.output(f"curl -sv https://{web.at(name)} 2>&1 | grep issuer:"))
    assert ["sandpit" in issuer for issuer in issuers] == [True, False, True, False]
    assert issuers[0] != issuers[2]
    pinned = server.bash(
        f"curl --cacert /etc/ssl/certs/ca-certificates.crt https://{web.at('api.test')}"
    )
    assert pinned["status"] == "error"


def test_secret_is_sent_only_over_verified_tls_or_on_loopback(outside, with_secret):
    secure, plain = outside.web({"/": b""}, tls=True), outside.web({"/": echo})
    for name, env in (("api.test", {"SSL_CERT_FILE": ""}), ("unlisted.test", {})):
        result = with_secret(secure.at(name), **env).bash(f"{CURL} -k https://{secure.at(name)}/")
        assert "certificate is not trusted" in result["stdout"]
    assert secure.requests == []

    fetch = f"{CURL} http://{plain.at('api.test')}/"
    assert with_secret(plain.at("api.test")).output(fetch) == f"Bearer {STARS}"
    # Through a proxy it is no longer on loopback.
    proxy = outside.upstream_proxy()
    server = with_secret(plain.at("api.test"), HTTPS_PROXY=proxy.at("127.0.0.1"))
    assert server.output(f"{fetch} -p") == f"Bearer {PLACEHOLDER}"
    assert logins(plain) == [f"Bearer {SECRET}", f"Bearer {PLACEHOLDER}"]


def test_echoed_secret_is_masked_when_split_compressed_or_encoded(outside, with_secret):
    raw = SECRET.encode()

    def bytewise(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for byte in b"<" + raw + raw + b">":
            handler.wfile.write(b"1\r\n%c\r\n" % byte)
        handler.wfile.write(b"0\r\nX-Echo: " + raw + b"\r\n\r\n")

    def packed(coding, data):
        return lambda handler, _: handler.reply(200, {"Content-Encoding": coding}, data)

    spellings = [
        SECRET.upper(),
        json.dumps(SECRET)[1:-1],
        urllib.parse.quote(SECRET),
        urllib.parse.quote_plus(SECRET),
        *(base64.b64encode(bytes(n) + raw).decode()[4:-4] for n in range(3)),
    ]
    spelt = spellings[:4] + [base64.b64encode(bytes(n) + raw).decode() for n in range(3)]
    pages = {
        "/bytewise": bytewise,
        "/gzip": packed("gzip", gzip.compress(bytes(300_000) + raw[:9]) + gzip.compress(raw[9:])),
        "/deflate": packed("deflate", zlib.compress(raw)),
        "/br": packed("br", raw),
        "/empty": lambda handler, _: handler.wfile.write(
            b"HTTP/1.1 302 Found\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"0\r\n\r\n"
        ),
        "/spelt": " ".join(spelt).encode(),
    }
    web = outside.web(pages, tls=True)
    server, curl = (
        with_secret(web.at("api.test")),
        f"curl -s --compressed https://{web.at('api.test')}",
    )
    assert server.output(f"{curl}/bytewise") == f"<{STARS * 2}>"
    assert "s3cret" not in server.output(f"{curl}/bytewise -i --raw")
    assert server.output(f"{curl}/gzip | tail -c +300001; {curl}/deflate") == STARS * 2
    assert server.output(f"{curl}/empty -w %{{http_code}}") == "302"
    assert "cannot be searched" in server.output(f"{curl}/br")
    masked = server.output(f"{curl}/spelt")
    assert len(masked) == len(pages["/spelt"])
    assert not any(each[:8] in masked for each in spellings)
    assert {request.headers["Accept-Encoding"] for request in web.requests} == {"identity"}


@pytest.mark.parametrize(
    "token", ["Zq7real+s3cret/välue&9xK😀==", '#$&Qp;%4f"\\#\\\\/%25Ab', "пароль/секрет"]
)
def test_echoed_secret_is_masked_under_any_escaping(outside, with_secret, token):
    escapes = [
        lambda c: urllib.parse.quote(c, safe=""),
        lambda c: json.dumps(c)[1:-1] if ord(c) > 127 else f"\\u{ord(c):04X}",
        lambda c: f"&#{ord(c)};",
        lambda c: f"&#x{ord(c):X};",
        lambda c: {"&": "&amp;", "/": "\\/", "\\": "\\\\"}.get(c, c),
    ]
    pick = random.Random(1).choice
    spelt = ["".join(c if c.isascii() and c.isalnum() else f(c) for c in token) for f in escapes]
    spelt += [
        "".join(c if c.isascii() and c.isalnum() else pick(escapes)(c) for c in token)
        for _ in range(50)
    ]
    near = token[:5] + "я" + token[6:]

    def bytewise(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for byte in json.dumps([near]).encode() + " x ".join(["", *spelt]).encode():
            handler.wfile.write(b"1\r\n%c\r\n" % byte)
        handler.wfile.write(b"0\r\n\r\n")

    web = outside.web({"/": bytewise}, tls=True)
    server = with_secret(web.at("api.test"), value=f"me:{token}")
    stars = ["*" * len(each.encode()) for each in spelt]
    expected = json.dumps([near]) + " x ".join(["", *stars])
    assert server.output(f"curl -s https://{web.at('api.test')}") == expected


def test_event_stream_is_not_buffered(outside, with_secret):
    def events(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\ndata: 1\n\n")
        handler.rfile.read(1)

    web = outside.web({"/": events}, tls=True)
    code = f"import urllib.request as u; u.urlopen('https://{web.at('api.test')}/').readline()"
    assert with_secret(web.at("api.test")).value(code) == r"b'data: 1\n'"


def test_websocket_gets_the_secret_and_its_frames_are_masked(outside, with_secret):
    def upgrade(handler, request):
        raw = request.headers["Authorization"].encode()
        handler.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        handler.wfile.write(
            b"\x01\x09" + raw[:9] + b"\x89\x00" + b"\x80%c" % len(raw[9:]) + raw[9:]
        )
        handler.wfile.write(b"\x81\x02" + handler.rfile.read(2))
        handler.close_connection = True

    web = outside.web({"/": upgrade})
    request = f"GET / HTTP/1.1\r\nUpgrade: websocket\r\nAuthorization: {PLACEHOLDER}\r\n\r\n"
    code = f"""
import socket
c = socket.create_connection(('api.test', {web.port}))
c.sendall({request.encode()} + b'hi')
c.makefile('rb').read().partition(b'\\r\\n\\r\\n')[2]
"""
    frames = b"\x89\x00\x81%c%s\x81\x02hi" % (len(STARS), STARS.encode())
    assert with_secret(web.at("api.test")).value(code) == repr(frames)


@pytest.mark.core
def test_git_pushes_with_a_secret(outside, with_secret):
    commit(outside.folder / "repo", {"a": "1"})
    git(outside.folder / "repo", "config", "http.receivepack", "true")
    forge = outside.git(outside.folder, token="gh_t0ken", tls=True)
    server = with_secret(forge.at("git.test"), value="gh_t0ken")
    server.call("create_sandbox", repo=f"https://{forge.at('git.test')}/repo")
    pushed = server.output(
        "head -c 3000000 /dev/urandom >big && git add big && git commit -qm big &&"
        "git push -q origin HEAD:topic && git rev-parse HEAD"
    )
    assert git(outside.folder / "repo", "rev-parse", "topic") == pushed.strip()
    assert set(forge.logins) == {"", "x-access-token:gh_t0ken"}


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "host.sandpit.internal"])
def test_host_loopback_is_one_host_under_any_name(outside, name):
    web = outside.web({"/": b""}, address="127.0.0.1")
    alias = web.at("host.sandpit.internal")
    server = outside.serve(
        alias, flags=["--secret", f"TOKEN@{web.at(name)}"], env={"TOKEN": SECRET}
    )
    server.call("create_sandbox", allow_hosts=[web.at(name)])
    server.output(f"{CURL} http://{alias}")
    assert logins(web) == [f"Bearer {SECRET}"]
    assert "never sent" not in server.log.read_text()
    assert outside.audit("--host", alias, count=1)[0]["verdict"] == "allowed"


def test_a_secret_allows_no_host_and_must_fit_in_a_header(host, outside):
    web = outside.web({"/": b""}, tls=True)
    flags = ["--secret", f"TOKEN@{web.at('api.test')}"]
    result = outside.serve(flags=flags, env={"TOKEN": SECRET}).bash(
        f"{CURL} https://{web.at('api.test')}"
    )
    assert result["blocked_hosts"] == [web.at("api.test")]
    other_port = host.run("serve", *flags, "--allow-host", "api.test", env={"TOKEN": SECRET})
    assert b"TOKEN is never sent" in other_port.stderr
    done = host.run("serve", *flags, env={"TOKEN": "s3cret\r\nX-Injected: 1"})
    assert (done.returncode, b"one line" in done.stderr, b"s3cret" in done.stderr) == (
        2,
        True,
        False,
    )


def test_long_websocket_frames_are_masked_and_a_bad_one_ends_the_connection(outside, with_secret):
    def frames(secret):
        medium, long = secret + b"." * 200, secret + b"." * (65536 - len(secret))
        return (
            (b"\x81\x7e" + len(medium).to_bytes(2, "big") + medium)
            + (b"\x82\x7f" + len(long).to_bytes(8, "big") + long)
            + b"\x89%c%s" % (len(secret), secret)
        )

    def upgrade(handler, _):
        handler.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        handler.wfile.write(frames(SECRET.encode()))
        handler.rfile.read(1)
        handler.wfile.write(b"\xc1%c%s" % (len(SECRET), SECRET.encode()))  # marked as compressed
        handler.rfile.read(1)

    web, expected = outside.web({"/": upgrade}), frames(STARS.encode())
    server = with_secret(web.at("api.test"))
    code = f"""
import contextlib, socket
c = socket.create_connection(('api.test', {web.port}))
c.sendall(b'GET / HTTP/1.1\\r\\nUpgrade: websocket\\r\\n\\r\\n')
stream, rest = c.makefile('rb'), b''
while stream.readline().strip(): pass
first = stream.read({len(expected)})
c.sendall(b'x')
with contextlib.suppress(ConnectionResetError): rest = stream.read()
(first == {expected}, rest)
"""
    assert server.value(code) == "(True, b'')"


def test_bad_compression_and_untrusting_client_are_explained(outside, with_secret):
    cut = gzip.compress(SECRET.encode())[:-6]
    web = outside.web(
        {"/": lambda handler, _: handler.reply(200, {"Content-Encoding": "gzip"}, cut)}, tls=True
    )
    server, url = with_secret(web.at("api.test")), f"https://{web.at('api.test')}"
    damaged = server.bash(f"curl -s {url}")
    assert (damaged["status"], "compressed data is damaged" in damaged.text) == ("error", True)
    assert "s3cret" not in damaged.text

    server.python(f"""
import contextlib, socket, ssl
for _ in range(10):  # some end with a reset
    with socket.create_connection(('api.test', {web.port})) as c, contextlib.suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(c, server_hostname='api.test')
""")
    for refused in outside.audit("--verdict", "denied", count=10):
        assert "Make it trust the file in $SSL_CERT_FILE" in refused["reason"]


@pytest.mark.needs("host")
def test_a_name_in_etc_hosts_reaches_the_sandbox_but_never_with_a_secret(outside, with_secret):
    web = outside.web({"/": b"outside"})
    server = with_secret(web.at("api.test"))
    server.call("create_sandbox", allow_hosts=[])
    port = web.at("api.test").partition(":")[2]
    server.output("echo '127.0.0.1 My.Local api.test # note' >>/etc/hosts; echo inside >index.html")
    server.bash(f"python3 -m http.server {port}", background=True, until="Serving")
    own = server.bash(f"getent hosts my.local >/dev/null && curl -s my.local:{port}")
    assert (own["stdout"], own["blocked_hosts"]) == ("inside\n", [])
    assert server.bash(f"{CURL} api.test:{port}")["blocked_hosts"] == [web.at("api.test")]
