"""A relay in front of a server's port, which can stall or damage what the server sends."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Call:
    """One connection, and the byte of the server's answers at which something is to go wrong."""

    stall_at: int | None = None
    flip_at: int | None = None
    carried: int = 0


class Cable:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.target = spare.getsockname()
            self.listener = socket.create_server(("127.0.0.1", 0))
        # For the next connections, in turn. After those, all goes well.
        self.planned: list[Call] = []
        self.calls: list[Call] = []
        threading.Thread(target=self.accept, daemon=True).start()

    @property
    def address(self) -> str:
        return "{}:{}".format(*self.listener.getsockname())

    @property
    def options(self) -> tuple[str, ...]:
        """For the node that is to be behind it."""
        return ("--listen", "{}:{}".format(*self.target), "--advertise", self.address)

    def lead_to(self, address: str) -> None:
        """For a server that already has its port."""
        host, _, port = address.rpartition(":")
        self.target = (host, int(port))

    def plan(self, *calls: Call) -> None:
        """Also forgets the connections so far, such as the coordinator's."""
        self.planned, self.calls = list(calls), []

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                caller, _ = self.listener.accept()
                self.calls.append(self.planned.pop(0) if self.planned else Call())
                threading.Thread(
                    target=self.join, args=(caller, self.calls[-1]), daemon=True
                ).start()

    def join(self, caller: socket.socket, call: Call) -> None:
        with suppress(OSError), caller, socket.create_connection(self.target) as server:
            threading.Thread(target=carry, args=(server, caller, call), daemon=True).start()
            carry(caller, server, Call())


def carry(source: socket.socket, sink: socket.socket, call: Call) -> None:
    with suppress(OSError):
        while piece := bytearray(source.recv(1 << 16)):
            if call.flip_at is not None and 0 <= call.flip_at - call.carried < len(piece):
                piece[call.flip_at - call.carried] ^= 1
            if call.stall_at is not None:
                del piece[call.stall_at - call.carried :]
            call.carried += len(piece)
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
