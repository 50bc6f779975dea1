"""deploy/monitoring under promtool, and against a real Prometheus that scrapes a real fleet."""

import json
import math
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml
from etcd_cluster import free_ports
from fleet import Fleet
from processes import PATIENCE_SECONDS, ROOT, Launcher, eventually
from receivers import MONITORING, get, prometheus

METRIC = re.compile(r"\b(?:lazaret_|gen_ai_server_)\w+")
# These nodes have no GPU. coordinator/server/tests/server/metrics.rs covers the GPU's metrics.
OF_A_GPU = "lazaret_gpu_"


def promtool(*arguments: str, text: str = "") -> None:
    result = subprocess.run(
        ["promtool", *arguments],
        cwd=MONITORING,
        input=text,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def alerts() -> list[Any]:
    groups = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard_queries() -> list[str]:
    """As Grafana sends them with every model and node chosen."""
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    chosen = {"job": "lazaret", "model": ".*", "node": ".*", "__rate_interval": "10m"}
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    return [re.sub(r"\$(\w+)", lambda it: chosen[it[1]], query) for query in queries]


def names_in(text: str) -> set[str]:
    names = {re.sub("_(bucket|count|sum)$", "", name) for name in METRIC.findall(text)}
    return {name for name in names if not name.startswith(OF_A_GPU)}


def test_prometheus_takes_the_configuration_and_every_alert_fires_only_when_it_should() -> None:
    promtool("check", "config", "prometheus.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    tests = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    looks = [look for test in tests for look in test["alert_rule_test"]]
    seen = {(look["alertname"], bool(look["exp_alerts"])) for look in looks}
    assert seen == {(rule["alert"], fires) for rule in alerts() for fires in (False, True)}


def test_prometheus_scrapes_every_metric_that_is_named_and_sees_a_fault_and_a_rollout(
    lazaret: Launcher, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAZARET_TEST_CLOCK", "1")
    deaf = ("--webhook", f"http://127.0.0.1:{free_ports(1)[0]}")
    fleet = Fleet(lazaret, "", deaf, ("--canary-interval", "3600"), context=256)
    with prometheus(tmp_path, fleet.address) as server:
        for name in "ab":
            fleet.start_node(name)
        fleet.wait_until_healthy()
        eventually(lambda: server.values("sum(lazaret_model_serving_nodes)") == [2])

        # One node, so that the second prompt is found in its cache.
        fleet.command("nodes", "drain", "b")
        prompt = list(range(10, 110))
        assert all(fleet.ask(prompt).is_whole() for _ in range(2))
        assert fleet.ask(prompt, model="not-a-label").status == 404
        expected = {
            "lazaret_prompt_tokens_total": 200,
            "lazaret_cached_tokens_total": 64,
            'lazaret_generated_tokens_total{node="a"}': 48,
            "lazaret_queue_duration_seconds_count": 2,
            "gen_ai_server_time_to_first_token_seconds_count": 2,
            'gen_ai_server_time_per_output_token_seconds_bucket{le="+Inf"}': 2,
            'gen_ai_server_request_duration_seconds_count{error_type="404"}': 1,
            'lazaret_http_refusals_total{status="404"}': 1,
            'lazaret_node_state{node="b",state="drained"}': 1,
            "lazaret_model_serving_nodes": 1,
        }
        eventually(lambda: all(server.values(it) == [value] for it, value in expected.items()))
        fleet.command("nodes", "release", "b")

        drill = ("--kernel", "decode_split", "--past-depth", "110")
        fleet.command("drill", "a", "device-lost", *drill)
        assert fleet.ask(prompt).node == "a"
        assert fleet.verdict_on("a")["kernel"] == "decode_split"
        fleet.wait_until_healthy()
        fleet.command("rollout", "start", "rope_store=off", "--soak", "100000")
        expected = {
            'lazaret_failovers_total{node="a",reason="device-lost"}': 1,
            'lazaret_incidents_total{node="a",fault="device-lost"}': 1,
            'lazaret_verdicts_total{verdict="kernel"}': 1,
            'lazaret_kernel_blamed{node="a",kernel="decode_split"}': 1,
            'sum(lazaret_kernel_enabled{kernel="decode_split"})': 1,
            'sum(lazaret_rollouts{state=~"qualifying|running"})': 1,
            'ALERTS{alertname="LazaretIncident",alertstate="firing",node="a"}': 1,
            'ALERTS{alertname="LazaretKernelBlamed",alertstate="firing"}': 1,
        }
        eventually(lambda: all(server.values(it) == [value] for it, value in expected.items()))

        def is_drawn(query: str) -> bool:
            return any(map(math.isfinite, server.values(query))) or OF_A_GPU in query

        for query in dashboard_queries():
            eventually(lambda query=query: is_drawn(query))
        rules = [rule for group in server.api("rules")["groups"] for rule in group["rules"]]
        assert [rule["health"] for rule in rules] == ["ok"] * len(alerts())

        scraped = names_in(" ".join(server.api("label/__name__/values")))
        for file in MONITORING.iterdir():
            assert names_in(file.read_text()) <= scraped, file.name
        assert names_in((ROOT / "docs" / "monitoring.md").read_text()) == scraped

        text = get(f"{fleet.coordinator.url}/metrics").text
        promtool("check", "metrics", text=text)
        assert "not-a-label" not in text
        for name in ("request_duration", "time_to_first_token", "time_per_output_token"):
            assert server.values(f'gen_ai_server_{name}_seconds_bucket{{le="0.005"}}')
