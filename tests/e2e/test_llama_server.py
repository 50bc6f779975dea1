"""Answers from a llama-server node, alone and beside a native one."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import gguf
import openai
import pytest
from llama_server_rig import LETTERS, MEMORY_FAULT, MixedFleet, option, real_server
from processes import Launcher, eventually, fixture, run, smollm2, tiny_model

PROMPT = list(range(260, 300))
# In SmolLM2, each of these characters is three tokens.
CJK_AND_EMOJI = "龘😀" * 4


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Iterator[MixedFleet]:
    """The server's own defaults would show in any answer that a request left them to."""
    with closing(Launcher(tmp_path_factory.mktemp("pair"))) as lazaret:
        fleet = MixedFleet(lazaret, "--audit-share", "1", context=256)
        defaults = "--top-k 1 --min-p 1 --typical 0.01 --mirostat 2 --repeat-penalty 9 --ignore-eos"
        fleet.wrapper.order(arguments=defaults.split())
        fleet.start("native", "--device", "cpu", model=tiny_model())
        fleet.add_hrx("hrx", "-np", "2", model=tiny_model())
        yield fleet


def only(fleet: MixedFleet, name: str) -> MixedFleet:
    for other in fleet.nodes:
        fleet.command("nodes", "release" if other == name else "drain", other)
    return fleet


def test_both_engines_agree_within_tolerance_and_none_is_accused_for_it(pair: MixedFleet) -> None:
    # The penalty sends each token to the back of the line, unless the prompt's tokens count too.
    turns = {str(token): 100 - 15 * rank for rank, token in enumerate([260, 261])}
    settings = {"logprobs": 3, "logit_bias": turns, "frequency_penalty": 2, "max_tokens": 24}
    native, lane = (
        only(pair, name).complete([260] * 30, **settings).choices[0].logprobs
        for name in ["native", "hrx"]
    )
    assert len(set(native.tokens)) == 2
    assert lane.tokens[:8] == native.tokens[:8]
    assert lane.token_logprobs[:8] == pytest.approx(native.token_logprobs[:8], abs=0.3)
    assert pair.model("hrx")["content_hash"] == pair.model("native")["content_hash"]
    assert pair.node("hrx")["device"]["engine"] == "llama-server"
    assert pair.model("hrx")["checks"]["audits"].startswith("none")
    assert pair.get("incidents") == []


def test_no_sampler_is_left_to_the_servers_default(pair: MixedFleet) -> None:
    fleet, settings = only(pair, "hrx"), {"temperature": 2, "logit_bias": LETTERS}
    texts = [fleet.complete(PROMPT, seed=seed, **settings).choices[0].text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    same = fleet.complete(PROMPT, logit_bias={"300": 100}, logprobs=0).choices[0].logprobs.tokens
    assert len(set(same)) == 1


def test_an_end_token_ends_the_answer_unless_it_is_to_be_ignored(pair: MixedFleet) -> None:
    end = gguf.GGUFReader(tiny_model()).fields["tokenizer.ggml.eos_token_id"]
    ending = {str(end.contents()): 100}
    only(pair, "hrx")
    for ignore_eos, expected in [(False, ("stop", 1)), (True, ("length", 12))]:
        answer = pair.complete(PROMPT, logit_bias=ending, ignore_eos=ignore_eos)
        assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == expected


def test_an_answer_of_stray_bytes_loses_no_token_and_may_fill_the_context(pair: MixedFleet) -> None:
    strays = {str(token): 100 for token in range(94, 188)}
    settings: dict[str, Any] = {"logit_bias": strays, "temperature": 1, "max_tokens": 40}
    answer = only(pair, "hrx").complete([300] * 216, logprobs=1, **settings)
    scores = answer.choices[0].logprobs.token_logprobs
    assert len(scores) == answer.usage.completion_tokens == 40 and max(scores) < 0
    assert pair.complete([300] * 216, **settings).usage.completion_tokens == 40


def test_a_cached_prompt_is_found_only_under_its_own_salt(pair: MixedFleet) -> None:
    fleet = only(pair, "hrx")
    answers = [fleet.complete(PROMPT, cache_salt=salt, max_tokens=1) for salt in "aabc"]
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert cached == [0, len(PROMPT) - 1, 0, 0]


def test_a_schema_is_held_to_through_a_restart_of_the_server(
    lazaret: Launcher, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ONEBIT_HRX_DECODE_SPLIT", "1")
    fleet = MixedFleet(lazaret, context=256)
    fleet.add_hrx(model=tiny_model())
    fleet.command("drill", "hrx", "device-lost", "--kernel", "decode_split", "--past-depth", "40")
    word = {"enum": ["lighthouse keeper of the northern harbour", "中文😀 of the southern harbour"]}
    schema = {"type": "array", "items": word, "minItems": 3, "maxItems": 3}
    answer = fleet.coordinator.client.chat.completions.create(
        model="m",
        messages=[{"role": "user", "content": "Hi"}],
        response_format={"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
    )
    words = json.loads(answer.choices[0].message.content or "")
    assert len(words) == 3 and set(words) <= set(word["enum"])
    assert fleet.model("hrx")["faults"]


def test_a_prompts_scores_and_embeddings_go_to_a_native_node(pair: MixedFleet) -> None:
    pair.command("nodes", "release", "native")
    pair.command("nodes", "release", "hrx")
    for _ in range(3):
        assert pair.ask(PROMPT, echo=True, max_tokens=1).node == "native"
        assert pair.coordinator.client.embeddings.create(model="m", input=PROMPT).data


def test_a_model_of_an_architecture_that_we_lack_is_served_and_refuses_scores_clearly(
    lazaret: Launcher, tmp_path: Path
) -> None:
    # To llama.cpp, these tensors under this name are a model that we have no file for.
    model = tmp_path / "other.gguf"
    copy_as("internlm2", tiny_model("llama"), model)
    refusal = run("plan", str(model))
    assert refusal.returncode == 1 and "--engine llama-server" in refusal.stderr

    fleet = MixedFleet(lazaret)
    fleet.add("a", "--engine", "llama-server", "--llama-server", real_server(), model=str(model))
    assert fleet.ask(PROMPT).is_whole()
    assert fleet.node("a")["device"]["id"] == "cpu" and fleet.node("a")["kernels"] == {}
    with pytest.raises(openai.BadRequestError, match="log-probabilities need a native node"):
        fleet.complete(PROMPT, echo=True, logprobs=1)
    with pytest.raises(openai.BadRequestError, match="embeddings need a native node"):
        fleet.coordinator.client.embeddings.create(model="m", input=PROMPT)


def copy_as(architecture: str, source: str, copy: Path, pre_tokenizer: str = "qwen2") -> None:
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(copy, architecture)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            key = name.replace("llama.", f"{architecture}.")
            value = pre_tokenizer if name == "tokenizer.ggml.pre" else field.contents()
            writer.add_key_value(key, value, field.types[0], field.types[-1])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_other_families_text_is_tokenized_as_llama_cpp_does_it(
    lazaret: Launcher, tmp_path: Path
) -> None:
    text = "We'LL say it's 1234567 camelCase/x_y.z;\n\n  中文かな 😀 नमस्ते (ok)[a]\r\n\tthe  end "
    models = [tmp_path / f"{name}.gguf" for name in ["qwen35", "gpt-4o", "glm4", "deepseek-v3"]]
    for model in models:
        copy_as("llama", fixture("tokenizers/qwen2.gguf"), model, model.stem)
    server, found = lazaret.serve(*map(str, models), device="cpu"), set()
    for model in models:
        program = Path(real_server()).with_name("llama-tokenize")
        command = [str(program), "-m", str(model), "--stdin", "--ids", "--no-escape"]
        theirs = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
        body = json.dumps({"model": model.stem, "prompt": text}).encode()
        with urlopen(f"{server.url}/tokenize", body) as ours:
            assert json.load(ours)["tokens"] == json.loads(theirs.stdout), model.stem
        found.add(theirs.stdout)
    assert len(found) > 2


def test_cjk_and_emoji_come_whole_even_when_a_stream_moves_inside_a_character(
    lazaret: Launcher,
) -> None:
    fleet = MixedFleet(lazaret)
    fleet.start("native", "--device", "cpu", model=smollm2("gguf"))
    fleet.add_hrx(model=smollm2("gguf"))
    settings = {"max_tokens": 6, "logprobs": 1}
    native = only(fleet, "native").complete(CJK_AND_EMOJI, **settings)
    expected = native.choices[0]
    assert len(expected.text) == 2 and set(expected.text) <= set(CJK_AND_EMOJI)

    lane = only(fleet, "hrx").complete(CJK_AND_EMOJI, **settings).choices[0]
    assert (lane.text, lane.logprobs.tokens) == (expected.text, expected.logprobs.tokens)
    assert lane.logprobs.token_logprobs == pytest.approx(expected.logprobs.token_logprobs, abs=0.3)
    assert fleet.complete(CJK_AND_EMOJI, max_tokens=6).choices[0].text == expected.text

    # The native node, which has been idle longer, draws a third of a character and dies.
    fleet.command("nodes", "release", "native")
    fleet.command("drill", "native", "crash", "--past-depth", str(native.usage.prompt_tokens))
    text: Any = CJK_AND_EMOJI
    moved = fleet.ask(text, temperature=0, max_tokens=6, cache_salt="new")
    assert moved.node == "native" and moved.is_whole(6) and fleet.model("native")["faults"]
    assert [token for token, _ in moved.choices[0]] == expected.logprobs.tokens


def test_a_stream_moves_from_a_llama_server_to_a_native_node(lazaret: Launcher) -> None:
    fleet = MixedFleet(lazaret)
    fleet.start("native", "--device", "cpu")
    fleet.add_hrx()
    fleet.wrapper.order(die_past_token=5, last_words=MEMORY_FAULT)
    answers = [fleet.ask(PROMPT, logit_bias=LETTERS, cache_salt=salt) for salt in "ab"]
    assert all(answer.is_whole() for answer in answers)
    assert {answer.node for answer in answers} == {"hrx", "native"}
    assert MEMORY_FAULT in fleet.model("hrx")["faults"][0]["detail"]


def test_prompts_run_on_hrx_and_each_hand_over_is_proven(lazaret: Launcher) -> None:
    fleet = MixedFleet(lazaret)
    fleet.add("a", "--prefill-device", "hrx", "--llama-server", str(fleet.wrapper.path))
    (prefill,), (decode,) = fleet.wrapper.launches("HRX0"), fleet.wrapper.launches("Vulkan0")
    for name in ["-fa", "-np", "-ctk", "-ctv", "-c", "--slot-save-path"]:
        assert option(prefill, name) == option(decode, name) != "auto"
    assert not any("DISABLE_DISPATCH" in str(it["environment"]) for it in [prefill, decode])

    def hand_overs(expected: str) -> None:
        eventually(lambda: fleet.model("a")["checks"].get("hand_overs") == expected)

    handed = fleet.complete(PROMPT, logit_bias=LETTERS, cache_salt="a")
    hand_overs("1 proven, 0 failed")
    assert not list(Path(option(decode, "--slot-save-path")).glob("slot*"))

    fleet.wrapper.order(skip_restore=True)
    fleet.complete(PROMPT[::-1])
    hand_overs("1 proven, 1 failed")
    assert fleet.complete(PROMPT, logit_bias=LETTERS).choices[0].text == handed.choices[0].text
