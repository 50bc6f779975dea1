"""Settings and completions, through the real binary. src/settings has the finer points."""

import subprocess
from pathlib import Path

import pytest
from processes import DEVICE, Launcher, report, run, tiny_model


def test_one_file_from_windows_runs_a_fleet_and_directs_the_operators_commands(
    lazaret: Launcher, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    file = tmp_path / "config" / "lazaret" / "lazaret.toml"
    file.parent.mkdir(parents=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("LAZARET_CONFIG", raising=False)
    monkeypatch.setenv("LAZARET_PORT", "tcp://10.96.0.1:8080")
    monkeypatch.setenv("LAZARET_CTX_SIZE", "192")
    text = f"""[serve]
        listen = "127.0.0.1:0"
        model = '{tiny_model()}'
        device = "{DEVICE}"
        alias = "from-the-file"  # übrigens
        ctx_size = 128
        label = {{ rack = "b2" }}
    """
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    server = lazaret.start("serve", "--alias", "typed")
    server.line_after("Ready: ")

    file.write_text(f'url = "{server.url}"\n{text}')
    [node] = report("nodes")
    [model] = node["models"]
    assert (model["name"], model["context"], node["labels"]) == ("typed", 192, {"rack": "b2"})


def test_a_wrong_setting_stops_the_command_and_names_its_line(tmp_path: Path) -> None:
    file = tmp_path / "node.toml"
    for line, status, words in [
        ("treads = 2", 2, "did you mean threads?"),
        ("threads = 'many'", 2, 'threads cannot be "many"'),
        ("kernel = { decode_splat = 'off' }", 1, "decode_splat"),
    ]:
        file.write_text(f"[node]\n\n{line}\n")
        result = run("plan", tiny_model(), "--config", str(file))
        assert result.returncode == status
        assert f"{file}, line 3" in result.stderr and words in result.stderr, result.stderr


def test_bash_completes_commands_and_options_but_not_the_hidden_ones() -> None:
    def complete(*words: str) -> list[str]:
        script = run("completions", "bash").stdout
        call = """COMP_WORDS=(lazaret "$@"); COMP_CWORD=$#
            _lazaret lazaret "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
        bash = ["bash", "-s", "--", *words]
        return subprocess.check_output(bash, input=script + call, text=True).split()

    assert complete("doc") == ["doctor"]
    assert complete("serve", "--ctx") == ["--ctx-size"]
    assert complete("nodes", "dr") == ["drain"]
    assert complete("eng") == []
