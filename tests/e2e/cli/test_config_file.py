"""The --config file."""

import json
import re

import pytest

pytestmark = pytest.mark.users("either")

CLEAN = '{\n  "version": 1,\n  "max-sandboxes": 1,\n  "share": ["данные:rw"],\n  "require_id": true\n}\n'


def write(host, content):
    path = host.home / "etc/sandpit.json"
    (path.parent / "данные").mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    host.own(path.parent)
    return path


def test_config_file_accepts_common_encodings(host, serve):
    for content in (CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n").strip()):
        server = serve("--config", write(host, content).relative_to(host.home))
        assert f"{host.home}/etc/данные" in server.call("create_sandbox").text
        server.refusal("limit", "create_sandbox")
        server.refusal("invalid_argument", "run_code", code="1")


def test_flags_override_the_file_in_any_position(host, serve):
    path = write(host, CLEAN)
    (other := host.home / "other").mkdir()
    server = serve("--max-sandboxes=2", "--share", other, "--config", path, "--require-id=false")
    server.output("true")
    assert "данные" not in server.call("create_sandbox").text


def test_disabling_flag_overrides_related_settings(host, serve):
    path = write(host, '{"redact-pattern": "x=secret"}')
    assert serve("--config", path, "--redact=off").output("echo secret") == "secret\n"
    assert b"another command" in host.run("run", "--quota-cpu", "1").stderr


def test_every_flag_is_a_key_and_commands_share_a_file(host):
    commands = ("serve", "run", "audit", "usage")
    helps = "".join(host.run(command, "--help").stdout.decode() for command in commands)
    keys = set(re.findall(r"^  (?:-\w, )?--([\w-]+)", helps, re.M)) - {"help", "config"}
    given = {"state-dir": "~/elsewhere", "validate": "block", "skip-rule": [], "pool": 0}
    assert keys > set(given)
    path = write(host, json.dumps(dict.fromkeys(keys) | given))
    assert host.run("run", "--config", path, "-c", "open('/etc/shadow')").returncode == 126
    assert b"rejected" in host.run("audit", "--config", path).stdout
    assert (host.home / "elsewhere/audit.db").exists()


def test_config_error_names_the_file_and_the_cause(host):
    for content, words in {
        '{"idleTimeout": 3}': ['"idleTimeout"', '"idle-timeout"'],
        '{"pool": "many"}': ['"pool"', "a number"],
        '{"pool": 1.5}': ['"pool"', "whole number"],
        '{"require-id": "yes"}': ['"require-id"', "true or false"],
        '{"allow-host": [1]}': ['"allow-host"', "list of strings"],
        '{"allow-host": ["http://a.test/x"]}': ["http://a.test/x"],
        '{"redact": "all"}': ['"redact"', "off|secrets|pii"],
        '{"pool": 1, "pool": 2}': ["pool", "once"],
        '{"max_output": 100, "max-output": 200}': ["both"],
        '{"version": 2}': ["upgrade"],
        '{\n// why\n"pool": 1}': ["line 2", "comments"],
        '{"pool": 1,\n}': ["line 2", "comma"],
        '{"pool":\u00a01}': ["no-break space"],
        '{"retention": "7d"}': ["number of seconds"],
        "[]": ["not hold an object"],
        "": ["empty"],
        CLEAN.encode("utf-16"): ["UTF-16"],
        CLEAN.encode("cp1251"): ["UTF-8"],
    }.items():
        done = host.run("serve", "--config", path := write(host, content))
        assert done.returncode == 2, content
        assert all(word in done.stderr.decode() for word in (str(path), *words)), done.stderr
