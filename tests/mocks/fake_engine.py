"""A socket that speaks enough of Docker's API to record what is asked, and to fail on cue."""

import http.server
import json
import socketserver
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        engine = self.server
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        url = urllib.parse.urlsplit(self.path.removeprefix("/v1.44"))
        engine.requests.append((self.command, url.path, url.query, self.headers, body))
        if engine.hangs:
            engine.closing.wait()
            return
        status, reply = engine.replies.get(url.path, engine.usual(url.path))
        text = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**engine.headers, "Content-Length": len(text)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_PUT = do_DELETE = do_GET


class FakeEngine(socketserver.ThreadingUnixStreamServer):
    """The engine never starts a container: it refuses the request to create one."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path):
        super().__init__(str(path), Handler)
        path.chmod(0o666)
        self.env = {"DOCKER_HOST": f"unix://{path}", "CONTAINER_HOST": f"unix://{path}"}
        self.headers = {"Api-Version": "1.44"}
        self.requests, self.replies, self.hangs = [], {}, False
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def usual(self, path):
        return (500, {"message": "the disk is full"}) if path == "/containers/create" else (200, {})

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def asked(self, path):
        return [request for request in self.requests if request[1] == path]

    def container(self):
        return json.loads(self.asked("/containers/create")[-1][-1])

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
