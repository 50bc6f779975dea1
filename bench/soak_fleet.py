"""The soak's processes: starting them, harming them, and reading what they hold. Linux only."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coordinator import call, last_word

KERNEL = "decode_split"
# Not `drift`, whose answers are wrong on purpose.
HARMS = ("device-lost", "killed engine", "nan", "quarantine", "crash", "drain", "hang")
PATIENCE_SECONDS = 180


class Stuck(Exception):
    pass


@dataclass
class Holdings:
    """Mapped files are left out of the memory, since the system drops and reloads those at will."""

    pid: int
    memory_bytes: int
    descriptors: int
    threads: int


def until(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.2)
    return seen


def holdings(pid: int) -> Holdings:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {name: value for name, _, value in (line.partition(":") for line in lines)}
    memory = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap")) * 1024
    return Holdings(pid, memory, len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]))


class Fleet:
    def __init__(
        self, stack: ExitStack, binary: str, folder: Path, names: list[str], options: list[str]
    ) -> None:
        self.stack, self.binary, self.folder = stack, binary, folder
        folder.mkdir(parents=True)
        coordinator = self.start("coordinator", "coordinator", "--listen", "127.0.0.1:0")
        self.url = last_word(coordinator)
        self.processes = {"coordinator": coordinator}
        for name in names:
            joining = ["node", "--join", self.url, "--name", name, "--allow-drills"]
            self.processes[name] = self.start(name, *joining, *options)
        # By plan hash, the kernels that it has off.
        self.plans: dict[str, list[str]] = {}
        self.wait_until_healthy()

    def start(self, name: str, *arguments: str) -> subprocess.Popen[str]:
        log = self.stack.enter_context((self.folder / f"{name}.log").open("w"))
        command = [self.binary, *arguments, "--data-dir", str(self.folder / name)]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self.stack.enter_context(child)
        self.stack.callback(child.kill)
        return child

    def command(self, *arguments: str) -> None:
        command = [self.binary, *arguments, "--url", self.url]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise Stuck(f"lazaret {' '.join(arguments)}: {result.stderr.strip()}")

    def get(self, what: str) -> Any:
        with call(self.url, f"/admin/v1/{what}") as reply:
            return json.load(reply)

    def nodes(self) -> dict[str, Any]:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise Stuck(f"{name} exited with {process.returncode}")
        nodes = {node["name"]: node for node in self.get("nodes")}
        for model in (model for node in nodes.values() for model in node["models"]):
            off = [kernel for kernel, it in model["kernels"].items() if not it["on"]]
            self.plans[model["plan_hash"]] = off
        return nodes

    def wait_for(self, name: str, state: str) -> None:
        until(f"{name} to be {state}", lambda: self.nodes()[name]["state"] == state)

    def wait_until_healthy(self) -> None:
        def look() -> bool:
            states = [node["state"] for node in self.nodes().values()]
            return states == ["healthy"] * (len(self.processes) - 1)

        until("every node to be healthy", look)

    def harm(self, name: str, how: str) -> None:
        """Returns once the node is back as it was."""
        if how in ("drain", "quarantine"):
            self.command("nodes", how, name)
            until(f"{name}'s answers to leave it", lambda: not self.nodes()[name]["requests"])
        elif how == "killed engine":
            os.kill(pid := self.nodes()[name]["engine_pid"], signal.SIGKILL)
            until("a new engine", lambda: self.nodes()[name]["engine_pid"] not in (pid, None))
        else:
            self.drill(name, how)
        self.command("nodes", "release", name)
        self.wait_until_healthy()

    def drill(self, name: str, how: str) -> None:
        earlier = {incident["id"] for incident in self.get("incidents")}
        self.command("drill", name, how, "--kernel", KERNEL, "--rate", "0.3")

        def has_verdict() -> bool:
            self.nodes()
            news = [it for it in self.get("incidents") if it["id"] not in earlier]
            return any(it["node"] == name and it["verdict"] for it in news)

        until(f"a verdict on {how} at {name}", has_verdict)
        self.wait_for(name, "healthy")
        # An answer whose plan changes under it is promised no bits, so it could not be checked.
        self.command("nodes", "drain", name)
        self.wait_for(name, "drained")
        self.command("drill", name, "clear")
        until(f"{KERNEL} to be on again", lambda: self.nodes()[name]["kernels"][KERNEL]["on"])

    def at_rest(self) -> dict[str, Holdings]:
        """Call it with no load. It waits for every slot and page of KV to be given back."""

        def look() -> Any:
            nodes = self.nodes()
            fields = ("running", "waiting", "kv_tokens_used")
            held = [it["models"][0][field] for it in nodes.values() for field in fields]
            if any(held) or any(it["requests"] or not it["engine_pid"] for it in nodes.values()):
                return None
            pids = {name: process.pid for name, process in self.processes.items()}
            pids |= {f"{name}'s engine": it["engine_pid"] for name, it in nodes.items()}
            with suppress(FileNotFoundError, ProcessLookupError, KeyError):  # An engine has ended.
                return {name: holdings(pid) for name, pid in pids.items()}

        return until("every request and all KV to be given back", look)
