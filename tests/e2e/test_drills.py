"""Kernels, nodes and requests that go wrong under load, and what the fleet does by itself."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import FREQUENT_CANARIES, MARKED_TOKEN, Fleet, wait_to_be_served_by
from processes import Launcher, eventually, run


@pytest.mark.parametrize(
    ("nodes", "fault", "kernel"),
    [
        ("abc", "device-lost", "decode_split"),
        ("abc", "hang", "decode_split"),
        ("abc", "crash", "decode_split"),
        ("abc", "nan", "decode_split"),
        ("abc", "device-lost", "rope_store"),
        ("a", "device-lost", "decode_split"),
    ],
)
def test_a_kernel_that_fails_one_step_in_a_hundred_is_named_and_turned_off(
    lazaret: Launcher, nodes: str, fault: str, kernel: str
) -> None:
    fleet = Fleet(lazaret, nodes, node_options=("--step-timeout", "2") if fault == "hang" else ())
    with fleet.under_load() as answers:
        fleet.command("drill", "a", fault, "--kernel", kernel, "--rate", "0.01")
        fleet.verdict_on("a")
        fleet.wait_until_healthy()
        wait_to_be_served_by("a", answers)
    (incident,) = fleet.command("incidents")
    assert (incident["fault"], incident["verdict"], incident["kernel"]) == (fault, "kernel", kernel)
    assert [fleet.kernels_off(name) for name in nodes] == [{kernel}, set(), set()][: len(nodes)]


@pytest.mark.parametrize("nodes", ["abc", "a"])
def test_drift_raises_no_error_and_is_blamed_all_the_same(lazaret: Launcher, nodes: str) -> None:
    fleet = Fleet(lazaret, nodes, node_options=FREQUENT_CANARIES)
    with fleet.under_load():
        fleet.command("drill", "a", "drift", "--kernel", "decode_split")
        incident = fleet.verdict_on("a")
        fleet.wait_until_healthy()
    assert (incident["fault"], incident["kernel"]) == ("wrong-answer", "decode_split")
    assert fleet.kernels_off("a") == {"decode_split"}

    show = ["incidents", "show", incident["id"], "--url", fleet.address]
    whole = fleet.command(*show[:3])
    # If an audit caught it, the fault's own description names that request.
    served = [it for it in whole["requests_since_check"] if it not in whole["detail"]]
    text, bundle = run(*show).stdout, run(*show, "--bundle").stdout
    for part in ["kernel: decode_split", "Timeline", "Experiments", "Evidence", "Remedy", "To do"]:
        assert part in text and part in bundle
    assert all(request in text and request not in bundle for request in served[-1:])


def test_an_audit_catches_a_wrong_answer_that_no_canary_meets(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, coordinator_options=("--audit-share", "1"))
    condition = ["--kernel", "decode_split", "--on-token", str(MARKED_TOKEN)]
    fleet.command("drill", "a", "drift", *condition)
    marked = {str(MARKED_TOKEN): 100}
    eventually(lambda: fleet.ask([20], logit_bias=marked, max_tokens=4) and fleet.get("incidents"))
    incident = fleet.verdict_on("a")
    assert (incident["fault"], incident["kernel"]) == ("wrong-answer", "decode_split")
    assert {incident["node"] for incident in fleet.get("incidents")} == {"a"}


def test_a_node_far_slower_than_its_class_is_found(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")
    fleet = Fleet(lazaret, node_options=FREQUENT_CANARIES)
    eventually(lambda: "pace" in fleet.node("a")["models"][0]["checks"])
    fleet.command("drill", "a", "slow", "--kernel", "decode_split", "--by", "10")
    incident = fleet.verdict_on("a")
    assert (incident["fault"], incident["kernel"]) == ("slow", "decode_split")


def test_a_fault_of_no_kernel_is_the_nodes_and_changes_no_flag(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret)
    with fleet.under_load() as answers:
        fleet.command("drill", "a", "device-lost")
        incident = fleet.verdict_on("a")
        assert (incident["verdict"], incident["kernel"]) == ("node", None)
        assert fleet.node("a")["state"] == "quarantined"
        fleet.command("drill", "a", "clear")
        fleet.wait_until_healthy()
        wait_to_be_served_by("a", answers)
    assert not any(map(fleet.kernels_off, "abc"))


@pytest.mark.parametrize("at_once", [1, 50])
def test_a_request_that_kills_any_engine_costs_two_nodes_at_most(
    lazaret: Launcher, at_once: int
) -> None:
    fleet = Fleet(lazaret)
    for name in "abc":
        fleet.command("drill", name, "crash", "--on-token", str(MARKED_TOKEN))
    with fleet.under_load(), ThreadPoolExecutor(at_once) as pool:
        copies = list(pool.map(fleet.ask, [[20, MARKED_TOKEN, 21]] * 50))
        fleet.wait_until_healthy()
    assert {copy.error["code"] for copy in copies} == {"request_faults_engine"}
    assert fleet.ask([20, MARKED_TOKEN, 21]).status == 422
    assert [verdict["verdict"] for verdict in fleet.get("incidents")] in (
        ["request"],
        ["request"] * 2,
    )
    assert not all(node["models"][0]["faults"] for node in fleet.get("nodes"))
    assert not any(map(fleet.kernels_off, "abc"))


def test_a_fault_on_every_node_ends_with_the_kernel_off_for_the_class(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret)

    def drill(name: str) -> None:
        fleet.command("drill", name, "device-lost", "--kernel", "decode_split")

    with fleet.under_load(), ThreadPoolExecutor() as pool:
        list(pool.map(drill, "abc"))
        eventually(lambda: sum(it["verdict"] == "kernel" for it in fleet.get("incidents")) >= 2)
        fleet.wait_until_healthy()

    # An operator's command returns only when all before it is stored too.
    fleet.command("nodes", "release", "a")
    incidents = fleet.get("incidents")
    fleet.kill_everything()
    fleet.start_coordinator()
    assert fleet.get("incidents") == incidents
    fleet.nodes.clear()
    fleet.start_node("new")
    fleet.wait_until_healthy()
    eventually(lambda: fleet.kernels_off("new") == {"decode_split"})
    assert "for its class" in fleet.node("new")["kernels"]["decode_split"]["reason"]

    fleet.command("drill", "new", "clear")
    eventually(lambda: not fleet.kernels_off("new"))
    assert fleet.coordinator.stop(signal.SIGTERM) == 0
