"""A package index on loopback, with upload days, whose pure wheels really crash."""

import io
import json
import zipfile

from support.mirror import Mirror

CRASH = "import ctypes; ctypes.string_at(0)"


def wheel_of(name, version, files, requires=(), tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Name: {name}", f"Version: {version}"]
    metadata += (f"Requires-Dist: {requirement}" for requirement in requires)
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return packed.getvalue()


class Index(Mirror):
    def __init__(self, **options):
        super().__init__(**options)
        self.files = {}
        self.url = f"{self.address}/simple"
        self.env = {"UV_DEFAULT_INDEX": self.url}

    def publish(self, name, version, day, files, requires=(), tag="py3-none-any"):
        content = wheel_of(name, version, files, requires, tag)
        self.publish_file(name, f"{name.replace('-', '_')}-{version}-{tag}.whl", content, day)
        return content

    def publish_file(self, name, file, content, day=None):
        self.answers[f"/{file}"] = content
        listed = self.files.setdefault(name, [])
        dated = {"upload-time": f"{day}T12:00:00Z"} if day else {}
        listed.append({"filename": file, "url": f"/{file}", "hashes": {}, **dated})
        self.answers[f"/simple/{name}/"] = json.dumps({"files": listed}).encode()
        self.headers[f"/simple/{name}/"] = {"Content-Type": "application/vnd.pypi.simple.v1+json"}

    def publish_module(self, name, releases, requires=()):
        """Publish a package of one module, a release a month. `releases` maps versions to code."""
        for month, (version, code) in enumerate(releases.items(), start=1):
            files = {f"{name.replace('-', '_')}.py": code}
            self.publish(name, version, f"2023-{month:02}-10", files, requires)
