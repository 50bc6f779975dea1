"""Each family's kind of template, given with --chat-template, on a model with random weights."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
import requests
from chat import SKY, claude, only_model
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from processes import ROOT, Launcher, Process, tiny_model

TEMPLATES = ROOT / "tests" / "templates"

AWKWARD = 'it\'s <b> & "é" 🙂\n\\ <|im_end|>'
PROPERTIES = {
    "zone": {"type": ["string", "null"], "enum": ["<", "it's", "é", None], "default": None},
    "size": {"type": "number", "minimum": 1e-7, "maximum": 2.0, "x-exact": True},
    "more": {"type": "object", "description": AWKWARD, "properties": {}},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["zone"], "x": {"a": [1.5]}}
TOOLS = [
    {"type": "function", "function": {"name": "a", "description": " x ", "parameters": PARAMETERS}},
    {"type": "function", "function": {"description": AWKWARD, "name": "b"}},
]
ARGUMENTS = {
    "zone": AWKWARD,
    "size": 1e-7,
    "whole": 2.0,
    "more": {"z": [True, None], "a": "<"},
    "list": [AWKWARD, "a'b", {"k": False}, 1e16, "\t\x7f\u00a0\u200b"],
    "flag": True,
    "none": None,
}


def conversation(arguments: Any) -> list[Any]:
    ids = ["abcdefghi", "123456789"]
    function = {"name": "a", "arguments": arguments}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return [
        {"role": "system", "content": " Rules\n"},
        {"role": "user", "content": AWKWARD},
        {"role": "assistant", "content": "<think>\nold\n</think>\n\nHello "},
        {"role": "user", "content": "\u00a0Go\x1f"},
        {"role": "assistant", "content": "", "reasoning_content": "\nhm\n", "tool_calls": calls},
        *({"role": "tool", "content": AWKWARD, "tool_call_id": each} for each in ids),
    ]


def as_transformers_renders(source: str, **variables: Any) -> str:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, ensure_ascii=False, **how)
    environment.globals["strftime_now"] = datetime.now(UTC).strftime
    template = environment.from_string(source)
    return template.render(add_generation_prompt=True, eos_token="<|im_end|>", **variables)


def prompt_of(server: Process, **fields: Any) -> str:
    model = {"model": only_model(server.client)}
    tokenized = requests.post(f"{server.url}/tokenize", json=model | fields).json()
    assert "tokens" in tokenized, tokenized
    return requests.post(f"{server.url}/detokenize", json=model | tokenized).json()["prompt"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, Process]]:
    with closing(Launcher(tmp_path_factory.mktemp("templates"))) as launcher:
        yield {
            path.stem: launcher.serve(tiny_model(), "--chat-template", str(path))
            for path in TEMPLATES.glob("*.jinja")
        }


each_family = pytest.mark.parametrize("family", ["hermes", "tags", "llama", "mistral"])


@each_family
@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "none"])
def test_a_prompt_is_what_pythons_jinja_renders(
    servers: dict[str, Process], family: str, tools: Any
) -> None:
    source = (TEMPLATES / f"{family}.jinja").read_text()
    prompt = prompt_of(servers[family], messages=conversation(json.dumps(ARGUMENTS)), tools=tools)
    assert prompt == as_transformers_renders(source, messages=conversation(ARGUMENTS), tools=tools)


JOINING = """
{% macro pair(a, b=1e-7~'') %}{{- a~b -}}{% endmacro %}
é ~ {# a ~ b #}{% raw %}{{ a ~ b }}{% endraw %}{{ '~' ~ 1e22 ~ missing }}
{% for key, v in x.items() if key ~ v != '' %}
{{ v ~ '~' ~ (v) ~ ((v ~ v)) ~ [v][0] ~ {key: v} }} {{ pair(v) }} {{ x[key~'']~v if v else-1e-9~v }}
{% set both = v|default(1) ~ (v is none) ~ 2 * x.size ~ pair(b=v ~ 1, a=v)[1:] + '.' %}{{ both }}
{% endfor %}
{{ x.list|join }} {{ x.values()|join(', ') }} {{ x.list|join(d=1e16) }} {{ x|join('-') }}
{{ [x, x]|join(' ', 'size') }} {{ [x]|join(attribute='list') }} {{ 'abc'|join(x.size) }}
"""


def test_values_are_joined_as_pythons_jinja_joins_them(lazaret: Launcher, tmp_path: Path) -> None:
    (tmp_path / "joining.jinja").write_text(JOINING)
    server = lazaret.serve(tiny_model(), "--chat-template", str(tmp_path / "joining.jinja"))
    prompt = prompt_of(server, messages=SKY, chat_template_kwargs={"x": ARGUMENTS})
    assert prompt == as_transformers_renders(JOINING, x=ARGUMENTS)


@each_family
def test_a_forced_call_fits_its_schema_whatever_is_drawn(
    servers: dict[str, Process], family: str
) -> None:
    client = servers[family].client
    properties = {"pin": {"type": "string", "pattern": "^0[0-9]$"}, "on": {"type": "boolean"}}
    schema = {"properties": properties, "required": ["pin", "on"], "additionalProperties": False}
    function = {"name": "set", "parameters": schema, "strict": True}
    answer = client.chat.completions.create(
        model=only_model(client),
        messages=SKY,
        tools=[{"type": "function", "function": function}],
        tool_choice={"type": "function", "function": {"name": "set"}},
        reasoning_effort="none",
        n=4,
        seed=1,
    )
    for choice in answer.choices:
        (call,) = choice.message.tool_calls
        arguments = json.loads(call.function.arguments)
        assert arguments["pin"][0] == "0" and isinstance(arguments["on"], bool)
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)


def test_each_client_gets_the_same_reasoning_in_its_own_place(servers: dict[str, Process]) -> None:
    server = servers["hermes"]
    extra = {"chat_template_kwargs": {"must_think": True}, "seed": 1}
    settings: Any = {"model": only_model(server.client), "extra_body": extra}
    (choice,) = server.client.chat.completions.create(
        messages=SKY, max_tokens=5, **settings
    ).choices
    thought = choice.message.reasoning_content
    assert thought and not choice.message.content

    with server.client.responses.stream(input=SKY, max_output_tokens=5, **settings) as events:
        deltas = [event.delta for event in events if event.type == "response.reasoning_text.delta"]
    assert "".join(deltas) == thought

    settings |= {"thinking": {"type": "adaptive"}, "max_tokens": 5}
    with claude(server).messages.stream(messages=SKY, **settings) as events:
        (block,) = events.get_final_message().content
    assert block.thinking == thought and block.signature


def test_thinking_ends_at_its_budget_and_the_answer_follows(servers: dict[str, Process]) -> None:
    server = servers["hermes"]
    answer = claude(server).messages.create(
        model=only_model(server.client),
        messages=SKY,
        max_tokens=40,
        thinking={"type": "enabled", "budget_tokens": 6},
        extra_body={"chat_template_kwargs": {"must_think": True}, "seed": 1},
    )
    assert [block.type for block in answer.content] == ["thinking", "text"]


@each_family
def test_a_custom_tools_input_fits_its_grammar_whatever_is_drawn(
    servers: dict[str, Process], family: str
) -> None:
    client = servers[family].client
    lark = 'start: line line\nline: "+" /.{1,4}/ "\\n"'
    grammar = {"type": "grammar", "syntax": "lark", "definition": lark}
    for seed in range(3):
        (call,) = client.responses.create(
            model=only_model(client),
            input=SKY,
            tools=[{"type": "custom", "name": "patch", "format": grammar}],
            tool_choice={"type": "custom", "name": "patch"},
            reasoning={"effort": "none"},
            extra_body={"seed": seed},
        ).output
        assert re.fullmatch(r"(\+.{1,4}\n){2}", call.input)
