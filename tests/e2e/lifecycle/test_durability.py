"""New data is synced before it replaces old data, and files left by a crash are cleaned up."""

import json
import os

import pytest
from harness import eventually
from images import saved, tar

pytestmark = pytest.mark.needs("host")


def fill(server, word, count=3):
    server.output(f"mkdir -p d; for f in ~/h $(seq -f d/%g {count}); do echo {word} >$f; done")


def contents(server, **arguments):
    """Empty files are included."""
    return server.output('for f in ~/h d/*; do echo "[$(<$f)]"; done | uniq', **arguments)


def test_a_power_cut_loses_what_was_not_synced(disk, serve):
    """Shows that the other tests here can fail."""
    server = serve()
    server.call("create_sandbox", name="work")
    disk.sync()
    fill(server, "new")
    disk.cut(server)
    (files,) = disk.path.glob("sandboxes/*/files/workspace/d")
    assert [each.stat().st_size for each in files.iterdir()] == [0, 0, 0]


@pytest.mark.parametrize("replaces", [False, True])
def test_a_saved_snapshot_survives_a_power_cut(disk, serve, replaces):
    server = serve()
    fill(server, "old")
    if replaces:
        server.call("snapshot", name="s")
    disk.sync()
    fill(server, "new")
    server.call("snapshot", name="s")
    disk.wait_for_deletions()
    disk.cut(server)

    server = serve()
    server.call("create_sandbox", from_snapshot="s")
    assert contents(server) == "[new]\n"


@pytest.mark.parametrize("count", [3, 300], ids=["synced_singly", "synced_together"])
def test_a_restore_survives_a_power_cut(disk, serve, count):
    server = serve()
    server.call("create_sandbox", name="work")
    fill(server, "saved", count)
    server.call("snapshot")
    fill(server, "later", count)
    disk.sync()
    server.call("snapshot", action="restore")
    disk.wait_for_deletions()
    disk.cut(server)
    assert contents(serve(), sandbox_id="work") == "[saved]\n"


def test_a_replaced_file_survives_a_power_cut(disk, serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.output("echo old | tee written >edited")
    disk.sync()
    server.call("write_file", path="written", content="new\n")
    server.call("edit_file", path="edited", old_text="old", new_text="new")
    disk.cut(server)
    assert serve().output("grep . $(ls -A)", sandbox_id="work") == "edited:new\nwritten:new\n"


@pytest.mark.users("root")
def test_fsync_keeps_a_services_data_through_a_power_cut(disk, serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.output("echo early >/var/lib/before; sudo mkdir /var/lib/db")
    disk.sync()
    server.output("echo lost >/var/lib/db/unsynced; echo row >/var/lib/db/synced")
    server.output("sync /var/lib/db/synced /var/lib/db")
    disk.cut()  # a sandbox that ends syncs everything
    server.kill()
    assert serve().output("cat /var/lib/before /var/lib/db/*", sandbox_id="work") == "early\nrow\n"


def test_calls_stay_ordered_behind_a_write_in_fsync(host, serve):
    share = host.home / "share"
    share.mkdir()
    server = serve("--share", f"{host.own(share)}:rw")
    server.call("write_file", path="f", content="0")
    for number in range(1, 6):
        calls = [
            server.start("write_file", path="f", content="written"),
            server.start("edit_file", path="f", old_text="written", new_text=str(number)),
            server.start("copy_files", direction="out", path="f", host_path=f"{share}/{number}"),
            server.start("run_code", language="bash", code="cat f; ls -A"),
        ]
        results = [server.finish(call) for call in calls]
        assert not any(each.is_error for each in results), results
        assert (share / str(number)).read_text() == str(number)
        assert results[-1]["stdout"] == f"{number}f\n"


def test_a_killed_save_leaves_nothing_behind(host, serve):
    server = serve()
    server.output("head -c 100M /dev/urandom >ballast")
    (sandbox,) = (path.parents[2] for path in host.state.glob("sandboxes/*/files/*/ballast"))
    draft = sandbox / "snapshot.new"

    def kill_during_save():
        call = server.start("snapshot")
        while not draft.exists() and server.incoming.empty():
            pass
        if draft.exists():
            server.kill()
            return True
        return server.finish(call).is_error

    eventually(kill_during_save, "a save is caught under way")
    serve().call("list_sandboxes")
    eventually(lambda: not draft.exists(), "the draft is removed")
    assert (sandbox / "files/workspace/ballast").exists()


def test_gc_removes_leftovers_but_no_work_in_progress(host, serve):
    server = serve()
    sandbox = host.state / "sandboxes" / server.call("create_sandbox", name="work")["sandbox_id"]
    leftovers = ["snapshot.new", "stowed.new", "files/restores/over/old"]
    needed = ["files/restores/cut_short/filling", "files/restores/cut_short/new/workspace/f"]
    owner = (sandbox / "files").stat()
    for name in leftovers + needed:
        (sandbox / name).parent.mkdir(parents=True, exist_ok=True)
        (sandbox / name).touch()
    for each in (sandbox / "files/restores", *(sandbox / "files/restores").rglob("*")):
        os.chown(each, owner.st_uid, owner.st_gid)

    def present():
        assert host.run("gc").returncode == 0
        return [name for name in leftovers + needed if (sandbox / name).exists()]

    assert present() == leftovers + needed
    server.close()
    assert present() == needed
    assert serve().output("ls", sandbox_id="work") == "f\n"


def test_new_sandbox_survives_a_power_cut_once_its_record_is_flushed(disk, serve, host):
    server = serve()
    server.call("create_sandbox", name="work", env={"A": "1"})
    eventually(lambda: list(host.state.glob("sandboxes/*/sandbox.json.synced")), "it is flushed")
    disk.cut(server)
    assert serve().output("echo $A", sandbox_id="work") == "1\n"


def test_power_cut_during_record_update_keeps_the_old_record(disk, serve):
    server = serve()
    server.call("create_sandbox", name="work", env={"A": "1"})
    server.output("echo kept >f")
    disk.sync()
    server.call("kill")
    disk.cut(server)
    server = serve()
    assert server.call("create_sandbox", name="work")["resumed"] is True
    assert server.output("cat f; echo $A") == "kept\n1\n"


def test_power_cut_right_after_create_does_not_block_the_name(disk, serve):
    server = serve()
    server.call("create_sandbox", name="work")
    disk.cut(server)
    server = serve()
    server.call("kill", sandbox_id="work", delete_files=True)
    assert server.call("create_sandbox", name="work")["resumed"] is False


def test_new_image_name_is_durable_before_old_image_is_deleted(disk, host):
    def import_image(content):
        (archive := host.home / "image.tar").write_bytes(tar(saved(["tool:1"], {"f": content})))
        assert host.run("image", "import", archive).returncode == 0

    import_image(b"old")
    disk.sync()
    import_image(b"new")
    disk.cut()
    (image,) = json.loads(host.run("image", "ls", "--json").stdout)["images"]
    assert (host.state / "images" / image["id"][7:] / "root/f").read_bytes() == b"new"
