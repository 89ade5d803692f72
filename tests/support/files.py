"""Moves exact bytes into and out of a sandbox with the file tools."""

import base64


def write_bytes(server, path, data):
    content = base64.b64encode(data).decode()
    return server.call("write_file", path=path, content=content, encoding="base64")


def page_bytes(page):
    content = page["content"]
    return base64.b64decode(content) if page["encoding"] == "base64" else content.encode()


def pages(server, path, **arguments):
    offset = 0
    while offset is not None:
        page = server.call("read_file", path=path, byte_offset=offset, **arguments)
        assert page.text.endswith(page["content"]) or page["encoding"] == "base64"
        yield page
        offset = page.get("next_byte_offset")


def read_bytes(server, path, **arguments):
    return b"".join(map(page_bytes, pages(server, path, **arguments)))
