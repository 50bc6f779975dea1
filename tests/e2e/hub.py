"""A stand-in for the Hugging Face hub, which counts what is downloaded from it."""

import hashlib
import json
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote


class Hub:
    def __init__(self) -> None:
        # The name of the file, for each request that asked for all of one or for all its rest.
        self.downloads: list[str] = []
        # The byte at which each of those began.
        self.offsets: list[int] = []
        self.heads: dict[str, str] = {}
        self.commits: dict[str, dict[str, bytes]] = {}
        self.held_at: int | None = None
        self.released = threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("", (Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> "Hub":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.release()
        self.server.shutdown()
        self.server.server_close()

    def put(self, repo: str, files: Mapping[str, str | Path]) -> None:
        """Makes a commit of these files, by their names in the repository. Older commits stay."""
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {name: Path(path).read_bytes() for name, path in files.items()}
        self.heads[repo] = commit

    def under(self, folder: Path) -> tuple[str, ...]:
        """For `Launcher.under`: this hub, an empty cache, and none of the user's own settings."""
        unset = ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH")
        variables = (f"HF_ENDPOINT={self.url}", f"HF_HOME={folder / 'hf'}", "NO_PROXY=127.0.0.1")
        return ("env", *(f"--unset={name}" for name in unset), *variables)

    def hold_at(self, byte: int) -> None:
        """Downloads stand still at this byte of their file, until `release`."""
        self.released.clear()
        self.held_at = byte

    def release(self) -> None:
        self.held_at = None
        self.released.set()


class Handler(BaseHTTPRequestHandler):
    hub: Hub

    def do_GET(self) -> None:
        path, hub = unquote(self.path.partition("?")[0]), self.hub
        revision = re.fullmatch("/api/models/(.+)/revision/main", path)
        tree = re.fullmatch("/api/models/.+/tree/([0-9a-f]+)", path)
        file = re.fullmatch("/.+/resolve/([0-9a-f]+)/(.+)", path)
        # The client may be killed at any time.
        with suppress(ConnectionError):
            if revision and revision[1] in hub.heads:
                self.send_json({"sha": hub.heads[revision[1]]})
            elif tree and tree[1] in hub.commits:
                self.send_json([entry(*file) for file in hub.commits[tree[1]].items()])
            elif file and file[2] in hub.commits.get(file[1], {}):
                self.send_file(file[2], hub.commits[file[1]][file[2]])
            else:
                self.begin(404, 0)

    def send_json(self, value: Any) -> None:
        body = json.dumps(value).encode()
        self.begin(200, len(body))
        self.wfile.write(body)

    def send_file(self, name: str, contents: bytes) -> None:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["range"] or "")
        first = int(wanted[1]) if wanted else 0
        if wanted and wanted[2]:
            part = contents[first : int(wanted[2]) + 1]
            self.begin(206, len(part))
            self.wfile.write(part)
            return
        self.hub.downloads.append(name)
        self.hub.offsets.append(first)
        self.begin(206 if wanted else 200, len(contents) - first)
        if (held_at := self.hub.held_at) is not None and first <= held_at:
            self.wfile.write(contents[first:held_at])
            self.hub.released.wait()
            first = held_at
        self.wfile.write(contents[first:])

    def begin(self, status: int, length: int) -> None:
        self.send_response(status)
        self.send_header("content-length", str(length))
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def entry(name: str, contents: bytes) -> dict[str, Any]:
    git_hash = hashlib.sha1(b"blob %d\0%b" % (len(contents), contents)).hexdigest()
    listed = {"type": "file", "path": name, "size": len(contents), "oid": git_hash}
    if name.endswith((".gguf", ".safetensors")):
        return listed | {"lfs": {"oid": hashlib.sha256(contents).hexdigest()}}
    return listed
