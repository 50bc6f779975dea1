"""Tools and structured output in each dialect, through the official clients and their helpers."""

import json
from typing import Any, Literal

import anthropic
import jsonschema
import openai
import pytest
import requests
from chat import SKY, claude, only_model
from openai.types.responses import Response, ResponseStreamEvent
from processes import Process
from pydantic import BaseModel, TypeAdapter

ASK: Any = [{"role": "user", "content": "How cold is Oslo?"}]


class Weather(BaseModel):
    city: Literal["Oslo", "Rome"]
    exact: bool


SCHEMA = Weather.model_json_schema() | {"additionalProperties": False}
TOOL = openai.pydantic_function_tool(Weather, name="weather")


def test_chat_parses_a_format_and_a_streamed_call_whose_result_it_then_takes(
    server: Process,
) -> None:
    chat = server.client.chat.completions
    settings: Any = {"model": only_model(server.client), "temperature": 0, "max_tokens": 60}
    parsed = chat.parse(messages=ASK, response_format=Weather, **settings)
    assert isinstance(parsed.choices[0].message.parsed, Weather)

    forced = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}
    with chat.stream(messages=ASK, **forced, **settings) as events:
        (choice,) = events.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert isinstance(call.function.parsed_arguments, Weather)
    assert choice.finish_reason == "tool_calls"

    result = {"role": "tool", "tool_call_id": call.id, "content": "3 degrees"}
    messages = [*ASK, choice.message, result]
    settings["max_tokens"] = 4
    (last,) = chat.create(messages=messages, tools=[TOOL], tool_choice="none", **settings).choices
    assert last.message.content and not last.message.tool_calls


def test_a_schema_that_cannot_be_enforced_is_refused_by_name(server: Process) -> None:
    schema = {"name": "n", "schema": {"type": "array", "uniqueItems": True}}
    with pytest.raises(openai.BadRequestError, match="uniqueItems") as refusal:
        server.client.chat.completions.create(
            model=only_model(server.client),
            messages=ASK,
            response_format={"type": "json_schema", "json_schema": schema},
            stream=True,
        )
    assert refusal.value.param == "response_format"


def test_responses_are_whole_streamed_and_parsed(server: Process) -> None:
    responses = server.client.responses
    settings: Any = {"model": only_model(server.client), "temperature": 0, "max_output_tokens": 60}
    parsed = responses.parse(input=ASK, text_format=Weather, **settings)
    assert isinstance(parsed.output_parsed, Weather)
    with responses.stream(input=ASK, text_format=Weather, **settings) as events:
        assert events.get_final_response().output_parsed == parsed.output_parsed

    forced = {"tools": [TOOL], "tool_choice": {"type": "function", "name": "weather"}}
    with responses.stream(input=ASK, **forced, **settings) as events:
        (call,) = events.get_final_response().output
    assert isinstance(call.parsed_arguments, Weather)

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "3 degrees"}
    settings |= {"input": [*ASK, call, result], "max_output_tokens": 2}
    cut = Response.model_validate(responses.create(**settings).to_dict())
    assert (cut.status, cut.usage.output_tokens) == ("incomplete", 2)
    for event in responses.create(stream=True, **settings):
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert event.response.output_text == cut.output_text


def test_messages_are_whole_streamed_parsed_and_counted(server: Process) -> None:
    messages, model = claude(server).messages, only_model(server.client)
    settings: Any = {"model": model, "max_tokens": 60, "extra_body": {"temperature": 0}}
    parsed = messages.parse(messages=ASK, output_format=Weather, **settings)
    assert isinstance(parsed.parsed_output, Weather) and parsed.stop_reason == "end_turn"

    tools: Any = [{"name": "weather", "input_schema": SCHEMA}]
    forced = {"tools": tools, "tool_choice": {"type": "tool", "name": "weather"}}
    with messages.stream(messages=ASK, **forced, **settings) as events:
        answer = events.get_final_message()
    (call,) = answer.content
    assert Weather.model_validate(call.input) and answer.stop_reason == "tool_use"
    counted = messages.count_tokens(model=model, messages=ASK, tools=tools).input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "3 degrees"}
    turns = [*ASK, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    cut = messages.create(messages=turns, tools=tools, **settings | {"max_tokens": 1})
    assert anthropic.types.Message.model_validate(cut.to_dict()).stop_reason == "max_tokens"


def test_a_billing_line_that_changes_does_not_defeat_the_prefix_cache(server: Process) -> None:
    def cached(number: int) -> int:
        lines = [f"x-anthropic-billing-header: cch={number};", "Be brief. " * 30]
        system: Any = [{"type": "text", "text": line} for line in lines]
        answer = claude(server).messages.create(
            model=only_model(server.client), system=system, messages=SKY, max_tokens=1
        )
        return answer.usage.cache_read_input_tokens

    assert cached(1) == 0 < cached(2)


def test_anthropics_client_raises_the_error_that_fits(server: Process) -> None:
    create, model = claude(server).messages.create, only_model(server.client)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        create(model="other", messages=SKY, max_tokens=1)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        create(model=model, messages=[{"role": "user", "content": "sky " * 9000}], max_tokens=1)


def test_both_clients_can_look_up_one_model(server: Process) -> None:
    (listed,) = server.client.models.list()
    assert server.client.models.retrieve(listed.id) == listed
    assert list(claude(server).models.list()) == [claude(server).models.retrieve(listed.id)]
    with pytest.raises(openai.NotFoundError, match="owner/other"):
        server.client.models.retrieve("owner/other")


def test_the_openapi_document_describes_what_is_sent_and_what_comes_back(server: Process) -> None:
    document = requests.get(f"{server.url}/openapi.json").json()
    body = {"model": only_model(server.client), "messages": SKY, "input": "Hi"}
    body |= {"tokens": [1], "max_tokens": 1, "max_output_tokens": 1}

    def check(value: Any, described: Any) -> None:
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    assert len(posts) == 8
    for path, operation in posts.items():
        body["prompt"] = None if path == "/v1/responses" else "Hi"
        check(body, operation["requestBody"])
        with pytest.raises(jsonschema.ValidationError):
            check({}, operation["requestBody"])
        for sent, status in [(body, "200"), ({}, "default")]:
            response = requests.post(server.url + path, data=json.dumps(sent))
            assert response.ok == (status == "200"), response.text
            check(response.json(), operation["responses"][status])
