"""Machines on a network of their own, made of namespaces. It needs no root.

Each machine is a process that holds a network namespace, with a cable to one switch. Commands enter
it by `nsenter`, and the tests' own clients ask the holder for sockets that belong to it.
"""

import socket
import subprocess
import sys
import threading
from pathlib import Path

from processes import PATIENCE_SECONDS, Launcher

HOLDER = """
import socket
channel = socket.socket(fileno=0)
while channel.recv(1):
    with socket.socket() as made:
        socket.send_fds(channel, [b"."], [made.fileno()])
"""


class Machine(Launcher):
    def __init__(self, folder: Path, address: str, unshare: tuple[str, ...]) -> None:
        super().__init__(folder)
        folder.mkdir()
        self.address = address
        self.lock = threading.Lock()
        self.channel, theirs = socket.socketpair()
        with theirs:
            command = [*unshare, sys.executable, "-S", "-c", HOLDER]
            self.holder = subprocess.Popen(command, stdin=theirs.fileno())
        # By its first answer it is in its namespace.
        self.socket().close()
        self.under = ("nsenter", "--preserve-credentials", "-U", "-n", "-t", str(self.holder.pid))

    def socket(self) -> socket.socket:
        with self.lock:
            self.channel.send(b".")
            _, descriptors, _, _ = socket.recv_fds(self.channel, 1, 1)
        assert descriptors, "the namespace could not be made"
        return socket.socket(fileno=descriptors[0])

    def ip(self, *commands: str) -> None:
        batch = [*self.under, "ip", "-batch", "-"]
        script = "".join(f"{command}\n" for command in commands)
        subprocess.run(batch, input=script, text=True, check=True, timeout=PATIENCE_SECONDS)

    def dismantle(self) -> None:
        self.channel.close()
        self.holder.wait(PATIENCE_SECONDS)


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.machines: dict[str, Machine] = {}
        self.switch = Machine(folder / "switch", "", ("unshare", "--map-root-user", "--net"))
        self.switch.ip("link add switch type bridge", "link set switch up")

    def machine(self, name: str) -> Machine:
        """The machine of that name, which is plugged in when it is first asked for."""
        if name not in self.machines:
            address = f"10.77.0.{len(self.machines) + 1}"
            made = Machine(self.folder / name, address, (*self.switch.under, "unshare", "--net"))
            self.machines[name] = made
            cable = f"link add to-{name} type veth peer name eth0 netns {made.holder.pid}"
            self.switch.ip(cable, f"link set to-{name} master switch up")
            made.ip(f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return self.machines[name]

    def cut(self, name: str) -> None:
        """Its packets vanish, and neither end is told."""
        self.switch.ip(f"link set to-{name} nomaster")

    def mend(self, name: str) -> None:
        self.switch.ip(f"link set to-{name} master switch")

    def close(self) -> None:
        for machine in [*reversed(self.machines.values()), self.switch]:
            machine.close()
            machine.dismantle()
