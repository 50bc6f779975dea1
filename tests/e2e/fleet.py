"""A coordinator and its nodes as separate processes on a tiny model, and a steady load on them."""

import http.client
import json
import random
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from processes import (
    PATIENCE_SECONDS,
    Launcher,
    Process,
    eventually,
    node_options,
    report,
    tiny_model,
)

# No canary reads this token, and no answer here draws it.
MARKED_TOKEN = 5
ANSWER_TOKENS = 24
FREQUENT_CANARIES = ("--canary-interval", "0.5")


@dataclass
class Answer:
    status: int
    node: str | None
    # For each choice, its tokens with their log-probabilities.
    choices: dict[int, list[tuple[str, float]]] = field(default_factory=dict)
    error: Any = None
    is_done: bool = False

    def is_whole(self, tokens: int = ANSWER_TOKENS) -> bool:
        return self.is_done and {len(choice) for choice in self.choices.values()} == {tokens}


class Fleet:
    def __init__(
        self,
        lazaret: Launcher,
        names: str = "abc",
        coordinator_options: tuple[str, ...] = (),
        node_options: tuple[str, ...] = (),
        context: int = 128,
    ) -> None:
        self.lazaret = lazaret
        self.data = ["--data-dir", str(lazaret.folder / "data")]
        self.coordinator_options = coordinator_options
        self.node_options = (*node_options, "--ctx-size", str(context))
        self.address = "127.0.0.1:0"
        self.start_coordinator()
        self.nodes: dict[str, Process] = {}
        for name in names:
            self.start_node(name)
        if names:
            self.wait_until_healthy()

    def start_coordinator(self) -> None:
        options = ["--listen", self.address, *self.data, *self.coordinator_options]
        self.coordinator = self.lazaret.start("coordinator", *options)
        self.address = self.coordinator.url.removeprefix("http://")

    def start_node(self, name: str, *more: str) -> None:
        where = ["--join", self.address, "--name", name, *self.data]
        model = ["--model", tiny_model(), "--alias", "m"]
        options = [*node_options("cpu"), "--allow-drills", "--probation", "0.3", *self.node_options]
        self.nodes[name] = self.lazaret.start("node", *where, *model, *options, *more)

    def kill_everything(self) -> None:
        for process in [*self.nodes.values(), self.coordinator]:
            process.stop(signal.SIGKILL)

    def command(self, *arguments: str) -> Any:
        return report(*arguments, "--url", self.address)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.address, timeout=PATIENCE_SECONDS)

    def get(self, what: str) -> Any:
        """As `command`, without a process for each look."""
        with closing(self.connect()) as connection:
            connection.request("GET", f"/admin/v1/{what}")
            return json.load(connection.getresponse())

    def node(self, name: str) -> Any:
        return next(node for node in self.get("nodes") if node["name"] == name)

    def kernels_off(self, name: str) -> set[str]:
        return {kernel for kernel, it in self.node(name)["kernels"].items() if not it["on"]}

    def running(self, kernel: str) -> str:
        """The names of the nodes that have it on, joined."""
        nodes = self.get("nodes")
        return "".join(it["name"] for it in nodes if it["kernels"].get(kernel, {}).get("on"))

    def wait_until_healthy(self) -> None:
        healthy = ["healthy"] * len(self.nodes)
        eventually(lambda: [node["state"] for node in self.get("nodes")] == healthy)

    def verdict_on(self, name: str) -> Any:
        """Waits for the node's first incident to end."""

        def look() -> Any:
            own = [incident for incident in self.get("incidents") if incident["node"] == name]
            return own and own[-1]["verdict"] and own[-1]

        return eventually(look)

    def ask(
        self, prompt: list[int], midway: Callable[[str], object] | None = None, **settings: Any
    ) -> Answer:
        """After the first tokens, `midway` is called with the node that began the answer."""
        with closing(self.connect()) as connection:
            connection.request("POST", "/v1/completions", request_body(prompt, **settings))
            response = connection.getresponse()
            answer = Answer(response.status, response.getheader("x-lazaret-node"))
            if response.status != 200:
                answer.error = json.load(response)["error"]
                return answer
            for line in response:
                answer.is_done |= line == b"data: [DONE]\n"
                chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                answer.error = answer.error or chunk.get("error")
                for choice in chunk.get("choices", []):
                    if scores := choice["logprobs"]:
                        drawn = zip(scores["tokens"], scores["token_logprobs"], strict=True)
                        answer.choices.setdefault(choice["index"], []).extend(drawn)
                if midway and answer.choices and answer.node:
                    midway(answer.node)
                    midway = None
            return answer

    @contextmanager
    def under_load(self, clients: int = 3) -> Iterator[list[Answer]]:
        """Gives the answers so far, and fails at the end unless every one was whole."""
        answers: list[Answer] = []
        ended = threading.Event()

        def client(seed: int) -> None:
            chance = random.Random(seed)
            while not ended.wait(chance.uniform(0, 0.2)):
                try:
                    answers.append(self.ask(random_prompt(chance)))
                except Exception as error:
                    answers.append(Answer(0, None, error=error))

        threads = [threading.Thread(target=client, args=(seed,)) for seed in range(clients)]
        for thread in threads:
            thread.start()
        try:
            eventually(lambda: len(answers) >= clients)
            yield answers
        finally:
            ended.set()
            for thread in threads:
                thread.join()
        assert [(it.status, it.error) for it in answers if not it.is_whole()] == []


def random_prompt(chance: random.Random) -> list[int]:
    return [chance.randrange(10, 250) for _ in range(chance.randrange(4, 40))]


def request_body(prompt: list[int], **settings: Any) -> str:
    body = {"model": "m", "prompt": prompt, "stream": True, "logprobs": 0, "ignore_eos": True}
    limits = {"max_tokens": ANSWER_TOKENS, "logit_bias": {str(MARKED_TOKEN): -100}}
    return json.dumps(body | limits | settings)


def wait_to_be_served_by(name: str, answers: list[Answer]) -> None:
    so_far = len(answers)
    eventually(lambda: any(answer.node == name for answer in answers[so_far:]))
