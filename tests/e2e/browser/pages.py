"""Small pages, each with steps and the right verdict. site_server.py says what a page may ask for."""

from dataclasses import dataclass, field


@dataclass
class Case:
    name: str
    page: str
    script: str  # a step on each line: action | target | value
    passes: bool
    says: str = ""  # in the result's text
    files: dict = field(default_factory=dict)  # beside the page
    device: str = "desktop"
    is_secure: bool = False
    is_exact: bool = True  # how Playwright is to match text
    query: str = ""
    unlike_playwright: str = ""  # why its verdict is the other one, and so is not compared

    @property
    def steps(self):
        rows = (line.strip().split("|") for line in self.script.splitlines() if line.strip())
        parts = (zip(("action", "target", "value"), map(str.strip, row)) for row in rows)
        return [{key: text.replace("\\n", "\n") for key, text in row if text} for row in parts]


CASES = []


def passes(name, page, script, says="", **more):
    CASES.append(Case(name, page, script, True, says, **more))


def fails(name, page, script, says, **more):
    CASES.append(Case(name, page, script, False, says, **more))


def framed(page, query=""):
    """The arguments for a page that is in a frame of another origin."""
    return {
        "page": f"<h1>Shop</h1><iframe src='OTHER/in.html{query}' width=500 height=300></iframe>",
        "files": {"in.html": page},
    }


def later(ms, code):
    return f"<script>setTimeout(() => {{ {code} }}, {ms})</script>"


THROWN = "1 uncaught exception"
OUT = "<p id=out></p>"
DONE = "out.textContent = 'Done'"
ISOLATED = "?header=Document-Isolation-Policy:isolate-and-credentialless"  # gets its own process

# Exceptions

fails(
    "select_handler_throws",
    "<select onchange=nope()><option>a<option>b</select>",
    "select | select | b",
    THROWN,
)
fails(
    "date_handler_throws", "<input type=date oninput=nope()>", "fill | input | 2026-01-02", THROWN
)
fails("range_handler_throws", "<input type=range onchange=nope()>", "fill | input | 7", THROWN)
fails(
    "colour_handler_throws", "<input type=color onchange=nope()>", "fill | input | #ff0000", THROWN
)
fails("focus_handler_throws", "<input onfocus=nope()>", "fill | input | a", THROWN)
fails(
    "blur_handler_throws",
    "<input id=a onblur=nope()><input id=b>",
    "fill | #a | a\npress | #b | x",
    THROWN,
)
fails(
    "select_handler_rejects",
    "<select onchange='(async () => nope())()'><option>a<option>b</select>",
    "select | select | b\nexpect_visible | select",
    THROWN,
)
fails(
    "upload_handler_throws", "<input type=file onchange=nope()>", "upload | input | up.txt", THROWN
)
fails(
    "scroll_handler_throws",
    "<p style=height:3000px>Top<script>addEventListener('scroll', () => nope(), {once: true})</script>",
    "scroll | | 500",
    THROWN,
)
fails(
    "handler_throws_under_expect_js",
    "<button onclick=nope()>Go</button>",
    "expect_js | | !document.querySelector('button').click()",
    THROWN,
)
fails(
    "frame_throws",
    **framed("<button onclick=nope()>Pay</button>"),
    script="click | text=Pay",
    says=THROWN,
)
fails(
    "isolated_frame_throws_at_once",
    **framed("Hi<script>nope()</script>", ISOLATED),
    script="expect_text | | Hi",
    says=THROWN,
)
fails(
    "popup_throws_at_once",
    "<a href=b.html target=_blank>Go</a>",
    "click | a\nexpect_text | | Hi",
    THROWN,
    files={"b.html": "Hi<script>nope()</script>"},
)
fails(
    "worker_throws",
    f"{OUT}<script>new Worker('w.js').onerror = () => {{ {DONE} }}</script>",
    "expect_text | | Done\neval | | 1",
    THROWN,
    files={"w.js": "nope()"},
)
passes(
    "caught_error",
    "<select onchange='try { nope() } catch (e) { console.error(e) }'><option>a<option>b</select>",
    "select | select | b",
    "1 console error",
)
passes(
    "page_replaces_builtins",
    f'<button onclick="{DONE}">Go</button>{OUT}<script>Map = Set = Promise = setTimeout = getComputedStyle = undefined</script>',
    "click | text=Go\nexpect_text | #out | Done",
    unlike_playwright="Its evaluate relies on the page's built-in objects.",
)
passes(
    "fields_hide_form_properties",
    "<form><input name=id><input name=labels><input name=title><label>Name <input></label></form>",
    "fill | label=Name | a",
    "form\n",
)
ENDS_AT_ONCE = "Its test ends with the last step."
fails(
    "slow_response_throws",
    "<button onclick=\"fetch('?delay=1500').then(r => r.json())\">Pay</button>",
    "click | button\nexpect_visible | button",
    "SyntaxError",
    unlike_playwright=ENDS_AT_ONCE,
)
fails(
    "timer_throws",
    "<button onclick='setTimeout(() => nope(), 900)'>Pay</button>",
    "click | button\nexpect_visible | button",
    THROWN,
    unlike_playwright=ENDS_AT_ONCE,
)
passes(
    "response_never_comes",
    "Hi<script>fetch('?delay=50000')</script>",
    "",
    "No answer yet: http://localhost",
)
fails(
    "crashed_route",
    "<h2>Unexpected Application Error!</h2><h3>u is undefined</h3>",
    "",
    "crashed: u is undefined",
    unlike_playwright="It knows no error pages.",
)

# Frames

PAY = f'<label>Card <input></label><select><option>a<option>b</select><label><input type=checkbox>Save</label><button onclick="{DONE}">Pay</button>{OUT}'
PAY_STEPS = """fill | label=Card | 4242
    select | select | b
    check | label=Save
    click | role=button[name=Pay]
    expect_text | | Done
    expect_text | label=Card | 4242"""
passes("form_in_frame", **framed(PAY), script=PAY_STEPS, says=' textbox "Card" = "4242"')
passes("form_in_isolated_frame", **framed(PAY, ISOLATED), script=PAY_STEPS, says=' button "Pay"')
fails("visible_in_frame", **framed(PAY), script="expect_hidden | text=Pay", says="still visible")
fails(
    "visible_in_isolated_frame",
    **framed(PAY, ISOLATED),
    script="expect_hidden | text=Pay",
    says="still visible",
)
fails(
    "visible_in_sandboxed_frame",
    "<iframe sandbox srcdoc='<button>Pay</button>'></iframe>",
    "expect_hidden | button",
    "still visible",
)
fails(
    "visible_in_data_frame",
    "<iframe src='data:text/html,<button>Pay</button>'></iframe>",
    "expect_hidden | button",
    "still visible",
)
fails(
    "visible_in_frame_in_shadow_root",
    "<div><template shadowrootmode=open><iframe src=OTHER/in.html></iframe></template></div>",
    "expect_hidden | text=Pay",
    "still visible",
    files={"in.html": PAY},
)
fails(
    "visible_in_slow_frame",
    "<button onclick=\"document.body.append(Object.assign(document.createElement('iframe'), {src: 'OTHER/in.html?delay=700'}))\">Open</button>",
    "click | text=Open\nexpect_hidden | text=Pay",
    "still visible",
    files={"in.html": PAY},
    unlike_playwright="It does not wait for a frame that is loading.",
)
passes(
    "hidden_in_frame",
    **framed("<p>Pay later<button hidden>Now</button>"),
    script="expect_hidden | button",
)
passes(
    "in_hidden_frame",
    "Hi<iframe hidden src=OTHER/in.html></iframe>",
    "expect_hidden | text=Pay",
    files={"in.html": PAY},
)
passes(
    "link_in_sandboxed_frame",
    "<iframe sandbox src=in.html></iframe>",
    "click | text=Next\nexpect_text | | Second",
    files={"in.html": "<a href=b.html>Next</a>", "b.html": "Second"},
)
passes(
    "page_without_scripts",
    "<a href=b.html>Next</a><input>",
    "fill | input | a\nclick | a\nexpect_text | | Second",
    files={"b.html": "Second"},
    query="?header=Content-Security-Policy:sandbox",
)
passes(
    "strict_content_policy",
    "<input><iframe src=OTHER/in.html></iframe>",
    "fill | input | a\nexpect_text | | Inner\nexpect_js | | 1",
    files={"in.html": "Inner"},
    query="?header=Content-Security-Policy:script-src%20'none'",
)
passes(
    "nested_frames",
    "<div style=height:900px>Top</div><iframe src=OTHER/mid.html style='border:20px solid;padding:15px'></iframe>",
    "click | text=Pay\nexpect_text | #out | Done",
    files={
        "mid.html": "<div style=height:400px></div><iframe src=in.html></iframe>",
        "in.html": "<div style=height:300px></div>" + PAY,
    },
    unlike_playwright="Its click times out in these frames.",
)
passes(
    "scaled_frame",
    "<iframe src=OTHER/in.html width=900 height=400 style='transform:scale(.5)'></iframe>",
    "click | text=Pay\nexpect_text | #out | Done",
    files={"in.html": PAY},
    unlike_playwright="Its click times out in a scaled frame.",
)
passes(
    "frameset",
    "<frameset cols=50%,50%><frame src=a.html><frame src=OTHER/in.html></frameset>",
    "click | text=Pay\nexpect_text | | Done",
    '"Menu"',
    files={"a.html": "Menu", "in.html": PAY},
)
passes(
    "written_frame",
    "<iframe id=f></iframe><script>f.contentDocument.write('<button onclick=this.innerText=`Done`>Go</button>'); f.contentDocument.close()</script>",
    "click | text=Go\nexpect_text | | Done",
)
passes(
    "frame_removes_itself",
    "<iframe src=OTHER/in.html></iframe><script>onmessage = () => document.body.innerHTML = 'Paid'</script>",
    "click | text=Pay\nexpect_text | | Paid\nexpect_hidden | button",
    files={"in.html": "<button onclick=\"parent.postMessage(1, '*')\">Pay</button>"},
)
fails(
    "covered_frame",
    "<iframe src=OTHER/in.html></iframe><div id=veil style=position:fixed;inset:0>Wait</div>",
    "click | text=Pay",
    "would hit #veil",
    files={"in.html": PAY},
)

# Matching


def route(change):
    return f"""<div id=app><a href=#new onclick="{change}">Discussions</a><ul><li>Create discussions</li></ul></div>{OUT}
    <script>show = () => {{ app.innerHTML = '<button>Create Discussion</button>'; app.firstChild.onclick = () => {DONE} }}</script>"""


ROUTE_STEPS = "click | role=link\nclick | text=Create Discussion\nexpect_text | #out | Done"
passes("route_after_timer", route("setTimeout(show, 600)"), ROUTE_STEPS)
passes(
    "route_after_slow_module",
    route("import('./lazy.js?delay=3300').then(show)"),
    ROUTE_STEPS,
    files={"lazy.js": ""},
)
passes("route_after_fetch", route("fetch('?delay=1200').then(show)"), ROUTE_STEPS)
fails(
    "old_page_has_loose_match",
    route("import('./lazy.js?delay=600').then(() => app.innerHTML = 'Oops')"),
    "click | role=link\nexpect_visible | text=Create Discussion",
    "Nothing matches",
    files={"lazy.js": ""},
)
passes(
    "inexact_match_is_named",
    "<button>Sign in now</button>",
    "click | text=sign in",
    'Inexact match: <button> "Sign in now".',
    is_exact=False,
)
passes(
    "exact_match_in_frame_wins",
    "<button>Pay later</button><iframe src=OTHER/in.html></iframe>",
    "click | text=Pay\nexpect_text | #out | Done",
    files={"in.html": PAY},
)
passes(
    "several_matches_are_counted",
    "<button>Add</button><button>Add</button>",
    "click | text=Add",
    "first of 2 matches",
)
passes(
    "option_arrives_later",
    "<select id=s><option>Extra Large</select>" + later(400, "s.add(new Option('Large'))"),
    "select | select | Large\nexpect_js | | s.value == 'Large'",
)
fails(
    "disabled_option",
    "<select><option>a<optgroup disabled><option>b</optgroup></select>",
    "select | select | b",
    "is disabled",
)
fails(
    "path_only_in_query",
    "<a href=login.html?next=/dashboard>Go</a>",
    "click | a\nexpect_url | | /dashboard",
    "Expected the URL",
    files={"login.html": "Sign in"},
    unlike_playwright="A substring of the whole URL matches.",
)
fails(
    "visible_in_inline_overflow",
    "<span style=overflow:hidden><b>Error</b></span>",
    "expect_hidden | text=Error",
    "still visible",
)
fails(
    "visible_in_hidden_parent",
    "<div style=visibility:hidden><b style=visibility:visible>Error</b></div>",
    "expect_hidden | text=Error",
    "still visible",
)
fails(
    "visible_outside_closed_parent",
    "<div style=height:0;overflow:hidden><div style=position:fixed><b>Error</b></div></div>",
    "expect_hidden | text=Error",
    "still visible",
)
fails(
    "text_in_closed_accordion",
    "Hi<div style=height:0;overflow:hidden><p>Answer</p></div>",
    "expect_text | | Answer",
    "Expected",
    unlike_playwright="It counts text that an ancestor cuts off as visible.",
)
fails(
    "dialog_wrapper_has_no_size",
    "<div role=dialog><p style=position:fixed>Sure?</p></div>",
    "expect_hidden | role=dialog",
    "still visible",
    unlike_playwright="It counts an element of no size as hidden.",
)
SEES_ALL = "It counts what is transparent or off the screen as visible."
TOAST = "Hi<p style=opacity:0>Saved</p>"
DRAWER = "Hi<nav style='position:fixed;right:0;transform:translateX(100%)'><b>Menu</b></nav>"
fails("transparent_text", TOAST, "expect_text | | Saved", "Expected", unlike_playwright=SEES_ALL)
fails(
    "closed_drawer",
    DRAWER,
    "expect_visible | text=Menu",
    "off the screen",
    unlike_playwright=SEES_ALL,
)
passes(
    "concealed_is_hidden",
    TOAST + DRAWER,
    "expect_hidden | p\nexpect_hidden | text=Menu",
    unlike_playwright=SEES_ALL,
)
passes(
    "revealed_by_scrolling",
    "<div style=height:2000px>Hi</div><p style=opacity:0>Prices</p>",
    "expect_text | | Prices",
)
passes(
    "button_shown_on_hover",
    f'<style>button:not(:hover) {{opacity: 0}}</style><button onclick="{DONE}">Edit</button>{OUT}',
    "click | text=Edit\nexpect_text | | Done",
)
fails(
    "text_inside_a_word",
    "unpaid",
    "expect_text | | paid",
    'in "unpaid"',
    unlike_playwright="Any substring matches.",
)
fails(
    "number_inside_a_number",
    "Items: 10",
    "expect_text | | Items: 1",
    "only part",
    unlike_playwright="Any substring matches.",
)
passes(
    "text_of_adjacent_elements",
    "<b>Home</b><b>About</b><b>3</b><b>已支付</b>",
    "expect_text | | About\nexpect_text | | 3\nexpect_text | | 支付",
)
fails(
    "error_after_response",
    f"<button onclick=\"fetch('?delay=400').then(() => out.textContent = 'Error')\">Send</button>{OUT}",
    "click | button\nexpect_hidden | text=Error",
    "still visible",
    unlike_playwright="It does not wait for the response.",
)

# Blank pages and error pages

fails("blank_page", "<div id=root></div>", "", "The page is blank")
fails(
    "blank_page_with_background",
    "<div id=root></div><style>#root {min-height: 100vh; background: #eee}</style>",
    "",
    "The page is blank",
)
fails(
    "missing_bundle",
    "<div id=root></div><script type=module src=gone.js></script>",
    "expect_hidden | .error",
    "The page is blank",
)
fails(
    "blank_frame_only",
    "<iframe src=OTHER/in.html></iframe>",
    "",
    "The page is blank",
    files={"in.html": "<div></div>"},
)
fails(
    "route_renders_nothing",
    "<a href=#x onclick=this.remove()>Go</a>",
    "click | a\nexpect_url | | #x",
    "The page is blank",
)
passes(
    "late_render",
    "<div id=root></div>" + later(1500, "root.innerHTML = '<h1>Home</h1>'"),
    "",
    'heading "Home"',
)
fails(
    "late_render_shows_error",
    "<div id=root></div>" + later(700, "root.innerHTML = '<p class=error>No</p>'"),
    "expect_hidden | .error",
    "still visible",
    unlike_playwright="It does not wait for the page to show anything.",
)
passes(
    "key_for_late_render",
    "<div id=root></div>"
    + later(400, "root.innerHTML = 'Ready'; onkeydown = () => root.innerHTML = 'Done'"),
    "wait_for | | Ready\npress | | k\nexpect_text | | Done",
)
passes("only_a_canvas", "<canvas></canvas>", "", "canvas")
passes("only_a_shape", "<div style='width:50px;height:50px;background:red'></div>", "", "graphics")
passes("only_scripts_are_tested", "<script>answer = 42</script>", "expect_js | | answer == 42")
fails("bare_text_is_not_empty", "Hello there", "click | text=Bye", "Nearest: text=Hello there")
fails(
    "text_beside_elements_is_not_empty",
    "<p>Hello<br>there</p>",
    "click | #go",
    "Nearest: text=Hello there",
)
passes(
    "body_without_a_box", "<body style=display:contents>Hello", "expect_text | | Hello", '"Hello"'
)
passes(
    "text_in_shadow_root",
    "<div><template shadowrootmode=open><b>Hello</b></template></div>",
    "",
    '"Hello"',
)
fails(
    "link_to_dead_server",
    "<a href=http://localhost:2/>Go</a>",
    "click | a",
    "did not load",
    unlike_playwright="A click passes whatever it loads.",
)
fails(
    "form_gets_server_error",
    "<form method=post action=b.html?status=500><button>Send</button></form>",
    "click | button\nexpect_hidden | form",
    "HTTP status 500",
    files={"b.html": "Oops"},
    unlike_playwright="A click passes whatever it loads.",
)
passes(
    "error_page_is_checked",
    "<a href=b.html?status=500>Go</a>",
    "click | a\nexpect_text | | Oops",
    "HTTP status 500",
    files={"b.html": "Oops"},
)

# Downloads

CSV = {"data.csv": "a,b\n"}
SAVED = "Downloaded /home/sandpit/Downloads/"
passes(
    "download_link",
    "<a href=data.csv download=link.csv>Get</a>",
    "click | a",
    SAVED + "link.csv",
    files=CSV,
)
passes(
    "slow_download_link",
    "<a href=data.csv?delay=1800 download=slow.csv>Get</a>",
    "click | a\nexpect_visible | a",
    SAVED + "slow.csv",
    files=CSV,
)
passes(
    "attachment",
    "<a href='data.csv?delay=300&header=Content-Disposition:attachment;filename=att.csv'>Get</a>",
    "click | a\nexpect_visible | a",
    SAVED + "att.csv",
    files=CSV,
)
passes(
    "attachment_in_new_tab",
    "<a target=_blank href='data.csv?header=Content-Disposition:attachment;filename=tab.csv'>Get</a>",
    "click | a\nexpect_visible | text=Get",
    SAVED + "tab.csv",
    files=CSV,
)
BLOB = "<button onclick=\"Object.assign(document.createElement('a'), {href: window.URL.createObjectURL(new Blob(['x'])), download: '%s'}).click()\">Get</button>"
passes(
    "generated_download",
    BLOB % "blob.txt",
    "click | button\nexpect_visible | button",
    SAVED + "blob.txt",
)
passes(
    "download_in_frame",
    **framed(BLOB % "frame.txt"),
    script="click | button",
    says=SAVED + "frame.txt",
)
fails("download_is_missing", "<a href=gone.csv download>Get</a>", "click | a", "download of gone")
fails(
    "download_breaks_off",
    "<a href=data.csv?cut=999 download>Get</a>",
    "click | a",
    "download of data.csv failed",
    files=CSV,
)
passes(
    "download_is_prevented",
    "<a href=data.csv download onclick='return false'>Get</a>",
    "click | a",
    files=CSV,
)
passes(
    "download_after_response",
    (BLOB % "late.txt")
    .replace('"Object', '"fetch(`?delay=1500`).then(() => Object')
    .replace('click()"', 'click())"'),
    "click | button",
    SAVED + "late.txt",
)

# Tabs


def sign_in(opener):
    return {
        "page": f"<button onclick=\"{opener}\">Sign in</button>{OUT}<script>onmessage = (e) => out.textContent = 'Hello ' + e.data</script>",
        "files": {
            "auth.html": "<title>Auth</title><label>User <input id=u></label><button onclick=\"opener.postMessage(u.value, '*'); window.close()\">Sign in</button>"
        },
        "script": "click | text=Sign in\nfill | label=User | ann\nclick | text=Sign in\nexpect_text | #out | Hello ann",
        "says": 'Now in the tab "Auth"',
    }


passes("sign_in_popup", **sign_in("window.open('OTHER/auth.html', 'auth', 'width=400,height=500')"))
passes("slow_sign_in_popup", **sign_in("window.open('OTHER/auth.html?delay=800')"))
passes(
    "popup_after_fetch", **sign_in("fetch('?delay=300').then(() => window.open('OTHER/auth.html'))")
)
passes(
    "popup_that_starts_empty",
    **sign_in("const w = window.open(); setTimeout(() => w.location = 'OTHER/auth.html', 500)"),
)
TWO_TABS = {
    "page": "<title>First</title><a href=b.html target=_blank>Terms</a>",
    "files": {"b.html": "<title>Second</title><h1>Rules</h1>"},
}
passes(
    "new_tab_and_back",
    **TWO_TABS,
    script="click | a\nexpect_text | h1 | Rules\nexpect_url | | b.html\nswitch_tab | | First\nexpect_visible | text=Terms\nswitch_tab | | b.html\nexpect_js | | document.title == 'Second'",
    says='Page "Second"',
)
fails(
    "opener_is_not_searched",
    **TWO_TABS,
    script="click | a\nwait_for | h1\nexpect_visible | text=Terms",
    says="Nothing matches",
)
fails("no_such_tab", **TWO_TABS, script="switch_tab | | Third", says='The tabs: "First"')
passes(
    "popup_closes_itself",
    f"<button onclick=\"window.open('b.html')\">Go</button>{OUT}",
    "click | button\nexpect_text | #out | Done",
    files={"b.html": "Wait" + later(300, f"opener.{DONE}; window.close()")},
)
passes(
    "dialog_in_popup",
    "<a href=b.html target=_blank>Go</a>",
    "click | a\nexpect_text | | true",
    "Accepted confirm: Sure?",
    files={"b.html": "<script>document.write(confirm('Sure?'))</script>"},
)

# Actions

passes(
    "double_click",
    f'<p ondblclick="{DONE}">Edit</p>{OUT}',
    "double_click | text=Edit\nexpect_text | #out | Done",
)
fails(
    "two_clicks_are_no_double_click",
    f'<p ondblclick="{DONE}">Edit</p>{OUT}',
    "click | text=Edit\nclick | text=Edit\nexpect_text | | Done",
    "Expected",
)
passes(
    "right_click",
    f'<p oncontextmenu="{DONE}; return false">Row</p>{OUT}',
    "right_click | text=Row\nexpect_text | #out | Done",
)
passes(
    "right_click_without_handler",
    f'<p>Row</p><button onclick="{DONE}">Go</button>{OUT}',
    "right_click | text=Row\nclick | button\nexpect_text | #out | Done",
)
passes(
    "check_twice",
    "<label><input id=c type=checkbox>Agree</label>",
    "check | label=Agree\ncheck | #c\nexpect_js | | c.checked\nuncheck | #c\nuncheck | #c\nexpect_js | | !c.checked",
)
passes(
    "check_switch",
    '<button role=switch aria-checked=false onclick="this.ariaChecked = true">Dark</button>',
    "check | role=switch",
    "[checked]",
)
fails(
    "check_is_undone",
    "<input type=checkbox onclick='return false'>",
    "check | input",
    "did not check",
)
fails("check_a_paragraph", "<p>Hi</p>", "check | p", "not a checkbox")
fails("uncheck_radio", "<input type=radio checked>", "uncheck | input", "cannot be unchecked")
BOARD = f"""<p draggable=true ondragstart="event.dataTransfer.setData('text', 'Done')">Card</p><div style=height:%dpx></div>
    <div id=bin ondragover='return false' ondrop="out.textContent = event.dataTransfer.getData('text'); return false">Bin</div>{OUT}"""
passes("drag_and_drop", BOARD % 100, "drag | text=Card | text=Bin\nexpect_text | #out | Done")
passes(
    "drag_below_the_fold",
    BOARD % 2000,
    "drag | text=Card | #bin\nexpect_text | #out | Done",
    unlike_playwright="It scrolls before the drag has begun.",
)
SLIDER = f"""<p id=card style=touch-action:none>Card</p><div id=bin style=margin-top:200px>Bin</div>{OUT}<script>
    card.onpointerdown = () => {{ let moves = 0; onpointermove = () => moves++;
    onpointerup = (e) => {{ if (moves > 2 && document.elementFromPoint(e.clientX, e.clientY) == bin) {DONE} }} }}</script>"""
passes("drag_by_pointer_events", SLIDER, "drag | #card | #bin\nexpect_text | #out | Done")
fails("drag_to_nowhere", BOARD % 100, "drag | text=Card | #nowhere", "Nothing matches #nowhere")
MORE = f"<div style=height:3000px>Feed</div><p id=end>End</p>{OUT}<script>new IntersectionObserver(([e]) => {{ if (e.isIntersecting) {DONE} }}).observe(end)</script>"
passes("scroll_to_target", MORE, "scroll | #end\nexpect_text | #out | Done")
passes(
    "scroll_by_pixels",
    MORE,
    "scroll | | 700\nexpect_js | | scrollY == 700\nscroll | | -200\nexpect_js | | scrollY == 500",
)
passes(
    "scroll_inner_pane",
    "<body style=margin:0;overflow:hidden><div id=pane style=height:100vh;overflow:auto><p style=height:3000px>Feed</div>",
    "scroll | | 400\nexpect_js | | pane.scrollTop == 400",
)
passes(
    "scroll_by_wheel",
    f'<div id=map style=height:300px onwheel="{DONE}">Map</div>{OUT}',
    "scroll | #map | 100\nexpect_text | #out | Done",
)
passes(
    "back",
    "<a href=b.html>First</a>",
    "click | a\nexpect_text | | Second\nback\nexpect_js | | document.links.length == 1",
    files={"b.html": "Second"},
)
passes(
    "back_in_one_document",
    f"<button onclick=\"history.pushState(0, '', '?b')\">Go</button>{OUT}<script>onpopstate = () => {DONE}</script>",
    "click | button\nback\nexpect_text | #out | Done",
)
fails("back_from_first_page", "Hi", "back", "no earlier page")
passes(
    "reload",
    "<script>document.write('Visit ' + (sessionStorage.n = +(sessionStorage.n ?? 0) + 1))</script>",
    "reload\neval | | document.body.innerText",
    '"Visit 2"',
)
passes(
    "slow_form_post",
    "<form method=post action=b.html?delay=600><input name=q></form>",
    "fill | input | a\npress | | Enter\neval | | document.title",
    '"Second"\n',
    files={"b.html": "<title>Second</title>Hi"},
)
passes(
    "target_moves_under_the_mouse",
    f'<button id=go onclick="{DONE}">Go</button><button id=no onclick=nope() hidden>Not this one</button>{OUT}<script>go.onmousemove = () => {{ no.hidden = false; go.before(no) }}</script>',
    "click | #go\nexpect_text | #out | Done",
)
passes("field_has_length_limit", "<input maxlength=3>", "fill | input | abcdef", 'now has "abc"')
fails(
    "bad_date",
    "<input type=date>",
    "fill | input | 2026-02-30",
    "does not take",
    unlike_playwright="It reports no error for a day that does not exist.",
)

CHOOSER = f"""<button onclick="const i = Object.assign(document.createElement('input'), {{type: 'file', multiple: true}});
    i.onchange = async () => out.textContent = (await Promise.all([...i.files].map((f) => f.text()))).join(); setTimeout(() => i.click(), 50)">Attach</button>{OUT}"""
passes(
    "upload_through_button", CHOOSER, "upload | text=Attach | up.txt\nexpect_text | #out | uploaded"
)
passes(
    "upload_two_files",
    CHOOSER,
    "upload | text=Attach | up.txt\\nup.txt\nexpect_text | #out | uploaded,uploaded",
)
passes(
    "upload_in_isolated_frame",
    **framed(CHOOSER, ISOLATED),
    script="upload | text=Attach | up.txt\nexpect_text | #out | uploaded",
)
passes(
    "upload_to_input_in_frame",
    **framed(f"<input type=file onchange='out.textContent = files[0].name'>{OUT}", ISOLATED),
    script="upload | input | up.txt\nexpect_text | #out | up.txt",
)
fails("upload_missing_file", CHOOSER, "upload | text=Attach | gone.txt", "no file gone.txt")
fails(
    "upload_to_plain_button",
    "<button>Attach</button>",
    "upload | button | up.txt",
    "no file chooser",
)
passes(
    "invalid_form",
    "<form><input id=q required><button>Send</button></form>",
    "click | button",
    "not valid, at #q",
)
passes(
    "field_in_one_pixel",
    f"<div onmousedown=\"{DONE}\">Pick<input aria-label=Size style='position:relative;left:-100px;width:1px;transform:scale(.01)'></div>{OUT}",
    "click | label=Size\nexpect_text | | Done",
    unlike_playwright="It aims only at the element itself.",
)

# Devices

TIP = "<style>#tip {display: none} @media (hover: hover) { p:hover #tip {display: inline} }</style><p>Help <b id=tip>a tip</b></p>"
passes(
    "hover_styles",
    TIP,
    "hover | p\nexpect_visible | #tip\nexpect_js | | matchMedia('(pointer: fine)').matches && !navigator.maxTouchPoints",
)
PHONE = "<meta name=viewport content='width=device-width'>"
passes(
    "phone",
    PHONE + "Hi",
    "expect_js | | innerWidth == 390 && navigator.maxTouchPoints > 0 && /Android.*Mobile/.test(navigator.userAgent)\nexpect_js | | matchMedia('(hover: none) and (pointer: coarse)').matches",
    device="mobile",
)
TAP = f"<button ontouchstart='touched = true' onclick=\"if (touched) {DONE}\">Menu</button>{OUT}"
passes("tap", PHONE + TAP, "click | button\neval | | out.textContent", '"Done"\n', device="mobile")
passes(
    "tap_on_desktop_layout",
    "<div style=height:3000px></div><div style=margin-left:800px>" + TAP,
    "click | button\neval | | out.textContent",
    '"Done"\n',
    device="mobile",
)
passes(
    "tap_on_wide_page",
    "<meta name=viewport content='width=device-width,initial-scale=1'><div style=width:1500px;height:1500px></div><div style=margin-left:1300px>"
    + TAP,
    "click | button\nexpect_text | #out | Done",
    device="mobile",
    unlike_playwright="It cannot tap beyond the screen of a phone.",
)
passes(
    "taps_in_a_row",
    "<button onclick=this.textContent++>0</button>",
    "click | button\nclick | button\nclick | button\nexpect_text | button | 3",
    device="mobile",
)
passes("tap_in_frame", **framed(PAY), script=PAY_STEPS, device="mobile")
passes(
    "drag_by_touch",
    PHONE + SLIDER,
    "drag | #card | #bin\nexpect_text | #out | Done",
    device="mobile",
)
passes(
    "popup_on_phone",
    "<a href=b.html target=_blank>Go</a>",
    "click | a\nexpect_text | | 390 true",
    files={
        "b.html": PHONE
        + "<script>document.write(screen.width, ' ', /Mobile/.test(navigator.userAgent))</script>"
    },
    device="mobile",
)
fails(
    "hidden_on_phone",
    PHONE + "<style>@media (max-width: 600px) {nav {display: none}}</style>Hi<nav>Links</nav>",
    "expect_visible | nav",
    "not visible",
    device="mobile",
)
passes(
    "webgl",
    """<canvas id=c></canvas><script>const gl = c.getContext('webgl2'); pixel = new Uint8Array(4); gl.clearColor(1, 0, 0, 1);
    gl.clear(gl.COLOR_BUFFER_BIT); gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, pixel)</script>""",
    "expect_js | | pixel.join() == '255,0,0,255'",
)
passes(
    "self_signed_certificate",
    f"{OUT}<script>fetch('data.csv').then(() => {DONE})</script>",
    "expect_text | #out | Done\nexpect_js | | location.protocol == 'https:'",
    files=CSV,
    is_secure=True,
)
passes(
    "console",
    "Hi<script>console.log('%cLoaded %d', 'color: red', 3, [1, 2], {a: 1}); console.warn('old')</script>",
    "",
    "Console: Loaded 3 [1, 2] {a: 1}\nConsole: warning: old",
)
