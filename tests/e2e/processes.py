"""Runs the real `lazaret` binary. docs/testing.md lists the variables that choose what it runs."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from openai import OpenAI

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target")
BINARY = os.environ.get("LAZARET_TEST_BINARY") or str(TARGET / "debug" / "lazaret")
DEVICE = os.environ.get("LAZARET_TEST_DEVICE") or "cpu"
FIXTURES = Path(os.environ.get("LAZARET_FIXTURES") or ROOT / "target" / "fixtures")

# Turns a test that would hang into one that fails. No test is timed.
PATIENCE_SECONDS = 300

T = TypeVar("T")


def fixture(name: str) -> str:
    path = FIXTURES / name
    assert path.exists(), f"{path} is missing: make it with tests/fixtures.py"
    return str(path)


def smollm2(file_format: str) -> str:
    if chosen := os.environ.get(f"LAZARET_TEST_{file_format.upper()}"):
        return chosen
    if file_format == "gguf":
        return fixture("smollm2/SmolLM2-135M-Instruct-Q8_0.gguf")
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


def tiny_model(architecture: str = "qwen3") -> str:
    return fixture(f"tiny/tiny-{architecture}-q4_k_m.gguf")


def node_options(device: str = DEVICE) -> list[str]:
    return ["--device", device, "--threads", "1"]


def environment(state: Path | str) -> dict[str, str]:
    """What a process keeps goes under `state`, so that no test finds another's blame."""
    libraries = os.environ.get("LAZARET_TEST_LIBRARIES")
    inherited = {name: value for name, value in os.environ.items() if name != "LAZARET_DATA_DIR"}
    own = {"XDG_STATE_HOME": str(state)} | ({"LD_LIBRARY_PATH": libraries} if libraries else {})
    return inherited | own


def run(*arguments: str, under: tuple[str, ...] = ()) -> subprocess.CompletedProcess[str]:
    command = [*under, BINARY, *arguments]
    with tempfile.TemporaryDirectory() as state:
        env = environment(state)
        return subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )


def report(*arguments: str) -> Any:
    result = run(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def eventually(look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return seen


class Process:
    """A command that runs until it is stopped. Its log goes to the test's own stderr."""

    def __init__(self, output: Path, *arguments: str, under: tuple[str, ...] = ()) -> None:
        self.output = output
        env = environment(output.with_suffix(".state"))
        with output.open("w") as stdout:
            self.child = subprocess.Popen([*under, BINARY, *arguments], env=env, stdout=stdout)

    def line_after(self, prefix: str) -> str:
        def look() -> str | None:
            assert self.child.poll() is None, f"it exited with {self.child.returncode}"
            lines = self.output.read_text().split("\n")[:-1]
            return next((x.removeprefix(prefix) for x in lines if x.startswith(prefix)), None)

        return eventually(look)

    @property
    def url(self) -> str:
        return self.line_after("Listening on ")

    @property
    def client(self) -> OpenAI:
        # A retry would hide the failures that these tests look for.
        url = f"{self.url}/v1"
        return OpenAI(base_url=url, api_key="none", max_retries=0, timeout=PATIENCE_SECONDS)

    def nodes(self) -> Any:
        return report("nodes", "--url", self.url)

    def wait_for_states(self, *states: str) -> None:
        eventually(lambda: tuple(node["state"] for node in self.nodes()) == states)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.child.send_signal(how)
        self.child.send_signal(signal.SIGCONT)
        try:
            return self.child.wait(PATIENCE_SECONDS)
        finally:
            self.child.kill()


class Launcher:
    """Starts processes, and stops whichever are left."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[Process] = []
        # What each command is run by, such as `nsenter`.
        self.under: tuple[str, ...] = ()

    def start(self, *arguments: str) -> Process:
        output = self.folder / f"{len(self.processes)}.out"
        self.processes.append(Process(output, *arguments, under=self.under))
        return self.processes[-1]

    def serve(self, *arguments: str, device: str = DEVICE) -> Process:
        process = self.start("serve", *arguments, "--listen", "127.0.0.1:0", *node_options(device))
        process.line_after("Ready: ")
        return process

    def close(self) -> None:
        for process in reversed(self.processes):
            process.stop()
