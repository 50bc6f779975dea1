"""Several coordinators on a real etcd, while they and it are killed."""

import base64
import copy
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from etcd_cluster import Etcd, free_ports
from fleet import MARKED_TOKEN, Fleet
from processes import Launcher, eventually, report, run
from test_rollouts import KERNEL, brake, dispatches, stages, wait_for
from test_store import assert_has_what_was_released, released_store

# Longer than a lease, which is the last thing that runs out. A minute is 60.
OUTAGE_SECONDS = float(os.environ.get("LAZARET_TEST_OUTAGE") or 10)
PASSWORD = "correct horse ünd staple"


@pytest.fixture
def etcd(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Etcd]:
    with closing(Etcd(tmp_path, getattr(request, "param", 1))) as cluster:
        cluster.start()
        yield cluster


three_members = pytest.mark.parametrize("etcd", [3], indirect=True)


def another(fleet: Fleet) -> Fleet:
    """The same fleet, by way of one more coordinator, which no node has been given."""
    other = copy.copy(fleet)
    other.address = "127.0.0.1:0"
    other.start_coordinator()
    other.wait_until_healthy()
    return other


def leader_among(fleets: list[Fleet]) -> Fleet:
    def look() -> Fleet | None:
        leaders = [fleet for fleet in fleets if fleet.get("store")["is_leader"]]
        return leaders[0] if len(leaders) == 1 else None

    return eventually(look)


def states(fleet: Fleet) -> list[str]:
    return [node["state"] for node in fleet.get("nodes")]


@three_members
def test_a_rollout_is_correct_whatever_is_killed_in_the_middle_of_it(
    lazaret: Launcher, etcd: Etcd, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")
    first = Fleet(lazaret, "abcde", coordinator_options=etcd.option, context=256)
    second, third = another(first), another(first)
    brake(second)
    before = dispatches(third)

    def start(setting: str) -> None:
        third.command("rollout", "start", f"{KERNEL}={setting}", "--sample", "64", "--soak", "2")

    def at_stage(number: int) -> None:
        eventually(lambda: len(stages(third.get("rollouts")[0])) >= number)

    def assert_done(nodes_with_it_on: str) -> None:
        rollout = wait_for(third, "status")
        assert rollout["state"] == "done", rollout
        assert stages(rollout) == ["1 node reaches a", "25% reaches b", "100% reaches c, d, e"]
        eventually(lambda: second.get("rollouts") == third.get("rollouts"))
        eventually(lambda: {it.running(KERNEL) for it in (second, third)} == {nodes_with_it_on})

    with second.under_load(1), third.under_load(1):
        start("on")
        at_stage(1)
        etcd.kill(etcd.leader())
        at_stage(2)
        # Frozen, it reads nothing from its watch until the history has gone.
        second.coordinator.child.send_signal(signal.SIGSTOP)
        third.command("flags", "set", "rope_store", "on", "--model", "m")
        etcd.compact()
        second.coordinator.child.send_signal(signal.SIGCONT)
        assert_done("abcde")
        assert all(now > then for now, then in zip(dispatches(third), before, strict=True))

    etcd.start()
    leader = leader_among([first, second, third])
    second, third = (it for it in (first, second, third) if it is not leader)
    with second.under_load(1), third.under_load(1):
        start("off")
        at_stage(1)
        leader.coordinator.stop(signal.SIGKILL)
        at_stage(2)
        etcd.close()
        time.sleep(OUTAGE_SECONDS)
        etcd.start()
        assert_done("")
    assert second.get("incidents") == third.get("incidents") == []


@three_members
def test_without_etcd_faults_are_handled_changes_are_refused_and_nothing_is_lost(
    lazaret: Launcher, etcd: Etcd
) -> None:
    first = Fleet(lazaret, "abcd", coordinator_options=etcd.option)
    fleets = [first, another(first), another(first)]
    fleets[1].command("nodes", "drain", "d")
    eventually(lambda: all(states(fleet)[3] == "drained" for fleet in fleets))

    with first.under_load(1), fleets[1].under_load(1), fleets[2].under_load(1):
        etcd.kill(0, 1, 2)
        returns_at = time.monotonic() + OUTAGE_SECONDS
        with ThreadPoolExecutor() as pool:
            refused = pool.submit(run, "nodes", "release", "d", "--url", first.address)
            for name in "ab":
                first.command("drill", name, "device-lost", "--kernel", "decode_split")
            for fleet in fleets:
                assert [fleet.verdict_on(name)["kernel"] for name in "ab"] == ["decode_split"] * 2
        assert "out of reach" in refused.result().stderr and refused.result().returncode == 1
        time.sleep(max(0, returns_at - time.monotonic()))
        eventually(lambda: not any(fleet.get("store")["is_leader"] for fleet in fleets))
        assert "Out of reach" in run("store", "--url", first.address).stdout
        assert not first.kernels_off("c"), "a rule for a class takes a leader"

        etcd.start()
        eventually(lambda: first.kernels_off("c") == {"decode_split"})
    stored = report("store", "export", *etcd.option)["records"]
    assert sorted(it["node"] for key, it in stored.items() if key.startswith("incidents/")) == [
        "a",
        "b",
    ]
    assert stored["holds/d"] == "drain"
    assert [len(fleet.get("incidents")) for fleet in fleets] == [2, 2, 2]
    leader_among(fleets)


def test_a_coordinator_that_is_stopped_hands_over_and_finishes_its_streams(
    lazaret: Launcher, etcd: Etcd
) -> None:
    first = Fleet(lazaret, "a", coordinator_options=etcd.option, context=2048)
    second, third = another(first), another(first)
    assert leader_among([first, second, third]) is first
    first.coordinator.stop(signal.SIGKILL)
    assert leader_among([second, third]) is second

    answer = second.ask([20], lambda _: second.coordinator.child.terminate(), max_tokens=500)
    assert answer.is_whole(500) and second.coordinator.stop() == 0
    eventually(lambda: third.get("store")["coordinators"] == [third.coordinator.url])
    assert third.get("store")["is_leader"] and third.ask([20]).is_whole()


def test_a_node_that_knows_a_coordinator_by_another_name_stays_joined_to_etcds_fleet(
    lazaret: Launcher, etcd: Etcd, capfd: pytest.CaptureFixture[str]
) -> None:
    fleet = Fleet(lazaret, "", coordinator_options=etcd.option)
    fleet.address = fleet.address.replace("127.0.0.1", "localhost")
    fleet.start_node("a")
    fleet.wait_until_healthy()
    other = another(fleet)
    assert fleet.ask([20]).is_whole() and other.ask([20]).is_whole()
    assert capfd.readouterr().err.count("node a joined") == 2


def test_a_prompt_that_one_coordinator_convicts_costs_the_others_nothing(
    lazaret: Launcher, etcd: Etcd
) -> None:
    first = Fleet(lazaret, "ab", coordinator_options=etcd.option)
    second, poison = another(first), [20, MARKED_TOKEN, 21]
    for name in "ab":
        second.command("drill", name, "crash", "--on-token", str(MARKED_TOKEN))
    assert first.ask(poison).error["code"] == "request_faults_engine"
    eventually(lambda: "refusals" in second.get("store/records")["records"])
    first.coordinator.stop(signal.SIGKILL)
    first.start_coordinator()
    for fleet in [first, second]:
        fleet.wait_until_healthy()
        engines = [node["engine_pid"] for node in fleet.get("nodes")]
        assert fleet.ask(poison).status == 422
        assert [node["engine_pid"] for node in fleet.get("nodes")] == engines


def test_an_etcd_that_comes_back_empty_is_filled_from_a_coordinators_copy(
    lazaret: Launcher, etcd: Etcd
) -> None:
    fleet = Fleet(lazaret, "a", coordinator_options=etcd.option)
    brake(fleet)
    etcd.close()
    shutil.rmtree(etcd.folder / "etcd-0")
    etcd.start()
    eventually(lambda: "lost all its records" in str(fleet.get("store")["trouble"]))
    assert "store export" in run("nodes", "drain", "a", "--url", fleet.address).stderr

    backup = str(lazaret.folder / "backup.json")
    fleet.command("store", "export", backup)
    report("store", "import", backup, *etcd.option)
    fleet.command("nodes", "drain", "a")
    assert "flags/book" in fleet.get("store/records")["records"] and fleet.running(KERNEL) == ""


def test_the_released_versions_store_moves_to_etcd(lazaret: Launcher, etcd: Etcd) -> None:
    data, backup = released_store(lazaret.folder / "old"), str(lazaret.folder / "backup.json")
    report("store", "export", backup, "--data-dir", str(data))
    report("store", "import", backup, *etcd.option)
    assert report("store", "export", *etcd.option) == json.loads(Path(backup).read_text())
    assert_has_what_was_released(Fleet(lazaret, "", coordinator_options=etcd.option))


def certificate(folder: Path, name: str, *options: str) -> tuple[str, str]:
    files = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1], *options]
    subprocess.run(command, check=True, capture_output=True)
    return files


def test_tls_a_client_certificate_and_a_password_are_each_checked_and_never_shown(
    lazaret: Launcher,
    tmp_path: Path,
    capfd: pytest.CaptureFixture[str],
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    authority, stranger = certificate(tmp_path, "authority"), certificate(tmp_path, "stranger")
    signed = ["-CA", authority[0], "-CAkey", authority[1], "-addext", "basicConstraints=CA:FALSE"]
    server = certificate(tmp_path, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    client = certificate(tmp_path, "nobody", *signed)
    tls = ("--cert-file", server[0], "--key-file", server[1], "--client-cert-auth")
    (tmp_path / "right").write_text(f"\ufeff{PASSWORD}\r\n")
    (tmp_path / "wrong").write_text(f"{PASSWORD}!")

    with closing(Etcd(tmp_path, tls=(*tls, "--trusted-ca-file", authority[0]))) as etcd:
        etcd.start()
        keys = [base64.b64encode(key).decode() for key in (b"/lazaret/", b"/lazaret0")]
        for name in ["root", "lazaret"]:
            etcd.call("auth/user/add", name=name, password=PASSWORD)
            etcd.call("auth/role/add", name=name)
            etcd.call("auth/user/grant", user=name, role=name)
        leave = {"permType": "READWRITE", "key": keys[0], "range_end": keys[1]}
        etcd.call("auth/role/grant", name="lazaret", perm=leave)
        etcd.call("auth/enable")

        right = {
            "--etcd": etcd.secure_urls[0],
            "--etcd-ca": authority[0],
            "--etcd-cert": client[0],
            "--etcd-key": client[1],
            "--etcd-user": "lazaret",
            "--etcd-password-file": str(tmp_path / "right"),
        }
        mistakes: list[tuple[dict[str, str | None], str]] = [
            ({"--etcd-ca": stranger[0]}, "invalid peer certificate"),
            ({"--etcd-cert": None, "--etcd-key": None}, "cannot reach the store"),
            ({"--etcd": f"https://127.0.0.1:{free_ports(1)[0]}"}, "Connection refused"),
            ({"--etcd-password-file": str(tmp_path / "wrong")}, "invalid user ID or password"),
            ({"--etcd-password-file": None}, "needs a password"),
            ({"--etcd-password-file": PASSWORD}, "cannot read --etcd-password-file"),
            ({"--etcd-user": f"lazaret:{PASSWORD}"}, "takes only a name"),
            ({"--etcd-prefix": "/another"}, "permission denied"),
            ({"--etcd-key": str(tmp_path / "right")}, "has no private key"),
            ({"--etcd": etcd.urls[0]}, "without TLS"),
            ({"--etcd": f"https://lazaret:{PASSWORD}@127.0.0.1:1"}, "where `ps` shows it"),
        ]

        def options(changes: dict[str, str | None]) -> tuple[str, ...]:
            return tuple(f"{name}={it}" for name, it in (right | changes).items() if it)

        def said(changes: dict[str, str | None]) -> str:
            return run("coordinator", "--listen", "127.0.0.1:0", *options(changes)).stderr

        monkeypatch.setenv("LAZARET_LOG", "debug")
        with ThreadPoolExecutor(len(mistakes)) as pool:
            errors = list(pool.map(said, [changes for changes, _ in mistakes]))
        for error, (_, why) in zip(errors, mistakes, strict=True):
            assert why in error.splitlines()[-1] and "horse" not in error

        fleet = Fleet(lazaret, "a", coordinator_options=options({}))
        leader_among([fleet])
        # A restart ends every session, as time does.
        etcd.kill(0)
        etcd.start()
        eventually(lambda: run("nodes", "drain", "a", "--url", fleet.address).returncode == 0)
        monkeypatch.setenv("LAZARET_ETCD_PASSWORD", PASSWORD)
        by_variable = report("store", "export", *options({"--etcd-password-file": None}))
        assert by_variable["records"]["holds/a"] == "drain"
        shown = [fleet.get("store"), run("coordinator", "--help").stdout, capfd.readouterr().err]
        assert "horse" not in str(shown)
