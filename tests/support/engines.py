"""Looks at a real engine from outside, as its operator would."""

import http.client
import json
import os
import socket
import subprocess
import urllib.parse


class Engine:
    def __init__(self, name):
        variable = "CONTAINER_HOST" if name == "podman" else "DOCKER_HOST"
        self.path = os.environ[variable].removeprefix("unix://")

    def ask(self, method, path):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.path)
        connection.request(method, path)
        with connection.sock:
            return json.loads(connection.getresponse().read() or "null")

    def labelled(self, path, sandbox):
        filters = urllib.parse.quote(json.dumps({"label": [f"sandpit.sandbox={sandbox}"]}))
        return self.ask("GET", f"{path}?all=1&filters={filters}")

    def states(self, sandbox):
        return [each["State"] for each in self.labelled("/containers/json", sandbox)]

    def volumes(self, sandbox):
        return [each["Name"] for each in self.labelled("/volumes", sandbox)["Volumes"] or []]


def kubectl(*words, **options):
    done = subprocess.run(
        ["kubectl", *words], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Cluster:
    def pods(self, sandbox):
        listed = kubectl("get", "pods", "-A", "-l", f"sandpit.sandbox={sandbox}", "-o", "json")
        return json.loads(listed)["items"]

    def states(self, sandbox):
        return [pod["status"]["phase"].lower() for pod in self.pods(sandbox)]

    def volumes(self, sandbox):
        return []
