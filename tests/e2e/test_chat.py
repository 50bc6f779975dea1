"""The API's settings, on a real model."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
import pytest
from chat import SKY, only_model, stream
from openai.types.chat import ChatCompletion
from processes import Process, eventually


def ask(server: Process, **settings: Any) -> ChatCompletion:
    client = server.client
    defaults = {"model": only_model(client), "messages": SKY, "temperature": 0, "max_tokens": 8}
    return client.chat.completions.create(**(defaults | settings))


def text(server: Process, **settings: Any) -> str:
    return ask(server, **settings).choices[0].message.content


def test_a_stream_and_the_clients_helper_say_what_a_whole_answer_says(server: Process) -> None:
    whole = ask(server, logprobs=True, top_logprobs=3)
    streamed = stream(server.client, temperature=0, max_tokens=8, top_logprobs=3)
    (choice,) = whole.choices
    assert (streamed.text, streamed.finish_reasons) == (choice.message.content, ["length"])
    assert streamed.logprobs == choice.logprobs.to_dict()["content"]
    assert all(drawn.top_logprobs[0].logprob == drawn.logprob for drawn in choice.logprobs.content)
    # Jinja2 and `tokenizers` make 36 tokens of this conversation.
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (36, 8)

    settings = {"model": whole.model, "messages": SKY, "temperature": 0, "max_tokens": 8}
    with server.client.chat.completions.stream(**settings) as events:
        gathered = events.until_done().current_completion_snapshot
    assert gathered.choices[0].message.content == streamed.text


def test_a_seed_repeats_an_answer_and_its_choices_differ(server: Process) -> None:
    def choices(seed: int) -> list[str]:
        answer = ask(server, temperature=1.5, seed=seed, n=3)
        return [choice.message.content for choice in answer.choices]

    first = choices(1)
    assert choices(1) == first != choices(2)
    assert len(set(first)) == 3


def test_the_narrowest_cut_of_any_kind_is_greedy(server: Process) -> None:
    greedy = text(server)
    for cut in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert text(server, temperature=2, seed=1, extra_body=cut) == greedy, cut


def test_a_bias_forces_a_token_and_an_end_token_can_be_ignored(server: Process) -> None:
    im_end = {"2": 100}
    ended = ask(server, logit_bias=im_end)
    assert (ended.choices[0].finish_reason, ended.usage.completion_tokens) == ("stop", 1)
    ignored = ask(server, logit_bias=im_end, extra_body={"ignore_eos": True})
    assert (ignored.choices[0].finish_reason, ignored.usage.completion_tokens) == ("length", 8)


def test_a_stop_string_ends_an_answer_and_an_open_one_is_continued(server: Process) -> None:
    whole = text(server)
    assert text(server, stop=whole[6:12]) == whole[:6]
    begun = [*SKY, {"role": "assistant", "content": "The sky is"}]
    assert text(server, messages=begun).startswith(" blue")


def test_a_prompt_is_cached_under_its_salt_alone_and_gives_the_same_bits(server: Process) -> None:
    messages = [{"role": "user", "content": "Count: " + "one two three " * 35}]
    cold, warm, apart = (
        ask(server, messages=messages, logprobs=True, extra_body={"cache_salt": salt})
        for salt in "aab"
    )
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in (cold, warm, apart)]
    assert cached[0] == cached[2] == 0 < cached[1] < warm.usage.prompt_tokens
    assert cold.choices == warm.choices == apart.choices


def test_an_answer_is_the_same_alone_and_in_a_crowd(server: Process) -> None:
    def answer(seed: int) -> Any:
        return ask(server, temperature=1, seed=seed, logprobs=True).choices

    alone = answer(0)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, range(6)))[0] == alone


def test_the_engine_stops_working_for_a_client_that_has_left(server: Process) -> None:
    def running() -> int:
        return server.nodes()[0]["models"][0]["running"]

    # Left to run, these would outlast the wait below.
    with ask(server, stream=True, n=16, max_tokens=None, extra_body={"ignore_eos": True}):
        eventually(lambda: running() == 16)
    eventually(lambda: running() == 0)


def test_the_client_raises_the_error_that_fits(server: Process) -> None:
    with pytest.raises(openai.NotFoundError, match=only_model(server.client)):
        ask(server, model="gpt-4o")
    with pytest.raises(openai.BadRequestError) as long:
        ask(server, messages=[{"role": "user", "content": "sky " * 9000}], stream=True)
    assert long.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as audio:
        ask(server, modalities=["text", "audio"])
    assert audio.value.param == "modalities"
