"""Runs what deploy/ gives a container engine, with no engine: each container's own command,
variables and files, on a machine of a network of namespaces."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from network import Machine, Network
from processes import BINARY, PATIENCE_SECONDS, ROOT

DEPLOY = ROOT / "deploy"
# The folders that are mounted into a container, or that its image makes.
OWN_FOLDERS = re.compile(r"/(?:etc/lazaret|var/lib/lazaret|run/secrets/lazaret|run/join)")


def output(*command: str | Path, **variables: str) -> str:
    result = subprocess.run(
        command,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def image_variables() -> dict[str, str]:
    text = (DEPLOY / "container" / "Dockerfile").read_text().replace("\\\n", " ")
    lines = [line.split()[1:] for line in text.splitlines() if line.startswith("ENV ")]
    return dict(pair.split("=", 1) for line in lines for pair in line)


class Pod:
    """Its folders are moved under the machine's own, and the network's names are in its hosts."""

    def __init__(self, network: Network, name: str, hostname: str) -> None:
        self.machine: Machine = network.machine(name)
        self.entry = self.machine.under
        self.hostname = hostname
        self.hosts = network.folder / "hosts"
        self.variables: dict[str, str] = {}
        if not self.hosts.exists():
            self.hosts.write_text("127.0.0.1 localhost\n")
        with self.hosts.open("a") as hosts:
            print(self.machine.address, hostname, file=hosts)
        self.set(image_variables())

    def moved(self, text: str) -> str:
        return OWN_FOLDERS.sub(lambda found: f"{self.machine.folder}{found[0]}", text)

    def write(self, path: str, text: str) -> None:
        file = Path(self.moved(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def set(self, variables: dict[str, str]) -> None:
        self.variables |= variables
        script = 'mount --bind "$1" /etc/hosts && hostname "$2" && shift 2 && exec "$@"'
        inside = ("unshare", "--mount", "--uts", "sh", "-c", script, "sh", str(self.hosts))
        pairs = [self.moved(f"{name}={value}") for name, value in self.variables.items()]
        path = f"PATH={Path(BINARY).resolve().parent}:{os.environ['PATH']}"
        self.machine.under = (*self.entry, *inside, self.hostname[:63], "env", path, *pairs)

    def start(self, *arguments: str) -> Any:
        def expanded(word: str) -> str:
            return self.moved(re.sub(r"\$\((\w+)\)", lambda it: self.variables[it[1]], word))

        return self.machine.start(*map(expanded, arguments))

    def execute(self, *command: str) -> str:
        """As `kubectl exec` does."""
        return output(*self.machine.under, *map(self.moved, command))

    def report(self, *arguments: str) -> Any:
        return json.loads(self.execute("lazaret", *arguments, "--json"))

    def status_of(self, path: str, port: int) -> int | None:
        """None while nothing listens there."""
        with self.machine.socket() as connection:
            connection.settimeout(PATIENCE_SECONDS)
            if connection.connect_ex((self.machine.address, port)):
                return None
            host = f"{self.machine.address}:{port}"
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            with connection.makefile("rb") as reply:
                return int(reply.readline().split()[1])
