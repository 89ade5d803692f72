"""A registry with one small image behind a login. It prints its port, and serves until it is killed."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import os
import platform
import tarfile

LOGIN = "Basic " + base64.b64encode(b"reader:let-me-in").decode()
KIND = "application/vnd.docker."


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def make_layer():
    """Each image is unique, and has symlinks where the guest agent needs to write."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        text = os.urandom(8).hex().encode()
        info = tarfile.TarInfo("pulled")
        info.size = len(text)
        tar.addfile(info, io.BytesIO(text))
        link = tarfile.TarInfo("etc/gitconfig")
        link.type, link.linkname = tarfile.SYMTYPE, "/data/precious"
        tar.addfile(link)
    return out.getvalue()


def make_image():
    layer = make_layer()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    root = {"type": "layers", "diff_ids": [digest(layer)]}
    settings = {"User": "77", "Entrypoint": ["/absent"], "Cmd": ["x"], "WorkingDir": "/absent"}
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": root}
    config, layer = json.dumps(config).encode(), gzip.compress(layer)

    def entry(kind, data):
        return {"mediaType": KIND + kind, "size": len(data), "digest": digest(data)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": KIND + "distribution.manifest.v2+json",
        "config": entry("container.image.v1+json", config),
        "layers": [entry("image.rootfs.diff.tar.gzip", layer)],
    }
    manifest = json.dumps(manifest).encode()
    return {
        "": b"{}",
        "latest": manifest,
        **{digest(each): each for each in (manifest, config, layer)},
    }


class Handler(http.server.BaseHTTPRequestHandler):
    files = make_image()

    def log_message(self, *_):
        pass

    def handle(self):
        if self.rfile.peek(1)[:1].isalpha():  # clients try TLS first
            super().handle()

    def do_GET(self):
        data = self.files.get(self.path.rpartition("/")[2])
        status = 401 if self.headers["Authorization"] != LOGIN else 404 if data is None else 200
        data = data if status == 200 else b"{}"
        self.send_response(status)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", KIND + "distribution.manifest.v2+json")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
