"""browser_test gives each page in pages.py the right verdict, which is Playwright's too."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH
from pages import CASES

pytestmark = [pytest.mark.slow, pytest.mark.users("either")]

HERE = Path(__file__).parent
GROUP_SIZE = 20
GROUPS = [CASES[start : start + GROUP_SIZE] for start in range(0, len(CASES), GROUP_SIZE)]
by_group = pytest.mark.parametrize("cases", GROUPS, ids=lambda cases: f"from_{cases[0].name}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("chromium", path=SYSTEM_PATH):
        pytest.skip("Chromium is not installed")
    root = tmp_path_factory.mktemp("site")
    for case in CASES:
        (root / case.name).mkdir()
        for name, text in {"index.html": case.page, **case.files}.items():
            doctype = "<!doctype html>" if name.endswith(".html") else ""
            (root / case.name / name).write_text(doctype + text)
    (root / "up.txt").write_text("uploaded")
    shutil.copy(HERE / "site_server.py", root)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout -"
    (root / "server.pem").write_bytes(
        subprocess.run(request.split(), check=True, capture_output=True).stdout
    )
    return root


def url_of(case, ports):
    _, plain, secure = ports.split()
    origin = f"https://localhost:{secure}" if case.is_secure else f"http://localhost:{plain}"
    return f"{origin}/{case.name}/{case.query}"


@pytest.mark.xdist_group("browser")
@by_group
def test_verdicts(server, site, cases):
    for path in [
        *site.glob("*.*"),
        *(path for case in cases for path in (site / case.name).iterdir()),
    ]:
        server.call("write_file", path=str(path.relative_to(site)), content=path.read_text())
    ports = server.bash("python3 site_server.py .", background=True, until=r"Ports.*\n")["stdout"]
    wrong = []
    for case in cases:
        # A step that fails takes its whole timeout, so only the tests that pass get a long one.
        timeout = {"timeout_s": HANG_TIMEOUT_S - 10} if case.passes else {}
        result = server.call(
            "browser_test",
            url=url_of(case, ports),
            steps=case.steps,
            device=case.device,
            screenshot=False,
            **timeout,
        )
        if result["passed"] != case.passes or case.says not in result.text:
            wrong.append(f"{case.name}: {result.text}")
    assert not wrong, "\n\n".join(wrong)


@pytest.mark.xdist_group("playwright")
@by_group
def test_playwright_agrees(site, tools, cases):
    cases = [case for case in cases if not case.unlike_playwright]
    serving = [sys.executable, site / "site_server.py", site]
    driving = [
        tools / "bin/node",
        HERE / "playwright_steps.mjs",
        shutil.which("chromium", path=SYSTEM_PATH),
    ]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as web:
        try:
            ports = web.stdout.readline()
            tests = [
                {
                    "url": url_of(case, ports),
                    "steps": case.steps,
                    "device": case.device,
                    "is_exact": case.is_exact,
                    "files": str(site),
                    "timeout_ms": 20000 if case.passes else 2000,
                    "settle_ms": 100 if case.passes else 3000,  # for an exception to arrive
                }
                for case in cases
            ]
            lines = "".join(json.dumps(test) + "\n" for test in tests)
            output = subprocess.check_output(driving, input=lines, text=True)
        finally:
            web.kill()
    verdicts = dict(zip((case.name for case in cases), output.splitlines()))
    wrong = [case.name for case in cases if (verdicts[case.name] == "passed") != case.passes]
    assert not wrong, [f"{name}: {verdicts[name]}" for name in wrong]
