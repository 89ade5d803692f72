"""Python's memory image on each engine. languages/test_memory_image.py has the details."""

import pytest

pytestmark = [pytest.mark.core, pytest.mark.on("docker", "podman", "gvisor")]

SETUP = "import threading; x = 1; threading.Thread(target=threading.Event().wait).start()"
PROBE = "import threading; globals().get('x'), threading.active_count(), open('f').read()"
NO_KERNEL_SUPPORT = "kernel cannot restore a process"


@pytest.fixture
def prepared(server):
    server.call("create_sandbox", name="box")
    server.value(f"{SETUP}; open('f', 'w').write('kept');", sandbox_id="box")
    return server


def check(result, has_variables):
    assert result["result"] == ("(1, 2, 'kept')" if has_variables else "(None, 1, 'kept')"), (
        result.text
    )


def test_a_new_sandbox_gets_the_variables_or_the_reason(prepared, backend):
    saved = prepared.call("snapshot", name="s", sandbox_id="box")
    assert saved["variables"] == (backend.name != "gvisor"), saved
    created = prepared.call("create_sandbox", from_snapshot="s")
    assert created["variables"] == (backend.name != "gvisor"), created
    assert created["variables"] or NO_KERNEL_SUPPORT in created.text
    check(prepared.python(PROBE, sandbox_id=created["sandbox_id"]), created["variables"])


@pytest.mark.parametrize("end", ["close", "kill"])
def test_a_stop_keeps_the_variables_or_gives_the_reason(prepared, serve, backend, end):
    prepared.value("large = b'x' * (200 << 20)", sandbox_id="box")
    getattr(prepared, end)()
    result = serve().python(PROBE, sandbox_id="box")
    assert result["state"] == ("lost" if backend.name == "gvisor" else "kept"), result
    assert result["state"] == "kept" or end == "kill" or NO_KERNEL_SUPPORT in result.text
    check(result, result["state"] == "kept")
