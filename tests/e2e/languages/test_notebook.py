"""The same cells, in order, in a sandbox and in a real ipykernel."""

import functools
import json
import re
import sys

import pytest
from files import read_bytes
from harness import HANG_TIMEOUT_S, MAKE_WHEEL, SYSTEM_PATH

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

CELLS = [
    # Values and output
    "1 + 1",
    "x = 20",
    "x + 22",
    "_ * 2",
    "x;",
    "None",
    "",
    "# only a comment",
    "'text with \"quotes\" and é'",
    "b'\\x00\\xff', 1.5, {'a': [1, (2,)]}",
    "list(range(40))",
    "print('a', 1, sep='-', end='')",
    "print('out'); x",
    "import sys; print('err', file=sys.stderr); sys.stdout.write('naïve\\n')",
    "for i in range(3):\n    i",
    "if x:\n    print('yes')\nelse:\n    print('no')",
    "(y := 5)",
    "  indented = 1\n  indented",
    "'''%time\n!not a command'''",
    "(7\n% 4)",
    "__name__",
    "display(1, 'two')",
    # Exceptions
    "1 / 0",
    "missing",
    "print('before'); kept = 1; raise KeyError('k')",
    "kept",
    "class Mine(Exception): pass\nraise Mine('a', 2)",
    "try:\n    int('x')\nexcept ValueError as e:\n    raise RuntimeError('wrapped') from e",
    "assert x == 1, 'x is wrong'",
    "if x\n    pass",
    "def f():\nreturn 1",
    "return 1",
    "def forever(): forever()\nforever()",
    "import not_a_module",
    "echo a shell command",
    # Definitions
    "def double(n):\n    'Twice.'\n    return 2 * n",
    "def bump():\n    global x\n    x += 1\nbump(); x",
    "from dataclasses import dataclass, asdict\n@dataclass\nclass Point:\n    x: int\n    y: int = 0",
    "Point(1), asdict(Point(1, 2))",
    "import pickle\npickle.loads(pickle.dumps((Point(3), double)))[0]",
    "import inspect\nprint(inspect.getsource(double))",
    "import multiprocessing\nwith multiprocessing.Pool(2) as pool:\n    print(pool.map(double, [1, 2]))",
    "from concurrent.futures import ProcessPoolExecutor as E\nwith E(1) as e:\n    print(e.submit(Point, 4).result())",
    "import enum, typing\nclass Colour(enum.Enum):\n    RED = 1\nColour(1), typing.get_type_hints(Point)",
    "from __future__ import annotations",
    "def lazy(a: Undefined): pass\nlazy.__annotations__",
    "del x\nx",
    "import random; random.seed(1); random.random()",
    "random.random()",
    "import threading\nt = threading.Thread(target=print, args=['thread']); t.start(); t.join()",
    # await
    "import asyncio\nawait asyncio.sleep(0, 'slept')",
    "async def count(n):\n    for i in range(n):\n        yield i\n[i async for i in count(3)]",
    "async with asyncio.Lock():\n    held = await asyncio.gather(asyncio.sleep(0, 1), asyncio.sleep(0, 2))\nheld",
    "task = asyncio.create_task(asyncio.sleep(0.01, 'task'))",
    "await task",
    "await asyncio.wait_for(asyncio.sleep(9), 0.01)",
    # Commands and magics
    "!echo hello",
    "name = 'world'\n!echo $name {1 + 1}",
    "lines = !printf 'a\\nb\\n'\nlist(lines)",
    "for i in range(2):\n    !echo step {i}",
    "!exit 3",
    "!mkdir sub\n%cd sub",
    "import os; os.path.basename(os.getcwd())",
    "%cd ..",
    "%pwd",
    "%env GREETING=hi\nos.environ['GREETING']",
    "%time sum(range(10))",
    "%time timed = 3\ntimed",
    "%%time\ntotal = 6\ntotal * 7",
    "%%writefile mine.py\nvalue = 1",
    "import mine; mine.value",
    "%%writefile mine.py\nvalue = 22",
    "mine.value",
    "import importlib; importlib.reload(mine).value",
    "%%bash\necho from bash",
    f"{MAKE_WHEEL}import tiny",
    "%pip install --quiet --no-index tiny-1-py3-none-any.whl",
    "import tiny; tiny.value",
    "%%file other.py\nvalue = 2",
    # What IPython does for us
    "%%capture\nprint('hidden')\n!echo also hidden\n5",
    "%%capture got\nprint('out'); print('err', file=sys.stderr); display([1]); inner = 7",
    "got.stdout, got.stderr, inner, [each.data for each in got.outputs]",
    "got.show()",
    "timing = %timeit -o -q -n 2 -r 3 double(2)\ntiming.loops, len(timing.all_runs)",
    "stats = %prun -q -r double(2)\ntype(stats).__name__",
    "%whos Point",
    "spot = Point(5)\n%whos Point",
    "%who_ls Point",
    "%history 1-3",
    "%history -n -o 3",
    "%history -l 2",
    "%pushd sub\n%cd ..",
    "lines = !echo a b\nlines.n, lines.fields(1)",
    "table = {}\ntable['k'] = !echo a\ntable",
    "!!echo a",
    "%run other",
    "%%time\n%%capture\nprint(1)",
    "%%capture\n%%time\nprint(1)",
    "handle = display('a', display_id=True); handle.display('b')",
    "Out[1], In[2], Out[3] + 1",
    "7 * 6",
    "Out[max(Out)], len(In) - max(Out)",
    "Out[2]",
    "get_ipython().run_line_magic('pwd', '') == os.getcwd()",
    "get_ipython().run_line_magic('matplotlib', 'inline'); get_ipython().system('echo from $name')",
    "from IPython import get_ipython as shell\nshell().user_ns['inner']",
    "%%bash --out captured\necho from bash",
    "captured",
    "%%script python3\nprint(6 * 7)",
    "%nonsense",
    "from IPython.core.magic import register_line_magic\n@register_line_magic\ndef shout(line): return line.upper()",
    "%shout hello $name",
    "%load_ext autoreload\n%autoreload 2",
    "import other; other.value",
    "open('other.py', 'w').write('value = 33'); os.utime('other.py', (4e9, 4e9))",
    "other.value",
    # Images and tables
    "%matplotlib inline\nimport matplotlib.pyplot as plt",
    "plt.plot([1, 2]);",
    "plt.plot([1, 2]); plt.show()",
    "print('no figure again')",
    "for i in range(2):\n    plt.figure(); plt.bar([0], [i + 1])",
    "plt.plot([1]); plt.show(); plt.plot([2]); plt.show()",
    "plt.plot([1]); plt.close()",
    "plt.plot([1]); 1 / 0",
    "import pandas as pd\nframe = pd.DataFrame({'a': range(100), 'b': 0.5})\nframe",
    "frame.a.describe()",
    "frame.plot();",
    "import seaborn\nseaborn.histplot(frame, x='a');",
    "from PIL import Image\npicture = Image.new('RGB', (8, 8), 'red')\ndisplay(picture)",
    "class Drawn:\n    def _repr_png_(self): return picture._repr_png_()\n    def __repr__(self): return 'drawn'\nDrawn()",
    "from IPython.display import display as show, Image as Shown\nshow(Shown(picture._repr_png_()))",
    "%%capture drawn\nplt.plot([1]); plt.show()",
    "drawn.outputs[0]",
]

# Each has a rich representation, of which the model must get these words and none of those.
RICH_CELLS = [
    (
        "pd.DataFrame({'price': [1234.567], 'secret': ['hush']}).style.hide(['secret'], axis=1).format('${:,.2f}', subset='price').set_caption('Sales')",
        ["Sales", "price", "$1,234.57"],
        ["hush", "1234.567"],
    ),
    (
        "from IPython.display import *\nHTML('<b>Total</b> 5<i hidden>unseen</i><style>i {}</style>')",
        ["Total", "5"],
        ["unseen"],
    ),
    ("Markdown('# Heading')", ["# Heading"], []),
    ("Math(r'\\frac{a}{b}')", [r"\frac{a}{b}"], []),
    ("display({'text/markdown': '*raw*'}, raw=True)", ["*raw*"], ["text/markdown"]),
    ("class H:\n    def _repr_html_(self): return '<p>Only HTML</p>'\nH()", ["Only HTML"], []),
    (
        "class B:\n    def __repr__(self): return 'B()'\n    def _repr_mimebundle_(self, **_): return {'text/latex': '$x^2$'}\nB()",
        ["$x^2$"],
        [],
    ),
    ("class S:\n    def _ipython_display_(self): display(Markdown('Myself'))\nS()", ["Myself"], []),
    (
        "import altair as alt\nalt.Chart(pd.DataFrame({'height': [1]})).mark_bar().encode(y='height')",
        ["bar", "height"],
        [],
    ),
]

# These messages quote a file name, which differs between the two.
MESSAGE_DIFFERS = ("SyntaxError", "IndentationError")


@pytest.fixture
def kernel(scratch):
    client_package = pytest.importorskip("jupyter_client", reason="needs python3-ipykernel")
    folder = scratch / "kernel"
    folder.mkdir()
    manager = client_package.KernelManager(transport="ipc", ip=str(scratch / "socket"))
    manager.kernel_spec.argv[0] = sys.executable
    variables = {
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "PIP_USER": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
    }
    # It is made ahead, since ipykernel would need a restart to find it.
    (folder / ".local/lib/python{}.{}/site-packages".format(*sys.version_info)).mkdir(parents=True)
    manager.start_kernel(
        cwd=folder,
        env={"HOME": str(folder), "PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **variables},
        extra_arguments=["--PlainTextFormatter.pprint=False"],
    )
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(HANG_TIMEOUT_S)
    yield functools.partial(run_in_kernel, client, folder=folder)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def outcome(stdout, value, name, message, pictures):
    stdout = re.sub(r"(?m)^(CPU times|Wall time): .*", r"\1", stdout.replace("\r\n", "\n"))
    return stdout, value, name, None if name in MESSAGE_DIFFERS else message, pictures


def run_in_kernel(client, code, folder, rich=False):
    messages = []
    # With stop_on_error, the kernel would abort a request that follows an error closely.
    reply = client.execute_interactive(
        code, output_hook=messages.append, timeout=HANG_TIMEOUT_S, stop_on_error=False
    )
    if rich:
        bundles = (each["content"].get("data", {}) for each in messages)
        return "".join(
            str(data) for each in bundles for kind, data in each.items() if kind != "text/plain"
        )
    stdout, value, pictures = "", None, 0
    for kind, content in ((each["msg_type"], each["content"]) for each in messages):
        data = content.get("data", {})
        pictures += "image/png" in data
        if kind == "stream" and content["name"] == "stdout":
            stdout += content["text"]
        elif kind == "display_data" and "image/png" not in data:
            stdout += data["text/plain"] + "\n"
        elif kind == "execute_result":
            value = data["text/plain"].replace(str(folder), "/workspace")
    stdout = re.sub("Note: you may need to restart.*\n", "", stdout)
    error = reply["content"].get("ename"), reply["content"].get("evalue")
    return outcome(stdout.replace(str(folder), "/workspace"), value, *error, pictures)


def run_in_sandbox(server, code):
    result = server.python(code)
    error = (result.get("exception", {}).get(key) for key in ("name", "message"))
    return outcome(result["stdout"], result.get("result"), *error, len(result.images))


def test_cell_results_match_ipykernel(server, kernel):
    differences = []
    for code in CELLS:
        ours, theirs = run_in_sandbox(server, code), kernel(code)
        differences += [(code, ours, theirs)] if ours != theirs else []
    for code, shown, left_out in RICH_CELLS:
        ours, theirs = server.python(code).text, kernel(code, rich=True)
        assert all(word in theirs for word in shown), (code, theirs)
        if not all(word in ours for word in shown) or any(word in ours for word in left_out):
            differences.append((code, ours))
    assert not differences, "\n".join(map(repr, differences))
    assert run_in_sandbox(server, "os.getpid()") != kernel("os.getpid()")


def test_an_exported_notebook_is_valid_and_runs_again(server, scratch):
    nbformat = pytest.importorskip("nbformat", reason="needs python3-nbclient")
    nbclient = pytest.importorskip("nbclient", reason="needs python3-nbclient")
    cells = [
        "import sys, pandas as pd, matplotlib.pyplot as plt\nprint('é'); print('warned', file=sys.stderr)",
        "!echo from the shell",
        "1 / 0",
        "plt.plot([1, 2])[0].figure",
        "pd.DataFrame({'a': [0.5]}).style.format('{:.0%}')",
        "display({'application/json': {'a': float('nan')}}, raw=True); 6 * 7",
    ]
    for code in cells:
        server.python(code)
    server.python("while True: pass", timeout_s=0.3)
    assert "7 cells" in server.python("%notebook out/session.ipynb")["stdout"]
    text = read_bytes(server, "out/session.ipynb").decode()
    notebook = nbformat.reads(text, as_version=4)
    nbformat.validate(json.loads(text))
    assert [cell.source for cell in notebook.cells[:6]] == cells

    def summary():
        return [
            [
                each.get("text", "").replace("\r", "") or each.get("ename") or min(each.data)
                for each in cell.outputs
            ]
            for cell in notebook.cells[:5]
        ]

    exported = summary()
    assert exported == [
        ["é\n", "warned\n"],
        ["from the shell\n"],
        ["ZeroDivisionError"],
        ["image/png"],
        ["text/html"],
    ]
    assert "50%" in notebook.cells[4].outputs[0].data["text/html"]
    assert [each.data for each in notebook.cells[5].outputs] == [
        {"application/json": {"a": None}},
        {"text/plain": "42"},
    ]

    notebook.cells[5].source = "6 * 7"  # Jupyter cannot send NaN
    client = nbclient.NotebookClient(
        notebook, timeout=HANG_TIMEOUT_S, resources={"metadata": {"path": scratch}}
    )
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", str(scratch / "socket")
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(cleanup_kc=True, env={"HOME": str(scratch), "PATH": SYSTEM_PATH})
    again = summary()
    assert [again[i] for i in (1, 2, 4)] == [
        exported[i] for i in (1, 2, 4)
    ] and "image/png" in again[3]
    assert notebook.cells[5].outputs[0].data == {"text/plain": "42"}


def test_magics_that_jupyter_answers_in_its_page_answer_in_text(server):
    server.python("def twice(n): return n + n\nopen('m.py', 'w').write('loaded = 1'); {}['key']")
    for code, shown in [
        ("%tb", "KeyError: 'key'"),
        ("%debug", "needs a terminal"),
        ("%history -g twic", "return n + n"),
        ("twice??", "return n + n"),
        ("twi*?", "twice"),
        ("%load m.py", "loaded = 1"),
    ]:
        assert shown in server.python(code).text, code
    server.python("from IPython import InteractiveShell as S; S.ast_node_interactivity = 'all'")
    result = server.python("1\nNone\n2;\n3")
    assert (result["stdout"], result["result"]) == ("1\n", "3")


def test_autoreload_leaves_the_driver_alone(server):
    server.python("%load_ext autoreload\n%autoreload 2\nopen('m.py', 'w').write('v = 1')")
    server.python("import m, _sandpit.history as own, os")
    server.python(
        "open('m.py', 'w').write('v = 22')\nfor each in m, own: os.utime(each.__file__, (4e9, 4e9))"
    )
    result = server.python("m.v, len(In)")
    assert result["result"] == "(22, 5)" and "old code" not in result.text


def test_an_export_names_the_cells_that_jupyter_cannot_repeat(server):
    server.python("input()", stdin="a\n")
    server.python("1")
    server.python("1", cwd="/tmp")
    server.python("!true &")
    assert "the same way: 1, 3, 4." in server.python("%notebook n.ipynb")["stdout"]


def test_without_ipython_the_message_says_so(server):
    server.python(
        "import sys; sys.path = [each for each in sys.path if 'dist-packages' not in each]"
    )
    for code in ("%%capture\n1", "%prun 1", "%timeit -o 1", "%whos", "%history", "get_ipython()"):
        result = server.python(code)
        assert result["status"] == "error" and "needs IPython" in result.text, code
    assert "IPython is not installed" in server.python("%load_ext autoreload\n1").text
    assert (
        server.value("%%file f\n1") is None
        and server.value("In[1][:10], Out[max(Out)]") == "('import sys', 1)"
    )


def test_history_keeps_no_large_value_and_no_secret(server):
    server.call("create_sandbox", env={"TOKEN": "not-for-children"})
    server.python(
        "import numpy, os, weakref; big = numpy.zeros(10**6); alive = weakref.ref(big); big"
    )
    assert server.value("Out[1] is big") == "True"
    assert server.value("del big; alive()") is None
    server.python("print(os.environ['TOKEN']); os.environ['TOKEN']")
    assert (
        "not-for"
        in server.python("%notebook n.ipynb\nprint(open('n.ipynb').read()); os.remove('n.ipynb')")[
            "stdout"
        ]
    )
    server.python("0")
    server.call("snapshot", name="s")
    child = server.call("create_sandbox", from_snapshot="s")
    result = server.python(
        "%notebook n.ipynb\nprint(open('n.ipynb').read(), Out)", sandbox_id=child["sandbox_id"]
    )
    assert "not-for" not in result.text
    assert not child["variables"] or (
        "no longer kept" in result.text and "numpy.zeros" in result.text
    )


def test_a_command_in_the_background_outlives_its_cell(server):
    server.python("!(while [ ! -e go ]; do sleep 0.02; done; echo late; touch alive) &")
    server.output("touch go; until [ -e alive ]; do sleep 0.02; done")


@pytest.mark.parametrize(
    ("html", "text", "has_file"),
    [
        (
            "<table><tr><th rowspan=2>a<th colspan=2>b<th>e<tr><td>c<td>d<td><p>f</p> g</table>",
            "| a | b |  | e\n|  | c | d | f g",
            False,
        ),
        (
            "<ul><li>x<sup>2</sup> &amp; <a href=/u>y</a></li><li><s>z</s></ul>",
            "- x^2 & y (/u)\n- ~~z~~",
            False,
        ),
        ("<pre>a\n  b</pre><div style='display: none'><p>c</div>d<br>e", "a\n  b\nd\ne", True),
        ("<p style='color: red'>Loss</p><script>draw()</script>", "Loss", True),
    ],
)
def test_html_becomes_text(server, html, text, has_file):
    result = server.python(f"class H:\n    def _repr_html_(self): return {html!r}\nH()")
    assert result["result"] == text
    paths = re.findall(r"/tmp/outputs/\S+html", result.text)
    assert [html in server.output(f"cat {path}") for path in paths] == [True] * has_file
