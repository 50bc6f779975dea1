"""Structured output from a model with random weights, which only the grammar keeps in line.

The schemas are pydantic's, and pydantic judges the answers in its strict mode.
"""

import datetime
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from chat import SKY, only_model, stream
from openai import BadRequestError
from processes import DEVICE, Launcher, eventually, smollm2, tiny_model
from pydantic import BaseModel, ConfigDict, Field, create_model

# Such a model seldom closes a string or a list of its own accord.
Word = Annotated[str, Field(max_length=6)]
Small = Annotated[int, Field(ge=-40, le=1000)]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Cat(Closed):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(Closed):
    kind: Literal["dog"]
    name: Word | None
    good: bool = True


class Chain(Closed):
    value: Small
    rest: "Chain | None"


class Oddly(Closed):
    quoted: bool = Field(alias='say "hi"\\')
    foreign: Literal["é", "漢字", "🙂", "a\nb"] = Field(alias="名前")


KINDS: list[Any] = [
    bool,
    Small,
    Annotated[int, Field(gt=0, lt=500, multiple_of=7)],
    Annotated[float, Field(ge=-1.5, le=2.25)],
    Word,
    Annotated[str, Field(min_length=3, max_length=3)],
    Annotated[str, Field(pattern=r"^[A-Z]{2}-[0-9]{2,4}(x|yz)?$")],
    Literal["red", "reddish", 7, None],
    datetime.date,
    UUID,
    Small | Word | None,
    Annotated[list[Small], Field(min_length=2, max_length=4)],
    Annotated[list[Annotated[list[bool], Field(max_length=2)]], Field(max_length=3)],
    tuple[Word, Small, bool],
    Dog,
    Cat | Dog,
    Annotated[Cat | Dog, Field(discriminator="kind")],
    Annotated[list[Cat], Field(min_length=1, max_length=3)],
    Chain,
    Oddly,
]


def holding(kind: Any) -> type[Closed]:
    return create_model("Answer", __base__=Closed, value=(kind, ...))


def response_format(answer: type[Closed]) -> Any:
    schema = {"name": "answer", "strict": True, "schema": answer.model_json_schema()}
    return {"type": "json_schema", "json_schema": schema}


def test_200_sampled_answers_under_varied_schemas_all_validate(lazaret: Launcher) -> None:
    client = lazaret.serve(tiny_model("llama")).client
    model = only_model(client)

    def sample(seed: int, answer: type[Closed]) -> list[str]:
        completion = client.chat.completions.create(
            model=model,
            messages=SKY,
            response_format=response_format(answer),
            n=10,
            seed=seed,
            temperature=[1.0, 2.0][seed % 2],
            top_p=[1.0, 1.0, 0.9][seed % 3],
            max_tokens=4000,
        )
        for choice in completion.choices:
            assert choice.finish_reason == "stop"
            answer.model_validate_json(choice.message.content)
        return [choice.message.content for choice in completion.choices]

    with ThreadPoolExecutor(4) as pool:
        answers = sum(pool.map(sample, range(len(KINDS)), map(holding, KINDS)), [])
    assert len(answers) == 200
    assert len(set(answers)) > 100


def test_a_schema_that_would_take_hours_is_refused_while_other_answers_go_on(
    lazaret: Launcher,
) -> None:
    server = lazaret.serve(tiny_model("llama"))
    engine = server.nodes()[0]["engine_pid"]
    # Every pair of patterns has to be shown to exclude each other.
    slow = {"type": "object", "patternProperties": {f"^a{n}b": {} for n in range(30_000)}}
    hostile = {"type": "json_schema", "json_schema": {"name": "slow", "schema": slow}}
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(stream, server.client, response_format=hostile)
        trials = eventually(lambda: trials_of(engine))
        # Frozen, it uses none of its time, so these cannot have waited for it to run out.
        os.kill(trials[0], signal.SIGSTOP)
        try:
            assert stream(server.client, max_tokens=5).finish_reasons
            answer = stream(server.client, response_format=response_format(holding(bool)))
            holding(bool).model_validate_json(answer.text)
        finally:
            os.kill(trials[0], signal.SIGCONT)
        with pytest.raises(BadRequestError, match="more than 2 seconds") as refusal:
            refused.result()
    assert refusal.value.param == "response_format"
    assert server.nodes()[0]["engine_pid"] == engine and not trials_of(engine)


def trials_of(engine: int) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_trial = b"grammar-trial" in (process / "cmdline").read_bytes()
            if is_trial and f"PPid:\t{engine}\n" in (process / "status").read_text():
                found.append(int(process.name))
    return found


def test_an_answer_under_a_schema_survives_its_engine_with_the_same_bits(lazaret: Launcher) -> None:
    # Long enough that the engine is still at work when the test reaches it.
    cats = 3 if DEVICE == "cpu" else 100
    answer = holding(Annotated[list[Cat], Field(min_length=cats, max_length=cats)])
    settings = {"response_format": response_format(answer), "seed": 3, "temperature": 0.8}
    server = lazaret.serve(smollm2("gguf"))
    undisturbed = stream(server.client, **settings)
    answer.model_validate_json(undisturbed.text)

    engine = server.nodes()[0]["engine_pid"]
    disturbed = stream(server.client, lambda _: os.kill(engine, signal.SIGKILL), **settings)
    assert disturbed == undisturbed
    assert server.nodes()[0]["engine_pid"] not in (None, engine)
