"""Another build goes through a fleet under load, one process at a time, and then goes out again."""

import copy
import os
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import processes
import pytest
from etcd_cluster import Etcd
from fleet import FREQUENT_CANARIES, Answer, Fleet, wait_to_be_served_by
from processes import Launcher, eventually, node_options, report, tiny_model


@dataclass
class Build:
    binary: str
    node_options: tuple[str, ...] = ()


def builds(folder: Path) -> tuple[Build, Build]:
    """The old and the new. A plan's hash covers every byte of the program, so one more byte makes
    another build. That alone would compute the same bits, and hide any check that compared them
    across hashes, so the new one also attends with other kernels, as a real release might."""
    new = shutil.copy(processes.BINARY, folder / "lazaret")
    with open(new, "ab") as program:
        program.write(b"\0")
    old = os.environ.get("LAZARET_TEST_OLD_BINARY") or processes.BINARY
    off = ["flash_attention", "decode_split", "grouped_attention"]
    return Build(old), Build(str(new), tuple(f"--kernel={kernel}=off" for kernel in off))


def is_checked(checks: dict[str, str]) -> bool:
    return all(checks[it].startswith(("passed", "not needed")) for it in ("canaries", "reference"))


class Balancer(Fleet):
    """Clients' one address. Like a real one, it sends a coordinator nothing while it is taken out,
    leaves it the answers that it has begun, and tries nothing twice."""

    def __init__(self, coordinators: list[Fleet]) -> None:
        self.in_service = list(coordinators)
        self.unanswered: Counter[Fleet] = Counter()
        self.lock = threading.Lock()

    def ask(
        self, prompt: list[int], midway: Callable[[str], object] | None = None, **settings: Any
    ) -> Answer:
        with self.lock:
            chosen = self.in_service.pop(0)
            self.in_service.append(chosen)
            self.unanswered[chosen] += 1
        begun: list[str] = []

        def begin(node: str) -> None:
            with self.lock:
                self.unanswered[chosen] -= not begun
                begun.append(node)

        try:
            return chosen.ask(prompt, begin, **settings)
        finally:
            begin("")

    @contextmanager
    def without(self, coordinator: Fleet) -> Iterator[None]:
        with self.lock:
            self.in_service.remove(coordinator)
        eventually(lambda: self.unanswered[coordinator] == 0)
        yield
        coordinator.wait_until_healthy()
        with self.lock:
            self.in_service.append(coordinator)


def test_a_new_build_rolls_through_a_fleet_on_etcd_and_back_with_no_failure_and_no_incident(
    lazaret: Launcher, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    old, new = builds(tmp_path)

    def plan_hash(build: Build) -> str:
        monkeypatch.setattr(processes, "BINARY", build.binary)
        return str(report("plan", tiny_model(), *node_options("cpu"))["hash"])

    assert plan_hash(new) != plan_hash(old)

    with closing(Etcd(tmp_path)) as etcd:
        etcd.start()
        options = (*etcd.option, "--audit-share", "1")
        first = Fleet(lazaret, "abc", options, node_options=FREQUENT_CANARIES)
        second = copy.copy(first)
        second.address = "127.0.0.1:0"
        second.start_coordinator()
        second.wait_until_healthy()
        balancer = Balancer([first, second])

        def models() -> list[Any]:
            return [model for node in first.get("nodes") for model in node["models"]]

        def bits() -> Any:
            return first.ask(list(range(10, 60)), seed=1).choices

        def replace_coordinators(build: Build) -> None:
            monkeypatch.setattr(processes, "BINARY", build.binary)
            for fleet in (first, second):
                with balancer.without(fleet):
                    assert fleet.coordinator.stop() == 0
                    fleet.start_coordinator()

        def replace_nodes(build: Build, answers: list[Answer]) -> None:
            monkeypatch.setattr(processes, "BINARY", build.binary)
            for name in "abc":
                assert first.nodes[name].stop() == 0
                first.start_node(name, *build.node_options)
                wait_to_be_served_by(name, answers)
                first.wait_until_healthy()
                second.wait_until_healthy()

        def checked_hashes() -> set[str]:
            """Waits until every node has been through the checks that could find it at fault."""
            eventually(lambda: all(is_checked(model["checks"]) for model in models()))
            return {model["plan_hash"] for model in models()}

        with balancer.under_load(4) as answers:
            hashes, before = checked_hashes(), bits()
            replace_coordinators(new)
            replace_nodes(new, answers)
            assert checked_hashes().isdisjoint(hashes)
            assert bits() != before

            replace_nodes(old, answers)
            replace_coordinators(old)
            assert checked_hashes() == hashes
            assert bits() == before
        assert first.get("incidents") == second.get("incidents") == []
        print(f"{len(answers)} answers")
