"""Runs in a sandbox. It answers with what it was sent, and echoes bytes after an upgrade."""

import http.server


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def do_GET(self):
        if "Upgrade" in self.headers:
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhi"
            )
            while data := self.rfile.read1():
                self.wfile.write(data)
            return
        body = self.read_body()
        self.send_response(304 if self.path == "/cached" else 201)
        self.send_header("X-Seen", f"{self.command} {self.path} {self.headers['X-Sent']}")
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        if self.path == "/chunked":
            self.send_header("Transfer-Encoding", "chunked")
            body = b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
        else:
            self.send_header("Content-Length", len(body) + (self.path == "/cut"))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()


server = http.server.ThreadingHTTPServer(("", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
