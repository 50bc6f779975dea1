"""`lazaret flags` against real nodes."""

import signal
from pathlib import Path
from typing import Any

import processes
import pytest
from fleet import Fleet, wait_to_be_served_by
from processes import Launcher, eventually, run

KERNEL = "decode_split"


def flag(fleet: Fleet, *selector: str) -> Any:
    return next(it for it in fleet.command("flags", *selector) if it["kernel"] == KERNEL)


def text(fleet: Fleet, *arguments: str) -> str:
    result = run("flags", *arguments, "--url", fleet.address)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(fleet: Fleet, *arguments: str) -> str:
    result = run("flags", *arguments, "--url", fleet.address)
    assert result.returncode == 1 and not result.stdout
    return result.stderr


def settles_on(fleet: Fleet, nodes: str) -> None:
    eventually(lambda: fleet.running(KERNEL) == nodes)


def test_rules_win_in_order_under_load_and_the_brake_beats_all_but_a_pin(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "ab")
    fleet.start_node("c", "--label", "rack=2")
    fleet.start_node("p", "--kernel", f"{KERNEL}=on")
    fleet.wait_until_healthy()
    with fleet.under_load():
        for change, nodes in [
            (["set", KERNEL, "off", "--engine", "native"], "p"),
            (["set", KERNEL, "on", "--model", "m"], "abcp"),
            (["set", KERNEL, "off", "--device", "cpu"], "p"),
            (["set", KERNEL, "on", "--label", "rack=2"], "cp"),
            (["set", KERNEL, "on", "--node", "a"], "acp"),
            (["set", KERNEL, "off", "--why", "NaN\u00a0at night"], "p"),
        ]:
            fleet.command("flags", *change)
            settles_on(fleet, nodes)

        report = fleet.command("flags", "set", KERNEL, "on", "--driver", "cpu")
        assert not report["changed"]
        reasons = {it["node"]: it["reason"] for it in report["unchanged"]}
        assert reasons["a"] == "the brake: NaN\u00a0at night" and "pinned" in reasons["p"]
        assert [it["pinned"] for it in flag(fleet)["nodes"]] == [False, False, False, True]
        assert [it["node"] for it in flag(fleet, "--label", "rack=2")["nodes"]] == ["c"]
        assert "m on p: on, pinned" in text(fleet)

        fleet.command("flags", "undo")
        fleet.command("flags", "undo")
        settles_on(fleet, "acp")
        fleet.command("flags", "unset", KERNEL, "--node", "a")
        settles_on(fleet, "cp")
    log = fleet.command("flags", "log")
    assert [it["number"] for it in log] == list(range(10, 0, -1))
    assert (log[1]["undoes"], log[4]["why"]) == (6, "NaN\u00a0at night")
    assert all("@" in it["who"] and it["unix_millis"] > 0 for it in log)


def test_a_node_keeps_its_flags_and_a_new_one_has_the_fleets_first(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "ab")
    fleet.nodes["b"].stop()
    eventually(lambda: fleet.node("b")["state"] == "lost")
    report = fleet.command("flags", "set", KERNEL, "off")
    assert "lost" in report["pending"][-1]["reason"]
    settles_on(fleet, "b")
    assert "m on b: yet to turn it off, and is lost" in text(fleet)
    with fleet.under_load() as answers:
        fleet.start_node("c")
        wait_to_be_served_by("c", answers)
        eventually(lambda: fleet.node("c")["kernels"]["matvec"]["dispatches"])
    assert fleet.node("c")["kernels"][KERNEL]["dispatches"] == 0

    plan = fleet.node("a")["models"][0]["plan_hash"]
    fleet.kill_everything()
    # The log goes to the node's output: capfd loses a line that is written as it reads.
    lazaret.under = ("sh", "-c", 'exec "$@" 2>&1', "sh")
    fleet.start_node("a")
    lazaret.under = ()
    eventually(lambda: f"plan={plan}" in fleet.nodes["a"].output.read_text())
    fleet.start_coordinator()
    assert [it["setting"] for it in flag(fleet)["rules"]] == ["brake"]


def test_blame_outlasts_a_restart_and_gives_way_to_the_operator(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    fleet = Fleet(lazaret, "a")
    with fleet.under_load():
        fleet.command("drill", "a", "nan", "--kernel", KERNEL)
        incident = fleet.verdict_on("a")
    assert flag(fleet)["nodes"][0]["retry"] is None

    # Bytes after its end change the program's hash, and nothing else.
    upgrade = lazaret.folder / "upgrade"
    upgrade.write_bytes(Path(processes.BINARY).read_bytes() + b"\0")
    upgrade.chmod(0o755)
    fleet.nodes["a"].stop(signal.SIGKILL)
    eventually(lambda: fleet.node("a")["state"] == "lost")
    monkeypatch.setattr(processes, "BINARY", str(upgrade))
    fleet.start_node("a")
    fleet.wait_until_healthy()
    (site,) = flag(fleet)["nodes"]
    assert not site["on"] and incident["id"] in site["reason"] and "new build" in site["retry"]

    fleet.command("flags", "set", KERNEL, "on", "--node", "a")
    settles_on(fleet, "a")
    fleet.command("flags", "undo")
    settles_on(fleet, "")
    upgrade.unlink()


def test_rules_go_to_a_file_and_back_and_a_bad_one_changes_nothing(lazaret: Launcher) -> None:
    fleet, file = Fleet(lazaret, "a"), lazaret.folder / "flags.toml"
    assert "did you mean decode_split?" in refusal(fleet, "set", "decode_spilt", "off")
    assert "would have no kernel" in refusal(fleet, "set", "plain_attention", "off")
    assert "no rule" in refusal(fleet, "unset", KERNEL)
    assert "no change left" in refusal(fleet, "undo")

    assert "no such kernel" in text(fleet, "set", "gemm", "off", "--device", "cpu")
    text(fleet, "set", "fused", "off", "--engine", "llama-server", "--label", "a.b=c")
    text(fleet, "set", KERNEL, "off", "--why", 'a "quote"')
    assert "gemm off for device cpu (it reaches no node" in text(fleet)
    exported = text(fleet, "export")

    file.write_text("format = 1\n")
    assert "Would change:\n    m on a: decode_split on" in text(
        fleet, "apply", str(file), "--dry-run"
    )
    assert text(fleet, "export") == exported
    text(fleet, "apply", str(file))
    settles_on(fleet, "a")
    for encoding in ["utf-8-sig", "utf-8"]:
        file.write_text(exported, encoding, newline="\r\n")
        text(fleet, "apply", str(file))
        assert text(fleet, "export") == exported
    settles_on(fleet, "")

    rule = '[[rule]]\nkernel = "matvec"\nset = "off"\n'
    for content, complaint in [
        ("", "format = 1"),
        (f"format = 1\n{rule}modle = 'm'", "unknown field `modle`"),
        (f"format = 1\n{rule}{rule}", "rule 2: an earlier rule"),
        (f"format = 1\n{rule.replace('matvec', 'matvex')}", "rule 1: there is no kernel"),
        (f"format = 1\n{rule.replace('off', 'brake')}model = 'm'", "whole fleet"),
    ]:
        file.write_text(content)
        assert complaint in refusal(fleet, "apply", str(file))
    assert len(fleet.command("flags", "log")) == 5


def test_a_move_to_vulkan_is_a_reason_to_try_a_blamed_kernel_again(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "a")
    with fleet.under_load():
        fleet.command("drill", "a", "nan", "--kernel", KERNEL)
        incident = fleet.verdict_on("a")
    fleet.nodes["a"].stop(signal.SIGKILL)
    eventually(lambda: fleet.node("a")["state"] == "lost")
    where = ["--join", fleet.address, "--name", "a", *fleet.data]
    options = ["-m", processes.tiny_model(), "--alias", "m", "-c", "128", "--device", "vulkan"]
    fleet.nodes["a"] = lazaret.start("node", *where, *options)
    (site,) = eventually(lambda: [it for it in flag(fleet)["nodes"] if it["retry"]])
    assert not site["on"] and incident["id"] in site["reason"] and "new driver" in site["retry"]
