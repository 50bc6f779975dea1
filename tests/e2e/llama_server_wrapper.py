"""Stands where an HRX build of llama-server would, with the real one on the CPU behind it.

    llama_server_wrapper.py FOLDER ARGUMENT...

It adds its launch to FOLDER/launches, and before each call reads in FOLDER/orders how to misbehave.
"""

import contextlib
import http.server
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

FOLDER, ARGUMENTS = Path(sys.argv[1]), sys.argv[2:]
REAL = os.environ["LAZARET_TEST_LLAMA_SERVER"]
HAS_DECODE_SPLIT = "decode_split" not in os.environ.get("GGML_HRX_DISABLE_DISPATCH", "")


def orders() -> Any:
    given = json.loads((FOLDER / "orders").read_text())
    return {} if given.get("only_with_decode_split") and not HAS_DECODE_SPLIT else given


def die(last_words: str) -> None:
    print(last_words, file=sys.stderr, flush=True)
    os._exit(134)


def replace(option: str, value: str) -> str:
    place = ARGUMENTS.index(option) + 1
    given, ARGUMENTS[place] = ARGUMENTS[place], value
    return given


class Call(http.server.BaseHTTPRequestHandler):
    def answer(self, status: int, body: Any) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self) -> None:
        body, told = self.rfile.read(int(self.headers.get("content-length", 0))), orders()
        prompt = json.loads(body or "{}").get("prompt", [])
        if prompt and "say" in told:
            print(told["say"], file=sys.stderr, flush=True)
        if prompt and told.get("hang"):
            threading.Event().wait()
        if told.get("compute_error_on") in prompt:
            print("E Compute error. ret = -3", file=sys.stderr, flush=True)
            return self.answer(500, {"error": {"code": 500, "message": "Compute error."}})
        if told.get("skip_restore") and "restore" in self.path:
            return self.answer(200, {})
        with socket.socket(socket.AF_UNIX) as real, contextlib.suppress(OSError):
            real.connect(INNER)
            head = f"{self.requestline}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
            real.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
            for line in real.makefile("rb"):
                event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                drawn = event["tokens_predicted"] if event.get("tokens") else 0
                if drawn > told.get("die_past_token", drawn):
                    die(told["last_words"])
                self.wfile.write(line)

    def do_GET(self) -> None:
        self.do_POST()

    def log_message(self, *_: Any) -> None:
        pass


def copy_output(child: "subprocess.Popen[bytes]") -> None:
    assert child.stdout
    with (FOLDER / "output").open("ab", buffering=0) as copy:
        for line in child.stdout:
            copy.write(line)
            os.write(2, line)
    status = child.wait()
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


if "--host" not in ARGUMENTS:
    os.execv(REAL, [REAL, *ARGUMENTS])
launch = {"arguments": list(ARGUMENTS), "environment": dict(os.environ)}
INNER = str(Path(ARGUMENTS[ARGUMENTS.index("--host") + 1]).with_suffix(".inner.sock"))
outer = replace("--host", INNER)
replace("--device", "none")
command = [REAL, *ARGUMENTS, "--fit", "off", *orders().get("arguments", [])]
server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
with (FOLDER / "launches").open("a") as launches:
    launches.write(json.dumps(launch | {"pid": server.pid}) + "\n")
if orders().get("die_at_start"):
    die(orders()["last_words"])
threading.Thread(target=copy_output, args=(server,)).start()
socketserver.ThreadingUnixStreamServer(outer, Call).serve_forever()
