"""A llama-server that faults, hangs or only seems to, and what its node does by itself."""

import os
import signal
from pathlib import Path

import pytest
from llama_server_rig import DISABLE, LETTERS, MEMORY_FAULT, MixedFleet, is_running, option
from processes import Launcher, eventually

PROMPT = list(range(260, 280))
QUOTED = [MEMORY_FAULT, "HRX returned NaN logits", "ErrorDeviceLost"]


@pytest.mark.parametrize("when", [{"die_past_token": 5}, {"die_at_start": True}], ids=str)
def test_a_server_that_faults_unless_decode_split_is_disabled_is_blamed_and_mended(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch, when: dict[str, int]
) -> None:
    monkeypatch.setenv("ONEBIT_HRX_DECODE_SPLIT", "1")
    fleet = MixedFleet(lazaret)
    fleet.wrapper.order(only_with_decode_split=True, last_words=MEMORY_FAULT, **when)
    fleet.add_hrx()
    assert fleet.ask(PROMPT, logit_bias=LETTERS).is_whole()
    incident = fleet.verdict_on("hrx")
    fleet.wait_until_healthy()
    found = (incident["fault"], incident["verdict"], incident["kernel"])
    assert found == ("device-lost", "kernel", "decode_split")
    assert "blamed" in fleet.node("hrx")["kernels"]["decode_split"]["reason"]
    assert (fleet.wrapper.disabled()[0], fleet.wrapper.disabled()[-1]) == (None, "decode_split")
    assert fleet.ask(PROMPT).is_whole() and len(fleet.get("incidents")) == 1


def test_a_mark_is_a_fault_even_from_a_server_that_goes_on(lazaret: Launcher) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add_hrx("hrx", "--canary-interval", "0.2")
    fleet.wrapper.order(say="E ggml: HRX returned NaN logits for a secret")
    incident = eventually(lambda: fleet.get("incidents"))[0]
    shown = str(fleet.get(f"incidents/{incident['id']}"))
    assert incident["fault"] == "nan" and "HRX returned NaN" in shown and "secret" not in shown


def test_a_prompt_that_quotes_the_marks_and_a_compute_error_are_no_faults(
    lazaret: Launcher,
) -> None:
    fleet = MixedFleet(lazaret)
    fleet.wrapper.order(arguments=["--verbose"], compute_error_on=7)
    fleet.add_hrx()
    fleet.complete("\n".join(QUOTED), max_tokens=2)
    fleet.complete(PROMPT)
    logged = fleet.wrapper.folder / "output"
    eventually(lambda: all(mark.encode() in logged.read_bytes() for mark in QUOTED))

    failing = fleet.ask([300, 7])
    assert not failing.is_whole() and failing.error
    assert fleet.ask(PROMPT).is_whole()
    assert (fleet.get("incidents"), fleet.model("hrx")["faults"]) == ([], [])
    assert len(fleet.wrapper.launches("HRX0")) == 1


def test_a_hung_server_that_passes_its_health_check_is_found_with_no_client(
    lazaret: Launcher,
) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add_hrx("hrx", "--step-timeout", "4", "--canary-interval", "0.5")
    fleet.wrapper.order(hang=True)
    assert eventually(lambda: fleet.get("incidents"))[0]["fault"] == "hang"
    assert not is_running(fleet.wrapper.launches()[0]["pid"])


def test_canaries_forgive_batch_noise_and_catch_a_kernel_that_drifts(lazaret: Launcher) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add_hrx("hrx", "-np", "3", "--canary-interval", "0.2")
    with fleet.under_load():
        eventually(lambda: fleet.model("hrx")["checks"].get("reference", "").startswith("passed"))
    assert fleet.get("incidents") == []
    fleet.command("drill", "hrx", "drift", "--by", "3")
    assert eventually(lambda: fleet.get("incidents"))[0]["fault"] == "wrong-answer"


def test_a_hybrid_node_says_so_and_is_judged_by_a_server_with_no_hrx(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    claim = "GGML_HRX_CLAIM_HOST_BUFTS"
    monkeypatch.setenv(claim, "1")
    fleet = MixedFleet(lazaret)
    fleet.add_hrx("hrx", "-ngl", "0", "--canary-interval", "0.2")
    assert fleet.node("hrx")["device"]["id"] == "hybrid"
    eventually(lambda: fleet.model("hrx")["checks"].get("reference", "").startswith("passed"))
    own, reference = fleet.wrapper.launches()[:2]
    assert (own["environment"][claim], option(own, "-ngl")) == ("1", "0")
    assert claim not in reference["environment"] and option(reference, "--device") == "none"


def test_a_server_that_is_killed_from_outside_is_restarted_with_no_incident(
    lazaret: Launcher,
) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add_hrx()
    os.kill(fleet.wrapper.launches()[0]["pid"], signal.SIGKILL)
    assert fleet.ask(PROMPT).is_whole()
    assert fleet.wrapper.launches()[-1]["environment"][DISABLE] == "decode_split"
    assert fleet.get("incidents") == [] and len(fleet.model("hrx")["faults"]) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_listens_in_a_private_folder_and_neither_outlives_the_node(
    lazaret: Launcher, how: signal.Signals
) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add_hrx()
    (launch,) = fleet.wrapper.launches()
    socket = Path(option(launch, "--host"))
    assert socket.is_socket() and socket.parent.stat().st_mode & 0o077 == 0
    if how == signal.SIGKILL:
        fleet.nodes["hrx"].child.send_signal(signal.SIGSTOP)
        os.kill(fleet.node("hrx")["engine_pid"], how)
    fleet.nodes["hrx"].stop(how)
    eventually(lambda: not is_running(launch["pid"]) and not socket.parent.exists())
