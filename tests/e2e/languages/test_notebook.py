"""The same cells, in order, in a sandbox and in a real ipykernel."""

import re
import sys

import pytest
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
    yield lambda code: run_in_kernel(client, code, folder)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def outcome(stdout, value, name, message, pictures):
    stdout = re.sub(r"(?m)^(CPU times|Wall time): .*", r"\1", stdout.replace("\r\n", "\n"))
    return stdout, value, name, None if name in MESSAGE_DIFFERS else message, pictures


def run_in_kernel(client, code, folder):
    messages = []
    # With stop_on_error, the kernel would abort a request that follows an error closely.
    reply = client.execute_interactive(
        code, output_hook=messages.append, timeout=HANG_TIMEOUT_S, stop_on_error=False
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
    assert not differences, "\n".join(map(repr, differences))
    assert run_in_sandbox(server, "os.getpid()") != kernel("os.getpid()")
