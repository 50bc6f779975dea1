"""Chat requests through the official client, reduced to what tests compare."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from anthropic import Anthropic
from openai import OpenAI
from processes import PATIENCE_SECONDS, Process

SKY: Any = [{"role": "user", "content": "Why is the sky blue?"}]


@dataclass
class Streamed:
    text: str = ""
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    finish_reasons: list[str] = field(default_factory=list)
    fingerprints: set[str | None] = field(default_factory=set)


def claude(server: Process) -> Anthropic:
    return Anthropic(base_url=server.url, api_key="none", max_retries=0, timeout=PATIENCE_SECONDS)


def only_model(client: OpenAI) -> str:
    (model,) = client.models.list().data
    return model.id


def stream(
    client: OpenAI, midway: Callable[[str], object] | None = None, **settings: Any
) -> Streamed:
    """Asks about the sky. After a few chunks, `midway` is called with the node that answers."""
    chunks = client.chat.completions.create(
        model=only_model(client), messages=SKY, stream=True, logprobs=True, **settings
    )
    answer = Streamed()
    for number, chunk in enumerate(chunks):
        if midway and number == 4:
            midway(chunks.response.headers["x-lazaret-node"])
        (choice,) = chunk.choices
        answer.text += choice.delta.content or ""
        if choice.logprobs:
            answer.logprobs += [token.to_dict() for token in choice.logprobs.content or []]
        if choice.finish_reason:
            answer.finish_reasons.append(choice.finish_reason)
        answer.fingerprints.add(chunk.system_fingerprint)
    return answer
