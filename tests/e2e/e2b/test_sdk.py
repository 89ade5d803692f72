"""Runs the suites beside this file, which use E2B's official SDKs, each against a server of its own."""

import os
import subprocess
from pathlib import Path

import pytest
from backends import BACKENDS
from http_server import start

pytestmark = pytest.mark.users("ordinary")

KEY, OTHER_KEY = "e2b_" + "a" * 40, "e2b_" + "b" * 40
MAIN_SUITES = ["lifecycle", "commands", "files", "interpreter", "ports", "templates"]
ON_HOST = pytest.mark.needs("host")


@pytest.fixture
def run_suite(tools, host):
    def run(name, start_server, *flags, variables=None, **options):
        (host.home / "tokens").write_text(f"alice {KEY}\nbob {OTHER_KEY}\n")
        server = start(
            start_server,
            "--e2b-api",
            "--token-file=tokens",
            "--drain=0",
            "--log-format=text",
            *flags,
            **options,
        )
        url = server.url.removesuffix("/mcp")
        env = {
            "E2B_API_URL": url,
            "E2B_SANDBOX_URL": url,
            "E2B_API_KEY": KEY,
            "OTHER_KEY": OTHER_KEY,
        }
        if "host" in host.backend.traits:
            env["KEEPS_VARIABLES"] = "1"
        # The SDK leaves a 60 s timer behind after a request that was aborted.
        node = [tools / "bin/node", "--test-reporter=spec", "--test-force-exit"]
        done = subprocess.run(
            [*node, Path(__file__).with_name(f"{name}.mjs")],
            env={**env, **(variables or {})},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0 and "✔" in done.stdout, done.stdout + done.stderr

    return run


@ON_HOST
@pytest.mark.parametrize("name", [*MAIN_SUITES, "framework"])
def test_suite(run_suite, serve, name):
    run_suite(name, serve)


@pytest.mark.core
@pytest.mark.on("docker")
@pytest.mark.parametrize("name", MAIN_SUITES)
def test_suite_on_docker(run_suite, serve, name):
    run_suite(name, serve)


@pytest.mark.core
@pytest.mark.on("native")
@pytest.mark.needs("host", invert=True)
def test_image(run_suite, serve, host):
    store = host.home / "images"  # an image that another user owns is read-only
    subprocess.run(["cp", "-a", os.environ["TEST_IMAGE_DIR"], store], check=True)
    subprocess.run(["chown", "-hR", f"--reference={host.home}", store], check=True)
    host.backend = BACKENDS["native"]  # so that the default is not that image
    image = os.environ["TEST_IMAGE"]
    run_suite("image", serve, f"--image-dir={store}", variables={"IMAGE": image})


@ON_HOST
def test_network(run_suite, outside):
    web = outside.web({"/": b"reached"})
    hosts = [web.at("api.test"), web.at("other.test")]
    flags = [f"--allow-host={each}" for each in hosts]
    run_suite(
        "network",
        outside.start_server,
        *flags,
        variables={"ALLOWED": " ".join(hosts)},
        env=outside.env,
    )
