"""--allow-public-registries. The server's upstream proxy is a mock that answers for every host."""

import http.server
import re
import socket
from pathlib import Path

import pytest
from git_server import make_certificate
from outside import relay
from test_registries import add_npm_pages, python_pages

MANUAL = (Path(__file__).parents[3] / "docs/network.md").read_text()
TABLE = MANUAL.partition("### Public registries")[2].partition("###")[0]
HOSTS = re.findall(r"`([a-z0-9-]+\.[a-z0-9.-]+)`", TABLE)


def serve_public(outside, pages):
    names = ",".join(f"DNS:{name}" for name in HOSTS)
    outside.certificate = make_certificate(outside.folder / "public", names, outside.authority)
    web = outside.web(pages, tls=True)

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(web.server_address) as onward:
                relay(self.connection, onward)

    proxy = outside.listen(Handler, address="127.0.0.1")
    env = {"HTTPS_PROXY": f"http://{proxy.at('127.0.0.1')}"}
    return web, outside.serve(flags=["--allow-public-registries"], env=env)


def test_default_settings_download_and_cannot_upload(outside):
    web, server = serve_public(outside, python_pages(outside.folder))
    add_npm_pages(web, "https://registry.npmjs.org", "tiny")
    created = server.call("create_sandbox")
    assert sorted(created["allow_hosts"]) == sorted(HOSTS)
    assert "for downloads only" in created.text

    result = server.bash("pip install -q tiny && npm install --silent tiny")
    assert (result["status"], result["blocked_hosts"]) == ("ok", []), result
    assert {"pypi.org", "registry.npmjs.org"} == {each.headers["Host"] for each in web.requests}

    web.requests.clear()
    each_host = "for host in " + " ".join(HOSTS) + "; do curl -s %s https://$host/up; done"
    assert server.output(each_host % "-X PUT -d LOOT").count("download-only") == len(HOSTS)
    assert web.requests == []


def test_blocked_registry_names_the_flag(outside):
    server = outside.serve()
    for name in ("repo.maven.apache.org", "static.crates.io", "security.debian.org"):
        assert "--allow-public-registries" in server.bash(f"getent hosts {name}").text
    assert "--allow-public-registries" in server.output("curl -s http://deb.debian.org")
    for command in ("getent hosts pypi.org.test", "curl -s http://pypi.org:8080"):
        result = server.bash(command)
        assert result["blocked_hosts"]
        assert "registries" not in result.text


@pytest.mark.needs("host")
@pytest.mark.parametrize("public", [False, True])
def test_allow_registries_says_when_it_finds_none(host, outside, public):
    flags = ["--allow-registries", *["--allow-public-registries"] * public]
    server = outside.serve(flags=flags, env={"PATH": str(host.home)})
    for text in (server.call("create_sandbox").text, server.log.read_text()):
        assert ("--allow-registries allows nothing" in text) != public
