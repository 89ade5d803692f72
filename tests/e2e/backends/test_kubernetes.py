"""The Kubernetes backend. The cluster is real, and enforces no NetworkPolicy."""

import json
import os
import shutil
from pathlib import Path

import pytest
from engines import Cluster, kubectl
from harness import SYSTEM_PATH, eventually, marker
from http_server import Caller, start

pytestmark = [pytest.mark.core, pytest.mark.on("kubernetes")]

DEPLOY = Path(__file__).parents[3] / "deploy"

# Connects to the cluster's own API server, in the cluster's network namespace. The guest agent
# intercepts connect(), so this opens the connection by sending instead.
REACH_NODE = """
import socket
try:
    socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ({!r}, 6443))
    reached = True
except OSError:
    reached = False
reached
"""


def reaches_node(server):
    return server.value(REACH_NODE.format(os.environ["TEST_NODE_ADDRESS"])) == "True"


@pytest.fixture
def namespace():
    name = "test-" + marker().replace(".", "")
    kubectl("create", "namespace", name)
    eventually(lambda: kubectl("get", "serviceaccounts", "-n", name), "it can hold pods")
    return name


def test_pod_has_minimal_privileges(serve, namespace):
    server = serve("--kube-namespace", namespace, "--max-lifetime=100")
    (pod,) = Cluster().pods(server.call("create_sandbox", memory_mb=512, cpus=0.5)["sandbox_id"])
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert pod["metadata"]["namespace"] == namespace
    assert (spec["automountServiceAccountToken"], spec["activeDeadlineSeconds"]) == (False, 1100)
    assert all("emptyDir" in volume for volume in spec["volumes"])
    assert container["resources"]["limits"]["cpu"] == "500m"
    assert container["securityContext"]["capabilities"]["drop"] == ["ALL"]
    assert not reaches_node(server)
    assert server.output("echo unlogged") == "unlogged\n"
    assert kubectl("logs", "-n", namespace, pod["metadata"]["name"]) == ""

    policy = ("networkpolicy", "sandpit-deny-all", "-n", namespace)
    assert json.loads(kubectl("get", *policy, "-o", "json"))["spec"]["policyTypes"] == [
        "Ingress",
        "Egress",
    ]
    kubectl("patch", *policy, "--type=merge", "-p", '{"spec": {"egress": [{}]}}')
    assert "has been changed" in server.refusal("unavailable", "create_sandbox")


@pytest.mark.needs("linux")
def test_result_reports_when_only_network_policy_enforces_egress(serve, scratch):
    """As on a cluster that gives every pod the runtime's seccomp profile."""
    profile = '"seccompProfile":{"type":"RuntimeDefault"},'
    real = shutil.which("kubectl")
    (scratch / "kubectl").write_text(
        f"""#!/bin/sh\n[ $1 = create ] || exec {real} "$@"\nsed 's/"runAsUser"/{profile}&/' | {real} "$@"\n"""
    )
    (scratch / "kubectl").chmod(0o755)
    server = serve(env={"PATH": f"{scratch}:{SYSTEM_PATH}"})
    first = server.python("1")
    assert first["network_enforced_by"] == "network_policy"
    assert "only the cluster's NetworkPolicy" in first.text
    assert reaches_node(server)


def test_only_operator_image_is_trusted_to_unshare_the_network(serve):
    server = serve("--image=absent")
    made = server.call("create_sandbox", image=os.environ["TEST_IMAGE"])
    assert made["network_enforced_by"] == "network_policy"


def test_a_runtime_class_is_used_and_checked(serve):
    server = serve("--kube-runtime-class=gvisor", "--min-isolation=user_kernel")
    assert server.call("create_sandbox", name="walled")["isolation"] == "user_kernel"
    kernel = server.output("uname -r | tee file")
    assert kernel.strip() != os.uname().release
    server.call("kill")
    server.call("create_sandbox", name="walled")
    assert server.call("read_file", path="file")["content"] == kernel

    assert "not vm" in serve("--kube-runtime-class=kata").refusal("unavailable", "create_sandbox")
    message = serve("--kube-runtime-class=absent").refusal("unavailable", "create_sandbox")
    assert 'RuntimeClass "absent" not found' in message


def test_a_pod_that_cannot_start_says_why(serve, namespace):
    server = serve("--kube-namespace", namespace, "--allow-gpu", "--backend-wait=8")
    too_large = server.start("create_sandbox", gpu="any")
    assert "cannot pull" in server.refusal(
        "not_found", "create_sandbox", image="127.0.0.1:1/absent"
    )
    bare = os.environ["TEST_BARE_IMAGE"]
    assert "needs sh" in server.refusal("invalid_argument", "create_sandbox", image=bare)
    assert "Insufficient nvidia.com/gpu" in server.finish(too_large)["error"]["message"]
    eventually(lambda: not kubectl("get", "pods", "-n", namespace), "no pod is left")


def test_mounts_are_refused_or_fall_back_to_another_backend(serve, host):
    (share := host.home / "share").mkdir()
    mounts = [{"host_path": str(share)}]
    assert "copy_files" in serve("--share", share).refusal(
        "unavailable", "create_sandbox", mounts=mounts
    )
    server = serve("--share", share, "--backend=kubernetes,native")
    assert server.call("create_sandbox", mounts=mounts)["backend"] == "native"


@pytest.mark.xdist_group("deploy")
def test_shipped_service_account_has_exactly_enough_rights(serve, host, scratch):
    kubectl("apply", "-f", DEPLOY / "kubernetes.yaml")
    eventually(
        lambda: "default" in kubectl("get", "serviceaccounts", "-n", "sandpit"), "it is ready"
    )
    config = json.loads(kubectl("config", "view", "--raw", "--flatten", "-o", "json"))
    config["users"][0]["user"] = {
        "token": kubectl("create", "token", "sandpit", "-n", "sandpit").strip()
    }
    (scratch / "kubeconfig").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(scratch / "kubeconfig")}

    assert "forbidden" in serve(env=env).refusal("unavailable", "create_sandbox")
    server = serve("--kube-namespace=sandpit", env=env)
    sandbox = server.python("1")["sandbox_id"]
    server.kill()
    assert b"1 leftovers" in host.run("gc", "--kube-namespace=sandpit", env=env).stdout
    assert Cluster().pods(sandbox) == []


@pytest.mark.xdist_group("deploy")
def test_the_deployment_is_valid_and_its_flags_serve_and_drain(serve, host, scratch):
    kubectl("apply", "-f", DEPLOY / "kubernetes.yaml")
    kubectl("create", "namespace", "sandpit-server")
    manifest = ["-f", DEPLOY / "kubernetes-server.yaml", "-o", "json"]
    objects = json.loads(kubectl("apply", "--dry-run=server", "--validate=strict", *manifest))[
        "items"
    ]
    (pod,) = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment")
    eventually(
        lambda: "default" in kubectl("get", "serviceaccounts", "-n", "sandpit"), "it is ready"
    )

    (tokens := scratch / "tokens").write_text("team " + "t" * 20)
    local = ["--http=127.0.0.1:0", f"--token-file={tokens}", f"--state-dir={host.state}"]
    flags = [*pod["containers"][0]["args"][1:], *local, "--pool=0"]
    server = start(serve, *flags)
    caller = Caller(server, "t" * 20)
    assert caller.call("create_sandbox", name="one")["backend"] == "kubernetes"
    caller.output("echo text > file", sandbox_id="one")
    assert server.close() == 0
    assert Caller(start(serve, *flags), "t" * 20).output("cat file", sandbox_id="one") == "text\n"


def test_damaged_files_are_refused_and_left_as_they_are(server, host):
    sandbox = server.bash("echo text > file")["sandbox_id"]
    server.call("kill")
    stowed = host.state / "sandboxes" / sandbox / "stowed"
    whole = stowed.read_bytes()
    stowed.write_bytes(damaged := whole[:-1] + bytes([whole[-1] ^ 1]))
    assert "still in the state folder" in server.refusal(
        "unavailable", "create_sandbox", name=sandbox
    )
    assert stowed.read_bytes() == damaged
    stowed.write_bytes(whole)
    assert server.output("cat file", sandbox_id=sandbox) == "text\n"
