"""Answers with more state than their tokens, across a fault, and answers that are left."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pytest
from chat import SKY
from fleet import Fleet, request_body
from processes import ROOT, Launcher, eventually

# Only the test's own request can then meet a drill.
NO_CANARIES = ("--canary-interval", "3600")
HERMES = ("--chat-template", str(ROOT / "tests" / "templates" / "hermes.jinja"))
CODE = {"type": "string", "pattern": "^[a-z]{60}$"}
SCHEMA = {
    "type": "object",
    "properties": {"first": CODE, "second": CODE},
    "required": ["first", "second"],
    "additionalProperties": False,
}
SLOTS = 128


@pytest.fixture
def fleet(lazaret: Launcher) -> Fleet:
    return Fleet(lazaret, "ab", node_options=(*NO_CANARIES, *HERMES), context=2048)


def chat(fleet: Fleet, **settings: Any) -> tuple[list[Any], Any]:
    """The choices as the official client puts them together from a stream, and the usage."""
    settings |= {"seed": 7, "logprobs": True, "stream_options": {"include_usage": True}}
    client = fleet.coordinator.client
    with client.chat.completions.stream(model="m", messages=SKY, **settings) as chunks:
        chunks.until_done()
        whole = chunks.current_completion_snapshot
    choices = [choice.to_dict() for choice in whole.choices]
    for call in (call for it in choices for call in it["message"].get("tool_calls") or []):
        del call["id"]
    return choices, whole.usage


def across_a_fault(fleet: Fleet, depth: int, **settings: Any) -> list[Any]:
    """Choices that begin on `a`, which loses its device at `depth`, and end on `b`."""
    fleet.command("drill", "a", "device-lost", "--past-depth", str(depth))
    # Idle nodes take turns at prompts that neither has cached, and `a` cannot finish its own.
    answers = [chat(fleet, **settings, extra_body={"cache_salt": salt})[0] for salt in "12"]
    (incident,) = eventually(lambda: fleet.get("incidents"))
    assert fleet.get(f"incidents/{incident['id']}")["requests_running"]
    assert answers[0] == answers[1]
    return answers[0]


def test_a_stop_string_that_a_fault_cuts_in_two_still_stops(fleet: Fleet) -> None:
    letters = {"type": "json_schema", "json_schema": {"name": "code", "schema": CODE}}
    (whole,), usage = chat(fleet, response_format=letters)
    tokens = [token["token"] for token in whole["logprobs"]["content"]]
    stop = "".join(tokens[10:-5])
    undisturbed, _ = chat(fleet, response_format=letters, stop=stop)
    assert undisturbed[0]["message"]["content"] == "".join(tokens[:10])

    depth = usage.prompt_tokens + (10 + len(tokens) - 5) // 2
    assert across_a_fault(fleet, depth, response_format=letters, stop=stop) == undisturbed


@pytest.mark.parametrize("form", ["call", "schema"])
def test_a_forced_call_and_a_schema_go_on_elsewhere_with_the_same_bits(
    fleet: Fleet, form: str
) -> None:
    function = {"name": "set", "parameters": SCHEMA, "strict": True}
    settings: Any = {
        "call": {
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": "set"}},
        },
        "schema": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "s", "schema": SCHEMA},
            }
        },
    }[form] | {"reasoning_effort": "none"}
    undisturbed, usage = chat(fleet, **settings)
    message = undisturbed[0]["message"]
    text = (
        message["tool_calls"][0]["function"]["arguments"] if form == "call" else message["content"]
    )
    assert [len(code) for code in json.loads(text).values()] == [60, 60]

    depth = usage.prompt_tokens + usage.completion_tokens // 2
    assert across_a_fault(fleet, depth, **settings) == undisturbed


def test_a_client_that_leaves_frees_its_slot_within_two_steps(lazaret: Launcher) -> None:
    """One stream's tokens count the steps, which a drill makes far longer than a message takes."""
    fleet = Fleet(lazaret, "a", node_options=NO_CANARIES, context=256)
    fleet.command("drill", "a", "slow", "--by", "10")
    steps = 0

    def begin(**settings: Any) -> Any:
        connection = fleet.connect()
        connection.request(
            "POST", "/v1/completions", request_body([20], max_tokens=250, **settings)
        )
        return connection

    def count_steps(response: Any) -> None:
        nonlocal steps
        for line in response:
            steps += line.startswith(b"data: {") and bool(
                json.loads(line[6:])["choices"][0]["logprobs"]
            )
            if has_ended:
                return

    def load() -> tuple[int, int]:
        model = fleet.node("a")["models"][0]
        return model["running"], model["waiting"]

    def steps_until_the_next_is_served() -> int:
        with closing(begin()) as leaving:
            eventually(lambda: load() == (SLOTS, 0))
            waiting = pool.submit(fleet.ask, [21], max_tokens=1)
            eventually(lambda: load() == (SLOTS, 1))
            left_at = steps
            leaving.close()
            assert waiting.result().is_whole(1)
            # The last of them read the next request's prompt.
            return steps - left_at - 1

    has_ended = False
    with ThreadPoolExecutor() as pool, closing(begin()) as clock, closing(begin(n=SLOTS - 2)):
        pool.submit(count_steps, clock.getresponse())
        try:
            # A busy machine can only add to the count, by holding up this test or a message.
            assert any(steps_until_the_next_is_served() <= 2 for _ in range(5))
        finally:
            has_ended = True
