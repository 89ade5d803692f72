"""git http-backend on loopback, over HTTP or HTTPS, and repositories for it to serve."""

import base64
import gzip
import http.server
import ssl
import subprocess
import threading

GIT_ENV = {
    "PATH": "/usr/bin:/bin",
    **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@localhost" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *args, stdin=None):
    command = ["git", "-c", "gc.auto=0", "-C", folder, *args]
    return subprocess.check_output(command, env=GIT_ENV, input=stdin, text=True).strip()


def commit(folder, files, links=None):
    """Makes the repository if need be. `links` maps submodules' paths to their commits."""
    if not folder.exists():
        folder.mkdir(parents=True)
        git(folder, "init", "-q", "-b", "main")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "add", "-A")
    for path, target in (links or {}).items():
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{target},{path}")
    git(folder, "commit", "-q", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def make_certificate(folder, names="DNS:localhost,IP:127.0.0.1", authority=None):
    """Without an authority, the certificate is self-signed."""
    folder.mkdir(exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", f"subjectAltName={names}", "-keyout", "key.pem", "-out", "cert.pem"]
    if authority:
        more += ["-CA", authority, "-CAkey", authority.with_name("key.pem"), "-subj", "/CN=host"]
        more += ["-addext", "basicConstraints=CA:FALSE"]
    more += ["-addext", "keyUsage=digitalSignature" + ("" if authority else ",keyCertSign")]
    subprocess.run(command.split() + more, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        server, body = self.server, self.read_body()
        login = base64.b64decode(self.headers.get("Authorization", "").partition(" ")[2]).decode()
        server.logins.append(login)
        server.proceed.wait()
        if server.redirect:
            return self.reply(302, {"Location": server.redirect + self.path})
        if server.token and server.token not in login.split(":"):
            return self.reply(401, {"WWW-Authenticate": 'Basic realm="git"'})

        path, _, query = self.path.partition("?")
        env = {
            **GIT_ENV,
            "GIT_PROJECT_ROOT": server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
        done = subprocess.run(
            ["git", "http-backend"], env=env, input=body, capture_output=True, check=False
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.reply(int(headers.pop("Status", "200")[:3]), headers, body)

    do_POST = do_GET


class GitServer(http.server.ThreadingHTTPServer):
    def __init__(self, root, certificate=None, token=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.token, self.redirect, self.logins = root, token, None, []
        self.proceed = threading.Event()
        self.proceed.set()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("key.pem"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def close(self):
        self.proceed.set()
        self.shutdown()
        self.socket.close()
