"""Results report limits and a full disk accurately."""

import pytest

MESSAGES = (
    "OSError: [Errno 24] Too many open files; No space left on device; "
    "fork: Resource temporarily unavailable; can't start new thread"
)


@pytest.mark.parametrize("flags", [[], ["--no-cgroups", "--pids=60", "--open-files=1024"]])
def test_printed_error_text_is_not_reported_as_a_limit(serve, flags):
    server = serve(*flags)
    for result in (
        server.python(f"print({MESSAGES!r})"),
        server.python(f"raise OSError({MESSAGES!r})"),
        server.bash(f'for _ in {{1..100}}; do /bin/true; done; echo "{MESSAGES}" >&2; false'),
        server.bash("ulimit -n 8; cat <(:) <(:) <(:) <(:) <(:) <(:) <(:) <(:)", background=True),
    ):
        assert "limits_met" not in result and "server's --" not in result.text, result


@pytest.mark.needs("linux")
def test_descriptor_limit_is_reported_once_even_after_closing(serve):
    server = serve("--open-files", 2000)
    result = server.python("[open('/dev/null') for _ in range(5000)]")
    assert result["limits_met"] == ["open_files"]
    assert "limits_met" not in server.python(f"print({MESSAGES!r})")


@pytest.fixture
def small_disk(host, serve):
    """A server whose state directory is a file system of 8 MiB."""
    host.state.mkdir(parents=True)
    host.own(host.home)
    mount = f"mount -t tmpfs -o size=8m,mode=700 none {host.state}"
    if host.uid == 0:
        wrapper = ["unshare", "-m", "sh", "-c", f'{mount} && exec "$@"', "-"]
    else:
        as_user = f"unshare --map-user={host.uid} --map-group={host.uid}"
        wrapper = ["unshare", "-Urm", "sh", "-c", f'{mount} && exec {as_user} "$@"', "-"]
    return serve(wrapper=wrapper)


@pytest.mark.needs("host")
def test_output_path_is_not_given_for_a_log_that_could_not_be_written(small_disk):
    server = small_disk
    assert "output_path" in server.bash("seq 20000")
    server.output("head -c 50K /dev/zero >spare; ! cat /dev/zero >filler")
    full = server.bash("seq 100000")
    assert "start is in" not in full.text
    server.output("rm spare")
    partly = server.bash("seq 100000")
    assert "only its start is in" in partly.text
    for result in (full, partly):
        assert result["truncated"] and "output_path" not in result
        assert "could not be saved (No space left on device)" in result.text


@pytest.mark.needs("host")
def test_a_job_that_ends_on_a_full_disk_keeps_its_result(small_disk):
    server = small_disk
    server.output("! cat /dev/zero >filler")
    started = server.bash("read -r; echo last; exit 3", background=True, wait_s=0)
    server.wait(started, stdin="\n")
    again = server.wait(started)
    assert again["exit_code"] == 3 and "output_path" not in again


def test_output_path_is_not_given_for_a_log_that_code_deleted(server):
    code = "seq 100000; rm /var/log/sandpit/*.log"
    result = server.bash(code)
    assert "output_path" not in result and "deleted" in result.text
