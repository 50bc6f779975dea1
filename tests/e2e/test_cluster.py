"""Coordinators, nodes and engines as separate processes, some of them killed."""

import os
import signal

import openai
import pytest
from chat import only_model, stream
from processes import DEVICE, Launcher, Process, eventually, node_options, smollm2, tiny_model

# Long enough that the engine is still at work when the test reaches it.
LONG_ANSWER = {
    "max_tokens": 64 if DEVICE == "cpu" else 2000,
    "temperature": 0.8,
    "seed": 7,
    "top_logprobs": 2,
    "frequency_penalty": 0.3,
    "extra_body": {"ignore_eos": True},
}


def join(lazaret: Launcher, coordinator: Process, name: str, model: str) -> Process:
    address = ["--join", coordinator.url, "--name", name]
    return lazaret.start("node", *address, "--model", model, *node_options())


def test_killing_the_engine_mid_stream_changes_no_bit_of_the_answer(lazaret: Launcher) -> None:
    server = lazaret.serve(smollm2("gguf"))
    undisturbed = stream(server.client, **LONG_ANSWER)
    engine = server.nodes()[0]["engine_pid"]

    disturbed = stream(server.client, lambda _: os.kill(engine, signal.SIGKILL), **LONG_ANSWER)
    assert disturbed == undisturbed
    (node,) = server.nodes()
    assert node["engine_pid"] not in (None, engine)
    assert [fault["kind"] for fault in node["models"][0]["faults"]] == ["crash"]


def test_a_stream_outlives_its_node_while_there_is_another(lazaret: Launcher) -> None:
    coordinator = lazaret.start("coordinator", "--listen", "127.0.0.1:0")
    nodes = {name: join(lazaret, coordinator, name, smollm2("gguf")) for name in "ab"}
    coordinator.wait_for_states("healthy", "healthy")

    def kill(name: str) -> None:
        nodes[name].stop(signal.SIGKILL)

    undisturbed = stream(coordinator.client, **LONG_ANSWER)
    assert stream(coordinator.client, kill, **LONG_ANSWER) == undisturbed
    with pytest.raises(openai.APIError, match="No node is ready"):
        stream(coordinator.client, kill, **LONG_ANSWER)
    coordinator.wait_for_states("lost", "lost")


def test_a_node_comes_back_by_itself_when_its_coordinator_does(lazaret: Launcher) -> None:
    coordinator = lazaret.start("coordinator", "--listen", "127.0.0.1:0")
    assert coordinator.client.models.list().data == []
    join(lazaret, coordinator, "a", tiny_model())
    coordinator.wait_for_states("healthy")
    before = stream(coordinator.client, seed=1, max_tokens=8)

    address = coordinator.url.removeprefix("http://")
    coordinator.stop(signal.SIGKILL)
    coordinator = lazaret.start("coordinator", "--listen", address)
    coordinator.wait_for_states("healthy")
    assert only_model(coordinator.client) == "tiny-qwen3-q4_k_m"
    assert stream(coordinator.client, seed=1, max_tokens=8) == before


def test_on_sigterm_serve_ends_cleanly_and_leaves_no_engine(lazaret: Launcher) -> None:
    def is_gone(pid: int) -> bool:
        try:
            with open(f"/proc/{pid}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    server = lazaret.serve(tiny_model(), "--nodes", "2")
    engines = [node["engine_pid"] for node in server.nodes()]
    assert len(set(engines)) == 2
    assert server.stop() == 0
    eventually(lambda: all(map(is_gone, engines)))
