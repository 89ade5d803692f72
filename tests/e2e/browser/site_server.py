"""site_server.py DIRECTORY: serves its files over HTTP and HTTPS, and prints the two ports.

In a file, OTHER becomes this server's address under another host name, and so another origin. A
request's query may ask for a `delay` in milliseconds, a `status`, a `header`, or a body that is
`cut` short.
"""

import mimetypes
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

ROOT = Path(sys.argv[1])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        path = ROOT / (url.path.lstrip("/") + ("index.html" if url.path.endswith("/") else ""))
        body = path.read_bytes() if path.is_file() else b"Not found"
        body = body.replace(
            b"OTHER",
            b"http://127.0.0.1:%d/%s" % (plain.server_port, bytes(path.parent.relative_to(ROOT))),
        )
        time.sleep(int(query.get("delay", 0)) / 1000)
        self.send_response(int(query.get("status", 200 if path.is_file() else 404)))
        self.send_header(
            "Content-Type", f"{mimetypes.guess_type(path)[0] or 'text/html'}; charset=utf-8"
        )
        self.send_header("Content-Length", len(body) + int(query.get("cut", 0)))
        if "header" in query:
            self.send_header(*query["header"].split(":", 1))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 100

    def handle_error(self, *_):
        """Browsers hang up whenever they like."""


plain, secure = (Server(("127.0.0.1", 0), Handler) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(ROOT / "server.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=secure.serve_forever, daemon=True).start()
print("Ports", plain.server_port, secure.server_port, flush=True)
plain.serve_forever()
