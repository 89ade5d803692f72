"""--allow-registries, with registries on loopback that the host's settings name."""

import base64
import gzip
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile

import pytest
from harness import MAKE_WHEEL, SYSTEM_PATH


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue())


def save(host, name, text):
    (host.home / name).parent.mkdir(parents=True, exist_ok=True)
    (host.home / name).write_text(text)
    host.own(host.home)


def python_pages(folder):
    subprocess.run([sys.executable, "-c", MAKE_WHEEL], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    return {
        "/simple/tiny/": f'<a href="/files/{wheel.name}">{wheel.name}</a>'.encode(),
        f"/files/{wheel.name}": wheel.read_bytes(),
    }


def add_npm_pages(web, url, name):
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package/package.json": json.dumps(manifest), "package/index.js": "exports.value = 42"}
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{url}/tiny.tgz"}}}
    page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    web.pages["/" + name.replace("/", "%2f")] = json.dumps(page).encode()
    web.pages["/tiny.tgz"] = archive(files)


@pytest.mark.parametrize("place", ["mirror", "localhost"])
def test_pip_and_npm_install_from_the_hosts_registries(host, outside, place):
    options = {"tls": True} if place == "mirror" else {"address": "127.0.0.1"}
    web = outside.web(python_pages(outside.folder), **options)
    url = f"https://{web.at('api.test')}" if place == "mirror" else f"http://{web.at('127.0.0.1')}"
    add_npm_pages(web, url, "tiny")
    with_login = url.replace("//", "//me:CANARY@")
    save(host, ".config/pip/pip.conf", f"[global]\r\nindex-url = {with_login}/simple?k=CANARY\r\n")
    save(
        host, ".npmrc", f"registry={url}/\n{url.partition(':')[2]}/:_authToken=CANARY\naudit=false"
    )

    server = outside.serve(flags=["--allow-registries"])
    assert url.partition("//")[2] in server.call("create_sandbox")["allow_hosts"]
    result = server.bash("pip install -q tiny && npm install --silent tiny")
    assert (result["status"], result["blocked_hosts"]) == ("ok", []), result
    assert server.value("import tiny; tiny.value") == "42"
    assert server.value("require('tiny').value", "javascript") == "42"
    assert "CANARY" not in server.output("env; cat /run/sandpit/network/*rc")
    assert not any(request.headers["Authorization"] for request in web.requests)

    server.call("snapshot", name="installed")
    for made, status in (({}, "error"), ({"from_snapshot": "installed"}, "ok")):
        box = server.call("create_sandbox", **made)["sandbox_id"]
        assert server.python("import tiny", sandbox_id=box)["status"] == status

    closed = outside.serve().bash(
        f"pip install -q --retries 0 -i https://{web.at('api.test')} tiny"
    )
    assert closed["blocked_hosts"] == [web.at("api.test")]


@pytest.mark.parametrize("value", ["CANARY", "me:CANARY"])
def test_mirror_with_credentials_and_its_own_ca(host, outside, value):
    web = outside.web(python_pages(outside.folder), tls=True)
    url, authority = f"https://{web.at('api.test')}", outside.authority
    add_npm_pages(web, url, "tiny")
    with_login = url.replace("//", "//me:CANARY@")
    save(host, ".config/pip/pip.conf", f"[global]\nindex-url={with_login}/simple\ncert={authority}")
    save(host, ".npmrc", f"registry={url}/")
    flags = ["--allow-registries", "--secret", f"TOKEN@{web.at('api.test')}"]
    server = outside.serve(flags=flags, env={"TOKEN": value, "SSL_CERT_FILE": ""})
    assert "CANARY" not in server.output("env; cat /run/sandpit/network/*rc")

    basic = "Basic " + base64.b64encode(b"me:CANARY").decode()
    npm_login = basic if ":" in value else "Bearer CANARY"
    for command, login in (("pip install", basic), ("npm install --no-audit", npm_login)):
        web.requests.clear()
        server.output(f"{command} tiny")
        assert {request.headers["Authorization"] for request in web.requests} == {login}


@pytest.mark.needs("host")
@pytest.mark.users("own")  # another user may be unable to read the checkout
def test_uv_and_requests_use_the_same_index(host, outside, tools):
    web = outside.web(python_pages(outside.folder), tls=True)
    url = f"https://{web.at('api.test')}/simple"
    env = {"PIP_INDEX_URL": url, "PATH": f"{tools}/bin:{SYSTEM_PATH}"}
    server = outside.serve(flags=["--allow-registries"], env=env)
    server.output("uv venv -q && uv pip install -q tiny")
    assert server.value("import tiny; tiny.value") == "42"
    get = f"from pip._vendor import requests; print(requests.get('{url}/tiny/').status_code)"
    assert server.output(f'{tools}/bin/python3 -c "{get}"') == "200\n"


@pytest.mark.needs("host")
@pytest.mark.users("root")  # only a root server has a writable system
def test_apt_installs_from_the_hosts_sources(host, outside):
    package = outside.folder / "package"
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: tiny\n"
    for name, text in {"DEBIAN/control": control, "usr/share/tiny": "42"}.items():
        (package / name).parent.mkdir(parents=True)
        (package / name).write_text(text)
    subprocess.run(["dpkg-deb", "--build", package], check=True, capture_output=True)
    deb = package.with_suffix(".deb").read_bytes()
    index = f"{control}Filename: tiny.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    web = outside.web({"/./Packages": index.encode(), "/tiny.deb": deb}, tls=True)

    sources = f"# me:CANARY\ndeb [trusted=yes] https://me:CANARY@{web.at('api.test')}/ ./ # CANARY"
    save(host, "sources.list", sources + "\ndeb file:/nowhere ./\n")
    save(
        host, "apt.conf", f'Dir::Etc {{ SourceList "{host.home}/sources.list"; SourceParts "-"; }};'
    )
    server = outside.serve(
        flags=["--allow-registries"], env={"APT_CONFIG": f"{host.home}/apt.conf"}
    )
    server.output("apt-get update && apt-get install -y tiny")
    assert server.output("cat /usr/share/tiny") == "42"
    assert "CANARY" not in server.output("cat /etc/apt/sources.list.d/*")


def test_only_enabled_sources_of_apt_are_allowed(host, outside):
    entry = "Types: deb\r\nURIs: http://{}.test\r\nSuites: ./\r\n{}\r\n\r\n"
    marks = {"on": "# Enabled: no", "off": "enabled: False", "yes": "Enabled: yes"}
    save(host, "parts/a.sources", "".join(entry.format(*each) for each in marks.items()))
    save(host, "apt.conf", f'Dir::Etc {{ SourceList "-"; SourceParts "{host.home}/parts"; }};')
    env = {"APT_CONFIG": f"{host.home}/apt.conf"}
    hosts = outside.serve(flags=["--allow-registries"], env=env).call("create_sandbox")[
        "allow_hosts"
    ]
    assert [each for each in hosts if each.endswith(".test")] == ["on.test", "yes.test"]


def test_other_package_managers_settings_are_passed_without_credentials(host, outside):
    """Fake package managers print their settings in the real programs' formats."""
    answers = {
        "conda": {
            "channels": [
                "conda-forge",
                "defaults",
                "https://own.test/t/CANARY/private",
                "t/CANARY/x",
            ],
            "channel_alias": {"scheme": "https", "location": "alias.test", "auth": "me:CANARY"},
            "default_channels": [{"scheme": "https", "location": "main.test", "name": "pkgs"}],
        },
        "cargo": {
            "source": {
                "crates-io": {"replace-with": "mirror"},
                "mirror": {"registry": "sparse+https://crates.test:8443/index/"},
            },
            "registry": {"token": "CANARY"},
        },
        "go": {"GOPROXY": "https://CANARY:CANARY@go.test,direct", "GOSUMDB": "off"},
        "npm": {"registry": "https://npm.test/", "@own:registry": "https://scope.test/a\nb=c"},
        "gem": "*** CURRENT SOURCES ***\n\nhttps://CANARY@gems.test/",
        "python3": ":env:.extra-index-url='\\nhttp://one.test/s\\nhttps://CANARY,a@two.test/s'",
        "apt-get": "",
        "micromamba": "no JSON",
    }
    for name, answer in answers.items():
        save(host, f"bin/{name}.txt", answer if isinstance(answer, str) else json.dumps(answer))
        save(host, f"bin/{name}", '#!/bin/sh\ncat "$0.txt"')
        (host.home / "bin" / name).chmod(0o755)
    save(host, ".m2/settings.xml", "<settings/>")
    server = outside.serve(
        flags=["--allow-registries", "--secret=OTHER@go.test", "--secret=GO@go.test"],
        env={"PATH": f"{host.home}/bin:{SYSTEM_PATH}", "GO": "CANARY", "OTHER": "unrelated"},
    )

    names = ["own", "alias", "main", "go", "npm", "scope", "gems", "one", "two"]
    defaults = {"pypi.org", "files.pythonhosted.org", "conda.anaconda.org"}
    defaults |= {"repo.maven.apache.org", "repo1.maven.org"}
    hosts = {f"{name}.test" for name in names} | {"crates.test:8443"} | defaults
    assert set(server.call("create_sandbox")["allow_hosts"]) == hosts
    inside = server.output("env; cat $CONDARC $GEMRC $npm_config_globalconfig ~/.cargo/config.toml")
    assert "canary" not in inside.lower()
    assert "add --secret NAME@two.test" in server.log.read_text()
    for setting in (
        '"channels":["conda-forge","https://main.test/pkgs","https://own.test/private"]',
        'registry = "sparse+https://crates.test:8443/index/"',
        "GOPROXY=https://sandpit-GO-placeholder:sandpit-GO-placeholder@go.test\n",
        "@own:registry=https://scope.test/a%0Ab=c\n",
        "- https://gems.test/",
        "PIP_TRUSTED_HOST= one.test\n",
    ):
        assert setting in inside


@pytest.mark.users("own")
@pytest.mark.needs("host")
def test_cargo_fetches_from_the_hosts_mirror(host, outside):
    if not shutil.which("rustup"):
        pytest.skip("this needs a Rust toolchain of the test user's, from rustup")
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = archive({"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/src/lib.rs": ""})
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(crate).hexdigest()
    pages = {"/ti/ny/tiny": json.dumps(entry).encode(), "/tiny/1.0.0/download": crate}
    web = outside.web(pages, tls=True)
    url = f"https://{web.at('api.test')}"
    pages["/config.json"] = json.dumps({"dl": url}).encode()
    mirror = f'[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+{url}/"'
    save(host, ".cargo/config.toml", mirror)

    path = {"PATH": f"{toolchain}/bin:{SYSTEM_PATH}"}
    server = outside.serve(flags=["--allow-registries", "--mount", toolchain], env=path)
    server.call("create_sandbox", env=path)
    server.call(
        "write_file",
        path="Cargo.toml",
        content=manifest.format("app") + '[dependencies]\ntiny = "1"',
    )
    server.output("mkdir src && touch src/lib.rs && cargo fetch -q")
    assert web.requests[-1].path == "/tiny/1.0.0/download"


def test_gem_installs_from_the_hosts_source(host, outside):
    spec = 'Gem::Specification.new { |s| s.name = "tiny"; s.version = "1"; s.summary = s.author = "x" }'
    (outside.folder / "tiny.gemspec").write_text(spec)
    build = """
        spec = Gem::Specification.load("tiny.gemspec")
        Gem::Package.build(spec, true)
        File.binwrite("spec", Zlib.deflate(Marshal.dump(spec)))
        File.binwrite("index", Zlib.gzip(Marshal.dump([["tiny", spec.version, "ruby"]])))
        File.binwrite("none", Zlib.gzip(Marshal.dump([])))"""
    command = ["ruby", "-rrubygems/package", "-rzlib", "-e", build]
    subprocess.run(command, cwd=outside.folder, check=True, capture_output=True)
    files = {
        "/specs.4.8.gz": "index",
        "/latest_specs.4.8.gz": "index",
        "/prerelease_specs.4.8.gz": "none",
        "/quick/Marshal.4.8/tiny-1.gemspec.rz": "spec",
        "/gems/tiny-1.gem": "tiny-1.gem",
    }
    pages = {path: (outside.folder / name).read_bytes() for path, name in files.items()}
    web = outside.web(pages, tls=True)
    save(host, ".gemrc", f":sources:\n- https://{web.at('api.test')}/\n")
    outside.serve(flags=["--allow-registries"]).output("gem install tiny")
    assert web.requests[-1].path == "/gems/tiny-1.gem"
