"""Go, Rust and Java, whose cells are whole programs."""

import pytest

pytestmark = pytest.mark.users("either")


@pytest.fixture
def run(server, language):
    if language not in server.call("create_sandbox")["languages"]:
        pytest.skip(f"the sandbox has no compiler for {language}")
    return lambda code, **arguments: server.run(language, code, **arguments)


# Each greets a line of its input, and fails on line 5 once it gets another.
GREETERS = {
    "go": """package main
import ("fmt"; "os")
func main() { var s string; fmt.Scan(&s); here, _ := os.Getwd(); fmt.Println(s + "é", here)
    fmt.Scan(&s)
    panic(s) }""",
    "rust": """fn main() { let mut lines = std::io::stdin().lines();
    let here = std::env::current_dir().unwrap();
    println!("{}é {}", lines.next().unwrap().unwrap(), here.display());
    let s = lines.next().unwrap().unwrap();
    panic!("{}", s) }""",
    "java": """public class Greeter { public static void main(String[] args) {
    var lines = new java.util.Scanner(System.in);
    System.out.println(lines.next() + "é " + System.getProperty("user.dir"));
    String s = lines.next();
    throw new Error(s); } }""",
}


@pytest.mark.parametrize(
    ("language", "place"), [("go", "main.go:5"), ("rust", "main.rs:5"), ("java", "Greeter.java:5")]
)
def test_a_program_reads_prints_and_fails_at_its_own_line(server, run, language, place):
    started = run(GREETERS[language], stdin="hi\n", background=True, until="/workspace\n")
    assert started["stdout"] == "hié /workspace\n"
    failed = server.wait(started, stdin="bye\n")
    assert failed["status"] == "error" and place in failed["stderr"]
    assert "/run/sandpit" not in failed["stderr"]
    assert server.output("ls /workspace; ls /run/sandpit | grep -c cell-") == "1\n"


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("go", "package main\n\nfunc main() { oops() }", "main.go:3:15: undefined: oops"),
        ("go", "package other", 'main.go: a cell is a whole program, so it needs "package main"'),
        ("rust", "\n\nfn main() { oops() }", "main.rs:3:13: error[E0425]"),
        ("java", "class A {\n\nint a = oops; }", "Main.java:3: error: cannot find symbol"),
        ("java", "class A {}", "Main.java: error: no class has a method public static void main"),
    ],
)
def test_a_compile_error_gives_the_line(run, code, message):
    exception = run(code)["exception"]
    assert exception["name"] == "CompileError" and exception["message"].startswith(message)


@pytest.mark.parametrize("language", ["go"])
def test_go_imports_from_the_module_in_the_workspace(server, run):
    server.call("write_file", path="go.mod", content="module mine\ngo 1.16\n")
    server.call("write_file", path="code/code.go", content="package code\nconst Exit = 7\n")
    result = run('package main\nimport ("mine/code"; "os")\nfunc main() { os.Exit(code.Exit) }')
    assert result.text == "error: exit code 7"


@pytest.mark.parametrize("language", ["java"])
def test_java_finds_main_in_any_class_and_can_be_stopped(server, run):
    server.call("write_file", path="lib/Word.java", content="package lib; public enum Word { up }")
    code = """package a.b;
        class Domain { void remain() {} }
        public final class Last<T> { public static void main(String... args) {
            System.out.println(lib.Word.up); for (;;); } }"""
    started = run(code, until="up\n")
    server.call("kill", process_id=started["process_id"])
    assert (started["stdout"], server.wait(started)["status"]) == ("up\n", "killed")
    assert server.output("ls /workspace/lib; ls /run/sandpit | grep -c cell-") == "Word.java\n1\n"
