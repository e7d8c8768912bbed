"""A download server on loopback that can be told to misbehave, and things to put on it."""

import base64
import hashlib
import io
import json
import os
import re
import shlex
import ssl
import tarfile
import threading
import time
import zipfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from crashmatrix.config.settings import Settings
from crashmatrix.environments.interpreter import interpreter_for
from crashmatrix.environments.resolve import resolver_for
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.machine import host_arch
from crashmatrix.runtimes.local import open_services
from crashmatrix.store.channels.conda_downloads import subdir

WHEEL = "tiny-1.0-py3-none-any.whl"


def tarball(files, top, compression):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(os.path.join(top, name))
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def conda_package(name, version, files):
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
    paths = [{"_path": name, "path_type": "hardlink"} for name in files]
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    content = tarball(files, "", "bz2")
    return content, index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


@cache
def _stand_in_for(python, own_modules):
    """Return the archive and record of a Python that installs in no time.

    It starts the real one in the shared cache, which then takes `site-packages` and the standard
    packages in `own_modules` from the stand-in's prefix.
    """
    with open_services(Settings.from_environment()) as services:
        (choice,) = resolver_for(services).resolve(EnvRequest(python=python))
        real = interpreter_for(services, choice).installation
    library = "lib/python" + ".".join(choice.release.split(".")[:2])
    files, script = {"share/ballast": os.urandom(1 << 20)}, "#!/bin/sh\n"
    if own_modules:
        script += f'own="${{0%/bin/*}}/{library}"\nexport PYTHONPATH="$own:$own/site-packages"\n'
        files[f"{library}/site-packages/README.txt"] = ""
    for package in own_modules:
        for path in (real.entry / library / package).glob("*.py"):
            files[f"{library}/{package}/{path.name}"] = path.read_bytes()
    files["bin/python3"] = f'{script}exec {shlex.quote(real.executable)} "$@"\n'
    return conda_package("python", choice.release, files)


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("tiny.py", "answer = 42\n" + "#" * 100_000)
        info = "tiny-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


class Mirror(ThreadingHTTPServer):
    """`answers` maps a pattern for a path to bytes or to a status; all else is 404.

    `fault` is None, "500", "403", "stall", "slow" or "truncate", for paths that hold `faulty`.
    With `login`, as "user:password", any other request gets 401. With `certificate`, a file that
    has its key too, it speaks HTTPS; with `clients`, only to those whom that authority has signed.
    """

    def __init__(self, certificate=None, clients=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.login = None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            if clients:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(clients)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.answers, self.requests = {}, []
        # By path: the headers to answer with, and those that came.
        self.headers, self.received = {}, {}
        self.fault, self.faulty = None, ""
        self.stalled, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def serve_packages(self, python="3.11.2", own_modules=()):
        """Become a conda channel and a PyPI index; return the variables that lead here."""
        other = conda_package("other", "1.0", {"share/other": "text"})
        folder, records = f"/conda/{subdir(host_arch())}", {}
        for archive, record in (_stand_in_for(python, tuple(own_modules)), other):
            file = f"{record['name']}-{record['version']}-0.tar.bz2"
            self.answers[f"{folder}/{file}"], records[file] = archive, record
        self.answers |= {
            f"{folder}/repodata.json": json.dumps({"packages": records}).encode(),
            "/conda/noarch/repodata.json": b'{"packages": {}}',
            "/simple/tiny/": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(),
            f"/{WHEEL}": wheel(),
        }
        return {
            "CRASHMATRIX_CONDA_CHANNEL": f"{self.address}/conda",
            "UV_DEFAULT_INDEX": f"{self.address}/simple",
            "CRASHMATRIX_PROVIDERS": "conda-forge",
        }

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, path = self.server, unquote(self.path)
        mirror.requests.append(path)
        mirror.received[path] = self.headers
        if mirror.login:
            expected = f"Basic {base64.b64encode(mirror.login.encode()).decode()}"
            if self.headers["Authorization"] != expected:
                self.send_error(401)
                return
        headers = {"Content-Type": "text/html", "Cache-Control": "no-store"}
        headers |= mirror.headers.get(path, {})
        content = next((a for p, a in mirror.answers.items() if re.fullmatch(p, path)), 404)
        fault = mirror.fault if mirror.faulty in path else None
        if isinstance(content, int) or fault in ("500", "403"):
            self.send_error(content if isinstance(content, int) else int(fault))
            return
        self.send_response(302 if "Location" in headers else 200)
        self.send_header("Content-Length", str(len(content)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and fault == "slow":
            for start in range(0, len(content), step := len(content) // 60 + 1):
                self.wfile.write(content[start : start + step])
                time.sleep(0.2)
        elif self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault else content)
            if fault == "stall":
                mirror.stalled.set()
                mirror.released.wait(300)

    do_HEAD = do_GET

    def do_CONNECT(self):
        """As an HTTPS proxy, note the server that was asked for, and reach none."""
        self.server.requests.append(f"CONNECT {self.path}")
        self.send_error(502)

    def log_message(self, *arguments):
        pass
