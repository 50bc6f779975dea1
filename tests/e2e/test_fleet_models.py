"""`lazaret models`: where models go, what their names stand for, and what outlasts a restart."""

import json
import os
import shutil
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from cable import Cable, Call
from etcd_cluster import Etcd
from fleet import Answer, Fleet
from hub import Hub
from processes import Launcher, eventually, node_options, run, tiny_model

OLD, NEW = "org/old", "org/new"
# It leads each process into its own working directory, as a path does on each machine.
OWN_FILE = "/proc/self/cwd/m.gguf"
PROMPT = [20, 30, 40]
LONG_ANSWER = 1000


@pytest.fixture
def hub(lazaret: Launcher) -> Iterator[Hub]:
    with Hub() as hub:
        hub.put(OLD, {"old-Q4_K_M.gguf": Path(tiny_model("qwen3"))})
        hub.put(NEW, {"new-Q4_K_M.gguf": Path(tiny_model("qwen2"))})
        lazaret.under = hub.under(lazaret.folder)
        yield hub


@pytest.fixture
def store(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[tuple[str, ...]]:
    """A coordinator's options for it."""
    if request.param == "file":
        yield ()
        return
    with closing(Etcd(tmp_path)) as cluster:
        cluster.start()
        yield cluster.option


class Harbour(Fleet):
    """A fleet whose nodes start with no model, and share no folder."""

    def start_node(self, name: str, *more: str) -> None:
        data = ["--data-dir", str(self.lazaret.folder / name)]
        where = ["--join", self.address, "--name", name, *data]
        self.nodes[name] = self.lazaret.start("node", *where, *node_options("cpu"), *more)

    def start_node_with_own_file(self, name: str, model: str) -> Path:
        folder, usual = self.lazaret.folder / f"home-of-{name}", self.lazaret.under
        folder.mkdir()
        shutil.copy(model, folder / "m.gguf")
        self.lazaret.under = ("env", "-C", str(folder), *usual)
        self.start_node(name, "--model", OWN_FILE)
        self.lazaret.under = usual
        return folder / "m.gguf"

    def wait_until_healthy(self) -> None:
        """Without a model, a node is as far as it will get once it has measured its memory."""

        def linked() -> set[str]:
            nodes = self.get("nodes")
            return {it["name"] for it in nodes if it["memory"] and it["state"] != "lost"}

        eventually(lambda: linked() == set(self.nodes))

    def add(self, *arguments: str) -> Any:
        return self.command("models", "add", *arguments, "--wait")[0]

    def refusal(self, *arguments: str) -> str:
        result = run("models", *arguments, "--url", self.address)
        assert result.returncode == 1, result.stdout
        return result.stderr

    def model(self, name: str) -> Any:
        return next(it for it in self.get("models") if it["name"] == name)

    def replicas(self, name: str) -> dict[str, str]:
        return {it["node"]: it["state"] for it in self.model(name)["nodes"]}

    def engines(self) -> dict[tuple[str, str], int]:
        live = [node for node in self.get("nodes") if node["state"] != "lost"]
        return {(n["name"], it["name"]): it["engine_pid"] for n in live for it in n["models"]}

    def restart_coordinator(self) -> None:
        self.coordinator.stop(signal.SIGKILL)
        self.start_coordinator()
        self.wait_until_healthy()

    def seeded(self, model: str, **settings: Any) -> Answer:
        return self.ask(PROMPT, model=model, seed=1, **settings)

    def assert_served_alike(self, model: str, nodes: set[str]) -> None:
        """By each of these nodes, and to the bit."""
        answers: list[Answer] = []

        def look() -> bool:
            answers.append(self.seeded(model, cache_salt=str(len(answers))))
            assert answers[-1].is_whole() and answers[-1].choices == answers[0].choices
            return {answer.node for answer in answers} == nodes

        eventually(look)


@pytest.mark.parametrize("store", ["file", "etcd"], indirect=True)
def test_one_download_serves_three_nodes_and_a_stand_in_across_restarts(
    lazaret: Launcher, hub: Hub, store: tuple[str, ...]
) -> None:
    fleet = Harbour(lazaret, "abc", coordinator_options=(*store, "--replica-grace", "2"))
    assert "waiting for a model" in run("nodes", "--url", fleet.address).stdout
    hub.hold_at(1_100_000)
    with ThreadPoolExecutor() as pool:
        add = ["models", "add", OLD, "--replicas", "3", "--alias", "m", "--wait"]
        adding = pool.submit(run, *add, "--url", fleet.address)
        try:
            eventually(
                lambda: any(n["done_bytes"] for m in fleet.get("models") for n in m["nodes"])
            )
            listed = run("models", "list", "--url", fleet.address).stdout
            assert listed.count("% of 1.4 MB") == 1 and listed.count("to download it") == 2, listed
            assert fleet.ask(PROMPT).status == 503
            fleet.restart_coordinator()
        finally:
            hub.release()
        added = adding.result()
    assert added.returncode == 0, added.stderr
    assert "3/3" in added.stdout
    fleet.assert_served_alike("m", set("abc"))
    assert {it.id for it in fleet.coordinator.client.models.list()} == {"m", OLD}

    # The coordinator that makes the replica up has only the store to go by.
    fleet.start_node("d")
    fleet.wait_until_healthy()
    engines = fleet.engines()
    fleet.restart_coordinator()
    assert [it["reason"] for it in fleet.model(OLD)["passed_over"]] == ["not-needed"]
    with fleet.under_load(2):
        fleet.nodes.pop("a").stop(signal.SIGKILL)
        eventually(lambda: fleet.replicas(OLD) == dict.fromkeys("bcd", "ready"))
    fleet.assert_served_alike("m", set("bcd"))

    fleet.start_node("a")
    eventually(lambda: fleet.node("a")["state"] == "joining" and not fleet.node("a")["models"])
    eventually(lambda: fleet.replicas(OLD) == dict.fromkeys("bcd", "ready"))
    assert all(fleet.engines()[node, OLD] == engines[node, OLD] for node in "bc")
    assert len(hub.downloads) == 1


def test_waiting_outlasts_a_coordinator_that_dies_before_it_has_answered(
    lazaret: Launcher, hub: Hub, cable: Cable
) -> None:
    fleet = Harbour(lazaret, "a")
    cable.lead_to(fleet.address)
    add = ["models", "add", OLD, "--wait", "--url", cable.address]
    # The command first lists the models. That answer gets through, and the next does not.
    assert run("models", "list", "--url", cable.address).returncode == 0
    cable.plan(Call(stall_at=cable.calls[0].carried))
    hub.hold_at(1_100_000)
    progress = lazaret.folder / "progress"
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(run, *add, under=("sh", "-c", 'exec "$@" 2>"$0"', str(progress)))
        try:
            eventually(lambda: hub.downloads)
            fleet.restart_coordinator()
            eventually(lambda: adding.done() or "downloading" in progress.read_text())
        finally:
            hub.release()
        added = adding.result()
    assert added.returncode == 0, progress.read_text()
    assert "1/1" in added.stdout and len(hub.downloads) == 1

    fleet.coordinator.stop()
    cable.plan()
    assert "cannot reach a coordinator" in run(*add).stderr
    assert len(cable.calls) == 1, "one that is not there to begin with is not waited for"


@pytest.mark.parametrize(
    ("store", "engines_fate"), [("file", "SIGCONT"), ("etcd", "SIGKILL")], indirect=["store"]
)
def test_an_alias_moves_under_load_and_a_running_answer_ends_on_the_old_model(
    lazaret: Launcher, hub: Hub, store: tuple[str, ...], engines_fate: str
) -> None:
    fleet = Harbour(lazaret, "ab", coordinator_options=store)
    fleet.add(OLD, "--replicas", "2", "--alias", "m")
    old = fleet.seeded(OLD).choices

    hub.hold_at(500_000)
    fleet.command("models", "add", NEW, "--replicas", "2", "--alias", "m", "--ctx-size", "4096")
    fleet.restart_coordinator()
    assert fleet.model(NEW)["next_aliases"] == ["m"]
    assert f"answers for m until {NEW} is ready" in fleet.refusal("remove", OLD)
    with fleet.under_load() as answers:
        assert fleet.seeded("m").choices == old
        hub.release()
        assert fleet.add(NEW)["aliases"] == ["m"]
        assert fleet.seeded("m").choices == fleet.seeded(NEW).choices != old
        fleet.command("models", "remove", OLD, "--wait")
        so_far = len(answers)
        eventually(lambda: len(answers) > so_far + 3)
    assert set(fleet.engines()) == {("a", NEW), ("b", NEW)}
    assert fleet.seeded(OLD).status == 404
    fleet.restart_coordinator()
    assert fleet.seeded("m").choices == fleet.seeded(NEW).choices

    def move_back(node: str) -> None:
        engine = fleet.engines()[node, NEW]
        os.kill(engine, signal.SIGSTOP)
        try:
            fleet.add(OLD, "--alias", "m")
            fleet.command("models", "remove", NEW)
            assert (fleet.seeded("m").choices, fleet.seeded(NEW).status) == (old, 404)
            assert fleet.node(node)["requests"] == 1, "the answer had ended before the move"
        finally:
            os.kill(engine, signal.Signals[engines_fate])

    beginning = fleet.seeded(NEW).choices[0]
    running = fleet.seeded("m", max_tokens=LONG_ANSWER, midway=move_back)
    assert running.is_whole(LONG_ANSWER) and running.choices[0][: len(beginning)] == beginning
    eventually(lambda: [it["name"] for it in fleet.get("models")] == [OLD])
    assert len(hub.downloads) == 2, "the old model's files had stayed"


@pytest.mark.parametrize("store", ["etcd"], indirect=True)
def test_any_coordinator_takes_the_command_and_the_next_leader_makes_a_replica_up(
    lazaret: Launcher, hub: Hub, store: tuple[str, ...]
) -> None:
    fleet = Harbour(lazaret, "ab", coordinator_options=(*store, "--replica-grace", "1"))
    eventually(lambda: fleet.get("store")["is_leader"])
    leader, fleet.address = fleet.coordinator, "127.0.0.1:0"
    fleet.start_coordinator()
    fleet.wait_until_healthy()
    assert fleet.add(OLD, "--alias", "m")["ready"] == 1 and not fleet.get("store")["is_leader"]

    (first,) = fleet.replicas(OLD)
    (second,) = set("ab") - {first}
    leader.stop()
    fleet.command("nodes", "quarantine", first)
    eventually(lambda: fleet.replicas(OLD) == {second: "ready"})
    assert (fleet.seeded("m").node, len(hub.downloads)) == (second, 1)


def test_a_model_that_fits_nowhere_is_refused_with_the_numbers(lazaret: Launcher, hub: Hub) -> None:
    fleet = Harbour(lazaret, "")
    fleet.start_node("small", "--memory-limit", "1MB", "--label", "rack=1")
    fleet.start_node("large", "--memory-limit", "200MB", "--label", "rack=2")
    fleet.wait_until_healthy()

    refusal = fleet.refusal("add", OLD, "--ctx-size", "1000000", "--alias", "m")
    assert "small: it has 1.0 MB of memory free, and the model needs" in refusal
    assert "large: it has 200.0 MB of memory free" in refusal
    assert refusal.count("weights 1.4 MB, cache") == refusal.count("for 1000000 tokens") == 2
    assert "large: it lacks the label rack=1" in fleet.refusal("add", OLD, "--label", "rack=1")
    assert "org/none" in fleet.refusal("add", "org/none")
    assert "/no/such.gguf" in fleet.refusal("add", "/no/such.gguf")
    assert "control character" in fleet.refusal("add", OLD, "--alias", "a\x1b[2J")
    assert (fleet.get("models"), hub.downloads, fleet.seeded("m").status) == ([], [], 404)

    assert "1 of 2 replicas" in fleet.refusal("add", OLD, "--replicas", "2", "--wait")
    model = fleet.model(OLD)
    (small,) = model["passed_over"]
    assert (model["state"], small["reason"], small["free_bytes"]) == ("short", "memory", 10**6)
    assert small["needed_bytes"] > model["bytes"]
    fleet.start_node("late")
    eventually(lambda: fleet.replicas(OLD) == {"large": "ready", "late": "ready"})


def test_a_command_lines_file_spreads_without_the_hub_keeps_its_name_and_is_backed_up(
    lazaret: Launcher, hub: Hub, tmp_path: Path
) -> None:
    fleet = Harbour(lazaret, "b")
    own = fleet.start_node_with_own_file("a", tiny_model("qwen3"))
    eventually(lambda: fleet.get("models") and fleet.replicas("m") == {"a": "ready"})
    assert "command line of a" in fleet.refusal("remove", "m")
    assert "other files" in fleet.refusal("add", NEW, "--name", "m")

    model = fleet.add("m", "--replicas", "2", "--alias", "chat")
    assert {it["node"]: it["fixed"] for it in model["nodes"]} == {"a": True, "b": False}
    assert [it.read_bytes() for it in tmp_path.glob("b/**/m.gguf")] == [own.read_bytes()]
    assert "already stands for other files" in fleet.refusal("add", NEW, "--name", "m")
    fleet.start_node_with_own_file("c", tiny_model("qwen2"))
    eventually(lambda: fleet.replicas("m").get("c") == "conflict")
    assert "not the same on every node" in fleet.refusal("add", OWN_FILE, "--name", "n")
    fleet.assert_served_alike("chat", set("ab"))

    backup, engines = tmp_path / "backup.json", fleet.engines()
    fleet.command("store", "export", str(backup))
    fleet.coordinator.stop(signal.SIGKILL)
    shutil.rmtree(tmp_path / "data")
    fleet.restart_coordinator()
    assert fleet.seeded("chat").status == 404
    damaged = json.loads(backup.read_text())
    damaged["records"]["stowage/models/m"]["replicas"] = "two"
    (tmp_path / "damaged.json").write_text(json.dumps(damaged))
    refused = run("store", "import", str(tmp_path / "damaged.json"), "--url", fleet.address)
    assert "stowage/models/m" in refused.stderr and "nothing was changed" in refused.stderr
    fleet.command("store", "import", str(backup))
    fleet.assert_served_alike("chat", set("ab"))
    assert fleet.engines() == engines, "an empty store unloads nothing"

    fleet.command("models", "remove", "m", "--wait")
    assert (set(fleet.engines()), hub.downloads) == ({("a", "m"), ("c", "m")}, [])
    assert fleet.seeded("m").node == "a"
