"""What the commands print, and how they refuse."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chat import stream
from processes import Launcher, node_options, report, run, tiny_model


def refusal(*arguments: str) -> str:
    result = run(*arguments)
    assert result.returncode == 1, result
    return result.stderr.splitlines()[-1]


def test_turning_a_kernel_off_shows_in_nodes_plan_and_the_fingerprint(lazaret: Launcher) -> None:
    hashes = set()
    for flags, is_on in (([], True), (["--kernel", "decode_split=off"], False)):
        server = lazaret.serve(tiny_model(), *flags)
        kernel = server.nodes()[0]["kernels"]["decode_split"]
        assert kernel["on"] is is_on and kernel["reason"]
        assert ("decode_split" in run("nodes", "--url", server.url).stdout) is not is_on

        plan = report("plan", tiny_model(), *flags, *node_options())
        kernels = {operation["kernel"] for operation in plan["operations"]}
        assert any(name.startswith("decode_split") for name in kernels) is is_on
        assert stream(server.client, max_tokens=1).fingerprints == {plan["hash"]}
        hashes.add(plan["hash"])
    assert len(hashes) == 2


def test_the_json_has_the_fields_that_scripts_rely_on(lazaret: Launcher) -> None:
    (node,) = lazaret.serve(tiny_model()).nodes()
    assert (node["name"], node["state"], type(node["engine_pid"])) == ("node-1", "healthy", int)

    plan = report("plan", tiny_model(), *node_options())
    assert plan["splits"] == 1 and plan["operations"]
    assert all(each["name"] and each["device"] and each["kernel"] for each in plan["operations"])

    rows = report("bench", tiny_model(), "-p", "8", "-n", "4", "-r", "2", *node_options())
    assert [(row["test"], row["depth"], row["streams"]) for row in rows] == [
        ("pp", 0, 1),
        ("tg", 0, 1),
    ]
    assert all(row["tokens_per_second"] > 0 <= row["stddev"] for row in rows)


def test_serve_lists_each_model_and_prints_a_command_that_works(lazaret: Launcher) -> None:
    names = ["--alias", "it's", "--alias", "other"]
    server = lazaret.serve(tiny_model(), tiny_model("llama"), *names, "--ctx-size", "64")
    models = [(model.id, model.context_length) for model in server.client.models.list()]
    assert models == [("it's", 64), ("other", 64)]
    command = "curl " + server.line_after("  curl ")
    answer = subprocess.run(command, shell=True, capture_output=True, check=True)
    assert json.loads(answer.stdout)["model"] == "it's"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("missing", "no file"), ("web page", "web page"), ("cut off", "download it again")],
)
def test_serve_says_what_is_wrong_with_a_model(tmp_path: Path, damage: str, cause: str) -> None:
    path = tmp_path / "model.gguf"
    if damage == "web page":
        path.write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    if damage == "cut off":
        path.write_bytes(Path(tiny_model()).read_bytes()[:-1000])
    error = refusal("serve", str(path), "--listen", "127.0.0.1:0", *node_options())
    assert "model.gguf" in error and cause in error.lower()


def test_a_mistaken_option_is_refused_with_the_remedy() -> None:
    assert "did you mean decode_split" in refusal(
        "serve", tiny_model(), "--kernel", "decod_split=on"
    )
    assert "--allow-unauthenticated-network" in refusal("coordinator", "--listen", "0.0.0.0:0")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert "cannot reach a coordinator" in refusal("nodes", "--url", url)


def test_a_change_whose_answer_is_lost_is_said_to_be_in_doubt() -> None:
    doubt, remove = "may have taken effect", ["models", "remove", "m"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for command, changes in [(remove, True), (["nodes"], False)]:
            refused = pool.submit(refusal, *command, "--url", url)
            with listener.accept()[0] as connection:
                assert connection.recv(1)
                # Only one way, so that the rest of the request can still be sent.
                connection.shutdown(socket.SHUT_WR)
                assert (doubt in refused.result()) == changes
    assert doubt not in refusal(*remove, "--url", url)


def test_a_context_that_is_cut_to_fit_is_announced(
    lazaret: Launcher, capfd: pytest.CaptureFixture[str]
) -> None:
    lazaret.serve(tiny_model(), "--ctx-size", "128").stop()
    assert "is cut" not in capfd.readouterr().err
    lazaret.serve(tiny_model(), "--kv-tokens", "128")
    assert "cut from 40960 to 128 tokens, to fit --kv-tokens" in capfd.readouterr().err
