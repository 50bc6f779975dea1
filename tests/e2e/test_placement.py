"""`-ngl`, `--host-weights` and `--prefill-device` in the native engine."""

import os
import signal
from typing import Any

import pytest
from fleet import Answer, Fleet
from processes import Launcher, eventually, report, run, tiny_model

PROMPT = list(range(20, 90))


def plan(words: str) -> Any:
    return report("plan", tiny_model(), *words.split())


def join(fleet: Fleet, words: str) -> None:
    where = ["--join", fleet.address, "--name", "a", *fleet.data]
    options = ["-m", tiny_model(), "--alias", "m", "-t", "1", "-c", "128", "--allow-drills"]
    fleet.nodes["a"] = fleet.lazaret.start("node", *where, *options, *words.split())
    fleet.wait_until_healthy()


def leave(fleet: Fleet) -> None:
    fleet.nodes.pop("a").stop()
    eventually(lambda: all(node["state"] != "healthy" for node in fleet.get("nodes")))


def restart_engine(fleet: Fleet) -> None:
    os.kill(first := fleet.node("a")["engine_pid"], signal.SIGKILL)
    eventually(lambda: fleet.node("a")["engine_pid"] not in (first, None))
    fleet.wait_until_healthy()


def ask(fleet: Fleet) -> Answer:
    answer = fleet.ask(PROMPT, temperature=0, max_tokens=4)
    assert answer.is_whole(4), answer.error
    return answer


def plan_hash(fleet: Fleet) -> str:
    return str(fleet.node("a")["models"][0]["plan_hash"])


def test_ngl_0_is_the_cpu_route_to_the_bit_and_needs_no_driver(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("VK_DRIVER_FILES", str(lazaret.folder / "no-such-driver.json"))
    assert run("plan", tiny_model(), "--device", "vulkan").returncode != 0
    route = plan("--device vulkan -ngl 0")
    assert route == plan("--device cpu")
    assert (route["splits"], route["cpu_operations"]) == (1, len(route["operations"]))

    fleet, answers = Fleet(lazaret, ""), []
    for words in ["--device cpu", "-dev Vulkan0 --n-gpu-layers 0"]:
        join(fleet, words)
        answers.append(ask(fleet))
        assert plan_hash(fleet) == route["hash"]
        leave(fleet)
    assert answers[0] == answers[1]


def test_a_vulkan_plan_shows_where_each_operation_runs_and_what_each_device_holds() -> None:
    def places(found: Any, stage: str) -> list[str]:
        return list({op["device"]: 0 for op in found["operations"] if op["stage"] == stage})

    gpu, both = ["vulkan:0"], ["cpu", "vulkan:0"]
    expected = {
        "-dev Vulkan0": (1, gpu, gpu, gpu),
        "-dev Vulkan0 -ngl 1": (2, both, both, gpu),
        "-dev Vulkan0 --host-weights": (1, gpu, gpu, gpu),
        "-dev Vulkan0 --host-weights -ngl 1": (1, gpu, gpu, gpu),
        "-dev Vulkan0 --prefill-device cpu": (2, ["cpu"], gpu, both),
        "-dev none --prefill-device vulkan": (2, gpu, ["cpu"], both[::-1]),
    }
    plans = [plan(words) for words in expected]
    for found, row in zip(plans, expected.values(), strict=True):
        stages = [places(found, stage) for stage in ["prompt", "generated", "head"]]
        assert (found["splits"], *stages) == row
        assert found["cpu_operations"] == sum(op["device"] == "cpu" for op in found["operations"])
    assert len({found["hash"] for found in plans}) == len(plans)

    whole, halves, on_host, partly = (found["memory"] for found in plans[:4])
    weights = whole[0]["weight_bytes"]
    assert [(it["device"], it["layers"]) for it in halves] == [("cpu", 1), ("vulkan:0", 1)]
    assert all(it["kv_bytes_per_token"] * 2 == whole[0]["kv_bytes_per_token"] for it in halves)
    assert (on_host[0]["weight_bytes"], on_host[0]["host_weight_bytes"]) == (0, weights)
    assert partly[0]["weight_bytes"] == halves[1]["weight_bytes"] < weights

    text = run("plan", tiny_model(), "-dev", "Vulkan0", "-ngl", "1").stdout
    assert "splits   2" in text and f"on cpu   {plans[1]['cpu_operations']} of " in text
    auto = run("plan", tiny_model(), "-dev", "Vulkan0", "-ngl", "auto")
    assert "-ngl auto chose all 2 layers" in auto.stderr and plans[0]["hash"] in auto.stdout


def test_vulkan_placements_answer_as_the_cpu_does_under_the_hash_that_plan_gave(
    lazaret: Launcher,
) -> None:
    fleet, answers = Fleet(lazaret, ""), {}
    on_gpu, on_host = "-dev Vulkan0", "-dev Vulkan0 --host-weights -ngl 1"
    shared = ["-dev Vulkan0 -ngl 1", "-dev Vulkan0 --prefill-device cpu"]
    for words in ["-dev none", on_gpu, on_host, *shared, "-dev none --prefill-device vulkan"]:
        join(fleet, words)
        answers[words] = ask(fleet).choices[0]
        assert plan_hash(fleet) == plan(words)["hash"], words
        leave(fleet)
    assert answers[on_host] == answers[on_gpu]
    for words, answer in answers.items():
        for (token, score), (expected, near) in zip(answer, answers["-dev none"], strict=True):
            assert (token, score) == (expected, pytest.approx(near, abs=0.3)), words


def test_auto_measures_the_vulkan_device_for_a_nodes_first_engine_only(
    lazaret: Launcher, capfd: pytest.CaptureFixture[str]
) -> None:
    fleet = Fleet(lazaret, "")
    join(fleet, "-dev Vulkan0 -ngl auto")
    restart_engine(fleet)
    ask(fleet)
    log = capfd.readouterr().err
    assert (log.count("running on vulkan:0"), log.count("-ngl auto chose")) == (2, 1)


def test_a_node_on_vulkan_and_the_cpu_restarts_as_it_was_and_its_kernel_is_blamed(
    lazaret: Launcher,
) -> None:
    fleet = Fleet(lazaret, "")
    join(fleet, "-dev Vulkan0 -ngl 1 --prefill-device cpu --probation 0.3")
    before = ask(fleet), plan_hash(fleet)
    restart_engine(fleet)
    assert (ask(fleet), plan_hash(fleet)) == before

    # Only the CPU runs prompts here, so this is its kernel.
    fleet.command("drill", "a", "nan", "--kernel", "flash_attention")
    ask(fleet)
    eventually(lambda: any(it["kernel"] == "flash_attention" for it in fleet.get("incidents")))
    fleet.wait_until_healthy()
    assert "flash_attention" in fleet.kernels_off("a") and plan_hash(fleet) != before[1]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("plan -ngl some", "a number of layers, auto or all"),
        ("plan --device cpu --prefill-device vulkan:99", "vulkan"),
        ("plan --engine native --prefill-device hrx", "has no device HRX0"),
        ("plan --device hrx --host-weights", "GGML_HRX_CLAIM_HOST_BUFTS"),
        ("bench --device cpu -c 4000000000", "-ngl auto"),
    ],
)
def test_a_placement_that_cannot_be_had_is_refused_with_what_to_do(
    words: str, complaint: str
) -> None:
    result = run(*words.split(), tiny_model())
    assert result.returncode != 0 and complaint.lower() in result.stderr.lower(), result.stderr
