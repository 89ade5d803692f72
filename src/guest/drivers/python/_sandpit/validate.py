"""Finds the commands, paths and addresses in a cell's syntax tree, for the guest agent to validate.
No code is run: each expression is evaluated statically to a dotted name, a string or a list, where
that is possible."""

from __future__ import annotations

import _ast
import sys

from _sandpit import control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# Shell expressions stand in for strings whose value is unknown.
UNKNOWN, DOWNLOADED, DECODED, SOCKET = "$_", "$(curl)", "$(base64 -d)", "$(nc)"
ORIGINS = (DOWNLOADED, DECODED, SOCKET)
MAX_TEXT = 16384
MAX_PARTS = 128


def named(prefix: str, names: str) -> set[str]:
    return {f"{prefix}.{name}" for name in names.split()}


SAME_MODULES = {"posix": "os", "posixpath": "os.path", "_io": "io", "pathlib._local": "pathlib"}
MAGICS = "_sandpit.magics.magics"

COMMANDS = (
    named("os", "system popen")
    | named("subprocess", "run call check_call check_output Popen getoutput getstatusoutput")
    | {"asyncio.create_subprocess_shell", "pty.spawn", "pexpect.run", "pexpect.spawn"}
)
LISTED_COMMANDS = named("os", "execl execlp execv execvp execve execvpe posix_spawn posix_spawnp")
EVALUATORS = named("builtins", "exec eval")
READERS = (
    named("shutil", "copy copy2 copyfile copytree")
    | named("os", "open listdir scandir walk")
    | {"builtins.open", "io.open", "codecs.open", "glob.glob"}
)
READING_METHODS = {"read_text", "read_bytes", "open", "iterdir", "glob", "rglob"}
CLIENTS = ("requests", "httpx", "urllib3", "requests.Session()", "httpx.Client()")
DOWNLOADERS = named("urllib.request", "urlopen urlretrieve Request").union(
    *(named(client, "get post put head request stream") for client in CLIENTS)
)
VERBS = ("GET", "POST", "PUT", "HEAD")
CONNECTORS = named("http.client", "HTTPConnection HTTPSConnection") | {"socket.create_connection"}
DECODERS = (
    named("base64", "b64decode b32decode b16decode b85decode a85decode decodebytes")
    | named("base64", "urlsafe_b64decode standard_b64decode")
    | named("binascii", "a2b_base64 a2b_hex unhexlify")
    | named("builtins", "bytes.fromhex bytearray.fromhex")
    | {"codecs.decode", "marshal.loads"}
    | {f"{module}.decompress" for module in ("zlib", "gzip", "bz2", "lzma")}
)
JOINERS = named("pathlib", "Path PurePath PosixPath") | {"os.path.join"}
PASSTHROUGH_FUNCTIONS = (
    named("os.path", "expanduser expandvars abspath realpath")
    | named("builtins", "str bytes compile")
    | {"os.fspath", "shlex.quote", "textwrap.dedent"}
)
PASSTHROUGH_METHODS = {"decode", "encode", "strip", "format", "expanduser", "resolve"}
SINKS = COMMANDS | LISTED_COMMANDS | READERS | DOWNLOADERS | DECODERS | named("os", "dup2 fork")
SINKS |= {"shutil.rmtree", "socket.socket"}
# A loop that forks is not a fork bomb if it also has one of these statements or calls.
LOOP_ENDERS = (_ast.Break, _ast.Return, _ast.Raise, _ast.If)
PACERS = {"wait", "waitpid", "waitid", "exit", "_exit", "accept"}


class Name(str):
    """The qualified name of an imported object, such as os.path.join."""


def text_of(value: object) -> str:
    return value if type(value) is str else UNKNOWN


def joined(separator: str, values: list[Any]) -> str | None:
    texts = [text_of(each) for each in values[:MAX_PARTS]]
    return separator.join(texts) if sum(map(len, texts)) <= MAX_TEXT else None


def combined(operator: object, left: Any, right: Any) -> object:
    if type(left) is list and type(right) is list:
        return (left + right)[:MAX_PARTS]
    if str not in (type(left), type(right)) or type(operator) not in (_ast.Add, _ast.Div):
        return left if type(operator) is _ast.Mod else None
    return joined("/" if type(operator) is _ast.Div else "", [left, right])


def as_command(value: object) -> str:
    if type(value) is not list:
        return text_of(value)
    quoted = (text_of(each).replace("'", "'\\''") for each in value)
    return " ".join(f'"{each}"' if each in ORIGINS else f"'{each}'" for each in quoted)


def value_of_variable(value: Any) -> object:
    """Evaluates a variable from an earlier cell. Only types whose attributes run no code are
    examined."""
    if type(value) is type(sys):
        return Name(SAME_MODULES.get(name := vars(value).get("__name__", ""), name))
    if type(value) in (type, type(len), type(named)):
        module = str(getattr(value, "__module__", ""))
        return Name(f"{SAME_MODULES.get(module, module)}.{value.__name__}")
    return value if type(value) is str and len(value) <= MAX_TEXT else None


def children_first(tree: Any, on_loop: Callable[[Any], None]) -> Iterator[Any]:
    """Yields nodes in post-order, iteratively because the tree may be too deep for recursion. A
    loop's variables are passed to `on_loop` before any node that uses them."""
    pending = [(tree, False)]
    while pending:
        node, is_opened = pending.pop()
        if is_opened or type(node) in (_ast.Constant, _ast.Name):
            yield node
            continue
        pending.append((node, True))
        for loop in [node] if type(node) is _ast.For else getattr(node, "generators", []):
            on_loop(loop.target)
        for field in reversed(node._fields):
            member = getattr(node, field, None)
            for child in reversed(member) if type(member) is list else (member,):
                if isinstance(child, _ast.AST) and child._fields:
                    pending.append((child, False))


class Analyzer:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self.names: dict[str, Any] = {}
        self.values: dict[Any, Any] = {}
        self.starred: list[str] = []
        self.candidates: list[str] = []
        self.stdin_is_socket = False
        self.last_fork = self.last_pacer = 0  # line numbers
        self.lines_before = 0  # the cell's lines above the tree being walked

    def walk(self, tree: Any) -> None:
        for node in children_first(tree, lambda target: self.bind(target, None)):
            if isinstance(node, LOOP_ENDERS):
                self.last_pacer = max(self.last_pacer, node.lineno)
            visit = VISITORS.get(type(node))
            if visit and (value := visit(self, node)) is not None:
                self.values[node] = value

    def walk_timed(self, line: int, text: str) -> None:
        import re

        statements = re.sub(r"^(\s*-[nr]\s*\d+\s)*\s*", "", text)
        try:
            tree = compile(statements, "<timed>", "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        except (SyntaxError, ValueError):
            return  # the magic reports the error
        self.lines_before += line - 1
        self.walk(tree)
        self.lines_before -= line - 1

    def add_candidate(self, kind: str, line: int, text: object) -> None:
        if type(text) is str and text != UNKNOWN:
            line += self.lines_before
            self.candidates.append(f"{kind} {line} {text.replace(chr(0), ' ')}\0")

    def bind(self, target: Any, value: object) -> None:
        if type(target) is _ast.Name:
            self.names[target.id] = value
        elif type(target) in (_ast.Tuple, _ast.List):
            for each in target.elts:
                self.bind(each, None)

    def on_constant(self, node: Any) -> object:
        return node.value.decode("latin-1") if type(node.value) is bytes else node.value

    def on_name(self, node: Any) -> object:
        if node.id in self.names:
            return self.names[node.id]
        for module in self.starred:
            if f"{module}.{node.id}" in SINKS:
                return Name(f"{module}.{node.id}")
        if node.id in self.variables:
            return value_of_variable(self.variables[node.id])
        return Name(f"builtins.{node.id}")

    def on_attribute(self, node: Any) -> object:
        owner = self.values.get(node.value)
        if type(owner) is Name and len(owner) < MAX_PARTS:
            return Name(f"{owner}.{node.attr}")
        return owner if owner in ORIGINS else None

    def on_subscript(self, node: Any) -> object:
        owner = self.values.get(node.value)
        return "~" if (owner, self.values.get(node.slice)) == ("os.environ", "HOME") else None

    def on_import(self, node: Any) -> None:
        for each in node.names:
            top = each.name.partition(".")[0]
            self.names[each.asname or top] = Name(each.name if each.asname else top)

    def on_import_from(self, node: Any) -> None:
        for each in node.names:
            self.names[each.asname or each.name] = Name(f"{node.module}.{each.name}")
            if each.name == "*" and len(self.starred) < MAX_PARTS:
                self.starred.append(node.module)

    def on_assignment(self, node: Any) -> object:
        for target in getattr(node, "targets", None) or [node.target]:
            self.bind(target, self.values.get(node.value))
        return self.values.get(node.value)

    def on_augmentation(self, node: Any) -> None:
        self.bind(
            node.target,
            combined(node.op, self.values.get(node.target), self.values.get(node.value)),
        )

    def on_with(self, node: Any) -> None:
        self.bind(node.optional_vars, self.values.get(node.context_expr))

    def on_parameter(self, node: Any) -> None:
        self.names[node.arg] = None

    def on_sequence(self, node: Any) -> object:
        return [self.values.get(each) for each in node.elts[:MAX_PARTS]]

    def on_wrapper(self, node: Any) -> object:
        return self.values.get(node.value)

    def on_formatting(self, node: Any) -> object:
        return joined("", [self.values.get(each) for each in node.values])

    def on_operator(self, node: Any) -> object:
        return combined(node.op, self.values.get(node.left), self.values.get(node.right))

    def on_while(self, node: Any) -> None:
        is_endless = type(node.test) is _ast.Constant and node.test.value
        if is_endless and self.last_fork >= node.lineno > self.last_pacer:
            self.add_candidate("fork-bomb", self.last_fork, "")

    def on_call(self, node: Any) -> object:
        function = self.values.get(node.func)
        name = function if type(function) is Name else ""
        options = {each.arg: self.values.get(each.value) for each in node.keywords}
        arguments = [self.values.get(each) for each in node.args] or [*options.values()] or [None]
        if name.rpartition(".")[2] in PACERS or getattr(node.func, "attr", "") in PACERS:
            self.last_pacer = max(self.last_pacer, node.lineno)
        if type(node.func) is _ast.Attribute and not name:
            return self.call_method(node, self.values.get(node.func.value), arguments)
        self.find_commands(node, name, arguments, options)
        self.find_paths_and_addresses(node.lineno, name, arguments, options)
        return returned_by(name, arguments)

    def call_method(self, node: Any, owner: object, arguments: list[Any]) -> object:
        method = node.func.attr
        if method in ("connect", "connect_ex") and type(arguments[0]) is list and arguments[0]:
            self.add_candidate("address", node.lineno, arguments[0][0])
        if type(owner) is not str or owner in ORIGINS:
            return owner if owner in ORIGINS else None
        if method in READING_METHODS and (method != "open" or is_reading(arguments[0])):
            self.add_candidate("path", node.lineno, owner)
        if method == "join" and type(arguments[0]) is list:
            return joined(owner, arguments[0])
        if method == "split":
            return owner.split(maxsplit=MAX_PARTS)
        return owner if method in PASSTHROUGH_METHODS else None

    def find_commands(
        self, node: Any, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> None:
        first, line = arguments[0], node.lineno
        if name in COMMANDS:
            self.run(line, as_command(first), options.get("input", options.get("stdin")))
        elif name in LISTED_COMMANDS and len(arguments) > 1:
            self.run(line, as_command(arguments[1:] if "execl" in name else arguments[1]))
        elif name == "asyncio.create_subprocess_exec":
            self.run(line, as_command(arguments))
        elif name in EVALUATORS and first in ORIGINS:
            self.add_candidate("command", line, first)
        elif name.startswith(MAGICS) and first in ("time", "timeit", "prun"):
            self.walk_timed(line + name.endswith("cell"), text_of(arguments[-1]))
        elif name == f"{MAGICS}.line" and len(arguments) == 2:
            is_whole = first in ("system", "sx")
            self.add_candidate(
                "command", line, arguments[1] if is_whole else joined(" ", arguments)
            )
        elif name == f"{MAGICS}.cell" and first in ("bash", "sh", "script"):
            self.add_candidate("script", line + 1, arguments[-1])
        elif name == "os.dup2":
            self.stdin_is_socket |= first == SOCKET
        elif name == "os.fork":
            self.last_fork = line

    def run(self, line: int, command: str, given: object = None) -> None:
        given = SOCKET if self.stdin_is_socket else given
        if type(given) is str and command != UNKNOWN:
            command += f" <<<{as_command([given])}"
        self.add_candidate("command", line, command)

    def find_paths_and_addresses(
        self, line: int, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> None:
        first, second = [*arguments, None][:2]
        if name in READERS and (
            name.startswith("shutil") or is_reading(options.get("mode", second))
        ):
            self.add_candidate("path", line, first)
        elif name in DOWNLOADERS:
            self.add_candidate(
                "address", line, options.get("url", second if first in VERBS else first)
            )
        elif name in CONNECTORS:
            self.add_candidate(
                "address", line, first[0] if first and type(first) is list else first
            )
        elif name == "shutil.rmtree":
            self.add_candidate("removal", line, first)


def is_reading(mode: object) -> bool:
    return type(mode) is not str or not mode.startswith(("w", "a", "x"))


def returned_by(name: str, arguments: list[Any]) -> object:
    first = arguments[0]
    if name in ("builtins.__import__", "importlib.import_module") and type(first) is str:
        return Name(first)
    if name == "builtins.getattr" and type(first) is Name and len(arguments) > 1:
        return Name(f"{first[:MAX_PARTS]}.{text_of(arguments[1])}")
    if f"{name}()" in CLIENTS:
        return Name(f"{name}()")
    if name in DOWNLOADERS or name in DECODERS:
        return DOWNLOADED if name in DOWNLOADERS else DECODED
    if name in ("socket.socket", "socket.create_connection"):
        return SOCKET
    if name == "pathlib.Path.home" or (name in ("os.getenv", "os.environ.get") and first == "HOME"):
        return "~"
    if name in JOINERS:
        return joined("/", arguments)
    return first if name in PASSTHROUGH_FUNCTIONS or name == "shlex.split" else None


VISITORS: dict[type, Any] = {
    _ast.Constant: Analyzer.on_constant,
    _ast.Name: Analyzer.on_name,
    _ast.Attribute: Analyzer.on_attribute,
    _ast.Subscript: Analyzer.on_subscript,
    _ast.Import: Analyzer.on_import,
    _ast.ImportFrom: Analyzer.on_import_from,
    _ast.Assign: Analyzer.on_assignment,
    _ast.AnnAssign: Analyzer.on_assignment,
    _ast.AugAssign: Analyzer.on_augmentation,
    _ast.NamedExpr: Analyzer.on_assignment,
    _ast.withitem: Analyzer.on_with,
    _ast.arg: Analyzer.on_parameter,
    _ast.List: Analyzer.on_sequence,
    _ast.Tuple: Analyzer.on_sequence,
    _ast.Await: Analyzer.on_wrapper,
    _ast.FormattedValue: Analyzer.on_wrapper,
    _ast.JoinedStr: Analyzer.on_formatting,
    _ast.BinOp: Analyzer.on_operator,
    _ast.While: Analyzer.on_while,
    _ast.Call: Analyzer.on_call,
}


def may_run(tree: Any, variables: dict[str, Any]) -> bool:
    analyzer = Analyzer(variables)
    analyzer.walk(tree)
    if not analyzer.candidates:
        return True
    control.queue_text("sightings", "".join(analyzer.candidates))
    return control.ask("verdict", ("go", "halt")) == "go"
