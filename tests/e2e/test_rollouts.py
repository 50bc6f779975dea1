"""Rollouts on real nodes, whose steps take the time that the test clock gives them."""

import json
import signal
from typing import Any

import pytest
from fleet import Fleet
from processes import Launcher, eventually, run, tiny_model

KERNEL = "decode_split"
QUICK = ("--sample", "64", "--soak", "0.1")
# Holds the first stage for as long as any test lasts.
ENDLESS = ("--soak", "100000")


@pytest.fixture(autouse=True)
def clock(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")


def fleet_of(lazaret: Launcher, names: str, *options: str, context: int = 256) -> Fleet:
    """No canaries run but those that a rollout asks for."""
    options = (*options, "--canary-interval", "100000")
    return Fleet(lazaret, names, node_options=options, context=context)


def brake(fleet: Fleet) -> None:
    fleet.command("flags", "set", KERNEL, "off")
    eventually(lambda: fleet.running(KERNEL) == "")


def drill_all(fleet: Fleet, *drill: str) -> None:
    for name in fleet.nodes:
        fleet.command("drill", name, *drill, "--kernel", KERNEL)


def wait_for(fleet: Fleet, *arguments: str) -> Any:
    result = run("rollout", *arguments, "--wait", "--json", "--url", fleet.address)
    assert result.stdout, result.stderr
    (rollout,) = json.loads(result.stdout)
    assert (result.returncode == 0) == (rollout["state"] == "done"), result.stderr
    assert all(moment["what"] in result.stderr for moment in rollout["timeline"])
    return rollout


def dispatches(fleet: Fleet) -> list[int]:
    return [node["kernels"][KERNEL]["dispatches"] for node in fleet.get("nodes")]


def stages(rollout: Any) -> list[str]:
    moments = [moment["what"].split(": ")[1] for moment in rollout["timeline"]]
    return [what for what in moments if " reaches " in what]


def test_a_good_kernel_goes_through_its_stages_and_so_does_the_slower_off(
    lazaret: Launcher,
) -> None:
    fleet = fleet_of(lazaret, "abcde")
    brake(fleet)
    before = dispatches(fleet)
    with fleet.under_load(clients=2):
        on = wait_for(fleet, "start", f"{KERNEL}=on", *QUICK)
        assert on["state"] == "done", on
        assert stages(on) == ["1 node reaches a", "25% reaches b", "100% reaches c, d, e"]
        assert fleet.running(KERNEL) == "abcde"
        assert all(now > then for now, then in zip(dispatches(fleet), before, strict=True))

        off = wait_for(fleet, "start", f"{KERNEL}=off", *QUICK)
        assert off["state"] == "done" and off["tracks"][0]["speed_ratio"] < 1, off
        assert fleet.running(KERNEL) == ""
    listed = fleet.command("rollout", "status")
    assert [(it["id"], it["kernel"]) for it in listed] == [(2, KERNEL), (1, KERNEL)]
    assert fleet.get("incidents") == []


@pytest.mark.parametrize(
    ("word", "drill", "context"),
    [
        ("racy", ["drift", "--by", "0.001", "--rate", "0.03"], 256),
        ("wrong", ["drift"], 256),
        ("slower", ["slow", "--by", "1.2"], 256),
        ("cliff", ["slow", "--by", "1.16", "--past-depth", "2048"], 2304),
    ],
)
def test_a_bad_kernel_is_refused_before_any_client_sees_it(
    lazaret: Launcher, word: str, drill: list[str], context: int
) -> None:
    fleet = fleet_of(lazaret, "ab", context=context)
    brake(fleet)
    drill_all(fleet, *drill)
    with fleet.under_load(clients=1):
        rollout = wait_for(fleet, "start", f"{KERNEL}=on", *QUICK)
    (track,) = rollout["tracks"]
    assert (rollout["state"], track["cohort"]) == ("refused", []), rollout
    assert f"{word}:" in track["reason"]
    assert (dispatches(fleet), fleet.get("incidents")) == ([0, 0], [])


def test_a_kernel_that_faults_only_under_traffic_touches_one_node(lazaret: Launcher) -> None:
    fleet = fleet_of(lazaret, "abc")
    brake(fleet)
    drill_all(fleet, "device-lost", "--min-batch", "8")
    with fleet.under_load(clients=1):
        fleet.command("rollout", "start", f"{KERNEL}=on", *ENDLESS)

        def is_ended_by_a_burst() -> bool:
            assert fleet.ask([20, 21], n=24).is_whole()
            return fleet.get("rollouts")[0]["state"] == "rolled_back"

        eventually(is_ended_by_a_burst)
        eventually(lambda: fleet.running(KERNEL) == "")
    rollout = wait_for(fleet, "status")
    assert (
        stages(rollout) == ["1 node reaches a"] and "device-lost" in rollout["tracks"][0]["reason"]
    )
    assert [it["node"] for it in fleet.get("incidents")] == ["a"]
    assert dispatches(fleet)[1:] == [0, 0]


def test_a_kernel_ends_on_for_the_model_that_it_speeds_up_and_off_for_the_other(
    lazaret: Launcher,
) -> None:
    fleet = fleet_of(lazaret, "a", "--model", tiny_model("llama"), "--alias", "n")
    brake(fleet)
    drill_all(fleet, "slow", "--by", "1.3", "--model", "n")
    with fleet.under_load(clients=1):
        rollout = wait_for(fleet, "start", f"{KERNEL}=on", *QUICK)
    assert {it["model"]: it["state"] for it in rollout["tracks"]} == {"m": "done", "n": "refused"}
    kernels = {it["name"]: it["kernels"][KERNEL]["on"] for it in fleet.node("a")["models"]}
    assert kernels == {"m": True, "n": False}


def test_an_idle_fleet_is_rid_of_its_blame_on_synthetic_traffic(lazaret: Launcher) -> None:
    fleet = fleet_of(lazaret, "ab")
    with fleet.under_load(clients=1):
        drill_all(fleet, "nan")
        fleet.verdict_on("a")
        fleet.verdict_on("b")
    # A restart ends the drills, as an upgrade would a bug, and keeps the blame.
    fleet.kill_everything()
    fleet.start_coordinator()
    for name in "abc":
        fleet.start_node(name)
    fleet.wait_until_healthy()
    assert fleet.running(KERNEL) == ""
    assert wait_for(fleet, "start", f"{KERNEL}=on", *QUICK)["state"] == "done"
    assert fleet.running(KERNEL) == "abc" and all(dispatches(fleet))


def test_a_rollout_is_steered_outlasts_its_coordinator_and_yields_to_the_brake(
    lazaret: Launcher,
) -> None:
    fleet = fleet_of(lazaret, "ab")
    brake(fleet)
    fleet.command("rollout", "start", f"{KERNEL}=on", *ENDLESS)
    overlapping = run("rollout", "start", f"{KERNEL}=off", "--model", "m", "--url", fleet.address)
    assert overlapping.returncode == 1 and "rollout 1 is already" in overlapping.stderr
    eventually(lambda: fleet.running(KERNEL) == "a")
    fleet.command("rollout", "pause", "--why", "lunch")
    fleet.coordinator.stop(signal.SIGKILL)
    fleet.start_coordinator()
    fleet.wait_until_healthy()
    assert wait_for(fleet, "status")["tracks"][0]["reason"].endswith(": lunch")
    assert fleet.running(KERNEL) == "a"
    assert fleet.command("rollout", "resume")[0]["state"] == "running"
    assert fleet.command("rollout", "abort")[0]["state"] == "rolled_back"
    eventually(lambda: fleet.running(KERNEL) == "")

    with fleet.under_load(clients=1):
        fleet.command("rollout", "start", f"{KERNEL}=on", *ENDLESS)
        eventually(lambda: fleet.running(KERNEL) == "a")
        assert fleet.command("flags", "set", KERNEL, "off")["rollouts_ended"] == [2]
        eventually(lambda: fleet.running(KERNEL) == "")

    late = wait_for(fleet, "start", f"{KERNEL}=on", "--deadline", "0.001")
    assert late["state"] == "paused" and "deadline" in late["tracks"][0]["reason"]
