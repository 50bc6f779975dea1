"""The routes that take no template: completions, embeddings and tokens."""

import math
from typing import Any

import pytest
import requests
from chat import only_model
from processes import Launcher, Process, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

STORY = "The capital of France is Paris, and the capital of Italy is"


def complete(server: Process, **settings: Any) -> Any:
    defaults = {"model": only_model(server.client), "temperature": 0, "max_tokens": 2}
    return server.client.completions.create(**(defaults | settings))


def post(server: Process, path: str, **body: Any) -> Any:
    return requests.post(server.url + path, json={"model": only_model(server.client)} | body).json()


def test_text_tokens_batches_and_streams_give_the_same_completion(server: Process) -> None:
    tokens = post(server, "/tokenize", prompt=STORY)["tokens"]
    assert post(server, "/detokenize", tokens=tokens) == {"prompt": STORY}
    (alone,) = complete(server, prompt=STORY).choices
    assert alone.text.startswith(" Rome")
    assert complete(server, prompt=tokens).choices == [alone]
    assert "".join(c.choices[0].text for c in complete(server, prompt=STORY, stream=True)) == (
        alone.text
    )
    batch = complete(server, prompt=[tokens[:3], tokens], n=2)
    assert [choice.text == alone.text for choice in batch.choices] == [False, False, True, True]
    assert batch.usage.prompt_tokens == len(tokens) + 3


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_an_echo_scores_every_prompt_token_but_the_first_cached_or_not(
    server: Process, max_tokens: int
) -> None:
    prompt = f"{max_tokens}. " + "one two three " * 25 + STORY
    complete(server, prompt=prompt)
    settings = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    warm, cold = (complete(server, **settings, extra_body={"cache_salt": s}) for s in ("", "new"))
    assert warm.choices == cold.choices
    text, scores = warm.choices[0].text, warm.choices[0].logprobs
    assert text.startswith(prompt) and "".join(scores.tokens) == text
    assert len(scores.token_logprobs) == warm.usage.prompt_tokens + max_tokens
    assert scores.token_logprobs[0] is None and all(x <= 0 for x in scores.token_logprobs[1:])
    at = scores.tokens.index(" Paris")
    assert text[scores.text_offset[at] :].startswith(" Paris")
    # This is how lm-evaluation-harness tells that a token was the likeliest.
    assert scores.token_logprobs[at] == max(scores.top_logprobs[at].values())


def test_embeddings_are_the_same_in_either_encoding_and_in_any_batch(lazaret: Launcher) -> None:
    client = lazaret.serve(tiny_model()).client
    model, texts = only_model(client), [str(number) for number in range(1100)]
    # More than a node's queue holds. The client asks for base64 unless it is told otherwise.
    batch = client.embeddings.create(model=model, input=texts).data
    assert [entry.index for entry in batch] == list(range(len(texts)))
    (floats,) = client.embeddings.create(model=model, input="1099", encoding_format="float").data
    assert floats.embedding == pytest.approx(batch[-1].embedding, rel=1e-7)
    assert floats.embedding != pytest.approx(batch[0].embedding)
    (short,) = client.embeddings.create(model=model, input="1099", dimensions=8).data
    length = math.hypot(*floats.embedding[:8])
    assert short.embedding == pytest.approx([x / length for x in floats.embedding[:8]], rel=1e-5)
