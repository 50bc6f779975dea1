"""The soak's clients. Some read their answers to the end, and the rest leave part of the way."""

import hashlib
import http.client
import itertools
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from soak_fleet import PATIENCE_SECONDS

# The answers that are read come from so many requests, whose prompts are far more than a node's
# cache holds. Each request that is cancelled is new.
REQUESTS = 400
CANCELLED_SHARE = 0.3


class Broken(Exception):
    pass


@dataclass
class Tally:
    # How often each (plan hash, request's number, digest of the answer) came.
    answers: Counter[tuple[str, int, str]] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    cancelled: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def requests(self) -> int:
        with self.lock:
            return self.answers.total() + self.failures.total() + self.cancelled


def request(number: int) -> dict[str, Any]:
    chance, opening = random.Random(number), random.Random(f"opening {number % 8}")
    prompt = [opening.randrange(10, 250) for _ in range(opening.choice([0, 70, 140, 270]))]
    prompt += [chance.randrange(10, 250) for _ in range(chance.randrange(4, 80))]
    drawing = {"seed": number, "temperature": chance.choice([0, 1]), "n": chance.choice([1, 1, 2])}
    length = {"max_tokens": chance.randrange(8, 64), "ignore_eos": True}
    form = {"stream": chance.random() < 0.8, "logprobs": 0}
    return {"model": "m", "prompt": prompt} | drawing | length | form


@contextmanager
def sent(url: str, body: dict[str, Any]) -> Iterator[http.client.HTTPConnection]:
    address = url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        yield connection


def answer(url: str, number: int) -> tuple[str, str]:
    """Its plan hash, and a digest of its tokens and log-probabilities, if it is whole."""
    body = request(number)
    with sent(url, body) as connection, connection.getresponse() as reply:
        text = reply.read().decode()
    if reply.status != 200:
        raise Broken(f"status {reply.status}: {text}")
    events = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    if body["stream"] and (last := events.pop() if events else "nothing") != "[DONE]":
        raise Broken(f"a stream ended with {last}")
    chunks = [json.loads(it) for it in (events if body["stream"] else [text])]
    drawn: list[list[Any]] = [[] for _ in range(body["n"])]
    for choice in (choice for chunk in chunks for choice in chunk.get("choices", [])):
        if scores := choice["logprobs"]:
            drawn[choice["index"]] += zip(scores["tokens"], scores["token_logprobs"], strict=True)
    if any(len(tokens) != body["max_tokens"] for tokens in drawn):
        raise Broken("an answer had too few tokens, or too many")
    return chunks[0]["system_fingerprint"], hashlib.sha256(repr(drawn).encode()).hexdigest()


def cancel(url: str, chance: random.Random) -> None:
    """Leaves at once, while it waits, or some way into the stream."""
    body = request(chance.randrange(REQUESTS, 1 << 31)) | {"max_tokens": 128}
    with sent(url, body) as connection:
        if body["stream"] and chance.random() < 0.7:
            with connection.getresponse() as reply:
                if reply.status != 200:
                    raise Broken(f"status {reply.status}: {reply.read().decode()}")
                list(itertools.islice(reply, chance.randrange(40)))
        else:
            time.sleep(chance.choice([0, chance.uniform(0, 0.05)]))


@contextmanager
def load(url: str, clients: int, tally: Tally) -> Iterator[None]:
    ended = threading.Event()

    def client() -> None:
        chance = random.Random()
        while not ended.is_set():
            try:
                if chance.random() < CANCELLED_SHARE:
                    cancel(url, chance)
                    with tally.lock:
                        tally.cancelled += 1
                else:
                    plan, digest = answer(url, number := chance.randrange(REQUESTS))
                    with tally.lock:
                        tally.answers[plan, number, digest] += 1
            # Whatever it is, a client that died of it would leave the soak looking clean.
            except Exception as error:
                with tally.lock:
                    tally.failures[repr(error)[:200]] += 1
                ended.wait(0.1)

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
