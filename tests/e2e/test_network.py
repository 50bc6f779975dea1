"""A coordinator, its nodes and an operator, each on a machine of its own."""

import json
import random
import re
import signal
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from fleet import random_prompt, wait_to_be_served_by
from network import Network
from processes import PATIENCE_SECONDS, ROOT, eventually, run
from secured import Connection, SecuredFleet

LONG_ANSWER = 80


@pytest.fixture
def network(tmp_path: Path) -> Iterator[Network]:
    with closing(Network(tmp_path)) as made:
        yield made


def test_in_namespaces_strangers_are_turned_away_and_a_revoked_node_stays_out(
    network: Network, capfd: pytest.CaptureFixture[str]
) -> None:
    alone = run("coordinator", "--listen", "0.0.0.0:8080", under=network.machine("a").under)
    assert alone.returncode == 1 and "--admin-key-file" in alone.stderr
    fleet = SecuredFleet(network, "ab")
    token = fleet.token()
    assert fleet.join_command() == ["node", "--join", fleet.address, "--token", token]
    assert fleet.coordinator.line_after("  lazaret node ").startswith(f"--join {fleet.address} ")

    def altered(place: int) -> str:
        return token[:place] + ("A" if token[place] != "A" else "B") + token[place + 1 :]

    assert "the join token is wrong" in fleet.refusal("c", "--token", altered(60))
    assert "the token was not sent" in fleet.refusal("c", "--token", altered(10))
    assert "takes nodes by token" in fleet.refusal("c")
    by_loopback = ["node", "--join", "127.0.0.1:8080"]
    assert "by token" in run(*by_loopback, under=network.machine("coordinator").under).stderr

    for key in [None, "a key that nobody has made", token]:
        assert answers_without_the_key(fleet, key) == {401}

    with fleet.under_load() as answers:
        wait_to_be_served_by("a", answers)
        fleet.command("nodes", "revoke", "a")
        assert fleet.nodes["a"].child.wait(PATIENCE_SECONDS) == 1
        wait_to_be_served_by("b", answers)
    assert fleet.states() == {"a": "lost", "b": "healthy"}
    assert "a has been revoked" in fleet.refusal("a")
    assert "has been rotated" in fleet.refusal("alias", "--token", token, on="a")
    certificate = fleet.lazaret.folder / "a" / "nodes" / "a" / "certificate.pem"
    stolen = certificate.read_bytes()
    certificate.unlink()
    assert "a has been revoked" in fleet.refusal("a", "--token", fleet.token())

    fleet.command("nodes", "readmit", "a")
    certificate.write_bytes(stolen)
    assert "no longer knows this certificate" in fleet.refusal("a")
    fleet.start_node("a")
    fleet.wait_until_healthy()
    assert [(it["name"], it["revoked"]) for it in fleet.command("token", "nodes")] == [
        ("a", None),
        ("b", None),
    ]
    written = capfd.readouterr().err + fleet.coordinator.output.read_text()
    written += json.dumps(fleet.get("store/records"))
    assert "has enrolled" in written
    for secret in [token[-20:], fleet.token()[-20:], fleet.admin_key, "PRIVATE KEY"]:
        assert secret not in written


def answers_without_the_key(fleet: SecuredFleet, key: str | None) -> set[int]:
    """The statuses of every route that the API's description or the server's source names."""
    with closing(fleet.connect()) as connection:
        connection.request("GET", "/openapi.json")
        paths = set(json.load(connection.getresponse())["paths"])
    source = "".join(file.read_text() for file in (ROOT / "coordinator/server/src").rglob("*.rs"))
    paths |= {*re.findall(r"/admin/v1/[\w/-]*\w", source), "/metrics", "/openapi.json", "/other"}
    for name, parent in re.findall(r'(\w+_PATH): &str = "(.+)"', source):
        paths |= {parent + rest for rest in re.findall(rf'"{{{name}}}(/[^"?]+)"', source)}
    assert {"/v1/chat/completions", "/admin/v1/nodes/{{name}}/revocation"} <= paths
    statuses = set()
    for path in paths - {"/health", "/ready"}:
        for method in ["GET", "POST", "PUT", "DELETE"]:
            with closing(Connection(fleet.address, fleet.lazaret, key)) as connection:
                connection.request(method, re.sub("[{}]", "", path))
                statuses.add(connection.getresponse().status)
    return statuses


def test_in_namespaces_a_node_is_cut_off_under_load_and_no_request_fails(network: Network) -> None:
    fleet = SecuredFleet(network, "ab", ("--node-timeout", "4"))
    prompt = random_prompt(random.Random(1))
    expected = fleet.ask(prompt, seed=1, max_tokens=LONG_ANSWER)
    cut: list[str] = []

    def cut_off(name: str) -> None:
        # Held still meanwhile, so that it cannot finish the answer before the cable is out.
        fleet.nodes[name].child.send_signal(signal.SIGSTOP)
        network.cut(name)
        fleet.nodes[name].child.send_signal(signal.SIGCONT)
        cut.append(name)

    with fleet.under_load() as answers:
        moved = fleet.ask(prompt, cut_off, seed=1, max_tokens=LONG_ANSWER)
        assert moved.is_whole(LONG_ANSWER) and moved.choices == expected.choices
        eventually(lambda: fleet.states()[cut[0]] == "lost")
        network.mend(cut[0])
        wait_to_be_served_by(cut[0], answers)
    assert fleet.get("incidents") == []
