"""Traces and metrics as a real OTLP receiver gets them, and logs as JSON."""

import json
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from etcd_cluster import free_ports
from fleet import Fleet
from processes import Launcher, eventually, run, tiny_model
from receivers import OtlpReceiver, Span, otlp_receiver

PROMPT = "a private matter " * 3
TOKENS = 40
CALLER = "00f067aa0ba902b7"
GENERATE = "lazaret.v1.Node/Generate"


@pytest.fixture
def receiver(tmp_path: Path) -> Iterator[OtlpReceiver]:
    with otlp_receiver(tmp_path) as receiver:
        yield receiver


def complete(client: Any, trace: str, flags: str = "01") -> Any:
    return client.completions.with_raw_response.create(
        model="m",
        prompt=PROMPT,
        max_tokens=TOKENS,
        extra_body={"ignore_eos": True, "cache_salt": trace},
        extra_headers={"traceparent": f"00-{trace}-{CALLER}-{flags}"},
    )


def test_one_trace_follows_a_request_from_its_caller_across_two_nodes(
    receiver: OtlpReceiver,
    lazaret: Launcher,
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
) -> None:
    monkeypatch.setenv("LAZARET_LOG_FORMAT", "json")
    monkeypatch.setenv("LAZARET_LOG", "warn,lazaret=debug")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.http_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    fleet = Fleet(lazaret, "a", ("--audit-share", "1"), ("--canary-interval", "3600"), 256)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.grpc_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "second")
    fleet.start_node("b")
    fleet.wait_until_healthy()

    client, unsampled = fleet.coordinator.client, "f" * 32
    prompt_tokens = complete(client, unsampled, "00").parse().usage.prompt_tokens
    audits = lambda: [it["models"][0]["checks"]["audits"] for it in fleet.get("nodes")]  # noqa: E731
    eventually(lambda: any(it.startswith("1 passed") for it in audits()))
    fleet.command("nodes", "drain", "b")
    fleet.command("drill", "a", "device-lost", "--past-depth", str(prompt_tokens + TOKENS // 2))
    # The request is held on a until b is there to take it over.
    engine, trace = fleet.node("a")["engine_pid"], f"{1:032x}"
    with ThreadPoolExecutor() as pool:
        os.kill(engine, signal.SIGSTOP)
        answer = pool.submit(complete, client, trace)
        eventually(lambda: fleet.node("a")["requests"])
        fleet.command("nodes", "release", "b")
        eventually(lambda: fleet.node("b")["state"] == "healthy")
        os.kill(engine, signal.SIGCONT)
    assert answer.result().headers["x-lazaret-node"] == "a"
    # Each sends what it has left as it stops.
    assert [it.stop() for it in [fleet.coordinator, *fleet.nodes.values()]] == [0, 0, 0]

    spans = receiver.spans()

    def children(parent: str) -> list[Span]:
        found = [span for span in spans if (span.trace, span.parent) == (trace, parent)]
        return sorted(found, key=lambda span: (span.start, span.end))

    (request,) = children(CALLER)
    assert (request.service, request.name) == ("lazaret-coordinator", "POST /v1/completions")
    assert request.attributes["gen_ai.usage.output_tokens"] == str(TOKENS)
    assert request.events == {"failover": {"model": "m", "node": "a", "reason": "device-lost"}}
    preparing, *tries = children(request.id)
    assert preparing.name == "prepare"
    calls = [call for it in tries for call in children(it.id)]
    for side in (tries, calls):
        seen = [(it.name, it.attributes["lazaret.node"], it.has_failed) for it in side]
        assert seen == [(GENERATE, "a", True), (GENERATE, "b", False)]
    assert [call.service for call in calls] == ["lazaret-node", "second"]
    drawn = [int(call.attributes["gen_ai.usage.output_tokens"]) for call in calls]
    assert sum(drawn) == TOKENS and calls[1].attributes["lazaret.resumed_tokens"] == str(drawn[0])
    for call in calls:
        queue, prefill, decode = phases = children(call.id)
        assert [it.name for it in phases] == ["queue", "prefill", "decode"]
        assert (queue.end, prefill.end) == (prefill.start, decode.start)
        assert [it.has_failed for it in phases] == [False, False, call.has_failed]
    assert not request.has_failed
    # Neither the request that its caller did not sample, nor audits, nor canaries, made any.
    assert {span.trace for span in spans} == {trace}

    (point,) = receiver.latest_metrics()["gen_ai.server.time_per_output_token"]["histogram"][
        "data_points"
    ]
    assert int(point["count"]) == 2 and point["explicit_bounds"][0] < 0.001

    log = capfd.readouterr().err
    lines = [json.loads(line) for line in log.splitlines()]
    assert all({"timestamp", "level", "message"} <= set(line) for line in lines)
    assert [it["level"] for it in lines if it.get("trace_id") == trace] == ["WARN", "DEBUG"]
    assert "private" not in log + receiver.text("traces") + receiver.text("metrics")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_is_down_costs_no_request_and_its_secrets_are_not_logged(
    lazaret: Launcher,
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
    protocol: str,
) -> None:
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_ports(1)[0]}/hush")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=hush")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    server = lazaret.serve(tiny_model(), "--alias", "m", "--ctx-size", "256", "--log", "debug")
    assert complete(server.client, "1" * 32).parse().usage.completion_tokens == TOKENS
    assert server.stop(signal.SIGTERM) == 0
    log = capfd.readouterr().err
    assert "exporting traces" in log and "hush" not in log


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://hush hush", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/hush", "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        ("LAZARET_WEBHOOK", "hooks/hush", "--webhook: a webhook must be a whole URL"),
        ("LAZARET_WEBHOOK_FILE", "/dev/zero", "--webhook-file /dev/zero"),
        ("LAZARET_LOG", "lazaret=loud", "is not a filter"),
    ],
)
def test_a_bad_setting_is_named_and_a_secret_is_not_repeated(
    monkeypatch: pytest.MonkeyPatch, variable: str, value: str, named: str
) -> None:
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv(variable, value)
    result = run("coordinator", "--listen", "127.0.0.1:0")
    assert result.returncode == 1 and named in result.stderr and "hush" not in result.stderr
