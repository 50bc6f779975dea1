"""Real programs that take Lazaret's telemetry, on loopback: Prometheus and an OTLP receiver."""

import base64
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml
from etcd_cluster import free_ports
from processes import PATIENCE_SECONDS, ROOT, eventually

MONITORING = ROOT / "deploy" / "monitoring"


def get(url: str, **query: str) -> requests.Response:
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, params=query, timeout=PATIENCE_SECONDS)


@contextmanager
def running(command: list[str], log: Path, ready_url: str) -> Iterator[None]:
    """With none of the test's variables, which could send it elsewhere."""
    with log.open("w") as output:
        env = {"PATH": os.environ["PATH"]}
        child = subprocess.Popen(command, env=env, cwd=log.parent, stdout=output, stderr=output)

    def is_ready() -> bool:
        assert child.poll() is None, log.read_text()
        try:
            return get(ready_url).ok
        except requests.ConnectionError:
            return False

    try:
        eventually(is_ready)
        yield
    finally:
        child.kill()
        child.wait()


@dataclass
class Prometheus:
    url: str

    def api(self, path: str, **query: str) -> Any:
        answer = get(f"{self.url}/api/v1/{path}", **query).json()
        assert answer["status"] == "success", (query, answer)
        return answer["data"]

    def values(self, query: str) -> list[float]:
        return [float(it["value"][1]) for it in self.api("query", query=query)["result"]]


@contextmanager
def prometheus(folder: Path, target: str) -> Iterator[Prometheus]:
    """With the configuration and the alerts of deploy/monitoring, only faster."""
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(MONITORING / "alerts.yaml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    options = {
        "config.file": folder / "prometheus.yaml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": address,
    }
    command = ["prometheus", *(f"--{name}={value}" for name, value in options.items())]
    with running(command, folder / "prometheus.log", f"http://{address}/-/ready"):
        yield Prometheus(f"http://{address}")


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    attributes: dict[str, str]
    events: dict[str, dict[str, str]]
    has_failed: bool


@dataclass
class OtlpReceiver:
    http_url: str
    grpc_url: str

    def text(self, signal: str) -> str:
        return get(f"{self.http_url}/test/session/{signal}").text

    def spans(self) -> list[Span]:
        posts = get(f"{self.http_url}/test/session/traces").json()
        return [
            read_span(span, attributes(resource["resource"])["service.name"])
            for post in posts
            for resource in post["resource_spans"]
            for scope in resource["scope_spans"]
            for span in scope["spans"]
        ]

    def latest_metrics(self) -> dict[str, Any]:
        posts = get(f"{self.http_url}/test/session/metrics").json()
        return {
            metric["name"]: metric
            for post in posts
            for resource in post["resource_metrics"]
            for scope in resource["scope_metrics"]
            for metric in scope["metrics"]
        }


@contextmanager
def otlp_receiver(folder: Path) -> Iterator[OtlpReceiver]:
    """Datadog's test agent, which decodes OTLP over HTTP and gRPC, and gives back what it got."""
    own, http, grpc = free_ports(3)
    command = [os.environ["LAZARET_TEST_OTLP_RECEIVER"], "--disable-llmobs-data-forwarding"]
    command += ["--host=127.0.0.1", f"--port={own}"]
    command += [f"--otlp-http-port={http}", f"--otlp-grpc-port={grpc}"]
    receiver = OtlpReceiver(f"http://127.0.0.1:{http}", f"http://127.0.0.1:{grpc}")
    with running(command, folder / "receiver.log", f"{receiver.http_url}/test/session/traces"):
        yield receiver


def attributes(owner: Any) -> dict[str, str]:
    return {it["key"]: str(*it["value"].values()) for it in owner.get("attributes", [])}


def read_span(span: Any, service: str) -> Span:
    trace, own, parent = (
        base64.b64decode(span.get(name, "")).hex()
        for name in ("trace_id", "span_id", "parent_span_id")
    )
    return Span(
        service,
        span["name"],
        trace,
        own,
        parent,
        int(span["start_time_unix_nano"]),
        int(span["end_time_unix_nano"]),
        attributes(span),
        {event["name"]: attributes(event) for event in span.get("events", [])},
        span.get("status", {}).get("code") == "STATUS_CODE_ERROR",
    )
