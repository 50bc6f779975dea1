"""A fleet whose nodes may run the real llama-server, behind a wrapper that records and faults."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from fleet import Fleet
from openai.types import Completion
from processes import Launcher, fixture

# conda-forge's build has no AVX, so even the tiny models cost it milliseconds a token.
LEAST_MODEL = "tokenizers/qwen2.gguf"
DISABLE = "GGML_HRX_DISABLE_DISPATCH"
MEMORY_FAULT = "HSA_STATUS_ERROR_MEMORY_FAULT"
# In the models here these tokens are whole text, so a stream of them omits none.
LETTERS = {str(token): 100 for token in range(300, 320)}


def real_server() -> str:
    path = os.environ.get("LAZARET_TEST_LLAMA_SERVER")
    assert path, "there is no llama-server to test with: source tests/environment.sh"
    return path


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Wrapper:
    def __init__(self, folder: Path) -> None:
        real_server()
        folder.mkdir()
        self.folder, self.path = folder, folder / "llama-server"
        script = Path(__file__).with_name("llama_server_wrapper.py")
        command = shlex.join([sys.executable, "-S", str(script), str(folder)])
        self.path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.path.chmod(0o755)
        (folder / "launches").touch()
        self.order()

    def order(self, **orders: Any) -> None:
        (self.folder / "new").write_text(json.dumps(orders))
        (self.folder / "new").replace(self.folder / "orders")

    def launches(self, device: str | None = None) -> list[Any]:
        every = map(json.loads, (self.folder / "launches").read_text().split("\n")[:-1])
        return [it for it in every if device in (None, option(it, "--device"))]

    def disabled(self) -> list[str | None]:
        return [launch["environment"].get(DISABLE) for launch in self.launches("HRX0")]


def option(launch: Any, name: str) -> str:
    return str(launch["arguments"][launch["arguments"].index(name) + 1])


class MixedFleet(Fleet):
    def __init__(self, lazaret: Launcher, *coordinator_options: str, context: int = 96) -> None:
        super().__init__(lazaret, "", coordinator_options)
        self.context = str(context)
        self.wrapper = Wrapper(lazaret.folder / "wrapper")

    def start(self, name: str, *options: str, model: str = "") -> None:
        where = ["--join", self.address, "--name", name, *self.data]
        served = [
            "-m",
            model or fixture(LEAST_MODEL),
            "--alias",
            "m",
            "-t",
            "1",
            "-c",
            self.context,
        ]
        care = ["--allow-drills", "--probation", "0.3"]
        self.nodes[name] = self.lazaret.start("node", *where, *served, *care, *options)

    def add(self, name: str, *options: str, model: str = "") -> None:
        self.start(name, *options, model=model)
        self.wait_until_healthy()

    def add_hrx(self, name: str = "hrx", *options: str, model: str = "") -> None:
        program = str(self.wrapper.path)
        self.add(name, "--device", "hrx", "--llama-server", program, *options, model=model)

    def model(self, name: str) -> Any:
        return self.node(name)["models"][0]

    def complete(self, prompt: Any, **settings: Any) -> Any:
        """A greedy answer, unless the settings say otherwise."""
        body = {"model": "m", "prompt": prompt, "temperature": 0, "max_tokens": 12} | settings
        return self.coordinator.client.post("/completions", body=body, cast_to=Completion)
