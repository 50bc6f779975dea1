"""A fleet with an admin key, whose nodes join by token: on loopback, or each on its own machine."""

import http.client
import json
import socket
import subprocess
from typing import Any

from fleet import Fleet
from network import Machine, Network
from processes import PATIENCE_SECONDS, Launcher, Process, node_options, run, tiny_model

ADMIN_KEY = "an-admin-key-for-the-tests"


class Connection(http.client.HTTPConnection):
    """From a given machine, with a key on every request."""

    def __init__(self, address: str, origin: Launcher, key: str | None) -> None:
        super().__init__(address)
        self.origin, self.key = origin, key

    def connect(self) -> None:
        self.sock = self.origin.socket() if isinstance(self.origin, Machine) else socket.socket()
        self.sock.settimeout(PATIENCE_SECONDS)
        self.sock.connect((self.host, self.port))

    def endheaders(self, message_body: Any = None, *, encode_chunked: bool = False) -> None:
        if self.key:
            self.putheader("Authorization", f"Bearer {self.key}")
        super().endheaders(message_body, encode_chunked=encode_chunked)


class SecuredFleet(Fleet):
    def __init__(
        self,
        place: Launcher | Network,
        names: str = "",
        coordinator_options: tuple[str, ...] = (),
    ) -> None:
        self.place = place
        self.admin_key = ADMIN_KEY
        super().__init__(self.machine("office"), names, coordinator_options)

    def machine(self, name: str) -> Launcher:
        return self.place.machine(name) if isinstance(self.place, Network) else self.place

    def start_coordinator(self) -> None:
        machine = self.machine("coordinator")
        listen = "0.0.0.0:8080" if isinstance(machine, Machine) else self.address
        options = [*self.data, "--admin-key", self.admin_key, *self.coordinator_options]
        self.coordinator = machine.start("coordinator", "--listen", listen, *options)
        self.address = self.coordinator.url.split("://")[1]
        if isinstance(machine, Machine):
            self.address = f"{machine.address}:8080"

    def join_command(self) -> list[str]:
        """What follows `lazaret` in the command that the coordinator gives."""
        return self.ask_to("token").stdout.split()[1:]

    def token(self) -> str:
        return str(self.get("join-token")["token"])

    def start_node(self, name: str, *more: str) -> None:
        self.launch(name, *self.join_command(), "--model", tiny_model(), "--alias", "m", *more)

    def launch(self, name: str, *command: str) -> Process:
        self.nodes[name] = self.machine(name).start(*command, *self.own_options(name))
        return self.nodes[name]

    def refusal(self, name: str, *more: str, on: str | None = None) -> str:
        """What a node says as it exits."""
        command = ["node", "--join", self.address, *self.own_options(name), *more]
        result = run(*command, under=self.machine(on or name).under)
        assert result.returncode == 1, result.stderr
        return result.stderr

    def own_options(self, name: str) -> list[str]:
        data = ["--data-dir", str(self.lazaret.folder / name)]
        return ["--name", name, *data, *node_options("cpu"), *self.node_options]

    def ask_to(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        remote = ["--url", self.address, "--admin-key", self.admin_key]
        return run(*arguments, *remote, under=self.lazaret.under)

    def command(self, *arguments: str) -> Any:
        result = self.ask_to(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def connect(self) -> http.client.HTTPConnection:
        return Connection(self.address, self.lazaret, self.admin_key)

    def states(self) -> dict[str, str]:
        return {node["name"]: node["state"] for node in self.get("nodes")}
