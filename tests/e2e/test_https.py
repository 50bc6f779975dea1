"""HTTPS on the coordinator's one port, from a given certificate or the fleet's own."""

import http.client
import shutil
import ssl
from contextlib import closing
from pathlib import Path

from network import Network
from processes import PATIENCE_SECONDS, Launcher, eventually, run
from secured import ADMIN_KEY, Connection, SecuredFleet
from test_etcd import certificate


def self_signed(folder: Path, name: str, address: str) -> tuple[str, str]:
    extensions = ["basicConstraints=CA:FALSE", f"subjectAltName=IP:{address}"]
    return certificate(folder, name, *(f for it in extensions for f in ("-addext", it)))


def status(address: str, path: str, context: ssl.SSLContext) -> int | None:
    connection = http.client.HTTPSConnection(address, context=context, timeout=PATIENCE_SECONDS)
    with closing(connection):
        try:
            connection.request("GET", path)
        except ssl.SSLCertVerificationError:
            return None
        return connection.getresponse().status


def test_a_given_certificate_is_served_and_replaced_when_its_files_are(
    lazaret: Launcher, tmp_path: Path
) -> None:
    old, new = (self_signed(tmp_path, name, "127.0.0.1") for name in ["old", "new"])
    trusts_old, trusts_new = (ssl.create_default_context(cafile=it[0]) for it in (old, new))
    for files, reason in [((old[0], new[1]), "is not the key of"), (old[::-1], "no whole cert")]:
        options = ["--listen", "127.0.0.1:0", "--tls-cert", files[0], "--tls-key", files[1]]
        assert reason in run("coordinator", *options).stderr

    options = ["--listen", "127.0.0.1:0", "--tls-cert", old[0], "--tls-key", old[1]]
    address = lazaret.start("coordinator", *options).url.removeprefix("https://")
    assert [status(address, "/v1/models", it) for it in (trusts_old, trusts_new)] == [200, None]
    for source, target in zip(new, old, strict=True):
        shutil.copy(source, target)
    assert eventually(lambda: status(address, "/v1/models", trusts_new)) == 200
    assert status(address, "/v1/models", trusts_old) is None


def test_in_namespaces_clients_must_use_a_given_certificate_and_nodes_need_not(
    tmp_path: Path,
) -> None:
    with closing(Network(tmp_path)) as network:
        files = self_signed(tmp_path, "given", network.machine("coordinator").address)
        fleet = SecuredFleet(network, "", ("--tls-cert", files[0], "--tls-key", files[1]))
        for path, expected in [("/v1/models", 400), ("/admin/v1/nodes", 400), ("/health", 200)]:
            with closing(Connection(fleet.address, fleet.lazaret, ADMIN_KEY)) as connection:
                connection.request("GET", path)
                assert connection.getresponse().status == expected
        assert "https://" in fleet.ask_to("nodes").stderr

        def ask(*command: str) -> str:
            remote = ["--url", f"https://{fleet.address}", "--ca-file", files[0]]
            remote += ["--admin-key", ADMIN_KEY]
            return run(*command, *remote, under=fleet.lazaret.under).stdout

        fleet.launch("deck", *ask("token").split()[1:])
        eventually(lambda: "deck" in ask("nodes"))


def test_with_none_given_the_fleets_authority_protects_the_admin_key(lazaret: Launcher) -> None:
    fleet, authority = SecuredFleet(lazaret), lazaret.folder / "ca.pem"
    authority.write_text(fleet.ask_to("token", "ca").stdout)
    remote = ["nodes", "--url", f"https://{fleet.address}", "--admin-key", ADMIN_KEY]
    assert run(*remote, "--ca-file", str(authority)).returncode == 0
    assert run(*remote).returncode == 1
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    assert status(fleet.address, "/health", context) == 200
