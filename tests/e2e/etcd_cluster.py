"""A real etcd cluster on loopback, run through its own JSON gateway."""

import signal
import socket
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import requests
from processes import PATIENCE_SECONDS, eventually


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(closing(socket.socket())) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class Etcd:
    def __init__(self, folder: Path, size: int = 1, tls: tuple[str, ...] = ()) -> None:
        """With `tls`, each member has a second address that is served with those options."""
        self.folder, self.tls = folder, tls
        ports = free_ports(3 * size)
        self.urls = [f"http://127.0.0.1:{port}" for port in ports[0::3]]
        self.peers = [f"http://127.0.0.1:{port}" for port in ports[1::3]]
        self.secure_urls = [f"https://127.0.0.1:{port}" for port in ports[2::3]]
        self.members: dict[int, subprocess.Popen[bytes]] = {}
        self.http = requests.Session()
        self.http.trust_env = False

    @property
    def option(self) -> tuple[str, str]:
        return ("--etcd", ",".join(self.urls))

    def start(self) -> None:
        """Starts the members that are not running, and waits for a leader."""
        cluster = ",".join(f"m{number}={peer}" for number, peer in enumerate(self.peers))
        for number in set(range(len(self.urls))) - set(self.members):
            clients = ",".join([self.urls[number], self.secure_urls[number]][: 1 + bool(self.tls)])
            options = {
                "name": f"m{number}",
                "data-dir": self.folder / f"etcd-{number}",
                "listen-client-urls": clients,
                "advertise-client-urls": clients,
                "listen-peer-urls": self.peers[number],
                "initial-advertise-peer-urls": self.peers[number],
                "initial-cluster": cluster,
                "bcrypt-cost": 4,
            }
            command = ["etcd", *(f"--{name}={value}" for name, value in options.items()), *self.tls]
            with (self.folder / f"etcd-{number}.log").open("a") as log:
                self.members[number] = subprocess.Popen(command, stderr=log)
        self.leader()

    def kill(self, *numbers: int) -> None:
        for number in numbers:
            member = self.members.pop(number)
            member.send_signal(signal.SIGKILL)
            member.wait()

    def close(self) -> None:
        self.kill(*self.members)

    def leader(self) -> int:
        def leads(number: int) -> bool:
            assert self.members[number].poll() is None, f"see {self.folder}/etcd-{number}.log"
            status = self.ask(number, "maintenance/status", {})
            return bool(status) and status.get("leader") == status["header"]["member_id"]

        return eventually(lambda: [number for number in self.members if leads(number)])[0]

    def call(self, path: str, **body: Any) -> Any:
        return eventually(lambda: self.ask(self.leader(), path, body))

    def compact(self) -> None:
        """Throws away all history. A write of its own comes first, so that there is some."""
        newest = self.call("kv/put", key="eA==")["header"]["revision"]
        self.ask(self.leader(), "kv/compaction", {"revision": newest, "physical": True})
        old: dict[str, Any] = {"key": "eA==", "revision": int(newest) - 1}
        url = f"{self.urls[self.leader()]}/v3/kv/range"
        eventually(lambda: "compacted" in self.http.post(url, json=old).text)

    def ask(self, number: int, path: str, body: Any) -> Any:
        url = f"{self.urls[number]}/v3/{path}"
        try:
            response = self.http.post(url, json=body, timeout=PATIENCE_SECONDS)
        except requests.ConnectionError:
            return None
        return response.json() if response.ok else None
