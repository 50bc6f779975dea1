"""Keys from the command line to the SDKs, on both stores, and what must never be written down."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import anthropic
import openai
import pytest
import requests
from etcd_cluster import Etcd
from processes import PATIENCE_SECONDS, Launcher, Process, eventually, report, run, tiny_model

PROMPT = "the marked prompt of a private person " * 4


def client(server: Process, key: str) -> openai.OpenAI:
    return server.client.with_options(api_key=key)


def complete(server: Process, key: str, **more: Any) -> Any:
    settings = {"model": "m", "prompt": PROMPT, "max_tokens": 4, "temperature": 0} | more
    return client(server, key).completions.create(**settings, extra_body={"ignore_eos": True})


def fetch(url: str, key: str, body: Any = None) -> requests.Response:
    with requests.Session() as session:
        session.trust_env = False
        method, headers = "POST" if body else "GET", {"x-api-key": key}
        return session.request(method, url, json=body, headers=headers, timeout=PATIENCE_SECONDS)


@pytest.fixture
def admin_key(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    """One variable gives it to the server and to the commands."""
    path = tmp_path / "admin.key"
    path.write_text(run("keys", "generate").stdout)
    monkeypatch.setenv("LAZARET_ADMIN_KEY_FILE", str(path))
    return path.read_text().strip()


@pytest.fixture
def collector() -> Iterator[tuple[str, list[bytes]]]:
    """Takes whatever is posted to it, as a receiver of traces or of a webhook."""
    posts: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            posts.append(f"{self.path} {self.headers}".encode() + body)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


def test_a_team_gets_keys_that_the_sdks_understand(
    lazaret: Launcher, admin_key: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    options = (tiny_model(), "--alias", "m", "--data-dir", str(lazaret.folder / "data"))
    server = lazaret.serve(*options, "--api-key", "one,two")
    monkeypatch.setenv("LAZARET_URL", server.url)
    ann = run("keys", "create", "ann", "--model", "m").stdout.strip()
    bob = report("keys", "create", "bob", "--requests-per-minute", "1")["secret"]

    answers = [complete(server, key) for key in (ann, ann, bob, "two")]
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert cached[1] > 0 and cached[0] == cached[2] == cached[3] == 0
    with pytest.raises(openai.AuthenticationError):
        complete(server, "none")
    claude = anthropic.Anthropic(base_url=server.url, api_key=bob, max_retries=0)
    question: Any = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    with pytest.raises(anthropic.RateLimitError):
        claude.messages.create(**question, max_tokens=1)
    report("keys", "set", "bob", "--requests-per-minute", "none")
    assert [model.id for model in claude.models.list()] == ["m"]
    report("keys", "revoke", "bob")
    with pytest.raises(anthropic.AuthenticationError):
        claude.models.list()

    for key, words in [(ann, "has the role client"), (bob, "revoked"), ("a b", "no space")]:
        refused = run("flags", "set", "decode_split", "off", "--admin-key", key)
        assert refused.returncode == 1 and words in refused.stderr and key not in refused.stderr

    server.stop()
    monkeypatch.setenv("LAZARET_URL", lazaret.serve(*options).url)
    usage = {key["name"]: key["usage"] for key in report("keys")}["ann"]
    told = (2, 2 * answers[0].usage.prompt_tokens, cached[1], 8)
    fields = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")
    assert tuple(usage[field] for field in fields) == told
    assert "only m" in run("keys", "list").stdout


def test_a_key_that_cannot_be_used_stops_the_start_and_is_not_shown(tmp_path: Path) -> None:
    shared = "hush" * 8
    for options, words in [
        (["--listen", "0.0.0.0:0"], "lazaret keys generate"),
        (["--admin-key", "hush"], "can be guessed"),
        (["--admin-key-file", str(tmp_path / "missing")], "cannot read"),
        (["--admin-key", shared, "--api-key", shared], "two roles"),
    ]:
        result = run("coordinator", *options)
        assert result.returncode == 1 and words in result.stderr and "hush" not in result.stderr


def test_on_etcd_keys_and_usage_are_shared_and_an_outage_loses_neither(lazaret: Launcher) -> None:
    with closing(Etcd(lazaret.folder)) as etcd:
        etcd.start()
        options = ("coordinator", "--listen", "127.0.0.1:0", *etcd.option)
        first, second = lazaret.start(*options), lazaret.start(*options)
        root = report("keys", "create", "root", "--role", "admin", "--url", first.url)["secret"]
        ann = report("keys", "create", "ann", "--url", first.url, "--admin-key", root)["secret"]
        models = f"{second.url}/v1/models"
        eventually(lambda: [fetch(models, key).status_code for key in ("x", ann)] == [401, 200])

        etcd.kill(0)
        for server in (first, second):
            body = {"model": "absent", "prompt": "Hi"}
            assert fetch(f"{server.url}/tokenize", ann, body).status_code == 404
            assert fetch(f"{server.url}/tokenize", "x", body).status_code == 401
        etcd.start()
        for server in (first, second):
            eventually(lambda: not fetch(f"{server.url}/admin/v1/store", root).json()["trouble"])  # noqa: B023
            fetch(f"{server.url}/admin/v1/store/records", root)
            server.stop(signal.SIGKILL)
        keys = fetch(f"{lazaret.start(*options).url}/admin/v1/keys", root).json()
        assert [(it["name"], it["usage"]["requests"]) for it in keys] == [("ann", 2), ("root", 0)]
        assert ann[4:] not in run("store", "export", *etcd.option).stdout


def test_every_command_presents_the_key_and_says_when_it_has_none(
    lazaret: Launcher, admin_key: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAZARET_URL", lazaret.start("coordinator", "--listen", "127.0.0.1:0").url)
    monkeypatch.delenv("LAZARET_ADMIN_KEY_FILE")
    reads = ["nodes", "flags", "flags log", "rollout status", "incidents", "store", "store export"]
    reads += ["keys", "models", "token", "doctor --device cpu"]
    # These are let in, and then find no node or model.
    others = ["nodes drain a", "drill a crash", "rollout start decode_split=off", "chat Hi"]
    for words in reads + others:
        without = run(*words.split())
        assert without.returncode == 1 and "_KEY" in without.stdout + without.stderr, words
        given = run(*words.split(), "--admin-key", admin_key)
        assert (given.returncode == 0) == (words in reads) and "_KEY" not in given.stderr, words


def test_keys_and_usage_move_from_a_file_to_etcd_and_back(lazaret: Launcher) -> None:
    def start(*store: str) -> Process:
        return lazaret.start("coordinator", "--listen", "127.0.0.1:0", *store)

    backup = str(lazaret.folder / "backup.json")
    server = start()
    root = report("keys", "create", "root", "--role", "admin", "--url", server.url)["secret"]

    def as_root(*words: str) -> Any:
        return report(*words, "--url", server.url, "--admin-key", root)

    ann, bob = (
        as_root("keys", "create", name, "--model", "m")["secret"] for name in ("ann", "bob")
    )
    as_root("keys", "revoke", "bob")
    with closing(Etcd(lazaret.folder)) as etcd:
        etcd.start()
        for store in (etcd.option, ("--data-dir", str(lazaret.folder / "last"))):
            fetch(f"{server.url}/tokenize", ann, {"model": "m", "prompt": "Hi"})
            before = as_root("keys")
            as_root("store", "export", backup)
            server.stop()
            report("store", "import", backup, *store)
            server = start(*store)
            assert as_root("keys") == before
            models = f"{server.url}/v1/models"
            assert [fetch(models, key).status_code for key in (ann, bob, "")] == [200, 401, 401]
    assert before[0]["usage"]["requests"] == 2


def test_no_prompt_or_key_is_in_a_log_a_trace_or_the_store_even_through_a_fault(
    lazaret: Launcher,
    admin_key: str,
    collector: tuple[str, list[bytes]],
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
) -> None:
    (address, posts), data = collector, lazaret.folder / "data"
    monkeypatch.setenv("LAZARET_LOG", "trace")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
    watched = ("--audit-share", "1", "--webhook", f"{address}/hook", "--allow-drills")
    options = (tiny_model(), "--alias", "m", "--ctx-size", "256", "--data-dir", str(data))
    server = lazaret.serve(*options, *watched)
    monkeypatch.setenv("LAZARET_URL", server.url)
    made = run("keys", "create", "ann")
    ann, wrong = made.stdout.strip(), "a-key-for-another-server"
    tokens = fetch(f"{server.url}/tokenize", ann, {"model": "m", "prompt": PROMPT}).json()["tokens"]

    complete(server, ann)
    for key, body in [(wrong, {"prompt": PROMPT}), (ann, {"model": PROMPT, "prompt": PROMPT})]:
        assert not fetch(f"{server.url}/v1/completions?key={key}", key, body).ok
    with pytest.raises(openai.BadRequestError):
        complete(server, ann, temperature=PROMPT)
    drill = ("--kernel", "decode_split", "--past-depth", str(len(tokens)))
    report("drill", "node-1", "crash", *drill)
    assert complete(server, ann).usage.completion_tokens == 4
    incidents = f"{server.url}/admin/v1/incidents"
    (incident, *_) = eventually(
        lambda: [x for x in fetch(incidents, admin_key).json() if x["verdict"]]
    )
    shown = run("incidents", "show", incident["id"], "--json")
    metrics = fetch(f"{server.url}/metrics", admin_key).content
    server.stop()

    log = capfd.readouterr().err
    assert "TRACE" in log and any(post.startswith(b"/v1/traces") for post in posts)
    places = {str(path): path.read_bytes() for path in data.rglob("*") if path.is_file()}
    places |= {"log": log.encode(), "posts": b"".join(posts), "metrics": metrics}
    places |= {"commands": (made.stderr + shown.stdout + shown.stderr).encode()}
    texts = ["marked prompt", ann[4:], admin_key[4:], wrong]
    texts += [spelling(text.encode()) for text in texts for spelling in (bytes.hex, as_numbers)]
    texts += [as_numbers(tokens[2:8]), json.dumps(tokens[2:8], separators=(",", ":"))[1:-1]]
    assert [(it, text) for it in places for text in texts if text.encode() in places[it]] == []


def as_numbers(values: Any) -> str:
    """As Rust's `Debug` writes the middle of a list."""
    return ", ".join(map(str, values))
