"""What a webhook's receiver is told, when it fails, and when the coordinator restarts."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest
from etcd_cluster import Etcd
from fleet import Fleet
from processes import Launcher, eventually
from receivers import get

SECRET_PATH = "/services/hush"


@dataclass
class Hook:
    url: str = ""
    # What it answers the next posts with. After these, 204.
    statuses: list[int] = field(default_factory=list)
    posts: list[tuple[int, Any]] = field(default_factory=list)

    def taken(self) -> list[Any]:
        return [body for status, body in self.posts if status == 204]

    def wait_for(self, event: str) -> Any:
        return eventually(lambda: [it for it in self.taken() if it["event"] == event])[0]


@pytest.fixture
def hook() -> Iterator[Hook]:
    hook = Hook()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert (self.path, self.headers["content-type"]) == (SECRET_PATH, "application/json")
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = hook.statuses.pop(0) if hook.statuses else 204
            hook.posts.append((status, body))
            self.send_response_only(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        hook.url = f"http://127.0.0.1:{server.server_port}{SECRET_PATH}"
        yield hook
        server.shutdown()


def cause_an_incident(fleet: Fleet) -> Any:
    fleet.command("drill", "a", "nan", "--kernel", "decode_split")
    assert fleet.ask([20, 21]).is_whole()
    return fleet.verdict_on("a")


def test_incidents_and_rollouts_are_told_in_order_through_failures_and_a_restart(
    hook: Hook,
    lazaret: Launcher,
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")
    file = lazaret.folder / "webhook.url"
    file.write_bytes(f"\ufeff{hook.url}\r\n".encode())
    options = ("--webhook-file", str(file), "--log", "warn,lazaret=trace,ureq=trace")
    fleet = Fleet(lazaret, "a", options, ("--canary-interval", "3600"), context=256)
    hook.statuses += [503]
    incident = cause_an_incident(fleet)
    closed = hook.wait_for("incident.closed")
    told = [(status, body["event"]) for status, body in hook.posts]
    assert told == [(503, "incident.opened"), (204, "incident.opened"), (204, "incident.closed")]
    assert hook.posts[0][1]["id"] == hook.posts[1][1]["id"] != closed["id"]
    assert closed["incident"]["id"] == incident["id"]
    assert "(a drill): nan on a has the verdict kernel (decode_split)" in closed["text"]

    # A refusal holds up nothing. And by this post, the one before it has been noted in the store.
    fleet.wait_until_healthy()
    hook.statuses += [400, *[503] * 100]
    [started] = fleet.command("rollout", "start", "rope_store=off", "--soak", "100000")
    eventually(lambda: len(hook.posts) > len(told))
    fleet.command("rollout", "abort")
    eventually(lambda: hook.posts[-1][0] == 503)
    metrics = get(f"{fleet.coordinator.url}/metrics").text
    assert 'posts_total{outcome="refused"} 1\n' in metrics and "hush" not in metrics
    fleet.coordinator.stop()
    hook.statuses.clear()
    fleet.start_coordinator()
    assert hook.wait_for("rollout.rolled_back")["rollout"]["id"] == started["id"]
    assert len(hook.taken()) == 3
    assert "hush" not in capfd.readouterr().err


def test_coordinators_that_share_an_etcd_tell_each_event_once(
    hook: Hook, lazaret: Launcher
) -> None:
    with closing(Etcd(lazaret.folder)) as etcd:
        etcd.start()
        options = (*etcd.option, "--webhook", hook.url)
        leader = lazaret.start("coordinator", "--listen", "127.0.0.1:0", *options)
        eventually(lambda: "lazaret_leader 1\n" in get(f"{leader.url}/metrics").text)
        fleet = Fleet(lazaret, "a", options, ("--canary-interval", "3600"))
        cause_an_incident(fleet)
        hook.wait_for("incident.closed")
        assert [it["event"] for it in hook.taken()] == ["incident.opened", "incident.closed"]

        leader.stop()
        fleet.wait_until_healthy()
        fleet.command("drill", "a", "crash", "--kernel", "rope_store")
        fleet.ask([20, 21])
        eventually(lambda: hook.taken()[-1]["incident"]["fault"] == "crash")
        lazaret.close()
