//! Each dialect's request becomes the same inner one, and its stream builds its whole answer.

use lazaret_api::{ApiError, ErrorKind, Header, Input, Reply, Request, anthropic, openai};
use serde_json::{Value, json};

use crate::families::{END, Family, events};
use crate::sample::says;

type Read<R> = fn(&[u8]) -> Result<(Request, R), ApiError>;

fn read<R>(dialect: Read<R>, mut body: Value) -> Result<(Request, R), ApiError> {
    body["model"] = "m".into();
    dialect(body.to_string().as_bytes())
}

fn input<R>(dialect: Read<R>, body: Value) -> Input {
    read(dialect, body).unwrap().0.input
}

fn header() -> Header {
    let (id, model, plan_hash) = ("id".into(), "m".into(), "plan".into());
    Header { id, unix_seconds: 0, model, plan_hash, choices: 1, prompt_tokens: 0 }
}

fn data(stream: Vec<u8>) -> Vec<Value> {
    let text = String::from_utf8(stream).unwrap();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.filter_map(|data| serde_json::from_str(data).ok()).collect()
}

/// The whole answer, and the data of the same answer streamed.
fn answer<R: Reply + Clone>(dialect: Read<R>, body: Value, said: &str) -> (Value, Vec<Value>) {
    let (sample, (request, mut reply)) = (Family::Hermes.sample(), read(dialect, body).unwrap());
    let transcriber = sample.prepare_all(request).unwrap()[0].transcribers.remove(0);
    let events = events(transcriber, &sample.encode(said));
    let whole = serde_json::from_slice(&reply.clone().whole(&header(), &events)).unwrap();
    let mut stream = Vec::new();
    reply.begin_stream(&header(), &mut stream);
    events.iter().for_each(|event| reply.stream_event(&header(), event, &mut stream));
    (whole, data(stream))
}

fn joined(stream: &[Value], pointer: &str) -> String {
    stream.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

fn kinds(stream: &[Value]) -> String {
    let mut kinds: Vec<_> = stream.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.dedup();
    kinds.join(" ").replace("response.", "")
}

fn busy() -> String {
    format!("<think>hm</think>So:{}{END}", Family::Hermes.writes(&["x", "y"]))
}

#[test]
fn an_agents_turns_are_the_same_conversation_in_all_three_dialects() {
    let schema = json!({ "type": "object" });
    let call = json!({ "id": "c", "function": { "name": "run", "arguments": "{\"a\": 1}" } });
    let chat = json!({
        "messages": [
            says("system", "Rules"), says("user", "Go"),
            { "role": "assistant", "reasoning_content": "hm", "content": "So", "tool_calls": [call] },
            { "role": "tool", "tool_call_id": "c", "content": "done" }, says("user", "More"),
        ],
        "tools": [{ "type": "function", "function": { "name": "run", "parameters": schema } }],
        "tool_choice": "required", "parallel_tool_calls": false, "reasoning_effort": "low",
    });
    let responses = json!({
        "instructions": "Rules",
        "input": [
            { "role": "user", "content": [{ "type": "input_text", "text": "Go" }] },
            { "type": "reasoning", "summary": [], "content": [{ "type": "reasoning_text", "text": "hm" }] },
            { "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "So" }] },
            { "type": "function_call", "call_id": "c", "name": "run", "arguments": "{\"a\": 1}" },
            { "type": "function_call_output", "call_id": "c", "output": "done" }, says("user", "More"),
        ],
        "tools": [{ "type": "function", "name": "run", "parameters": schema, "description": null }],
        "tool_choice": "required", "parallel_tool_calls": false, "reasoning": { "effort": "low" },
        "store": false, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k",
    });
    let text =
        |text| json!({ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } });
    let messages = |billing| {
        json!({
            "system": [text(billing), text("Rules")],
            "messages": [
                says("user", "Go"),
                { "role": "assistant", "content": [
                    { "type": "thinking", "thinking": "hm", "signature": "s" }, text("So"),
                    { "type": "tool_use", "id": "c", "name": "run", "input": { "a": 1 } },
                ] },
                { "role": "user", "content": [
                    { "type": "tool_result", "tool_use_id": "c", "content": [text("done")] }, text("More"),
                ] },
            ],
            "tools": [{ "name": "run", "input_schema": schema }],
            "tool_choice": { "type": "any", "disable_parallel_tool_use": true },
            "thinking": { "type": "adaptive" }, "output_config": { "effort": "low" },
        })
    };
    let expected = input(openai::read_chat, chat);
    assert_eq!(input(openai::read_responses, responses), expected);
    for billing in ["x-anthropic-billing-header: cch=1;", "x-anthropic-billing-header: cch=2;"] {
        assert_eq!(input(anthropic::read_messages, messages(billing)), expected);
    }
}

#[test]
fn items_in_a_row_from_one_side_are_one_turn() {
    let items = [says("developer", "b"), says("user", "c"), says("user", "d")];
    let turns = [says("system", "a\n\nb"), says("user", "c\n\nd")];
    assert_eq!(
        input(openai::read_responses, json!({ "instructions": "a", "input": items })),
        input(openai::read_chat, json!({ "messages": turns }))
    );
}

#[test]
fn a_chat_call_has_an_id_a_string_of_arguments_and_in_a_stream_an_index() {
    let body =
        json!({ "messages": [says("user", "Hi")], "tools": [{ "function": { "name": "run" } }] });
    let (whole, stream) = answer(openai::read_chat, body.clone(), &busy());
    let call = |id, code| {
        let function = json!({ "name": "run", "arguments": format!(r#"{{"code": "{code}"}}"#) });
        json!({ "id": id, "type": "function", "function": function })
    };
    let calls = [call("call_id0000", "x"), call("call_id0001", "y")];
    let message = json!({ "role": "assistant", "content": "So:", "reasoning_content": "hm", "tool_calls": calls });
    assert_eq!(whole["choices"][0]["message"], message);
    assert_eq!(whole["choices"][0]["finish_reason"], "tool_calls");

    let deltas = stream.iter().filter_map(|chunk| chunk.pointer("/choices/0/delta/tool_calls/0"));
    let second: Vec<_> = deltas.filter(|delta| delta["index"] == 1).cloned().collect();
    assert_eq!(joined(&second, "/id"), calls[1]["id"]);
    assert_eq!(joined(&second, "/function/arguments"), calls[1]["function"]["arguments"]);
    assert_eq!(joined(&stream, "/choices/0/delta/reasoning_content"), "hm");
    assert_eq!(joined(&stream, "/choices/0/finish_reason"), "tool_calls");
    let (bare, _) = answer(openai::read_chat, body, &Family::Hermes.writes(&["x"]));
    assert_eq!(bare["choices"][0]["message"].get("content"), Some(&Value::Null));
}

#[test]
fn a_response_is_streamed_item_by_item() {
    let body = json!({ "input": "Hi", "tools": [{ "type": "function", "name": "run" }] });
    let (whole, stream) = answer(openai::read_responses, body.clone(), &busy());
    let part = |text| {
        format!(
            "output_item.added content_part.added {text}.delta {text}.done content_part.done output_item.done"
        )
    };
    let call = "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done";
    let expected = format!(
        "created in_progress {} {} {call} {call} completed",
        part("reasoning_text"),
        part("output_text")
    );
    assert_eq!(kinds(&stream), expected);
    assert!(stream.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
    assert_eq!(joined(&stream, "/delta"), r#"hmSo:{"code": "x"}{"code": "y"}"#);
    let done = stream.iter().filter(|event| event["type"] == "response.output_item.done");
    assert_eq!(done.map(|event| event["item"].clone()).collect::<Value>(), whole["output"]);
    assert_eq!(stream.last().unwrap()["response"], whole);

    let (cut, stream) = answer(openai::read_responses, body, "So");
    assert_eq!(cut["incomplete_details"]["reason"], "max_output_tokens");
    assert!(kinds(&stream).ends_with("output_item.done incomplete"));
}

#[test]
fn a_custom_tool_in_a_namespace_is_called_as_what_it_is() {
    let tools = json!([{ "type": "namespace", "name": "fs", "tools": [{ "type": "custom", "name": "patch" }] }]);
    let said =
        format!(r#"<tool_call>{{"name": "fs.patch", "arguments": {{"input": "a\nb"}}}}{END}"#);
    let (whole, stream) =
        answer(openai::read_responses, json!({ "input": "Hi", "tools": tools }), &said);
    let item = &whole["output"][0];
    let fields = ["type", "namespace", "name", "input"].map(|key| &item[key]);
    assert_eq!(fields, ["custom_tool_call", "fs", "patch", "a\nb"]);
    assert_eq!(joined(&stream, "/delta"), "a\nb");
    let Input::Chat(again) = input(openai::read_responses, json!({ "input": [item] })) else {
        panic!()
    };
    let call = &again.messages[0].tool_calls[0];
    assert_eq!((&*call.name, &call.arguments), ("fs.patch", &json!({ "input": "a\nb" })));
}

#[test]
fn a_custom_call_that_is_cut_short_has_the_input_so_far() {
    let body = json!({ "input": "Hi", "tools": [{ "type": "custom", "name": "patch" }] });
    for cut in ["", "\\", "\\u00", "\""] {
        let said = format!(r#"<tool_call>{{"name": "patch", "arguments": {{"input": "a\nb{cut}"#);
        let item = &answer(openai::read_responses, body.clone(), &said).0["output"][0];
        assert_eq!([&item["input"], &item["status"]], ["a\nb", "incomplete"]);
    }
}

#[test]
fn a_message_is_streamed_block_by_block() {
    let body = json!({
        "messages": [says("user", "Hi")], "tools": [{ "name": "run" }], "thinking": { "type": "enabled" },
        "stop_sequences": ["!"],
    });
    let (whole, stream) = answer(anthropic::read_messages, body.clone(), &busy());
    let call = |id, code| json!({ "type": "tool_use", "id": id, "name": "run", "input": { "code": code } });
    let content = json!([
        { "type": "thinking", "thinking": "hm", "signature": "id" }, { "type": "text", "text": "So:" },
        call("toolu_id0000", "x"), call("toolu_id0001", "y"),
    ]);
    assert_eq!((&whole["content"], &whole["stop_reason"]), (&content, &json!("tool_use")));
    let blocks = "content_block_start content_block_delta content_block_stop ".repeat(4);
    assert_eq!(kinds(&stream), format!("message_start {blocks}message_delta message_stop"));
    let deltas = ["thinking", "text", "partial_json", "stop_reason"]
        .map(|key| joined(&stream, &format!("/delta/{key}")));
    assert_eq!(deltas, ["hm", "So:", r#"{"code": "x"}{"code": "y"}"#, "tool_use"]);

    let (stopped, _) = answer(anthropic::read_messages, body, "a!b");
    assert_eq!([&stopped["stop_reason"], &stopped["stop_sequence"]], ["stop_sequence", "!"]);
}

#[test]
fn thinking_that_is_to_be_omitted_has_no_text_and_comes_back_in_its_signature() {
    let thinking = json!({ "type": "adaptive", "display": "omitted" });
    let body = json!({ "messages": [says("user", "Hi")], "thinking": thinking });
    let (whole, stream) = answer(anthropic::read_messages, body, "<think>hm</think>So");
    let block = &whole["content"][0];
    assert_eq!((&block["thinking"], &*joined(&stream, "/delta/thinking")), (&json!(""), ""));
    assert_eq!(block["signature"], joined(&stream, "/delta/signature"));
    let turn = json!({ "messages": [{ "role": "assistant", "content": whole["content"] }] });
    let Input::Chat(again) = input(anthropic::read_messages, turn) else { panic!() };
    assert_eq!(again.messages[0].reasoning.as_deref(), Some("hm"));
}

#[test]
fn a_search_for_tools_and_system_messages_between_turns_suit_a_template_that_allows_none() {
    let found = json!([{ "type": "tool_reference", "tool_name": "run" }]);
    let body = json!({ "tools": [{ "name": "run", "defer_loading": true }], "messages": [
        says("user", "Hi"), says("system", "One"),
        says("assistant", "Yes?"), says("system", "Two"), says("user", "Go"),
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "a", "name": "find", "input": {} }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "content": found }] },
        says("system", "Three"),
    ] });
    let prompt = |family: Family| {
        let (sample, (request, _)) =
            (family.sample(), read(anthropic::read_messages, body.clone()).unwrap());
        sample.decode(&sample.prepare_all(request).unwrap()[0].tokens.prompt)
    };
    let folded = prompt(Family::Mistral);
    for part in
        ["[INST]Hi\n\nOne[/INST]", "[INST]Two\n\nGo[/INST]", "run can now be called.\n\nThree"]
    {
        assert!(folded.contains(part), "{part:?} in {folded}");
    }
    assert!(prompt(Family::Hermes).contains("system\nTwo"));
}

#[test]
fn a_tools_examples_are_shown_to_the_model() {
    let tools = json!([{ "name": "run", "input_examples": [{ "code": "ls" }] }]);
    let body = json!({ "messages": [says("user", "Hi")], "tools": tools });
    let (sample, (request, _)) =
        (Family::Hermes.sample(), read(anthropic::read_messages, body).unwrap());
    let prompt = sample.decode(&sample.prepare_all(request).unwrap()[0].tokens.prompt);
    assert!(prompt.contains(r#""input_examples": [{"code": "ls"}]"#), "{prompt}");
}

#[test]
fn a_failure_after_the_first_byte_is_an_event_that_the_clients_raise() {
    fn last<R: Reply>(dialect: Read<R>, body: Value) -> Value {
        let (mut stream, error) = (Vec::new(), ApiError::new(ErrorKind::Internal, "It broke."));
        read(dialect, body).unwrap().1.stream_error(&header(), &error, &mut stream);
        data(stream).pop().unwrap()
    }
    for event in [
        last(openai::read_completion, json!({ "prompt": "Hi" })),
        last(openai::read_responses, json!({ "input": "Hi" })),
        last(anthropic::read_messages, json!({ "messages": [says("user", "Hi")] })),
    ] {
        assert_eq!(event["error"]["message"], "It broke.");
    }
}

#[test]
fn what_needs_a_hosted_service_is_refused_by_name() {
    let refused = |error: Option<ApiError>, param: &str| {
        let error = error.unwrap();
        assert_eq!((error.kind, error.param.as_deref()), (ErrorKind::Unsupported, Some(param)));
    };
    let picture = |kind| json!([{ "role": "user", "content": [{ "type": kind }] }]);
    for (key, value, param) in [
        ("previous_response_id", json!("r"), "previous_response_id"),
        ("background", json!(true), "background"),
        ("truncation", json!("auto"), "truncation"),
        ("tools", json!([{ "type": "web_search" }]), "tools[0].type"),
        ("input", picture("input_image"), "input[0].content[0].type"),
        ("input", json!([{ "type": "item_reference", "id": "i" }]), "input[0].type"),
    ] {
        refused(read(openai::read_responses, json!({ "input": "Hi", key: value })).err(), param);
    }
    for (key, value, param) in [
        ("tools", json!([{ "type": "web_search_20250305", "name": "w" }]), "tools[0].type"),
        ("messages", picture("image"), "messages[0].content[0].type"),
    ] {
        let body = json!({ "messages": [says("user", "Hi")], key: value });
        refused(read(anthropic::read_messages, body).err(), param);
    }
}
