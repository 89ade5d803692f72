"""The proxy follows a registry's redirect to a host that code cannot reach itself."""

import base64
import io
import zipfile

import pytest
from test_download_only import serve_registry
from test_java_trust import require

MODULE = "/m/@v"


def redirect(url):
    return lambda handler, _: handler.reply(302, {"Location": url}, b"moved")


def in_module(pages):
    """Only the files of a Go module are followed."""
    return {MODULE + path: page for path, page in pages.items()}


def serve_go_proxy(outside, url, *hosts):
    require("go")
    return outside.serve(
        *hosts, flags=["--allow-registries"], env={"GOPROXY": url, "GOSUMDB": "off"}
    )


def treat_as_public(outside, storage):
    """A rule for the mock's address lets a name resolve to it, but allows no name."""
    return storage.at(outside.address)


@pytest.mark.needs("host")
def test_go_downloads_a_module_from_the_proxys_storage(outside):
    require("go")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as module:
        module.writestr("example.test/tiny@v1.0.0/go.mod", "module example.test/tiny\n")
        module.writestr("example.test/tiny@v1.0.0/tiny.go", "package tiny\nconst Value = 42\n")
    storage = outside.web({"/bucket/tiny.zip": packed.getvalue()}, tls=True)
    signed = f"https://{storage.at('other.test')}/bucket/tiny.zip?signature=1"
    version = "/example.test/tiny/@v/v1.0.0"
    pages = {
        f"{version}.info": b'{"Version": "v1.0.0"}',
        f"{version}.mod": b"module example.test/tiny\n",
        f"{version}.zip": redirect(signed),
    }
    proxy = outside.web(pages, tls=True)
    server = outside.serve(
        treat_as_public(outside, storage),
        flags=["--allow-registries", f"--secret=LOGIN@{proxy.at('api.test')}"],
        env={
            "GOPROXY": f"https://{proxy.at('api.test')}",
            "GONOSUMDB": "example.test",
            "GOSUMDB": "sums.test+key",
            "LOGIN": "me:CANARY",
        },
    )
    assert "sums.test" in server.call("create_sandbox")["allow_hosts"]
    result = server.bash(
        "go mod download example.test/tiny@v1.0.0 && cat $(go env GOMODCACHE)/example.test/*/tiny.go"
    )
    assert ("Value = 42" in result["stdout"], result["blocked_hosts"]) == (True, []), result
    login = "Basic " + base64.b64encode(b"me:CANARY").decode()
    assert {each.headers["Authorization"] for each in proxy.requests} == {login}
    assert [(each.path, each.headers["Authorization"]) for each in storage.requests] == [
        ("/bucket/tiny.zip?signature=1", None)
    ]
    assert server.bash(f"curl -s {signed}")["blocked_hosts"] == [storage.at("other.test")]
    verdicts = {each["verdict"] for each in outside.audit("--host=other.test", count=2)}
    assert verdicts == {"allowed", "denied"}


@pytest.mark.core
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_chain_of_redirects_is_followed_on_every_route(outside, scheme):
    big = bytes(range(256)) * 8192
    pages = {"/first": redirect("/big"), "/big": big, "/loop": redirect("/loop")}
    storage = outside.web(pages, tls=scheme == "https")
    there = f"{scheme}://{storage.at('other.test')}"
    pages = {"/file": redirect(f"{there}/first"), "/loop": redirect(f"{there}/loop"), "/ok": b"ok"}
    registry = outside.web(in_module(pages), tls=scheme == "https")
    url = f"{scheme}://{registry.at('api.test')}"
    server = serve_go_proxy(outside, url, treat_as_public(outside, storage))
    url += MODULE
    for way in ("", "-p", "--noproxy '*'"):
        both = f"curl -fsS {way} -A LOOT {url}/ok {url}/file {url}/ok | wc -c"
        assert int(server.output(both)) == len(big) + 4
    assert f"Content-Length: {len(big)}" in server.output(f"curl -sI {url}/file")
    assert not any("LOOT" in str(each.headers) for each in storage.requests)
    assert "redirects too often" in server.output(f"curl -s {url}/loop")


def test_redirect_that_code_could_steer_is_left_to_the_client(outside):
    storage, plain = outside.web({"/": b"stored"}, tls=True), outside.web({"/": b"stored"})
    pages = dict.fromkeys(
        ("/file", "/to/other.test", "/to/OTHER%2etest"),
        redirect(f"https://{storage.at('other.test')}/"),
    )
    pages["/plain"] = redirect(f"http://{plain.at('other.test')}/")
    pages["/address"] = redirect(f"https://{storage.at(outside.address)}/")
    pages = in_module(pages) | dict.fromkeys(("/file", f"{MODULE}/../file"), pages["/file"])
    url = f"https://{outside.web(pages, tls=True).at('api.test')}"
    rules = [treat_as_public(outside, each) for each in (storage, plain)]
    server = serve_go_proxy(outside, url, *rules)
    for request in (
        "/file?next=x",
        "/file -H 'X-Forwarded-Host: x'",
        "/file -e x",
        "/to/other.test",
        "/to/OTHER%2etest",
        "/plain",
        "/address",
    ):
        assert server.output(f"curl -s {url}{MODULE}{request}") == "moved"
    assert server.output(f"curl -s {url}/file") == "moved"
    assert server.output(f"curl -s --path-as-is {url}{MODULE}/../file") != "stored"
    assert serve_registry(outside, url, *rules).output(f"curl -s {url}{MODULE}/file") == "moved"
    assert storage.requests == plain.requests == []
    assert server.output(f"curl -s {url}{MODULE}/file") == "stored"

    private = serve_go_proxy(outside, url).bash(f"curl -s {url}{MODULE}/file")
    assert private["blocked_hosts"] == [storage.at("other.test")]
    assert "private address" in private.text
    assert len(storage.requests) == 1

    named = serve_go_proxy(outside, url, storage.at("other.test"))
    both = f"curl -s {url}{MODULE}/file; curl -sL {url}{MODULE}/file"
    assert named.output(both) == "movedstored"
