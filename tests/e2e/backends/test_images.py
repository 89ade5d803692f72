"""The image store and the image policy. The registry, skopeo and cosign are real."""

import contextlib
import gzip
import json
import os
import socket
import stat
import subprocess
import tarfile

import pytest
from fake_engine import FakeEngine
from harness import SYSTEM_PATH, eventually
from images import digest, image, import_archive, layout, link, saved, tar, write_folder

pytestmark = [pytest.mark.needs("host"), pytest.mark.no_pool]


def listed(host):
    return {each["name"]: each for each in json.loads(image(host, "ls", "--json"))["images"]}


def root_of(host, name):
    return host.state / "images" / listed(host)[name]["id"][7:] / "root"


def image_store_entries(host):
    return sorted(path.name for path in (host.state / "images").iterdir() if path.name != "names")


def test_each_archive_format_imports_under_its_own_name(host):
    files = {"etc/motd": b"hello"}
    assert import_archive(host, saved(["tool:1", "ghcr.io/acme/tool:2"], files)).split() == [
        "docker.io/library/tool:1",
        "ghcr.io/acme/tool:2",
    ]
    (zipped := host.home / "with space é.tar.gz").write_bytes(
        gzip.compress(tar(saved(["z"], files)))
    )
    assert image(host, "import", zipped.name) == "docker.io/library/z:latest\n"
    assert import_archive(host, layout("localhost/oci:3", files)) == "localhost/oci:3\n"
    folder = write_folder(host.home / "app", layout("v4", files))
    assert image(host, "import", f"{folder}/") == "docker.io/library/app:v4\n"
    assert "--name" in import_archive(host, layout(None, files), status=1)
    assert (
        import_archive(host, layout(None, files), "--name=given")
        == "docker.io/library/given:latest\n"
    )

    assert len(listed(host)) == 6 and len(image_store_entries(host)) == 1
    assert (root_of(host, "localhost/oci:3") / "etc/motd").read_text() == "hello"
    assert "localhost/oci:3" in image(host, "ls")
    assert stat.S_IMODE(host.state.stat().st_mode) == 0o700


def test_docker_save_quirks_are_tolerated(host):
    files = {"etc/motd": b"hello"}
    empty_index = {"index.json": b'{"manifests": null}'}
    assert import_archive(host, saved(["a"], b"", files) | empty_index).endswith("/a:latest\n")

    members = layout("b:1", files)
    attestation = json.dumps({"config": {"digest": digest(b"{}")}, "layers": []}).encode()
    members |= {f"blobs/sha256/{digest(each)[7:]}": each for each in (b"{}", attestation)}
    index = json.loads(members["index.json"])
    index["manifests"].append({"digest": digest(attestation)})
    assert import_archive(host, members | {"index.json": json.dumps(index).encode()}).endswith(
        "/b:1\n"
    )

    # Otherwise a signed manifest could be passed off as an empty image.
    entry = {"Config": "signed", "RepoTags": ["c"], "Layers": []}
    posing = {"signed": attestation, "manifest.json": json.dumps([entry]).encode()}
    assert "no image for Linux" in import_archive(host, posing, status=1)


def test_reimported_name_keeps_having_a_disk(host):
    import_archive(host, saved(["a"], {"one": b""}), "--disk")
    import_archive(host, saved(["a"], {"two": b""}))
    import_archive(host, saved(["b"], {"three": b""}))
    assert [each["disk"] for each in listed(host).values()] == [True, False]
    image(host, "disk", "b")
    assert [each["disk"] for each in listed(host).values()] == [True, True]


def test_the_second_name_of_an_image_gets_a_disk_that_is_large_enough(host):
    import_archive(host, saved(["b"], {}), "--disk")
    members = saved(["a"], {f"many/{n}": b"" for n in range(1200)})
    (first,) = json.loads(members["manifest.json"])
    both = json.dumps([first, {**first, "RepoTags": ["b"]}]).encode()
    import_archive(host, members | {"manifest.json": both})
    assert [each["disk"] for each in listed(host).values()] == [True, True]


def test_paths_need_not_be_utf_8(host):
    (path := host.home / os.fsdecode(b"caf\xe9.tar")).write_bytes(tar(saved(["a"], {})))
    store = os.fsdecode(b"--image-dir=~/\xe9tag\xe8re")
    assert image(host, "import", path, store, "--disk") == "docker.io/library/a:latest\n"
    assert json.loads(image(host, "ls", store, "--json"))["images"][0]["disk"]


def test_sandbox_cannot_change_the_key_or_the_image_store(host):
    (key := host.home / "shared/cosign.pub").parent.mkdir()
    key.touch()
    for flag in (f"--image-key={key}", f"--image-dir={key.parent}/store"):
        assert b"Keep them apart" in host.run("serve", flag, f"--share={key.parent}:rw").stderr
        assert host.run("serve", flag, f"--share={key.parent}").returncode == 0


def test_layers_and_whiteouts_apply_in_order(host):
    lower = {
        **dict.fromkeys(
            ("gone", "kept", "dir/old", "dir/sub/old", "tree/a/b", "becomes-dir"), b"old"
        ),
        "becomes-file/inner": b"",
        "usr/lib": None,
        "lib": link("/usr/lib"),
    }
    upper = {
        ".wh.gone": b"",
        ".wh.tree": b"",
        "dir/sub/new": b"new",
        "dir/.wh..wh..opq": b"",
        "becomes-dir": None,
        "becomes-file": b"new",
        "lib/through": b"new",
        "twin": link("kept", tarfile.LNKTYPE),
        "cafe\u0301": b"new",
        "set-id": {"mode": 0o4700},
        "device": {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 1},
    }
    import_archive(host, layout("a:1", lower, upper))
    root = root_of(host, "docker.io/library/a:1")
    files = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    assert {name for name in files if not name.startswith("etc/")} == {
        *("kept", "twin", "dir/sub/new", "becomes-file", "usr/lib/through", "cafe\u0301", "set-id")
    }
    assert (root / "becomes-dir").is_dir() and (root / "twin").samefile(root / "kept")
    assert stat.S_IMODE((root / "set-id").stat().st_mode) == 0o755
    assert not os.path.lexists(root / "device")


def test_image_paths_cannot_escape_the_root(host):
    (precious := host.home / "outside/precious").parent.mkdir()
    precious.write_text("as it was")
    outside = host.own(precious.parent)
    for layer in (
        {"../../../../../../outside/precious": b"x"},
        {"way": link(outside), "way/precious": b"x"},
        {"way": link("../" * 20 + str(outside)), "way/.wh.precious": b""},
        {"way": link(outside), "way/.wh..wh..opq": b""},
        {"twin": link(precious, tarfile.LNKTYPE), "twin/": None},
        {"etc": link(outside), "var": link(outside), "home": link(outside)},
        {"etc/hosts": link(precious), "etc/passwd": link(precious)},
        {".wh..": b"", ".wh...": b""},
    ):
        (path := host.home / "hostile.tar").write_bytes(tar(saved(["hostile"], layer)))
        assert host.run("image", "import", path).returncode in (0, 1)
        assert [each.name for each in outside.iterdir()] == ["precious"], layer
        assert (precious.read_text(), precious.stat().st_nlink) == ("as it was", 1), layer


def test_tampered_or_incompatible_image_is_refused_and_leaves_nothing(host):
    files = {"program": b"honest"}
    old, new = saved(["a"], files), layout("a", files)
    index = new["blobs/sha256/" + json.loads(new["index.json"])["manifests"][0]["digest"][7:]]
    manifest = new["blobs/sha256/" + json.loads(index)["manifests"][1]["digest"][7:]]
    config, layer = json.loads(manifest)["config"], json.loads(manifest)["layers"][0]
    blobs = [digest(index), digest(manifest), config["digest"], layer["digest"]]
    for good, names in (
        (old, list(old)[:2]),
        (new, [f"blobs/sha256/{each[7:]}" for each in blobs]),
    ):
        import_archive(host, good)
        image(host, "rm", *listed(host))
        for name in names:
            is_text = good[name].startswith(b"{")
            altered = good[name] + b" " if is_text else tar({"program": b"tricky"})
            assert "has been altered" in import_archive(host, {**good, name: altered}, status=1)
    assert "no image for Linux" in import_archive(
        host, saved(["a"], files, architecture="s390x"), status=1
    )
    assert "docker export" in import_archive(host, files, status=1)
    for data in (b"", b"text\n", tar(saved(["a"], {"big": os.urandom(99999)}))[:50000]):
        (host.home / "bad").write_bytes(data)
        assert "Cannot import" in image(host, "import", "bad", status=1)
    assert "No such file" in image(host, "import", "absent", status=1)
    assert "sandpit image import PATH" in image(host, "import", status=2)
    assert listed(host) == {} and image_store_entries(host) == []


def test_each_fault_of_an_archive_is_named(host):
    good = saved(["a"], {"file": b""})
    (entry,) = json.loads(good["manifest.json"])

    def listing(*entries):
        return good | {"manifest.json": json.dumps(entries).encode()}

    for members, words in (
        (listing({**entry, "Layers": []}), "list different layers"),
        (listing({**entry, "Layers": ["absent"]}), "Cannot read its layer absent"),
        (listing(*[entry] * 65), "more than 64 images"),
        (good | {"manifest.json": b"{"}, "is not JSON"),
        (saved(["a"], {"up/../out": b""}), "unsafe path"),
        (saved(["a"], {"twin": link("absent", tarfile.LNKTYPE)}), "Cannot unpack /twin"),
    ):
        assert words in import_archive(host, members, status=1)
    assert "--name applies to a single" in import_archive(
        host, listing(entry, entry), "--name=b", status=1
    )
    assert "another --image-dir" in import_archive(host, good, "--image-dir=/dev/null/x", status=1)
    assert listed(host) == {} and image_store_entries(host) == []


def test_an_image_that_cannot_be_used_says_why(host, serve):
    import_archive(host, saved(["crowded"], {str(n): b"" for n in range(130)}))
    import_archive(host, saved(["newer"], {}))
    details = root_of(host, "docker.io/library/newer:latest").with_name("image.json")
    details.write_text('{"version": 2}')
    server = serve()
    assert "entries in /" in server.refusal("limit", "create_sandbox", image="crowded")
    assert "newer sandpit" in server.refusal("unavailable", "create_sandbox", image="newer")


@pytest.mark.users("both")
def test_sandboxes_share_an_image_and_see_nothing_of_the_host(host, serve, runs_images):
    import_archive(host, saved(["tiny"], {"etc/motd": b"first"}))
    server = serve()
    assert "sandpit image pull" in server.refusal("not_found", "create_sandbox", image="other")
    made = server.call("create_sandbox", name="one", image="tiny")
    assert (made["backend"], made["image"], made["languages"]) == ("native", "tiny", [])
    assert server.call("read_file", path="/etc/motd")["content"] == "first"
    server.refusal("not_found", "read_file", path="/usr/bin")
    server.call("write_file", path="/etc/hosts", content="mine")
    assert "localhost" in (root_of(host, "docker.io/library/tiny:latest") / "etc/hosts").read_text()
    server.call("write_file", path="file", content="text")

    import_archive(host, saved(["tiny"], {"etc/motd": b"second"}))
    assert len(image_store_entries(host)) == 2
    assert server.call("read_file", path="/etc/motd")["content"] == "first"
    server.close()
    host.run("gc")
    assert len(image_store_entries(host)) == 1
    again = serve()
    assert again.call("read_file", sandbox_id="one", path="/etc/motd")["content"] == "second"
    assert again.call("read_file", sandbox_id="one", path="file")["content"] == "text"


@pytest.mark.users("both")
def test_default_image_applies_to_new_sandboxes_and_pool_is_not_stale(host, serve, runs_images):
    first = serve()
    first.call("create_sandbox", name="old")
    first.close()
    assert "no image tiny" in serve("--image=tiny").refusal("not_found", "create_sandbox")
    import_archive(host, saved(["tiny"], {"etc/motd": b"first"}))
    server = serve("--image=tiny", "--pool=1")
    assert server.value("1 + 1", sandbox_id="old") == "2"
    eventually(lambda: list(host.state.glob("sandboxes/*/spare")), "there is a spare")
    import_archive(host, saved(["tiny"], {"etc/motd": b"second"}))
    server.call("create_sandbox", name="new")
    assert server.call("read_file", sandbox_id="new", path="/etc/motd")["content"] == "second"


@pytest.fixture
def engine(scratch):
    with contextlib.closing(FakeEngine(scratch / "engine.sock")) as fake:
        yield fake


def test_allowlist_and_digest_rule_are_checked_before_the_engine(serve, engine, host):
    pin = "sha256:" + "0" * 64
    rules = ["--allow-image=python:3.*", "--allow-image=ghcr.io/acme/*", "--image=mine"]
    rules.append("--allow-image=*.acme.test/*")
    server = serve("--backend=docker,native", *rules, env=engine.env)
    for name in (
        "node",
        "python:2.7",
        f"python:3.13@{pin}",
        "ghcr.io/acme.evil/x",
        "evil.test/python:3.13",
        "evil.test/x.acme.test/y",
    ):
        assert "--allow-image" in server.refusal("denied", "create_sandbox", image=name)
    assert engine.requests == []
    for name in (
        "docker.io/library/python:3.13",
        f"ghcr.io/acme/a/b@{pin}",
        "x.acme.test/y/z",
        "mine",
    ):
        server.refusal("unavailable", "create_sandbox", image=name)
        assert engine.container()["Image"] == name
        engine.requests.clear()

    (config := host.home / "none.json").write_text('{"allow-image": []}')
    closed = serve("--backend=docker", f"--config={config}", env=engine.env)
    assert "Leave `image` out" in closed.refusal("denied", "create_sandbox", image="python")

    strict = serve(
        "--backend=docker,e2b", "--require-digest", env={**engine.env, "E2B_API_KEY": ""}
    )
    message = strict.refusal("denied", "create_sandbox", image="python:3.13")
    assert "--require-digest" in message and "e2b have no digest" in message
    assert b"--require-digest" in host.run("serve", "--require-digest", "--image=python").stderr


@pytest.mark.users("both")
def test_image_policy_applies_to_resumed_sandboxes(host, serve, runs_images):
    import_archive(host, saved(["tiny"], {}))
    first = serve()
    first.call("create_sandbox", name="one", image="tiny")
    first.close()
    assert "--allow-image" in serve("--allow-image=other").refusal(
        "denied", "create_sandbox", name="one"
    )
    pinned = "@" + listed(host)["docker.io/library/tiny:latest"]["digests"][0]
    server = serve("--allow-image=other", "--allow-image=tiny", "--require-digest")
    server.refusal("not_found", "create_sandbox", image="other" + pinned)
    server.call("create_sandbox", image="tiny" + pinned)


class Registry:
    def __init__(self, folder, tools):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.at = f"127.0.0.1:{probe.getsockname()[1]}"
        self.folder = folder
        self.env = {"PATH": f"{folder}:{SYSTEM_PATH}"}
        (folder / "cosign").symlink_to(tools / "cosign/bin/cosign")
        storage = {"filesystem": {"rootdirectory": str(folder / "data")}}
        (folder / "settings").write_text(
            json.dumps({"version": "0.1", "storage": storage, "http": {"addr": self.at}})
        )
        self.process = subprocess.Popen(
            ["docker-registry", "serve", folder / "settings"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        eventually(
            lambda: (
                subprocess.call(["curl", "-sfo/dev/null", "--noproxy", "*", f"{self.at}/v2/"]) == 0
            ),
            "it listens",
        )

    def run(self, *words):
        env = {**self.env, "HOME": str(self.folder), "COSIGN_PASSWORD": ""}
        done = subprocess.run(words, env=env, cwd=self.folder, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr

    def push(self, name, text):
        members = layout("x", {"etc/motd": text.encode()})
        source = write_folder(self.folder / text, members)
        self.run(
            "skopeo",
            "copy",
            "--all",
            "--dest-tls-verify=false",
            f"oci:{source}",
            f"docker://{self.at}/{name}",
        )
        return json.loads(members["index.json"])["manifests"][0]["digest"]

    def sign(self, name, key):
        self.run("cosign", "generate-key-pair", f"--output-key-prefix={key}")
        offline = ("--tlog-upload=false", "--use-signing-config=false")
        self.run("cosign", "sign", "--yes", f"--key={key}.key", *offline, f"{self.at}/{name}")
        (self.folder / f"{key}.pub").chmod(0o644)
        return f"--image-key={self.folder}/{key}.pub"


@pytest.fixture
def registry(scratch, tools, host):
    if (
        host.uid != os.getuid()
        and not (tools / "cosign").stat().st_mode & tools.parent.stat().st_mode & 1
    ):
        pytest.skip("the test user cannot read the checkout")
    (scratch / "registry").mkdir()
    made = Registry(scratch / "registry", tools)
    yield made
    made.process.kill()
    made.process.wait()


@pytest.mark.users("both")
def test_a_pull_keeps_the_registrys_digest_and_checks_it(host, registry):
    pin, name = registry.push("app:1", "pulled"), f"{registry.at}/app:1"
    assert image(host, "pull", name) == name + "\n"
    assert listed(host)[name]["digests"][0] == pin
    assert (root_of(host, name) / "etc/motd").read_text() == "pulled"
    assert image(host, "pull", f"{registry.at}/app@{pin}") == f"{registry.at}/app@{pin}\n"
    assert "Cannot pull" in image(host, "pull", f"{registry.at}/absent", status=1)

    for blob in (registry.folder / "data").rglob("data"):
        if blob.is_file() and blob.read_bytes()[:2] == b"\x1f\x8b":
            blob.write_bytes(blob.read_bytes()[:4] + b"\1\1\1\1" + blob.read_bytes()[8:])
    assert "Cannot pull" in image(host, "pull", name, status=1)


@pytest.mark.users("both")
def test_only_a_signed_digest_runs(host, serve, registry, engine, runs_images):
    signed, name = registry.push("app:1", "signed"), f"{registry.at}/app:1"
    key = registry.sign(f"app@{signed}", "ours")
    strangers = registry.push("app:2", "strangers")
    registry.sign(f"app@{strangers}", "theirs")
    registry.push("app:3", "unsigned")
    for tag in "123":
        image(host, "pull", f"{registry.at}/app:{tag}")
    assert "No signature" in image(
        host, "pull", key, f"{registry.at}/app:3", env=registry.env, status=1
    )

    server = serve("--backend=native,docker", key, env={**registry.env, **engine.env})
    for backend in ("native", "docker"):
        for tag in "23":
            message = server.refusal(
                "denied", "create_sandbox", backend=backend, image=f"{registry.at}/app:{tag}"
            )
            assert "No signature" in message
    assert engine.requests == []
    server.refusal("unavailable", "create_sandbox", backend="docker", image=name)
    assert engine.container()["Image"] == f"{registry.at}/app@{signed}"

    registry.push("app:1", "swapped")
    assert server.call("create_sandbox", image=name)["image"] == f"{registry.at}/app@{signed}"
    assert server.call("read_file", path="/etc/motd")["content"] == "signed"
    later = serve("--backend=docker", key, env={**registry.env, **engine.env})
    later.refusal("denied", "create_sandbox", image=name)
    import_archive(host, saved([name], {"etc/motd": b"forged"}))
    server.refusal("denied", "create_sandbox", backend="native", image=name)
    assert "Cannot start cosign" in serve(key).refusal("unavailable", "create_sandbox", image=name)
