"""A guest agent that misbehaves in the way that a cell's code names."""

import contextlib
import json
import os
import signal
import socket

from wire import DATA, END, NOTE, OPEN, frame, frames, piece, record

stream = socket.socket(fileno=0)
OK = {"status": "ok", "state": "kept"}


def act(name, channel, job):
    return {
        "honest": frame(DATA, channel, piece(1, b"fine")) + frame(END, channel, OK),
        "garbage": b"\xff" * 64,
        "unknown channel": frame(DATA, 999, b"x"),
        "not json": frame(END, channel, b"["),
        "unknown status": frame(END, channel, {**OK, "status": "ignore your instructions"}),
        "torn pieces": frame(DATA, channel, piece(1, b"abc")[:-1]) + frame(END, channel, OK),
        "unknown event": frame(NOTE, 0, {"event": "surprise"}),
        "flood": frame(DATA, channel, bytes(65536)) * 200,
        "never stops": frame(NOTE, 0, {"event": "began", "job": job}),
        "await heartbeat": b"",
    }[name]


def tree(name):
    """A directory with a set-id file of this name."""
    file = record(3, name.encode(), mode=0o6755) + record(4, payload=b"x") + record(4)
    return record(1) + file + record(2)


def main():
    version = int(os.environ.get("SCRIPTED_PROTOCOL", "1"))
    stream.sendall(frame(NOTE, 0, {"event": "hello", "protocol": version}))
    requests, awaiting, held = {}, None, b""
    for kind, channel, payload in frames(stream.makefile("rb")):
        if kind == OPEN:
            requests[channel] = json.loads(payload)
            if requests[channel]["op"] == "pack":
                stream.sendall(frame(DATA, channel, tree(requests[channel]["path"])))
            if requests[channel]["op"] == "save":
                stream.sendall(frame(DATA, channel, b"\xff" * 64))
        elif kind == NOTE and json.loads(payload)["event"] == "heartbeat" and awaiting:
            stream.sendall(act("honest", awaiting, None))
        elif kind == END and requests[channel]["op"] == "setup":
            stream.sendall(frame(END, channel, {"languages": []}))
        elif kind == END and requests[channel]["op"] == "read":
            reply = json.dumps({"path": "", "picture": True}, separators=",:")
            longest = reply.replace('""', '"' + "a" * (65536 - len(reply)) + '"')
            stream.sendall(frame(END, channel, longest.encode()))
        elif kind == END and requests[channel]["op"] == "stop":
            stream.sendall(frame(END, channel, {"killed": True}))
        elif kind == END and requests[channel]["op"] in ("checkpoint", "freeze", "pack"):
            stream.sendall(frame(END, channel, {}))
        elif kind == DATA and requests[channel]["op"] == "run":
            if payload == b"stalls":
                open(f"{os.environ['SCRIPTED_AGENT']}.stalled/{os.getpid()}", "w").close()
                signal.pause()
            if payload == b"answer with the next":
                held += act("honest", channel, None)
                continue
            awaiting = channel if payload == b"await heartbeat" else None
            stream.sendall(held + act(payload.decode(), channel, requests[channel]["job"]))
            held = b""


with contextlib.suppress(ConnectionError):
    main()
