"""The life of a fleet's certificates: renewal, restarts, backups and several coordinators."""

import copy
import os
import pty
import shutil
import ssl
import stat
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from etcd_cluster import Etcd
from processes import (
    BINARY,
    PATIENCE_SECONDS,
    Launcher,
    environment,
    eventually,
    node_options,
    run,
    tiny_model,
)
from secured import ADMIN_KEY, SecuredFleet


def certificate_of(fleet: SecuredFleet, name: str) -> Path:
    return fleet.lazaret.folder / name / "nodes" / name / "certificate.pem"


def start_without_token(fleet: SecuredFleet, name: str) -> None:
    fleet.launch(name, "node", "--join", fleet.address, "--model", tiny_model(), "--alias", "m")


def expiry(certificate: Path) -> float:
    command = ["openssl", "x509", "-noout", "-enddate", "-in", str(certificate)]
    return ssl.cert_time_to_seconds(subprocess.check_output(command, text=True)[9:].strip())


def test_a_certificate_is_renewed_while_a_node_runs_and_after_it_has_expired(
    lazaret: Launcher,
) -> None:
    fleet = SecuredFleet(lazaret, "a", ("--certificate-lifetime", "3"))
    certificate, enrolled = certificate_of(fleet, "a"), fleet.command("token", "nodes")
    first = expiry(certificate)
    eventually(lambda: expiry(certificate) > first)
    fleet.nodes["a"].stop()
    eventually(lambda: fleet.states() == {"a": "lost"})
    last = expiry(certificate)
    eventually(lambda: time.time() > last + 1)

    old = fleet.token()
    assert fleet.command("token", "rotate")["token"] == fleet.token() != old
    start_without_token(fleet, "a")
    fleet.wait_until_healthy()
    assert fleet.ask([10, 11]).is_whole()
    assert expiry(certificate) > last and fleet.command("token", "nodes") == enrolled
    keys = [certificate, *lazaret.folder.glob("data/coordinator/authority-*.key")]
    assert [stat.S_IMODE(key.stat().st_mode) for key in keys] == [0o600] * 2


def test_a_coordinator_restored_from_an_export_needs_only_its_admin_key(lazaret: Launcher) -> None:
    fleet = SecuredFleet(lazaret, "a")
    fleet.nodes["a"].stop()
    start_without_token(fleet, "a")
    token, enrolled = fleet.token(), fleet.command("token", "nodes")
    backup, data = str(lazaret.folder / "backup.json"), fleet.data[1]

    def lose_the_coordinator() -> None:
        fleet.coordinator.stop()
        shutil.rmtree(data)

    def assert_it_is_the_same_fleet() -> None:
        fleet.wait_until_healthy()
        assert fleet.ask([10, 11]).is_whole()
        assert (fleet.token(), fleet.command("token", "nodes")) == (token, enrolled)

    # The copy beside the store lets the admin key change.
    fleet.coordinator.stop()
    fleet.admin_key = "the-admin-key-after-a-change"
    fleet.start_coordinator()
    assert_it_is_the_same_fleet()
    fleet.command("store", "export", backup)

    lose_the_coordinator()
    assert run("store", "import", backup, "--data-dir", data).returncode == 0
    locked = run("coordinator", "--listen", fleet.address, *fleet.data, "--admin-key", ADMIN_KEY)
    assert locked.returncode == 1 and "does not unseal" in locked.stderr
    fleet.start_coordinator()
    assert_it_is_the_same_fleet()

    # With another admin key it would be left with an authority that it cannot open.
    lose_the_coordinator()
    admin_key, fleet.admin_key = fleet.admin_key, ADMIN_KEY
    fleet.start_coordinator()
    stranger = fleet.token()
    assert "does not unseal" in fleet.ask_to("store", "import", backup).stderr
    assert fleet.token() == stranger
    fleet.admin_key = admin_key

    # One that has started empty gives up its new authority for the imported one.
    lose_the_coordinator()
    fleet.start_coordinator()
    assert fleet.token() != token
    fleet.command("store", "import", backup)
    assert_it_is_the_same_fleet()


def test_coordinators_on_etcd_share_the_authority_and_its_revocations(
    lazaret: Launcher, tmp_path: Path
) -> None:
    with closing(Etcd(tmp_path, 1)) as etcd:
        etcd.start()
        first = SecuredFleet(lazaret, "a", etcd.option)
        second = copy.copy(first)
        second.address, second.data = "127.0.0.1:0", ["--data-dir", str(tmp_path / "elsewhere")]
        second.start_coordinator()
        assert second.token() == first.token()
        second.start_node("b")
        for fleet in (first, second):
            fleet.wait_until_healthy()
            assert fleet.ask([10, 11]).is_whole()

        second.command("nodes", "revoke", "a")
        assert first.nodes["a"].child.wait(PATIENCE_SECONDS) == 1
        eventually(lambda: first.states() == second.states() == {"a": "lost", "b": "healthy"})
        assert second.token() == first.token()


def test_the_token_comes_from_a_file_or_a_variable_and_no_error_repeats_it(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    fleet = SecuredFleet(lazaret)
    token, file = fleet.ask_to("token", "--bare").stdout.strip(), lazaret.folder / "token"
    file.write_text(token[:-4])
    for mistake, reason in [
        (["--token", token[:-4]], "not a join token"),
        (["--token-file", str(file)], "not a join token"),
        (["--token-file", token], "cannot read --token-file"),
    ]:
        said = fleet.refusal("a", *mistake)
        assert reason in said and token[-20:-4] not in said
    keyless = lazaret.start("coordinator", "--listen", "127.0.0.1:0").url
    assert "leave out the token" in run("node", "--join", keyless, "--token", token).stderr
    assert "join without a token" in run("token", "--url", keyless).stderr

    doctor = ["doctor", "--device", "cpu", "--token", token, "--join"]
    assert "is a coordinator of the token's fleet" in run(*doctor, fleet.address).stdout
    assert "is not a coordinator of the token's fleet" in run(*doctor, keyless).stdout

    file.write_bytes(f"\ufeff{token}\r\n".encode())
    fleet.launch("a", "node", "--join", f"https://{fleet.address}", "--token-file", str(file))
    monkeypatch.setenv("LAZARET_TOKEN", token)
    fleet.launch("b", "node", "--join", fleet.address)
    eventually(lambda: set(fleet.states()) == {"a", "b"})


def test_nodes_with_and_without_a_token_serve_together_when_that_is_allowed(
    lazaret: Launcher,
) -> None:
    fleet = SecuredFleet(lazaret, "a", ("--allow-unauthenticated-network",))
    start_without_token(fleet, "b")
    fleet.wait_until_healthy()
    assert [node["name"] for node in fleet.command("token", "nodes")] == ["a"]
    assert "no node named b has a certificate" in fleet.ask_to("nodes", "revoke", "b").stderr


def test_serve_runs_its_own_nodes_by_token_and_shows_that_on_a_terminal(tmp_path: Path) -> None:
    screen, terminal = pty.openpty()
    options = ["--listen", "127.0.0.1:0", "--admin-key", ADMIN_KEY, "--nodes", "2"]
    command = [BINARY, "serve", tiny_model(), *options, *node_options("cpu")]
    with subprocess.Popen(command, stdout=terminal, env=environment(tmp_path)) as process:
        os.close(terminal)
        try:
            shown = ""
            while "Ready: " not in shown:
                shown += os.read(screen, 4096).decode()
            address = shown.split("--join ")[1].split()[0]
            token = run("token", "--bare", "--url", address, "--admin-key", ADMIN_KEY).stdout
            assert f"--token {token.strip()}\r\n" in shown
            assert "takes nodes by token" in run("node", "--join", address).stderr
            revoke = ["nodes", "revoke", "node-1", "--url", address, "--admin-key", ADMIN_KEY]
            assert "own process" in run(*revoke).stderr
        finally:
            process.terminate()
    os.close(screen)


def test_serve_starts_again_with_or_without_its_admin_key(lazaret: Launcher) -> None:
    address, keyed = "127.0.0.1:0", ["--admin-key", ADMIN_KEY]
    options = [tiny_model(), "--data-dir", str(lazaret.folder / "data"), *node_options("cpu")]
    for key in [keyed, [], keyed]:
        process = lazaret.start("serve", *options, "--listen", address, *key)
        process.line_after("Ready: ")
        address = process.url.removeprefix("http://")
        assert process.stop() == 0
