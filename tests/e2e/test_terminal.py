"""`lazaret chat`, and what the commands show of others' text."""

import json
import os
import pty
import select
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from fleet import Fleet
from processes import (
    BINARY,
    PATIENCE_SECONDS,
    Launcher,
    environment,
    eventually,
    node_options,
    run,
    tiny_model,
)

# It would set the title, clear the screen and turn the rest of the line round.
STEERING = "\x1b]0;title\x07\x9b2J\u202e"
SHOWN = r"\u{1b}]0;title\u{7}\u{9b}2J\u{202e}"


class Parrot(ThreadingHTTPServer):
    """Stands in for a fleet whose model repeats the question, and to "on" never stops."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), ParrotHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = ["parrot"]
        self.asked: list[Any] = []
        self.was_left = threading.Event()


class ParrotHandler(BaseHTTPRequestHandler):
    server: Parrot

    def do_GET(self) -> None:
        self.begin()
        self.wfile.write(json.dumps({"data": [{"id": it} for it in self.server.models]}).encode())

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.asked.append(request)
        question = request["messages"][-1]["content"]
        self.begin()
        self.say({"delta": {"reasoning_content": "Hm."}})
        self.say({"delta": {"content": f"You said {question}"}})
        if question == "on":
            with suppress(ConnectionError):
                while not self.server.was_left.wait(0.05):
                    self.wfile.write(b": keep-alive\n\n")
            self.server.was_left.set()
        elif question != "break":
            self.say({"delta": {}, "finish_reason": "stop"})
            self.wfile.write(b"data: [DONE]\n\n")

    def begin(self) -> None:
        self.send_response(200)
        self.end_headers()

    def say(self, choice: Any) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


@pytest.fixture
def parrot() -> Iterator[Parrot]:
    with Parrot() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.was_left.set()
        server.shutdown()


def chat(url: str, *arguments: str, piped: bytes = b"") -> tuple[int, str, str]:
    command = [BINARY, "chat", "--url", url, *arguments]
    result = subprocess.run(command, input=piped, capture_output=True, timeout=PATIENCE_SECONDS)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_chat_asks_a_fleet_with_a_key(lazaret: Launcher) -> None:
    admin, client = "the-admin-key-0123456789", "a-clients-key-0123456789"
    keys = ["--admin-key", admin, "--api-key", client]
    url = lazaret.serve(tiny_model(), "--ctx-size", "128", *keys).url
    status, _, complaint = chat(url, "Hi")
    assert status == 1 and "--api-key" in complaint

    question = ["Hi", "--json", "--seed", "1", "--max-tokens", "6"]
    answer = json.loads(chat(url, *question, "--api-key", client)[1])
    assert (answer["node"], answer["usage"]["completion_tokens"]) == ("node-1", 6)
    again = json.loads(chat(url, *question, "--admin-key", admin)[1])
    assert answer["content"] == again["content"] != ""

    for wrong, cause in [(["Hi", "-m", "other"], "tiny-qwen3"), (["long " * 500], "context")]:
        status, shown, complaint = chat(url, *wrong, "--api-key", client)
        assert (status, shown) == (1, "") and cause in complaint


def test_chat_shows_a_models_text_as_text(parrot: Parrot) -> None:
    piped = f"\ufeff{STEERING}\r\n\t漢\n".encode()
    status, shown, aside = chat(parrot.url, "Read", "this", piped=piped)
    assert (status, shown) == (0, f"You said Read this\n\n{SHOWN}\n\t漢\n") and "Hm." in aside
    shown = chat(parrot.url, "--json", STEERING)[1]
    assert shown.isascii() and json.loads(shown)["content"] == f"You said {STEERING}"


def test_chat_fails_with_the_cause(parrot: Parrot) -> None:
    parrot.models = ["parrot", STEERING]
    for arguments, piped, cause in [
        (["Hi"], b"", f"choose a --model from parrot, {SHOWN}"),
        (["-m", "parrot"], b" \n", "nothing to ask"),
        (["-m", "parrot"], b"caf\xe9", "not UTF-8"),
        (["-m", "parrot", "break"], b"", "ended before the answer did"),
    ]:
        status, _, complaint = chat(parrot.url, *arguments, piped=piped)
        assert status == 1 and cause in complaint


def test_chat_at_a_terminal_remembers_stops_and_forgets(parrot: Parrot, tmp_path: Path) -> None:
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", BINARY, "chat", "--url", parrot.url, "--system", "Be brief"]
    env = environment(tmp_path) | {"TERM": "xterm"}
    child = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)

    def press(keys: str, *wanted: str) -> None:
        os.write(ours, keys.encode())
        unread = b""
        for text in wanted:
            while text.encode() not in unread:
                assert select.select([ours], [], [], PATIENCE_SECONDS)[0], unread
                unread += os.read(ours, 4096)
            unread = unread.partition(text.encode())[2]

    try:
        press("", "Talking to parrot", "> ")
        press("one\r", "You said one", "> ")
        press("on\r", "You said on")
        press("\x03", "[stopped]", "> ")
        assert parrot.was_left.wait(PATIENCE_SECONDS)
        press("/clear\r", "forgotten", "> ")
        press("two\r", "You said two", "> ")
        press("\x04")
        assert child.wait(PATIENCE_SECONDS) == 0
    finally:
        child.kill()
        os.close(ours)
    assert [[it["content"] for it in request["messages"]] for request in parrot.asked] == [
        ["Be brief", "one"],
        ["Be brief", "one", "You said one", "on"],
        ["Be brief", "two"],
    ]


def test_tables_show_text_from_nodes_and_users_as_text(lazaret: Launcher) -> None:
    fleet = Fleet(lazaret, "")
    model = lazaret.folder / f"{STEERING}.gguf"
    model.symlink_to(tiny_model())
    options = [*node_options("cpu"), "--ctx-size", "64"]
    lazaret.start("node", "--join", fleet.address, "--model", str(model), *options)
    eventually(lambda: [node["state"] for node in fleet.get("nodes")] == ["healthy"])
    fleet.command("flags", "set", "decode_split", "off", "--why", "\u202e")
    for command in (["nodes"], ["models"], ["flags"], ["flags", "log"]):
        text, as_json = (run(*command, *how, "--url", fleet.address) for how in ([], ["--json"]))
        assert r"\u{202e}" in text.stdout and r"\u202e" in as_json.stdout, (text, as_json)
        assert all(line.isprintable() for line in (text.stdout + as_json.stdout).split("\n"))
