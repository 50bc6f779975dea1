"""A node that is given models: how their files come and go, and how they share its device."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest
from cable import Cable, Call
from hub import Hub
from processes import Launcher, eventually, fixture, tiny_model
from secured import SecuredFleet
from test_fleet_models import Harbour

MODEL, OTHER = "org/model", "org/other"
FILE = "model-Q4_K_M.gguf"
PROMPT = [20, 30, 40]
SHORT = ("--ctx-size", "128")
# About half-way through the model.
MIDDLE = 700_000


@pytest.fixture
def hub(lazaret: Launcher) -> Iterator[Hub]:
    with Hub() as hub:
        hub.put(MODEL, {FILE: tiny_model()})
        hub.put(OTHER, {"other-Q4_K_M.gguf": tiny_model("qwen2")})
        lazaret.under = hub.under(lazaret.folder)
        yield hub


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[tuple[tuple[str, ...], Path]]:
    """Node a's data directory with room for one model: how to run on it, and where it is seen."""
    (folder := tmp_path / "a").mkdir()
    script = 'mount -t tmpfs -o size=2m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline() == b"mounted\n"
        under = ("nsenter", "--preserve-credentials", "-U", "-m", "-t", str(holder.pid))
        yield under, Path(f"/proc/{holder.pid}/root{folder}")


def weights() -> bytes:
    return Path(tiny_model()).read_bytes()


def kept(data_dir: Path, kind: str = "files") -> list[Path]:
    return sorted(data_dir.glob(f"depot/*/{kind}/*"))


def replica(fleet: Harbour, node: str, model: str = MODEL) -> Any:
    return next((it for it in fleet.model(model)["nodes"] if it["node"] == node), {})


def failure(fleet: Harbour, node: str, model: str = MODEL) -> str:
    def look() -> Any:
        return (seen := replica(fleet, node, model)).get("state") == "failed" and seen["detail"]

    return str(eventually(look))


def source_and_taker(lazaret: Launcher, cable: Cable, *model: str) -> Harbour:
    """Node a serves the model from behind the cable, and b has nothing."""
    fleet = Harbour(lazaret, "")
    fleet.start_node("a", *cable.options)
    fleet.wait_until_healthy()
    fleet.add(*model, *SHORT)
    fleet.start_node("b")
    fleet.wait_until_healthy()
    return fleet


def test_a_copy_that_is_killed_half_way_resumes(lazaret: Launcher, hub: Hub, cable: Cable) -> None:
    fleet = source_and_taker(lazaret, cable, MODEL)
    cable.plan(Call(stall_at=MIDDLE))
    fleet.command("models", "add", MODEL, "--replicas", "2")
    eventually(lambda: replica(fleet, "b").get("done_bytes", 0) > MIDDLE / 2)
    assert replica(fleet, "b")["state"] == "copying"
    fleet.nodes["b"].stop(signal.SIGKILL)
    [partial] = kept(lazaret.folder / "b", "partial")
    lacking = len(weights()) - partial.stat().st_size
    assert kept(lazaret.folder / "b") == []

    fleet.start_node("b")
    eventually(lambda: fleet.replicas(MODEL) == {"a": "ready", "b": "ready"})
    assert lacking < sum(call.carried for call in cable.calls[1:]) < lacking * 1.02
    assert [file.read_bytes() for file in kept(lazaret.folder / "b")] == [weights()]
    assert hub.downloads == [FILE]


def test_a_download_that_is_killed_half_way_resumes(lazaret: Launcher, hub: Hub) -> None:
    fleet = Harbour(lazaret, "a")
    hub.hold_at(MIDDLE)
    fleet.command("models", "add", MODEL, *SHORT)
    eventually(
        lambda: [it.stat().st_size for it in kept(lazaret.folder / "a", "partial")] == [MIDDLE]
    )
    eventually(lambda: replica(fleet, "a")["state"] == "downloading")
    fleet.kill_everything()
    hub.release()

    # It remembers what it was given, with no coordinator to ask.
    fleet.start_node("a")
    assert eventually(lambda: kept(lazaret.folder / "a"))[0].read_bytes() == weights()
    assert hub.offsets == [0, MIDDLE]
    fleet.start_coordinator()
    eventually(lambda: fleet.replicas(MODEL) == {"a": "ready"})


@pytest.mark.parametrize(("damaged", "downloads"), [(1, 1), (2, 2)])
def test_a_corrupted_copy_is_fetched_again_from_the_peer_and_then_from_the_hub(
    lazaret: Launcher, hub: Hub, cable: Cable, damaged: int, downloads: int
) -> None:
    fleet = source_and_taker(lazaret, cable, MODEL)
    cable.plan(*(Call(flip_at=MIDDLE) for _ in range(damaged)))
    fleet.add(MODEL, "--replicas", "2")
    assert [call.carried > len(weights()) for call in cable.calls] == [True, True]
    assert len(hub.downloads) == downloads
    assert [file.read_bytes() for file in kept(lazaret.folder / "b")] == [weights()]


def test_a_file_that_never_comes_right_or_changes_later_is_not_served(
    lazaret: Launcher, hub: Hub, cable: Cable
) -> None:
    hub.close()
    # The path leads each process into its own working directory, so only node a has the file.
    (lazaret.folder / "home").mkdir()
    own = Path(shutil.copy(tiny_model(), lazaret.folder / "home" / "m.gguf"))
    usual, fleet = lazaret.under, Harbour(lazaret, "b")
    lazaret.under = ("env", "-C", str(own.parent), *usual)
    fleet.start_node("a", *cable.options)
    fleet.wait_until_healthy()
    cable.plan(*(Call(flip_at=MIDDLE) for _ in range(1000)))
    fleet.command("models", "add", "/proc/self/cwd/m.gguf", "--replicas", "2", *SHORT)
    assert (
        failure(fleet, "b", "m") == '"m.gguf" came from a with the wrong hash, and was thrown away'
    )
    assert kept(lazaret.folder / "b") == []
    cable.plan()
    eventually(lambda: fleet.replicas("m") == {"a": "ready", "b": "ready"})
    assert kept(lazaret.folder / "a") == []

    # Node a unloads what its user has replaced, and takes the fleet's model from b.
    other = Path(shutil.copy(tiny_model("qwen2"), lazaret.folder)).replace(own).read_bytes()
    assert eventually(lambda: kept(lazaret.folder / "a"))[0].read_bytes() == weights()
    eventually(lambda: fleet.replicas("m") == {"a": "ready", "b": "ready"})
    assert own.read_bytes() == other


def test_shards_and_folders_are_copied_under_mutual_tls(lazaret: Launcher, hub: Hub) -> None:
    folder = Path(fixture("random/qwen3moe"))
    files = {file.name: file for file in folder.iterdir()}
    shards = {f"Q4_K_M/{it.name}": it for it in folder.parent.glob("mistral-*.gguf")}
    hub.put("org/folder", files | {"README.md": __file__})
    hub.put("org/shards", shards)
    fleet = SecuredFleet(lazaret)
    for name in "ab":
        fleet.launch(name, *fleet.join_command())
    eventually(lambda: [bool(node["memory"]) for node in fleet.get("nodes")] == [True, True])
    for model in ["org/folder", "org/shards"]:
        fleet.command("models", "add", model, "--replicas", "2", *SHORT, "--wait")
        assert fleet.ask(PROMPT, model=model).is_whole()
    assert sorted(hub.downloads) == sorted(files | shards)
    assert [len(kept(lazaret.folder / name)) for name in "ab"] == [len(hub.downloads)] * 2


def test_a_full_disk_is_named_and_leaves_no_half_file(
    small_disk: tuple[tuple[str, ...], Path], lazaret: Launcher, hub: Hub
) -> None:
    (on_it, disk), fleet = small_disk, Harbour(lazaret, "")
    lazaret.under = (*on_it, *lazaret.under)
    fleet.start_node("a")
    fleet.wait_until_healthy()
    hub.hold_at(MIDDLE)
    fleet.command("models", "add", MODEL, *SHORT)
    eventually(lambda: replica(fleet, "a").get("done_bytes"))
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2 << 20))
    hub.release()
    detail = failure(fleet, "a")
    assert f'the disk of "{lazaret.folder / "a"}" is full' in detail
    assert "lazaret models prune" in detail
    assert kept(disk) == kept(disk, "partial") == []
    assert fleet.ask(PROMPT, model=MODEL).status in (404, 503)

    # It does not download again until all of the file would fit.
    eventually(lambda: "the files need 1.4 MB more" in failure(fleet, "a"))
    assert hub.downloads == [FILE]
    (disk / "filler").unlink()
    eventually(lambda: fleet.replicas(MODEL) == {"a": "ready"})
    assert "of disk free" in fleet.refusal("add", OTHER, *SHORT)
    fleet.command("models", "remove", MODEL, "--wait")
    fleet.command("models", "prune")
    fleet.add(OTHER, *SHORT)


def test_prune_frees_only_what_was_fetched_and_is_unused(lazaret: Launcher, hub: Hub) -> None:
    data, fleet = lazaret.folder / "a", Harbour(lazaret, "a")
    (data / "depot" / ("0" * 32)).mkdir(parents=True)
    own = Path(shutil.copy(tiny_model("llama"), data / "depot" / ("0" * 32) / "own.gguf"))
    for model in [MODEL, OTHER, str(own)]:
        fleet.add(model, *SHORT)
    for name in [MODEL, "own"]:
        fleet.command("models", "remove", name, "--wait")

    def prune(*options: str) -> list[tuple[str, int]]:
        nodes = fleet.command("models", "prune", *options)
        return [(it["source"], it["bytes"]) for node in nodes for it in node["freed"]]

    assert prune("--dry-run") == [(MODEL, len(weights()))]
    hub.close()
    fleet.add(MODEL, *SHORT)
    assert prune() == []
    fleet.command("models", "remove", MODEL, "--wait")

    # Another node of the same data directory names the file on its command line.
    [fetched] = data.glob(f"depot/*/files/{FILE}")
    options = ["--data-dir", str(data), "--model", str(fetched), "--device", "cpu", *SHORT]
    neighbour = lazaret.start("node", "--join", fleet.address, "--name", "b", *options)
    eventually(lambda: [node["state"] for node in fleet.get("nodes")] == ["healthy"] * 2)
    assert prune() == []
    neighbour.stop()
    eventually(lambda: fleet.node("b")["state"] == "lost")

    assert prune() == [(MODEL, len(weights()))]
    assert [file.name for file in kept(data)] == ["other-Q4_K_M.gguf"]
    assert own.exists()
    assert fleet.ask(PROMPT, model=OTHER).is_whole()


def test_nodes_of_one_data_directory_share_the_files(lazaret: Launcher, hub: Hub) -> None:
    (lazaret.folder / "a").mkdir()
    (lazaret.folder / "b").symlink_to("a")
    fleet = Harbour(lazaret, "ab")
    fleet.add(MODEL, "--replicas", "2", *SHORT)
    assert (hub.downloads, len(kept(lazaret.folder / "a"))) == ([FILE], 1)

    # One that is switched off will want them when it is back.
    fleet.nodes["b"].stop()
    fleet.command("models", "remove", MODEL)
    eventually(lambda: fleet.node("a")["models"] == [])
    assert [node["freed"] for node in fleet.command("models", "prune")] == [[]]


def test_a_removed_model_finishes_its_stream_and_gives_back_its_memory(
    lazaret: Launcher, hub: Hub
) -> None:
    fleet = Harbour(lazaret, "")
    fleet.start_node(
        "a", "--model", tiny_model("llama"), "--alias", "m", *SHORT, "--memory-limit", "200MB"
    )
    fleet.wait_until_healthy()
    before, memory = fleet.engines(), fleet.node("a")["memory"]
    assert 0 < memory["free_bytes"] < memory["total_bytes"] == 200_000_000
    fleet.add(MODEL, "--ctx-size", "1024")
    engine = fleet.engines()["a", MODEL]
    assert fleet.node("a")["memory"]["free_bytes"] < memory["free_bytes"] - len(weights())

    def remove(_: str) -> None:
        os.kill(engine, signal.SIGSTOP)
        fleet.command("models", "remove", MODEL)
        assert fleet.model(MODEL)["state"] == "removing"
        assert fleet.ask(PROMPT, model=MODEL).status == 404
        os.kill(engine, signal.SIGCONT)

    assert fleet.ask(PROMPT, remove, model=MODEL, max_tokens=1000).is_whole(1000)
    eventually(lambda: fleet.node("a")["memory"] == memory and not Path(f"/proc/{engine}").exists())
    assert fleet.ask(PROMPT).is_whole()
    assert fleet.engines() == before


def test_a_reset_is_one_incident_for_all_of_a_nodes_models(lazaret: Launcher, hub: Hub) -> None:
    fleet = Harbour(lazaret, "")
    fleet.start_node("a", "--step-timeout", "3", "--probation", "0.3")
    fleet.wait_until_healthy()
    for model in [MODEL, OTHER]:
        fleet.add(model, *SHORT)

    # A device that hangs stops every engine on it, and only one of them has a request.
    before = fleet.engines()
    for engine in before.values():
        os.kill(engine, signal.SIGSTOP)
    assert fleet.ask(PROMPT, model=MODEL).is_whole()
    eventually(lambda: not set(fleet.engines().values()) & {None, *before.values()})
    assert fleet.verdict_on("a")["fault"] == "hang"
    eventually(lambda: fleet.node("a")["state"] == "healthy")
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda it: fleet.ask(PROMPT, model=it).is_whole(), [MODEL, OTHER]))
    assert [incident["model"] for incident in fleet.get("incidents")] == [MODEL]

    # The next is an incident of its own.
    os.kill(fleet.engines()["a", OTHER], signal.SIGSTOP)
    assert fleet.ask(PROMPT, model=OTHER).is_whole()
    eventually(lambda: [it["model"] for it in fleet.get("incidents")] == [OTHER, MODEL])
