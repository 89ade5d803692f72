"""Fits an interpreter that was restored from an image to the sandbox that it is now in: that
sandbox's environment variables, and the CA of its proxy."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from typing import Any

from _sandpit import control
from _sandpit.settings import BYTES_HEADER, variables

PROXY_AUTHORITIES = "/run/sandpit/network/extra-authorities.pem"
# A context with this many CAs is taken to have loaded a public bundle, rather than pinned ones.
MANY_AUTHORITIES = 20
CLOCK_RESTARTED = "earlier readings of time.monotonic() and timers based on them (a reboot)"


def read_authorities() -> str:
    try:
        with open(PROXY_AUTHORITIES, "rb") as file:
            return file.read().decode("latin-1")
    except OSError:
        return ""


def read_environ() -> dict[bytes, bytes]:
    """Makes no temporary copies, which would end up in the next image as freed memory."""
    libc = ctypes.PyDLL(None)
    entries = ctypes.POINTER(ctypes.c_void_p).in_dll(libc, "environ")
    found = {}
    index = 0
    while entry := entries[index]:
        length = libc.strcspn(ctypes.c_void_p(entry), b"=")
        found[ctypes.string_at(entry, length)] = ctypes.string_at(entry + length + 1)
        index += 1
    return found


class Origin:
    """What the interpreter had from the sandbox that saved the image."""

    def __init__(self) -> None:
        given = control.given_variables
        self.changed = {
            name: value for name, value in variables.items() if given.get(hash(name)) != hash(value)
        }
        self.removed = given.keys() - map(hash, variables)
        self.authorities = read_authorities()
        self.time = time.monotonic()

    def find_given_bytes(self) -> list[int]:
        """Returns the start and end address of each name and value that only the driver has."""
        held = [*variables, *variables.values(), *control.initial_values]
        ours: dict[int, int] = {}
        for address in map(id, held):
            ours[address] = (
                ours.get(address, 1) + 2
            )  # its holder's and this list's; 1 for the count
        addresses = []
        for count, each in zip(list(map(sys.getrefcount, held)), held):
            if count == ours[id(each)]:
                addresses += [id(each) + BYTES_HEADER, id(each) + BYTES_HEADER + len(each)]
        return addresses

    def adopt_environment(self) -> None:
        """The native library has already replaced libc's `environ`."""
        fresh = read_environ()
        control.given_variables = control.fingerprint_variables(fresh)
        control.initial_values = list(fresh.values())
        for name in [name for name in fresh if hash(name) in self.removed]:
            del fresh[name]
            os.unsetenv(name)
        for name, value in self.changed.items():
            fresh[name] = value
            os.putenv(name, value)
        stale = [name for name in variables if name not in fresh]
        variables.update(fresh)
        for name in stale:
            del variables[name]

        time.tzset()
        added = os.fsdecode(fresh.get(b"PYTHONPATH", b"")).split(":")
        sys.path[1:1] = [directory for directory in added if directory not in sys.path]

    def trust_proxy(self, contexts: list[Any]) -> None:
        """Each server has a CA of its own. A context gets the new one if it trusted the old one or
        the public ones."""
        if not contexts or read_authorities() in ("", self.authorities):
            return
        ssl = sys.modules["_ssl"]
        earlier = ssl._SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.authorities:
            earlier.load_verify_locations(cadata=self.authorities)
        for context in contexts:
            is_public = context.cert_store_stats()["x509_ca"] >= MANY_AUTHORITIES
            if is_public or set(context.get_ca_certs(True)) & set(earlier.get_ca_certs(True)):
                context.load_verify_locations(PROXY_AUTHORITIES)

    def find_losses(self) -> list[str]:
        return [CLOCK_RESTARTED] if time.monotonic() < self.time else []
