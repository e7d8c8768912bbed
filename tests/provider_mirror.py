"""A download server on loopback, and tarballs to put on it."""

import io
import re
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Mirror:
    """`answers` maps a pattern for a path to bytes or to a status. All else is 404."""

    def __init__(self):
        self.answers = answers = {}
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = unquote(self.path)
                requests.append(path)
                answer = next((a for p, a in answers.items() if re.fullmatch(p, path)), 404)
                status, body = (200, answer) if isinstance(answer, bytes) else (answer, b"")
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


def tarball(files, top, compression):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=f"w:{compression}") as made:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size, member.mode = len(text.encode()), 0o755
            made.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()
