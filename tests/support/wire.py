"""The framing of docs/wire.md, written a second time so that tests can play either side."""

import base64
import json
import struct

OPEN, DATA, END, RESET, CREDIT, NOTE = range(1, 7)


def frame(kind, channel, payload=b""):
    if not isinstance(payload, bytes):
        payload = json.dumps(payload).encode()
    return struct.pack(">II", kind << 24 | len(payload), channel) + payload


def frames(stream):
    while len(header := stream.read(8)) == 8:
        word, channel = struct.unpack(">II", header)
        yield word >> 24, channel, stream.read(word & 0xFFFFFF)


def piece(kind, data):
    return struct.pack(">BI", kind, len(data)) + data


def checksum(data):
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def text_line(offset, received, data):
    parcel = struct.pack(">QQ", offset, received) + data
    return base64.b64encode(struct.pack(">Q", checksum(parcel)) + parcel) + b"\n"


def read_text_line(line):
    parcel = base64.b64decode(line.strip(), validate=True)
    stated, offset, received = struct.unpack(">QQQ", parcel[:24])
    assert stated == checksum(parcel[8:])
    return offset, received, parcel[24:]


def record(kind, name=b"", payload=b"", mode=0o755):
    return struct.pack(">BBHIQ", kind, len(name), mode, len(payload), 0) + name + payload
