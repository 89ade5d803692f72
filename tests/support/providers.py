"""An account at the provider mocks, for inspecting its machines and injecting faults."""

import http.client
import json
import os
import urllib.parse

from backends import mock_variables
from harness import HANG_TIMEOUT_S, marker


def connect():
    address = urllib.parse.urlsplit(os.environ["TEST_PROVIDERS"]).netloc
    return http.client.HTTPConnection(address, timeout=HANG_TIMEOUT_S)


class Account:
    def __init__(self):
        self.key = f"calm-{marker().replace('.', '')}"
        self.env = mock_variables(self.key)

    def configure(self, **settings):
        """tests/mocks/providers/accounts.mjs names the settings."""
        connection = connect()
        connection.request("POST", f"/{self.key}", json.dumps(settings))
        with connection.sock:
            return json.load(connection.getresponse())

    def machines(self):
        return self.configure()["machines"]

    def alive(self):
        return [each["state"] for each in self.machines() if each["state"] in ("running", "paused")]

    def requests(self, *names):
        return [each for each in self.configure()["requests"] if not names or each["name"] in names]


def fetch_public_url(url, body=None):
    """Returns the body that an internet client would get from a public URL, or None."""
    connection = connect()
    connection.set_tunnel(urllib.parse.urlsplit(url).netloc)
    try:
        connection.request("POST" if body else "GET", "/", body)
        return connection.getresponse().read()
    except OSError:
        return None
    finally:
        connection.close()
