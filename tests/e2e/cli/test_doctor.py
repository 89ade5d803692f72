"""doctor's checks of a native sandbox. The unit tests show each check failing."""

import json

import pytest


@pytest.mark.needs("host")
def test_doctor_has_a_line_for_each_layer(host):
    done = host.run("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert {"network", "user ids", "cgroups", "landlock", "host sockets"} <= checks.keys()
    seen = [checks[name] for name in ("namespaces", "root", "inheritance", "seccomp")]
    assert {check["status"] for check in seen} == {"ok"}, seen
    assert checks["namespaces"]["detail"] == "its own user, mnt, pid, net, ipc, uts, cgroup"
    assert int(checks["seccomp"]["detail"].split()[0]) >= 2  # the allow-list and its conditions
