"""The flags and variables of `1bit serve` and llama-server, and what the server is started with."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from llama_server_rig import DISABLE, LETTERS, MixedFleet, Wrapper, option, real_server
from processes import Launcher, eventually, report, run, tiny_model

ONEBIT = "ONEBIT_HRX_DECODE_SPLIT"


@pytest.mark.parametrize(
    ("variables", "given", "on", "reason"),
    [
        ({ONEBIT: ""}, "decode_split", False, "the default on HRX"),
        ({ONEBIT: "1"}, None, True, f"set by {ONEBIT}=1"),
        ({ONEBIT: "0"}, "decode_split", False, f"pinned by {ONEBIT}=0"),
        ({DISABLE: "", ONEBIT: "0"}, "", True, f"pinned by {DISABLE}"),
        ({DISABLE: "Rope,n_decode", ONEBIT: "1"}, "Rope,n_decode", False, f"pinned by {DISABLE}"),
    ],
)
def test_decode_split_is_off_unless_a_variable_says_otherwise_and_the_users_list_wins(
    lazaret: Launcher,
    monkeypatch: pytest.MonkeyPatch,
    variables: dict[str, str],
    given: str | None,
    on: bool,
    reason: str,
) -> None:
    for name, value in (variables | {"LLAMA_API_KEY": "for another server"}).items():
        monkeypatch.setenv(name, value)
    fleet = MixedFleet(lazaret)
    fleet.add_hrx()
    assert fleet.wrapper.disabled() == [given]
    kernel = fleet.node("hrx")["kernels"]["decode_split"]
    assert (kernel["on"], kernel["reason"]) == (on, reason)


def test_a_rule_may_name_any_substring_and_its_restart_loses_no_answer(lazaret: Launcher) -> None:
    fleet = MixedFleet(lazaret, context=256)
    fleet.add_hrx()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(fleet.ask, [300], logit_bias=LETTERS, max_tokens=250)
        for name, setting in [("Rope.f16", "off"), ("decode_split", "on")]:
            fleet.command("flags", "set", name, setting, "--engine", "llama-server")
        eventually(lambda: fleet.kernels_off("hrx") == {"Rope.f16"})
        assert answer.result().is_whole(250)
    assert fleet.wrapper.disabled()[-1] == "Rope.f16"
    assert fleet.model("hrx")["faults"] == []


def test_a_rollout_qualifies_decode_split_and_turns_it_on(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")
    fleet = MixedFleet(lazaret, context=160)
    fleet.add_hrx()
    words = "rollout start decode_split=on --engine llama-server --wait --soak 1 --sample 8"
    result = run(*words.split(), "--url", fleet.address)
    assert result.returncode == 0, result.stdout
    eventually(lambda: fleet.kernels_off("hrx") == set() and fleet.wrapper.disabled()[-1] is None)


def test_llama_cpps_spellings_start_a_server_from_the_path(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    wrapper = Wrapper(tmp_path / "wrapper")
    monkeypatch.setenv("PATH", str(wrapper.folder), prepend=":")
    words = "-c 300 -t 1 -dev HRX1 -ngl 7 --host 127.0.0.1 --port 0"
    server = lazaret.start("serve", "-m", tiny_model(), *words.split())
    server.line_after("Ready: ")
    (launch,), (node,) = wrapper.launches(), server.nodes()
    given = [option(launch, name) for name in ["-c", "-t", "--device", "-ngl", "-np"]]
    assert given == ["300", "1", "HRX1", "7", "1"]
    assert (node["device"]["id"], node["models"][0]["context"]) == ("hrx:1", 300)


def test_each_device_and_kernel_is_in_the_plans_hash() -> None:
    def plan(words: str) -> tuple[str, str]:
        lane = ["--engine", "llama-server", "--llama-server", real_server()]
        found = report("plan", "-m", tiny_model(), *lane, *words.split())
        return found["hash"], " ".join(operation["device"] for operation in found["operations"])

    expected = {
        "-dev Vulkan0": "vulkan:0 vulkan:0",
        "--prefill-device hrx": "hrx:0 vulkan:0",
        "--prefill-device hrx:1": "hrx:1 vulkan:0",
        "--prefill-device hrx -dev Vulkan1": "hrx:0 vulkan:1",
        "-dev HRX0": "hrx:0 hrx:0",
        "-dev HRX0 --kernel decode_split=on": "hrx:0 hrx:0",
        "-dev HRX0 --n-gpu-layers 0": "cpu cpu",
    }
    hashes, devices = zip(*map(plan, expected), strict=True)
    assert list(devices) == list(expected.values()) and len(set(hashes)) == len(expected)


@pytest.mark.parametrize(
    ("words", "variables", "complaint"),
    [
        ("--device hrx", {ONEBIT: "yes"}, "set it to 1 (decode_split on) or 0 (off)"),
        ("--device hrx --llama-server /no/such", {}, "give --llama-server PATH"),
        ("--device hrx --llama-server REAL", {}, "invalid device: HRX0"),
        ("--device hrx --engine native", {}, "the native engine has no device HRX0"),
        ("--device hrx --kernel a,b=off", {}, "no comma"),
        ("--device hrx --prefill-device HRX0", {}, "a device other than hrx:0"),
        ("--prefill-device hrx --llama-server WRAPPER", {}, "cannot hand this model's cache over"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(
    monkeypatch: pytest.MonkeyPatch,
    tmp_path: Path,
    words: str,
    variables: dict[str, str],
    complaint: str,
) -> None:
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    wrapper = Wrapper(tmp_path / "wrapper")
    wrapper.order(skip_restore=True)
    programs = {"REAL": real_server(), "WRAPPER": str(wrapper.path)}
    options = [programs.get(word, word) for word in words.split()]
    result = run("serve", tiny_model(), "--port", "0", "-t", "1", "-c", "256", *options)
    assert result.returncode == 1 and complaint in result.stderr, result.stderr
