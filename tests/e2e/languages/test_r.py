"""R."""

import pytest

pytestmark = pytest.mark.users("either")


@pytest.fixture(autouse=True)
def needs_r(server):
    if "r" not in server.call("create_sandbox")["languages"]:
        pytest.skip("the sandbox has no Rscript")


def test_r_keeps_its_state_and_shows_the_last_value(server):
    assert server.run("r", "x <- c(1, 2, 6)").text == "ok (no output)"
    result = server.run("r", "'é'; message('aside'); median(x)")
    assert (result["stdout"], result["stderr"]) == ('[1] "é"\n', "aside\n")
    assert result["result"] == "[1] 2"
    assert server.value("ls(all.names = TRUE)", "r") == '[1] "x"'
    own = "print.box <- function(b) cat('a box\\n'); structure(1, class = 'box')"
    assert server.value(own, "r") == "a box"

    assert server.run("r", "quit(status = 3); x <- 0")["exit_code"] == 3
    server.value("paste0 <- cat <- NULL; closeAllConnections()", "r")
    for endless in ("repeat {}", "Sys.sleep(100)"):
        stopped = server.run("r", endless, timeout_s=0.3)
        assert (stopped["status"], stopped["state"]) == ("timeout", "kept")
    assert server.value("x", "r") == "[1] 1 2 6"
    assert server.value("exists('x')", "r", reset=True) == "[1] FALSE"


def test_errors_and_warnings_show_cell_lines(server):
    server.value("fail <- function() {\n  stop('far')\n}", "r")
    result = server.run("r", "warning('near')\n\nfail()\ncat('not reached')")
    assert (result["stdout"], result["stderr"]) == ("", "Warning: near\n")
    assert result["exception"] == {
        "name": "Error",
        "message": "far",
        "traceback": "Error in fail(): far\n  at <cell 1>:2\n  at <cell 2>:3\n",
    }
    broken = server.run("r", "cat('not reached')\n1 +* 2")
    assert broken["exception"]["message"].startswith("<cell 3>:2:") and not broken["stdout"]
    assert server.run("r", "f <- function() f(); f()")["state"] == "kept"


def test_r_reads_stdin(server):
    code = "cat(readLines('stdin'), '!')"
    for text in ("one", "two"):
        assert server.run("r", code, stdin=f"{text}\n")["stdout"] == f"{text} !"
    assert server.value("length(readLines('stdin'))", "r") == "[1] 0"
    started = server.run("r", f"{code}; q(status = 4)", background=True, wait_s=0)
    ended = server.wait(started, stdin="hi\n", close_stdin=True)
    assert (ended["stdout"], ended["exit_code"]) == ("hi !", 4)


def test_each_plot_comes_back_once_as_an_image(server):
    result = server.run("r", "plot(1:3); abline(h = 2); hist(c(1, 2, 2))")
    assert [image["mimeType"] for image in result.images] == ["image/png"] * 2
    assert not server.run("r", "pdf('mine.pdf'); plot(1)").images
    assert not server.run("r", "lines(1:2); invisible(dev.off())").images
    assert len(server.run("r", "plot(1); stop('late')").images) == 1
    assert server.output("ls") == "mine.pdf\n"


def test_a_restore_closes_connections_to_replaced_files_and_keeps_variables(server):
    server.value("log <- file('a log', 'w'); x <- 1", "r")
    server.call("snapshot", action="save", name="empty")
    server.value("writeLines('later', log); flush(log)", "r")
    assert "/workspace/a log" in server.call("snapshot", action="restore", name="empty").text
    assert server.run("r", "writeLines('lost', log)")["status"] == "error"
    assert server.value("x", "r") == "[1] 1"
