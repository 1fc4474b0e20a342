"""Package indexes on loopback, as static files. Each has the tiny packages `hello` and `goodbye`."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.world import PROJECT, write

TOOLS = (PROJECT / ".tools/everyday").resolve()
MCP_SERVER = Path(__file__).with_name("mcp_server.py")
_WORDS = ("hello", "goodbye")
_SIGN_IN = "Basic " + base64.b64encode(b"me:dummy-password").decode()
_DEBIANS_MAVEN_REPOSITORY = "/usr/share/maven-repo"


class Index(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, site):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=site))
        self.site, self.url = site, f"http://127.0.0.1:{self.server_port}"
        for word in _WORDS:
            self._wheel(word)
            self._node_package(word)
            self._crate(word)
            self._go_module(word)
        self._conda_channel(_WORDS)
        husky = TOOLS / "node_modules/husky"
        if husky.exists():  # the quick sample does without
            self._publish_to_npm({path.name: path.read_text() for path in husky.iterdir()})
        (site / "maven").symlink_to(_DEBIANS_MAVEN_REPOSITORY)
        (site / "private").symlink_to("pypi")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def _wheel(self, word):
        about = f"{word}-1.0.dist-info"
        contents = {
            f"{word}.py": f"def main():\n    print('{word}')\n",
            f"{word}_mcp.py": MCP_SERVER.read_text(),
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {word}\nVersion: 1.0\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/entry_points.txt": f"[console_scripts]\n{word} = {word}:main\n{word}-mcp = {word}_mcp:main\n",
        }
        contents[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in [*contents, f"{about}/RECORD"])
        write(self.site / f"pypi/{word}/{word}-1.0-py3-none-any.whl", _zip(contents))

    def _node_package(self, word):
        manifest = json.dumps({"name": word, "version": "1.0.0", "bin": {word: "index.js"}})
        self._publish_to_npm({"package.json": manifest, "index.js": f"#!/usr/bin/env node\nconsole.log('{word}')\n"})

    def _publish_to_npm(self, contents):
        manifest, tarball = json.loads(contents["package.json"]), _tar("package", contents)
        name, version = manifest["name"], manifest["version"]
        path = f"tarballs/{name}-{version}.tgz"
        digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        manifest["dist"] = {"tarball": f"{self.url}/{path}", "integrity": f"sha512-{digest}"}
        write(self.site / path, tarball)
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
        write(self.site / f"npm/{name}", json.dumps(listing))

    def _crate(self, word):
        manifest = f'[package]\nname = "{word}"\nversion = "1.0.0"\nedition = "2021"\n'
        crate = _tar(f"{word}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": f'pub const WORD: &str = "{word}";\n'})
        entry = {"name": word, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
        write(self.site / "cargo/config.json", json.dumps({"dl": f"{self.url}/crates"}))
        write(self.site / f"cargo/{word[:2]}/{word[2:4]}/{word}", json.dumps(entry))
        write(self.site / f"crates/{word}/1.0.0/download", crate)

    def _go_module(self, word):
        module = f"example.invalid/{word}"
        versions, manifest = self.site / f"go/{module}/@v", f"module {module}\n\ngo 1.21\n"
        contents = {"go.mod": manifest, "word.go": f'package {word}\n\nconst Word = "{word}"\n'}
        write(versions / "list", "v1.0.0\n")
        write(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
        write(versions / "v1.0.0.mod", manifest)
        write(versions / "v1.0.0.zip", _zip({f"{module}@v1.0.0/{name}": text for name, text in contents.items()}))

    def _conda_channel(self, words):
        listed = {}
        for word in words:
            about = {"name": word, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
            about |= {"noarch": "generic", "subdir": "noarch"}
            program = f'#!/bin/sh\ncat "$(dirname "$0")/../lib/{word}"\n'
            contents = {f"bin/{word}": program, f"lib/{word}.1": f"{word}\n"}
            links = {f"lib/{word}": f"{word}.1"}  # as a shared library has
            contents |= {"info/files": "\n".join([*contents, *links]), "info/index.json": json.dumps(about)}
            name, packed = f"{word}-1.0-0.tar.bz2", _tar("", contents, links, "bz2")
            digests = {kind: hashlib.new(kind, packed).hexdigest() for kind in ("md5", "sha256")}
            listed[name] = about | digests | {"size": len(packed)}
            write(self.site / f"conda/noarch/{name}", packed)
        for kind in ("noarch", "linux-64", "linux-aarch64"):
            listing = {"info": {"subdir": kind}, "packages": listed if kind == "noarch" else {}}
            write(self.site / f"conda/{kind}/repodata.json", json.dumps(listing))


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.path.startswith("/private/") and self.headers["Authorization"] != _SIGN_IN:
            return self.send_error(401)
        return super().send_head()

    def guess_type(self, path):
        return "application/json" if self.path.startswith("/npm/") else super().guess_type(path)

    def log_message(self, *_):
        pass


def _zip(contents):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    return packed.getvalue()


def _tar(top, contents, links=None, compression="gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, text in contents.items():
            entry = tarfile.TarInfo(str(Path(top, name)))
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(str(Path(top, name)))
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return packed.getvalue()
