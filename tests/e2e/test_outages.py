"""Processes that are killed, frozen or held, and clients that misbehave: none of it is a fault."""

import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing

import pytest
from fleet import Answer, Fleet, request_body, wait_to_be_served_by
from processes import Launcher, eventually, run

ROUNDS = int(os.environ.get("LAZARET_TEST_ROUNDS") or 5)
# Long enough that the engine is still at work when the test reaches it.
LONG_ANSWER = 250
CONTEXT = 256


def long_answer(
    fleet: Fleet, midway: Callable[[str], object] | None = None, tokens: int = LONG_ANSWER
) -> Answer:
    answer = fleet.ask([20, 21, 22], midway, max_tokens=tokens, n=2, seed=7, temperature=0.8)
    assert answer.is_whole(tokens), answer.error
    return answer


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_no_request_and_no_bit_is_lost_with_a_node(lazaret: Launcher, how: signal.Signals) -> None:
    fleet = Fleet(lazaret, coordinator_options=("--node-timeout", "2"), context=CONTEXT)
    undisturbed = long_answer(fleet).choices
    with fleet.under_load(2):
        for _ in range(ROUNDS):
            answer = long_answer(fleet, lambda name: fleet.nodes[name].child.send_signal(how))
            assert answer.node and answer.choices == undisturbed
            if how == signal.SIGSTOP:
                fleet.nodes[answer.node].child.send_signal(signal.SIGCONT)
            else:
                fleet.start_node(answer.node)
            fleet.wait_until_healthy()
    assert fleet.get("incidents") == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_no_request_is_lost_with_an_engine(lazaret: Launcher, how: signal.Signals) -> None:
    fleet = Fleet(lazaret, node_options=("--step-timeout", "2"), context=CONTEXT)
    with fleet.under_load(2):
        for _ in range(ROUNDS):
            engines = {node["name"]: node["engine_pid"] for node in fleet.get("nodes")}
            answer = long_answer(fleet, lambda name, pids=engines: os.kill(pids[name], how))
            eventually(
                lambda it=answer.node, pids=engines: fleet.node(it)["engine_pid"] != pids[it]
            )
            fleet.wait_until_healthy()
    assert {incident["verdict"] for incident in fleet.get("incidents")} <= {"unknown"}


def test_sigterm_a_drain_and_a_quarantine_change_no_bit(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "abcd", context=1024)
    undisturbed = long_answer(fleet, tokens=1000).choices
    for act in [
        lambda name: fleet.nodes[name].child.terminate(),
        lambda name: fleet.command("nodes", "drain", name),
        lambda name: fleet.command("nodes", "quarantine", name),
    ]:
        assert long_answer(fleet, act, 1000).choices == undisturbed
    expected = ["drained", "healthy", "lost", "quarantined"]
    eventually(lambda: sorted(node["state"] for node in fleet.get("nodes")) == expected)


def test_a_hold_outlasts_the_killing_of_everything(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "ab")
    fleet.command("nodes", "quarantine", "a")
    fleet.kill_everything()
    fleet.start_coordinator()
    for name in "ab":
        fleet.start_node(name)
    fleet.coordinator.wait_for_states("quarantined", "healthy")
    assert "lazaret nodes release a" in run("nodes", "--url", fleet.address).stdout
    with fleet.under_load() as answers:
        assert {answer.node for answer in answers} == {"b"}
        fleet.command("nodes", "release", "a")
        wait_to_be_served_by("a", answers)


def test_killing_everything_and_starting_it_in_any_order_opens_no_incident(
    lazaret: Launcher,
) -> None:
    fleet = Fleet(lazaret, "ab")
    for order in itertools.permutations(["coordinator", "a", "b"]):
        with closing(fleet.connect()) as running:
            running.request("POST", "/v1/completions", request_body([20], max_tokens=LONG_ANSWER))
            running.getresponse().readline()
            fleet.kill_everything()
        for name in order:
            fleet.start_coordinator() if name == "coordinator" else fleet.start_node(name)
        fleet.wait_until_healthy()
        assert fleet.ask([20]).is_whole()
    assert fleet.get("incidents") == []


def test_ten_thousand_bad_or_cancelled_requests_and_a_busy_cpu_quarantine_nobody(
    lazaret: Launcher,
) -> None:
    fleet = Fleet(lazaret)
    bad = [
        "{",
        request_body([]),
        request_body([2**31]),
        request_body([20] * 200),
        request_body([20], temperature=-1),
        request_body([20], logit_bias={"99999999": 1}),
        request_body([20], model="another"),
        request_body([20], n=0),
        request_body([20], max_tokens=-1),
    ]
    spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        with fleet.under_load(1), closing(fleet.connect()) as connection:
            for number in range(1000):
                for body in bad:
                    connection.request("POST", "/v1/completions", body)
                    response = connection.getresponse()
                    assert response.status in (400, 404) and response.read(), body
                with closing(fleet.connect()) as left:
                    left.request("POST", "/v1/completions", request_body([20], max_tokens=1000))
                    if number % 2:
                        left.getresponse().close()
    finally:
        spinner.kill()
        spinner.wait()
    assert fleet.get("incidents") == []
    assert {node["state"] for node in fleet.get("nodes")} == {"healthy"}
    eventually(
        lambda: not any(it["requests"] + it["models"][0]["running"] for it in fleet.get("nodes"))
    )
