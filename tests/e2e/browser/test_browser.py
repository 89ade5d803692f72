"""The browser_test tool."""

import base64
import shutil

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH

# One at a time: several browsers at once would starve the other tests.
pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.users("either")]

FORM = """<!doctype html><meta charset=utf-8><title>Form</title><h1>Sign up</h1>
<form onsubmit="event.preventDefault(); out.textContent = `${email.value}|${size.value}|${keys}|${day.value}`">
<label>Email <input id=email value=old onkeydown="keys += event.isTrusted"></label>
<label for=size>Size</label><select id=size><option>S<option value=l>Large</select>
<input id=day type=date aria-label=Day><button id=save disabled>Save</button></form><p id=out></p>
<input type=file id=file hidden onchange="this.files[0].text().then(text => out.textContent = text)">
<style>#tip{display:none} #help:hover #tip{display:inline}</style><p id=help>Help <b id=tip>a tip</b></p>
<button onclick="if (event.isTrusted && confirm('Sure?')) this.remove()">Delete</button>
<div id=host></div><div style=height:2000px></div><a href=next.html>Next page</a>
<iframe style="border:9px solid;padding:30px" srcdoc="<button onclick='this.textContent=`Done`'>In frame</button>"></iframe>
<script>keys = 0; setTimeout(() => save.disabled = false, 300);
host.attachShadow({mode: 'open'}).innerHTML = '<button class=deep onclick="this.textContent=`Deep done`">Deep</button>'</script>
"""


@pytest.fixture(autouse=True)
def needs_chromium():
    if not shutil.which("chromium", path=SYSTEM_PATH):
        pytest.skip("Chromium is not installed")


@pytest.fixture
def site(server):
    def test(page, *steps, **arguments):
        if page is not None:
            server.call("write_file", path="index.html", content=page)
        steps = [dict(zip(("action", "target", "value"), step)) for step in steps]
        return server.call("browser_test", **{"port": 8000, "steps": steps, **arguments})

    server.call("write_file", path="next.html", content="<title>Next</title><input>")
    server.bash("python3 -m http.server 8000 --bind 127.0.0.1", background=True, until="Serving")
    return test


def size_of(image):
    data = base64.b64decode(image["data"])
    assert data.startswith(b"\x89PNG") and image["mimeType"] == "image/png"
    return int.from_bytes(data[16:20], "big"), int.from_bytes(data[20:24], "big")


@pytest.mark.core
def test_every_action_and_target_form(server, site):
    server.call("write_file", path="up.txt", content="uploaded")
    result = site(
        FORM,
        ("fill", "label=Email", "a@é.x"),
        ("select", "label=Size", "Large"),
        ("fill", "label=Day", "2026-01-02"),
        ("click", 'role=button[name="Save"]'),
        ("expect_text", "#out", "a@é.x|l|5|2026-01-02"),
        ("press", "#email", "Control+a"),
        ("press", None, "z"),
        ("press", None, "enter"),
        ("wait_for", "#out", "z|l"),
        ("expect_hidden", "#tip"),
        ("hover", "text=Help"),
        ("expect_visible", "text=a tip"),
        ("upload", "#file", "up.txt"),
        ("expect_text", None, "uploaded"),
        ("click", "text=Delete"),
        ("expect_hidden", "text=Delete"),
        ("click", "button.deep"),
        ("click", "text=In frame"),
        ("expect_visible", "role=button[name=Done]"),
        ("expect_text", None, "Deep done"),
        ("eval", None, "await Promise.resolve({online: navigator.onLine})"),
        ("screenshot",),
        ("click", "role=link[name='Next page']"),
        ("fill", "input", 42),
        ("expect_url", None, "/next.html"),
        ("expect_js", None, "() => document.querySelector('input').value === '42'"),
        ("goto", None, "/"),
        viewport={"width": 800, "height": 600},
        timeout_s=HANG_TIMEOUT_S - 10,
    )
    assert result["passed"] is True, result.text
    assert result.text.startswith(
        "passed: 27 of 27 steps ok, 0 uncaught exceptions, 0 console errors, 0 failed requests"
    )
    assert result["steps"][20]["message"] == '{"online":true}'
    assert (result["title"], result["dialogs"]) == (
        "Form",
        [{"type": "confirm", "message": "Sure?"}],
    )
    for line in (
        'heading "Sign up"',
        ' textbox "Email" #email = "old"',
        'button "Deep"',
        ' button "In frame"',
    ):
        assert line in result["outline"].splitlines()
    assert [size_of(image) for image in result.images] == [(800, 600)] * 2


def test_failed_step_ends_the_test_with_a_hint(site):
    site(FORM)
    for step, hint in [
        (("click", "#sav"), 'Nearest: role=button[name="Save"]'),
        (("click", "text=Delte"), 'Nearest: role=button[name="Delete"]'),
        (("click", "#tip"), "not visible"),
        (("click", "a[["), "not a target"),
        (("expect_text", "h1", "Log in"), 'shows "Sign up"'),
        (("select", "#size", "M"), '"S", "Large"'),
        (("fill", "h1", "x"), "takes no text"),
        (("upload", "#file", "nope"), "no file nope"),
        (("press", None, "Entr"), "no key"),
        (("expect_js", None, "1 > 2"), "is false"),
        (("eval", None, "nope()"), "nope is not defined"),
        (("expect_url", None, "/other"), "localhost:8000"),
    ]:
        result = site(
            None, step, ("eval", None, "1"), timeout_s=0.3, screenshot=False, keep_session=True
        )
        (only,) = result["steps"]
        assert (result["passed"], only["ok"], result.images) == (False, False, [])
        assert hint in only["message"] and "Sign up" in result.text


def test_page_errors_are_reported_with_their_location(server, site):
    server.call(
        "write_file",
        path="app.js",
        content="console.error('bad', {n: 1});\nfetch('/gone');\nnull.x;",
    )
    result = site("<script src=app.js></script><script>Promise.reject(Error('late'))</script>Hi")
    assert result.text.startswith(
        "failed: 0 of 0 steps ok, 2 uncaught exceptions, 1 console error, 1 failed request\n"
    )
    assert result["console_errors"][:2] == [
        "bad {n: 1} at /app.js:1:9",
        "Uncaught TypeError: Cannot read properties of null (reading 'x') at /app.js:3:6",
    ]
    assert result["failed_requests"] == [
        {"url": "http://localhost:8000/gone", "method": "GET", "status": 404}
    ]
    flood = site("Hi<script>for (let i = 0; i < 3000; i++) console.error(i)</script>")
    assert flood["passed"] and "3000 console errors" in flood.text and len(flood.text) < 2000


def test_each_test_starts_clean_unless_it_keeps_the_session(server, site):
    look = ("eval", None, "[document.cookie, localStorage.a, window.b].join()")
    site("Hi", ("eval", None, "document.cookie = 'c=1'; localStorage.a = 2; window.b = 3"))
    assert site(None, look, keep_session=True)["steps"][0]["message"] == '"c=1,2,3"'
    assert (
        site(None, look, keep_session=True, url="/next.html")["steps"][0]["message"] == '"c=1,2,"'
    )
    assert site(None, look)["steps"][0]["message"] == '",,"'

    exposed = server.call("expose_port", port=8000)["url"]
    calls = [server.start("browser_test", url=url) for url in (f"{exposed}/next.html", "next.html")]
    assert [server.finish(call)["title"] for call in calls] == ["Next", "Next"]


def test_the_session_survives_a_restore_from_before_the_browser_started(server):
    server.call("write_file", path="index.html", content="<input id=a>")
    server.call("snapshot", action="save")
    fill = {"action": "fill", "target": "#a", "value": "x"}
    server.call("browser_test", url="index.html", steps=[fill])
    assert server.call("snapshot", action="restore")["stopped"] == []
    look = {"action": "eval", "value": "a.value"}
    assert (
        server.call("browser_test", keep_session=True, steps=[look])["steps"][0]["message"] == '"x"'
    )


def test_pages_that_misbehave(server, site):
    server.python("import socket; mute = socket.create_server(('127.0.0.1', 8001))")
    for page, steps, arguments, hint in [
        ("", [], {"port": 8002}, "Nothing listens"),
        ("", [], {"port": 8001, "timeout_s": 1}, "Timed out"),
        ("<script>for (;;);</script>", [], {"timeout_s": 1}, "endless loop"),
        ("<p onclick='for (;;);'>Go", [("click", "p")], {"timeout_s": 2}, "endless loop"),
        ("", [("goto", None, "chrome://crash"), ("wait_for", "p")], {}, "tab crashed"),
    ]:
        result = site(page, *steps, **arguments)
        assert result["passed"] is False and hint in result.text, result.text
        assert site("<p>Well", ("expect_text", "p", "Well"))["passed"] is True

    tall = site("<p style=height:50px>line</p>" * 1000)
    assert size_of(tall.images[0]) == (1280, 720) and len(tall.text) < 8000
    noise = (
        "<canvas id=c width=2000 height=2000></canvas><script>const x = c.getContext('2d'), d = x.createImageData(2000, 2000);"
        "d.data.forEach((_, i) => d.data[i] = Math.random() * 256); x.putImageData(d, 0, 0)</script>"
    )
    (image,) = site(noise, viewport={"width": 2000, "height": 1000}, timeout_s=50).images
    assert len(base64.b64decode(image["data"])) <= 600 * 1024

    server.cancel(server.start("browser_test", port=8001))
    server.bash(
        "for p in /proc/[0-9]*; do [[ $(<$p/comm) == chrom* ]] && kill -9 ${p#/proc/}; done; sleep 0.5"
    )
    assert site("Back")["outline"] == '"Back"'


@pytest.mark.needs("host")
def test_chromium_runs_in_the_sandbox_and_missing_one_is_reported(host, serve):
    (host.home / "canary.html").write_text("secret")
    server = serve(
        "--chromium", shutil.which("chromium", path=SYSTEM_PATH), env={"PATH": "/nowhere"}
    )
    assert (
        "ERR_FILE_NOT_FOUND"
        in server.call("browser_test", url=f"file://{host.home}/canary.html").text
    )
    missing = serve(env={"PATH": "/nowhere"}).refusal("unavailable", "browser_test", port=1)
    assert "apt-get install -y chromium" in missing


def test_steps_do_not_pass_on_the_wrong_element(site):
    page = """<input id=behind><button>Delete</button><details><summary>More</summary>Secret</details>
    <dialog id=d><button onclick="this.textContent='Gone'">Delete</button><p>Unsaved</p>
    <button id=dead style=pointer-events:none>Dead</button><input type=file onchange="this.value=''">
    <label><input id=a type=checkbox hidden>I accept <a href=#terms>the long terms and conditions</a></label>
    <x-b>Plain</x-b></dialog><script>d.showModal(); document.querySelector('x-b').attachShadow({mode: 'open'})
    .innerHTML = '<button onclick="window.hit = 1"><slot></slot></button>'</script>"""
    works = [
        ("click", "role=button[name=Delete]"),
        ("click", "label=I accept"),
        ("click", "text=Plain"),
    ]
    result = site(
        page, *works, ("expect_text", None, "Gone"), ("expect_js", None, "a.checked && hit")
    )
    assert result["passed"], result.text
    for step in [
        ("fill", "#behind", "x"),
        ("click", "#dead"),
        ("expect_text", None, "Secret"),
        ("expect_visible", "text=Saved"),
        ("upload", "[type=file]", "nope"),
    ]:
        assert not site(None, step, keep_session=True, timeout_s=0.3, screenshot=False)["passed"], (
            step
        )


def test_late_errors_popups_and_other_ports(server, site):
    assert not site("<p onclick='setTimeout(() => nope(), 30)'>Go", ("click", "p"))["passed"]
    popup = site("<p onclick='window.open().alert(1)'>Go", ("click", "p"), ("expect_visible", "p"))
    assert popup["passed"] and "Accepted alert: 1" in popup.text and "new tab" in popup.text, (
        popup.text
    )
    assert "Nothing listens" in site(None, keep_session=True, port=8002).text
    missing = server.call("browser_test", url="127.0.0.1:8000/nope")
    assert not missing["passed"] and "HTTP status 404" in missing.text


def test_report_is_masked_at_the_truncation_point(site):
    page = """<body><script>
    const token = 'ghp_' + 'Zq9'.repeat(12);
    document.title = token;
    for (let before = 0; before < 300; before += 19)
        document.body.innerHTML += `<p>${'.'.repeat(before)} ${token}</p>`;
    for (let before = 0; before < 2000; before += 480) console.error('.'.repeat(before), token);
    fetch('/' + token); alert(token); console.log('.'.repeat(380), token);
    </script>"""
    result = site(page, ("eval", None, "token"), screenshot=False)
    assert result["title"] == "[REDACTED:github_token]"
    assert result["redacted"]["github_token"] > 5
    assert "Zq9Zq9Zq9" not in result.text + str(dict(result))


@pytest.mark.core
def test_sign_in_popup_frame_and_downloads(server, site):
    for path, content in {
        "auth.html": "<button onclick=\"opener.postMessage('Ann', '*'); window.close()\">Allow</button>",
        "files.html": "<a href=data.bin download='a report.tar.gz'>Get</a><select onchange=nope()><option>a<option>b</select>",
    }.items():
        server.call("write_file", path=path, content=content)
    server.output("head -c 300K /dev/urandom >data.bin")
    result = site(
        """<button onclick="window.open('auth.html')">Sign in</button><p></p><iframe src=http://127.0.0.1:8000/files.html></iframe>
        <script>onmessage = (event) => console.log(document.querySelector('p').textContent = event.data)</script>""",
        ("click", "text=Sign in"),
        ("click", "text=Allow"),
        ("expect_text", "p", "Ann"),
        ("click", "text=Get"),
        ("click", "text=Get"),
        timeout_s=HANG_TIMEOUT_S - 10,
    )
    assert result["passed"] and result["console"] == ["Ann"], result.text
    names = ["a report-2.tar.gz", "a report.tar.gz"]
    assert sorted(result["downloads"], key=lambda each: each["path"]) == [
        {"path": f"/home/sandpit/Downloads/{name}", "name": "a report.tar.gz"} for name in names
    ]
    assert (
        server.output('for f in ~/Downloads/*; do cmp data.bin "$f" && echo same; done')
        == "same\n" * 2
    )

    thrown = site(None, ("select", "select", "b"), keep_session=True)
    assert (
        not thrown["passed"] and "nope is not defined" in thrown.text and thrown["downloads"] == []
    )


def test_full_page_screenshots_and_changing_the_device(site):
    tall = "<meta name=viewport content='width=device-width'><body style=margin:0><div style=height:%dpx>Top</div>"
    pointer = (
        "eval",
        None,
        "[innerWidth, matchMedia('(hover: hover)').matches, /Mobile/.test(navigator.userAgent)].join()",
    )
    for height, sizes in [(1500, [(1280, 1500)]), (3200, [(800, 2000)]), (8000, [(640, 2000)] * 2)]:
        result = site(tall % height, full_page=True)
        assert [size_of(image) for image in result.images] == sizes
        assert "too large" not in result.text
    assert "only its beginning" in site(tall % 50000, full_page=True).text

    phone = site(
        tall % 3000, ("screenshot",), pointer, device="mobile", full_page=True, screenshot=False
    )
    assert [size_of(image) for image in phone.images] == [(390, 1500)] * 2
    assert phone["steps"][1]["message"] == '"390,false,true"'
    for arguments, expected in [
        ({}, '"390,false,true"'),
        ({"device": "desktop"}, '"1280,true,false"'),
    ]:
        assert (
            site(None, pointer, keep_session=True, **arguments)["steps"][0]["message"] == expected
        )


def test_console_keeps_its_last_lines(site):
    result = site("Hi<script>for (let i = 1; i <= 3000; i++) console.log(i)</script>")
    assert result["console"] == [str(i) for i in range(2971, 3001)]
    assert "2970 earlier lines" in result.text
