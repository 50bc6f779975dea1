"""Each part of deploy/ is read by its own tool, and what it would run is run."""

import json
import re
import shlex
import signal
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import processes
import pytest
import yaml
from network import Network
from pods import DEPLOY, Pod, image_variables, output
from processes import BINARY, ROOT, eventually, run, tiny_model

ADMIN_KEY = "the-admin-key-of-these-tests"
CHART = DEPLOY / "helm" / "lazaret"
SMALL = {"device": "cpu", "threads": 1, "ctx-size": 128}


@pytest.fixture
def network(tmp_path: Path) -> Iterator[Network]:
    with closing(Network(tmp_path)) as made:
        yield made


def rendered(*options: str | Path) -> dict[tuple[str, str], Any]:
    output("helm", "lint", "--strict", CHART, *options)
    objects = yaml.safe_load_all(output("helm", "template", "lazaret", CHART, *options))
    return {(it["kind"], it["metadata"]["name"]): it for it in objects if it}


class KubernetesPod(Pod):
    def __init__(
        self, network: Network, objects: Any, owner: Any, name: str, secrets: dict[str, Any]
    ) -> None:
        spec = owner["spec"]["template"]["spec"]
        service = owner["spec"].get("serviceName")
        super().__init__(network, owner["kind"], f"{name}.{service}" if service else name)
        [self.container] = spec["containers"]
        fields = {"metadata.name": name, "spec.nodeName": "gpu-a"}
        for it in self.container["env"]:
            self.set(
                {it["name"]: it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]}
            )
        places = {it["name"]: it["mountPath"] for it in self.container["volumeMounts"]}
        for volume in spec["volumes"]:
            files = secrets[volume["secret"]["secretName"]] if "secret" in volume else {}
            if "configMap" in volume:
                files = objects["ConfigMap", volume["configMap"]["name"]]["data"]
            for file, text in files.items():
                self.write(f"{places[volume['name']]}/{file}", text)
        self.process = self.start(*self.container["args"])

    def probe(self, kind: str) -> int | None:
        assert self.process.child.poll() is None
        request = self.container[f"{kind}Probe"]["httpGet"]
        ports = {it["name"]: it["containerPort"] for it in self.container["ports"]}
        return self.status_of(request["path"], ports[request["port"]])


def test_the_helm_charts_pods_join_by_token_and_their_probes_follow_the_fleet(
    network: Network, tmp_path: Path
) -> None:
    values = tmp_path / "values.json"
    settings = SMALL | {"model": [tiny_model()], "label": {"rack": "b/2"}}
    values.write_text(json.dumps({"node": {"settings": settings}}))
    objects = rendered("--values", values)
    secrets = {"lazaret-admin": {"key": f"{ADMIN_KEY}\n"}}

    def start(kind: str, owner: str, name: str) -> KubernetesPod:
        return KubernetesPod(network, objects, objects[kind, owner], name, secrets)

    coordinator = start("StatefulSet", "lazaret-coordinator", "lazaret-coordinator-0")
    eventually(lambda: coordinator.probe("startup") == 200)
    assert (coordinator.probe("liveness"), coordinator.probe("readiness")) == (200, 503)

    secrets["lazaret-join"] = {"token": coordinator.execute("lazaret", "token", "--bare")}
    node = start("DaemonSet", "lazaret-node-all", "lazaret-node-all-x7k2p")
    eventually(lambda: node.probe("readiness") == coordinator.probe("readiness") == 200)
    [listed] = coordinator.report("nodes")
    assert (listed["name"], listed["labels"]) == ("gpu-a", {"rack": "b/2"})
    findings = node.report("doctor", "--config", "/etc/lazaret/lazaret.toml")["findings"]
    assert [it for it in findings if it["verdict"] != "ok"] == []

    assert coordinator.process.stop(signal.SIGTERM) == 0
    eventually(lambda: node.probe("readiness") == 503)
    assert node.probe("liveness") == 200
    assert node.process.stop(signal.SIGTERM) == 0


def test_helm_gives_each_pool_settings_that_load_and_refuses_coordinators_with_no_store(
    tmp_path: Path,
) -> None:
    objects = rendered("--values", CHART / "mixed.yaml")
    pools = {name for kind, name in objects if kind == "DaemonSet"}
    assert pools == {"lazaret-node-amd", "lazaret-node-nvidia"}
    for name in [*pools, "lazaret-coordinator"]:
        assert_in_order(objects["ConfigMap", name]["data"]["lazaret.toml"], tmp_path)

    with pytest.raises(AssertionError, match="need a store to share"):
        output("helm", "template", CHART, "--set", "coordinator.replicas=2")


def assert_in_order(settings: str, folder: Path) -> None:
    file = folder / "lazaret.toml"
    file.write_text(settings)
    offline = ("unshare", "--map-root-user", "--net")
    result = run("doctor", "--config", str(file), "--device=cpu", "--json", under=offline)
    assert result.stdout, result.stderr
    assert json.loads(result.stdout)["findings"][0]["found"] == f"{file} is in order"


def test_what_docker_compose_runs_is_a_fleet_of_two_coordinators_on_etcd(network: Network) -> None:
    def services(*more: str) -> Any:
        files = [f"--file={DEPLOY}/container/compose{it}.yaml" for it in ("", *more)]
        given = {"LAZARET_ADMIN_KEY": ADMIN_KEY, "LAZARET_MODEL": tiny_model(), "RENDER_GID": "9"}
        text = output("docker-compose", *files, "config", "--format=json", **given)
        return json.loads(text)["services"]

    assert services(".dri")["node"]["group_add"] == ["9"]
    assert services(".nvidia")["node"]["deploy"]["resources"]["reservations"]["devices"]
    described = services()
    pods = {name: Pod(network, name[-12:], name) for name in described}
    for name, pod in pods.items():
        variables = described[name].get("environment", {})
        pod.set({name: value for name, value in variables.items() if value})

    def wait_until_healthy(name: str) -> None:
        check = [*pods[name].machine.under, *described[name]["healthcheck"]["test"][1:]]
        eventually(lambda: subprocess.run(check, capture_output=True).returncode == 0)

    data = f"={network.folder}/etcd-data"
    command = [word.replace("=/data", data) for word in described["etcd"]["command"]]
    with subprocess.Popen([*pods["etcd"].machine.under, *command]) as etcd:
        try:
            wait_until_healthy("etcd")
            coordinators = ["coordinator-1", "coordinator-2"]
            for name in coordinators:
                pods[name].start(*described[name]["command"])
            wait_until_healthy("coordinator-1")
            pods["token"].write("/var/lib/lazaret/token", "")
            pods["token"].execute(*described["token"]["entrypoint"])
            token = pods["token"].execute("cat", "/var/lib/lazaret/token")
            pods["node"].write("/run/join/token", token)
            small = [f"--{key}={value}" for key, value in SMALL.items()]
            pods["node"].start(*described["node"]["command"], *small)
            wait_until_healthy("coordinator-2")
            for name in coordinators:
                eventually(lambda it=pods[name]: it.status_of("/ready", 8080) == 200)
            for name in ["node", *coordinators]:
                pods[name].machine.close()
        finally:
            etcd.kill()


def test_the_image_gets_every_crate_of_the_workspace() -> None:
    rules = (DEPLOY / "container" / "Dockerfile.dockerignore").read_text().splitlines()
    sent = {path for rule in rules if rule.startswith("!") for path in ROOT.glob(rule[1:])}
    workspace = output("cargo", "metadata", "--no-deps", "--offline", "--format-version=1")
    for package in json.loads(workspace)["packages"]:
        built = [it["src_path"] for it in package["targets"] if it["kind"] != ["test"]]
        for path in map(Path, [package["manifest_path"], *built]):
            assert sent & {path, *path.parents}, path
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
    dockerfile = (DEPLOY / "container" / "Dockerfile").read_text()
    assert f"FROM rust:{version['rust-version']}-" in dockerfile
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version["version"]


def test_every_variable_in_deploy_is_one_that_the_program_takes(tmp_path: Path) -> None:
    files = [path for path in DEPLOY.rglob("*") if path.is_file()]
    names = {name for path in files for name in re.findall(r"LAZARET_\w+", path.read_text())}
    assert names >= {name for name in image_variables() if name.startswith("LAZARET_")}
    helps = "".join(run(command, "--help").stdout for command in ("coordinator", "node", "nodes"))
    options = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", helps, re.MULTILINE))
    assert {name.removeprefix("LAZARET_").lower().replace("_", "-") for name in names} <= options


def test_the_debian_package_has_systemd_units_whose_commands_serve_a_model(
    network: Network, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    build = DEPLOY / "debian" / "build"
    package = output(build, BINARY, tmp_path, DPKG_DEB_COMPRESSOR_TYPE="none").strip()
    root = tmp_path / "root"
    output("dpkg-deb", "--extract", package, root)
    Path(package).unlink()
    program, settings = root / "usr/bin/lazaret", root / "etc/lazaret/lazaret.toml"
    assert "libvulkan" not in output("ldd", program)
    assert_in_order(re.sub(r"(?m)^#(?!listen)(?=\S)", "", settings.read_text()), tmp_path)

    monkeypatch.setattr(processes, "BINARY", str(program))
    monkeypatch.chdir(root)
    machine = network.machine("debian")
    small = [f"--{key}={value}" for key, value in SMALL.items()]
    for name, more in [("coordinator", []), ("node@", ["--model", tiny_model(), *small])]:
        unit = root / f"usr/lib/systemd/system/lazaret-{name}.service"
        [line] = re.findall(r"(?m)^ExecStart=(.*)", unit.read_text())
        command = [re.sub("^/", f"{root}/", word) for word in shlex.split(line)]
        unit.write_text(unit.read_text().replace(line, shlex.join(command)))
        # A line that it does not know is only a warning otherwise.
        output("systemd-analyze", "verify", "--recursive-errors=no", unit)
        output("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
        machine.start(*command[1:], *more)

    def ask() -> bool:
        return run("chat", "Hello", "--max-tokens=4", under=machine.under).returncode == 0

    eventually(ask)
