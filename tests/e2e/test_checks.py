"""What the checks of a healthy fleet share, and what they cost."""

from pathlib import Path

from fleet import FREQUENT_CANARIES, Fleet
from processes import Launcher, eventually, node_options, tiny_model


def judged_by(fleet: Fleet, name: str, *options: str) -> str:
    """Starts a node with a folder of its own and a plan that is not the CPU route."""
    folder = ["--data-dir", str(fleet.lazaret.folder / name)]
    where = ["--join", fleet.address, "--name", name, *folder, "--model", tiny_model()]
    plan = [*node_options("cpu"), "--kernel", "decode_split=off", "--ctx-size", "160"]
    fleet.lazaret.start("node", *where, *plan, *FREQUENT_CANARIES, *options)

    def look() -> str | None:
        nodes = [node for node in fleet.get("nodes") if node["name"] == name and node["models"]]
        state: str = nodes[0]["models"][0]["checks"].get("reference", "") if nodes else ""
        return state if state.startswith("passed") else None

    return eventually(look)


def reference_of(lazaret: Launcher, name: str) -> Path:
    (only,) = (lazaret.folder / name / "references").iterdir()
    return only


def test_a_node_takes_the_cpu_reference_from_the_fleet_even_after_a_restart(
    lazaret: Launcher,
) -> None:
    fleet = Fleet(lazaret, names="")
    judged_by(fleet, "first")
    computed = reference_of(lazaret, "first").read_bytes()
    fleet.coordinator.stop()
    lazaret.processes[-1].stop()

    # The lowest bit of the last number: a mark that no computation would leave.
    marked = computed[:-4] + bytes([computed[-4] ^ 1]) + computed[-3:]
    reference_of(lazaret, "first").write_bytes(marked)
    fleet.start_coordinator()
    judged_by(fleet, "first")
    judged_by(fleet, "second")
    assert reference_of(lazaret, "second").read_bytes() == marked


def test_a_node_says_how_much_of_its_time_goes_to_clients_audits_and_canaries(
    lazaret: Launcher,
) -> None:
    fleet = Fleet(lazaret, "a", ("--audit-share", "0.5"), FREQUENT_CANARIES)
    parts = ["clients_millis", "audits_millis", "canaries_millis"]

    def look() -> dict[str, int] | None:
        work: dict[str, int] | None = fleet.node("a")["models"][0]["work"]
        return work if work and all(work[part] for part in parts) else None

    with fleet.under_load():
        work = eventually(look)
    assert sum(work[part] for part in parts) <= work["elapsed_millis"]
    assert work["trials_millis"] == 0
