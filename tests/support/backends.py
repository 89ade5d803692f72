"""The backends that the suite can be run on, and what each can do."""

import os
from dataclasses import dataclass, field

# The environment variables that scripts/with-engine sets and a server needs.
ENGINE_VARIABLES = ("DOCKER_HOST", "CONTAINER_HOST", "KUBECONFIG")
PROVIDER_PREFIXES = ("E2B_", "MODAL_", "VERCEL_", "SANDPIT_VERCEL_", "NODE_PATH")
MONITORS = ("firecracker", "qemu")
PROVIDERS = ("e2b", "modal", "vercel")

# What a test can ask for with `needs`. docs/backends.md has the same table for users.
TRAITS = {
    "host": "runs the host's programs, from folders and in processes that the test can see",
    "mounts": "mounts host folders",
    "addresses": "carries connections to an address by programs that ignore the proxy",
    "linux": "runs on the host's kernel, where the test can see its processes",
    "durable": "loses no file when its server is killed",
    "speed": "moves hundreds of MB, or makes thousands of round trips, in a few seconds",
}


def mock_variables(key):
    """The variables that point a server at the mocks. Real keys in the environment are left out."""
    names = ("E2B_API_URL", "E2B_SANDBOX_URL", "SANDPIT_VERCEL_URL", "MODAL_SERVER_URL")
    assert "TEST_PROVIDERS" in os.environ, "run this under: scripts/with-engine providers"
    return {
        **{name: os.environ[name] for name in (*names, "NODE_PATH")},
        **dict.fromkeys(("E2B_API_KEY", "VERCEL_TOKEN", "MODAL_TOKEN_SECRET"), key),
        "MODAL_TOKEN_ID": "ak-mock",
        "VERCEL_TEAM_ID": "team_mock",
        "VERCEL_PROJECT_ID": "prj_mock",
    }


@dataclass(frozen=True)
class Backend:
    name: str
    isolation: str
    traits: set[str]
    own_flags: tuple[str, ...] = field(default=())
    account: str = ""  # at a provider: "calm" or "rough" at its mock, or "real"
    is_fake: bool = False

    @property
    def is_mock(self):
        return self.is_fake or self.account in ("calm", "rough")

    @property
    def flags(self):
        if "host" in self.traits:
            return []
        image = os.environ.get("TEST_IMAGE") if self.account == "real" else os.environ["TEST_IMAGE"]
        flags = ["--backend", self.name, *(["--image", image] if image else []), *self.own_flags]
        return flags + self.visitor_flags

    @property
    def visitor_flags(self):
        """Those that a command needs to start one of its stopped sandboxes."""
        if "host" in self.traits or self.name not in ("native", *MONITORS):
            return []
        flags = ["--image-dir", os.environ["TEST_IMAGE_DIR"]]
        return flags + (os.environ["TEST_VM_FLAGS"].split() if self.name in MONITORS else [])

    def environment(self, path):
        if "host" in self.traits:
            return {}
        if self.account == "real":
            found = {k: v for k, v in os.environ.items() if k.startswith(PROVIDER_PREFIXES)}
            return {**found, "PATH": os.environ["PATH"]}
        if self.name == "firecracker":
            folder = os.environ["TEST_FAKE_DIR" if self.is_fake else "PATH"]
            return {"PATH": f"{folder}:{path}:/usr/sbin"}
        if self.account:
            return mock_variables(f"{self.account}-suite")
        found = {name: os.environ[name] for name in ENGINE_VARIABLES if name in os.environ}
        if kubectl := os.environ.get("TEST_KUBECTL_DIR"):
            found["PATH"] = f"{kubectl}:{path}"
        return found


CONTAINER = {"mounts", "addresses", "linux", "durable", "speed"}
BACKENDS = {
    "native": Backend("native", "namespaces", set(TRAITS)),
    "native-image": Backend("native", "namespaces", CONTAINER),
    "qemu": Backend("qemu", "vm", {"addresses", "durable"}, ("--no-kvm",)),
    "qemu-kvm": Backend("qemu", "vm", {"addresses", "durable", "speed"}),
    "firecracker": Backend("firecracker", "vm", CONTAINER - {"mounts"}, is_fake=True),
    "firecracker-real": Backend("firecracker", "vm", {"addresses", "durable", "speed"}),
    "docker": Backend("docker", "container", CONTAINER),
    "podman": Backend("podman", "container", CONTAINER),
    "gvisor": Backend("gvisor", "user_kernel", {"mounts", "durable", "speed"}),
    "kubernetes": Backend("kubernetes", "container", {"addresses", "linux", "speed"}),
    "kubernetes-gvisor": Backend(
        "kubernetes", "user_kernel", {"speed"}, ("--kube-runtime-class", "gvisor")
    ),
}
for provider in PROVIDERS:
    isolation = "user_kernel" if provider == "modal" else "vm"
    BACKENDS |= {
        provider: Backend(provider, isolation, {"addresses", "linux", "speed"}, account="calm"),
        f"{provider}-rough": Backend(provider, isolation, {"addresses", "linux"}, account="rough"),
        f"{provider}-real": Backend(provider, isolation, set(), account="real"),
    }
