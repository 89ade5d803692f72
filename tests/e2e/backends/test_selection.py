"""Backend selection and fallback, and the requests that an engine gets. The engine is a fake."""

import base64
import contextlib
import json

import pytest
from fake_engine import FakeEngine
from harness import SYSTEM_PATH, eventually

pytestmark = [pytest.mark.needs("host"), pytest.mark.no_pool]


@pytest.fixture
def engine(scratch):
    with contextlib.closing(FakeEngine(scratch / "engine.sock")) as fake:
        yield fake


def reasons(result):
    return {each["backend"]: each["reason"] for each in result["passed_over"]}


def test_fallback_to_next_backend_is_reported_with_its_cause(serve, engine, scratch, host):
    env = {**engine.env, "CONTAINER_HOST": f"unix://{scratch}/absent.sock"}
    server = serve("--backend", "podman, docker,native", env=env)
    made = server.call("create_sandbox", name="one")
    assert (made["backend"], made["isolation"]) == ("native", "namespaces")
    assert list(reasons(made)) == ["podman", "docker"]
    assert "absent.sock: No such file" in reasons(made)["podman"]
    assert "as docker was passed over" in made.text
    assert "the disk is full" in made.text
    assert "image" not in made
    assert server.value("1 + 1") == "2"
    assert server.call("list_sandboxes")["sandboxes"][0]["backend"] == "native"
    server.close()

    assert b"passed_over" in host.run("audit", "--json", "--kind=lifecycle").stdout
    (row,) = json.loads(host.run("usage", "--json", "--by=backend").stdout)["usage"]
    assert row["backend"] == "native"
    assert serve().call("create_sandbox", name="one")["resumed"]


def test_sandbox_on_disabled_backend_names_the_flag(serve, engine):
    first = serve()
    first.call("create_sandbox", name="one")
    first.close()
    other = serve("--backend", "docker", env=engine.env)
    assert "with --backend native" in other.refusal("unavailable", "create_sandbox", name="one")
    assert serve("--backend", "native").call("create_sandbox", name="one")["resumed"]


def test_default_sandbox_falls_back_and_reports_it_once(serve, engine):
    server = serve("--backend", "docker,native", env=engine.env)
    first = server.python("1 + 1")
    assert (first["result"], first["backend"]) == ("2", "native")
    assert "the disk is full" in first.text
    assert "passed over" not in server.python("1").text


def test_failed_backend_is_backed_off_unless_it_is_the_last(serve, engine):
    server = serve("--backend", "docker,native", env=engine.env)
    server.call("create_sandbox")
    assert "a moment ago" in reasons(server.call("create_sandbox"))["docker"]
    assert len(engine.asked("/containers/create")) == 1

    message = server.refusal("unavailable", "create_sandbox", image="other")
    assert "native: sandpit has no image other" in message
    assert "the disk is full" in message
    assert engine.container()["Image"] == "other"


def test_missing_image_does_not_back_off_the_engine(serve, engine):
    engine.replies["/images/absent/json"] = engine.replies["/images/create"] = (404, {})
    server = serve("--backend", "docker,native", "--image", "absent", env=engine.env)
    for _ in range(2):
        assert "There is no image absent" in reasons(server.call("create_sandbox"))["docker"]
    assert [query for _, _, query, *_ in engine.asked("/images/create")] == [
        "fromImage=absent:latest"
    ] * 2


def test_hung_engine_times_out_without_blocking_other_calls(serve, engine):
    engine.hangs = True
    server = serve("--backend", "docker,native", "--backend-wait", 2, env=engine.env)
    stuck = [server.start("create_sandbox", backend="docker") for _ in range(8)]
    waiting = server.start("create_sandbox")
    eventually(lambda: len(engine.requests) >= 9, "they all wait, which is more than the pool")
    assert server.call("create_sandbox", backend="native")["passed_over"] == []
    assert "has not answered for 2 s" in reasons(server.finish(waiting))["docker"]
    assert all(server.finish(each).is_error for each in stuck)


def test_server_exits_despite_hung_engine(serve, engine):
    engine.hangs = True
    server = serve("--backend", "docker", "--backend-wait", 600, "--pool=1", env=engine.env)
    eventually(lambda: engine.requests, "the spare waits")
    assert server.close() == 0


def test_explicit_backend_never_falls_back(serve, engine):
    server = serve("--backend", "native,docker", "--pool=1", env=engine.env)
    assert "the disk is full" in server.refusal("unavailable", "create_sandbox", backend="Docker")
    assert "native, docker" in server.refusal("denied", "create_sandbox", backend="gvisor")
    server.refusal("invalid_argument", "create_sandbox", backend="dokcer")
    assert "no image a" in server.refusal(
        "not_found", "create_sandbox", backend="native", image="a"
    )
    eventually(lambda: not server.states(), "the one that failed is cleared away")
    assert server.call("create_sandbox", backend="native")["backend"] == "native"


def test_fallback_respects_minimum_isolation(serve, engine):
    earlier = serve()
    earlier.call("create_sandbox", name="weak")
    earlier.close()
    flags = ("--backend", "gvisor,docker,native")
    server = serve(*flags, "--min-isolation", "User_Kernel", env=engine.env)
    message = server.refusal("unavailable", "create_sandbox")
    assert "no runtime 'runsc'" in message
    assert message.count("--min-isolation") == 2
    assert not engine.asked("/containers/create")
    server.refusal("denied", "create_sandbox", backend="native")
    server.refusal("denied", "run_code", code="1", sandbox_id="weak")

    lowest = serve(*flags, "--min-isolation", "container", env=engine.env)
    assert lowest.call("create_sandbox")["backend"] == "native"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--backend", "docker", "--min-isolation", "vm"], "No --backend has"),
        (["--backend", "kubernetes", "--min-isolation", "user_kernel"], "No --backend has"),
        (["--min-isolation", "strong"], "user_kernel"),
        (["--allow-image", "a b"], "takes one name"),
        (["--backend", "docker", "--image", "a b"], "takes a name"),
        (["--backend", ","], "no backend ''"),
    ],
)
def test_flags_that_cannot_work_are_refused(host, flags, complaint):
    done = host.run("serve", *flags)
    assert done.returncode == 2
    assert complaint in done.stderr.decode()


@pytest.mark.parametrize("image", ["a?x=1", "../../info", "a/./b", "-a", "a\r\nX: 1", "a#b"])
def test_image_name_cannot_alter_the_request(serve, engine, image):
    server = serve("--backend", "docker", env=engine.env)
    server.refusal("invalid_argument", "create_sandbox", image=image)
    assert not engine.requests


def test_podman_is_refused_when_it_would_ignore_the_runtime(serve, engine):
    engine.replies["/info"] = (200, {"Runtimes": {"runsc": {}}})
    server = serve("--backend", "gvisor,kata", env=engine.env)
    server.refusal("unavailable", "create_sandbox", backend="gvisor")
    assert engine.container()["HostConfig"]["Runtime"] == "runsc"
    server.refusal("unavailable", "create_sandbox", backend="kata")
    assert engine.container()["HostConfig"]["Runtime"] == "io.containerd.kata.v2"

    engine.headers["Libpod-Api-Version"] = "4.3.1"
    assert server.refusal("unavailable", "create_sandbox").count("is Podman") == 2
    assert len(engine.asked("/containers/create")) == 2


def test_a_gpu_is_a_device_request(serve, engine):
    server = serve("--backend", "docker", "--allow-gpu", env=engine.env)
    server.refusal("unavailable", "create_sandbox")
    assert "DeviceRequests" not in engine.container()["HostConfig"]
    server.refusal("unavailable", "create_sandbox", gpu="any")
    assert engine.container()["HostConfig"]["DeviceRequests"] == [
        {"Count": -1, "Capabilities": [["gpu"]]}
    ]
    engine.headers["Libpod-Api-Version"] = "5.4.0"
    server.refusal("unavailable", "create_sandbox", gpu="any")
    assert engine.container()["HostConfig"]["DeviceRequests"][0]["Driver"] == "cdi"


def test_image_for_another_architecture_is_refused(serve, engine):
    engine.replies["/images/odd/json"] = (200, {"Architecture": "s390x"})
    server = serve("--backend", "docker", env=engine.env)
    assert "is for s390x" in server.refusal("invalid_argument", "create_sandbox", image="odd")


@pytest.mark.parametrize(
    ("name", "socket"), [("docker", "docker.sock"), ("podman", "podman/podman.sock")]
)
def test_a_rootless_engine_is_found(serve, scratch, name, socket):
    (scratch / "podman").mkdir()
    with contextlib.closing(FakeEngine(scratch / socket)):
        server = serve("--backend", name, env={"XDG_RUNTIME_DIR": str(scratch)})
        assert "the disk is full" in server.refusal("unavailable", "create_sandbox")


def saved(user):
    return {"auth": base64.b64encode(f"{user}:p?>:~~~".encode()).decode()}


@pytest.mark.parametrize(
    ("image", "user"),
    [
        ("python", "hub"),
        ("library/python:3", "hub"),
        ("one.test:5000/a/b", "one"),
        ("one.test/a", None),
        ("Intranet/a", None),
        ("helped.test/a", "helped.test"),
    ],
)
def test_pull_sends_credentials_only_for_their_registry(serve, engine, host, scratch, image, user):
    settings = {
        "auths": {"https://index.docker.io/v1/": saved("hub"), "one.test:5000": saved("one")},
        "credHelpers": {"helped.test": "fake"},
    }
    (host.home / ".docker").mkdir()
    (host.home / ".docker/config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    helper = scratch / "docker-credential-fake"
    helper.write_text("""#!/bin/sh\nprintf '{"Username": "%s", "Secret": "p?>:~~~"}' "$(cat)"\n""")
    helper.chmod(0o755)
    engine.replies[f"/images/{image}/json"] = (404, {})
    engine.replies["/images/create"] = (200, b'{"status": "x"}\n{"error": "no such tag"}\n')

    server = serve("--backend", "docker", env={**engine.env, "PATH": f"{scratch}:{SYSTEM_PATH}"})
    assert "no such tag" in server.refusal("not_found", "create_sandbox", image=image)
    header = engine.asked("/images/create")[0][3]["X-Registry-Auth"]
    login = json.loads(base64.urlsafe_b64decode(header)) if header else {}
    assert not {"+", "/"} & set(header or "")
    assert (login.get("username"), login.get("password")) == (user, user and "p?>:~~~")


@pytest.mark.users("ordinary")  # root's count would include the cgroups that other tests leave
def test_gc_queries_only_used_engines_and_removes_only_own_resources(serve, engine, host):
    assert host.run("gc", env=engine.env).returncode == 0
    assert not engine.requests

    server = serve("--backend", "docker,native", env=engine.env)
    live = server.call("create_sandbox")["sandbox_id"]
    labels = engine.container()["Labels"]
    gone = {**labels, "sandpit.sandbox": "sb-aaaaaaaaaa"}
    things = {"live": labels, "gone": gone, "foreign": {**gone, "sandpit.owner": "x"}, "bare": {}}
    assert labels["sandpit.sandbox"] == live
    server.close()
    listed = [{"Id": name, "Name": name, "Labels": each} for name, each in things.items()]
    engine.replies["/containers/json"] = (200, listed)
    engine.replies["/volumes"] = (200, {"Volumes": listed})
    engine.requests.clear()

    assert b"3 leftovers" in host.run("gc", env=engine.env).stdout
    removed = [path for method, path, *_ in engine.requests if method == "DELETE"]
    assert removed == ["/containers/live", "/containers/gone", "/volumes/gone"]


def test_doctor_tries_each_backend(host, engine):
    done = host.run("doctor", "--json", "--backend", "docker,kubernetes,native", env=engine.env)
    checks = {each["name"]: each for each in json.loads(done.stdout)["checks"]}
    assert [checks[name]["status"] for name in ("docker", "kubernetes", "native")] == [
        "fail",
        "fail",
        "ok",
    ]
    assert (
        "kubectl" in checks["kubernetes"]["detail"]
        or "kubeconfig" in checks["kubernetes"]["detail"]
    )


def test_invalid_request_does_not_trigger_backend_fallback(serve, engine):
    server = serve("--backend", "docker,native", env=engine.env)
    for wish in ({"image": "odd"}, {"memory_mb": 64}, {"cpus": 0.5}):
        server.finish(server.start("create_sandbox", **wish))
    assert "a moment ago" not in reasons(server.call("create_sandbox"))["docker"]
    assert len(engine.asked("/containers/create")) == 4


@pytest.mark.parametrize("odd", [",source=/etc", '"', "\n"])
def test_paths_that_podman_would_misparse_are_refused(serve, engine, host, odd):
    (host.home / f"share/x{odd}").mkdir(parents=True)
    share = host.own(host.home / "share")
    server = serve("--backend", "docker", "--share", share, env=engine.env)
    wishes = [{"host_path": str(share), "path": f"/x{odd}"}]
    wishes += [{"host_path": f"{share}/x{odd}", "path": "/x"}]
    for mount in wishes:
        assert "disk is full" in server.refusal("unavailable", "create_sandbox", mounts=[mount])
    engine.headers["Libpod-Api-Version"] = "4.3.1"
    for mount in wishes:
        assert "misread" in server.refusal("invalid_argument", "create_sandbox", mounts=[mount])
    assert len(engine.asked("/containers/create")) == 2


def test_doctor_reports_kata_as_untested(host, engine):
    assert (
        b"never been run on real Kata"
        in host.run("doctor", "--backend=kata", env=engine.env).stdout
    )
