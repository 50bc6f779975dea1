use lazaret_api::{ErrorKind, openai};
use lazaret_proto::{Sampling, SamplingDefaults};
use serde_json::{Value, json};

use crate::sample::{CHATML, CONTEXT, Sample, says};

#[test]
fn text_parts_are_the_same_as_a_string_in_any_role() {
    let sample = Sample::byte_level(CHATML);
    for role in ["system", "developer", "user", "assistant", "tool"] {
        let parts = json!([{ "role": role, "content": [{ "type": "text", "text": "Hi" }] }]);
        assert_eq!(sample.prompt(parts), sample.prompt(json!([says(role, "Hi")])));
    }
}

#[test]
fn a_developer_is_the_system() {
    let sample = Sample::byte_level(CHATML);
    assert_eq!(
        sample.prompt(json!([says("developer", "a")])),
        sample.prompt(json!([says("system", "a")]))
    );
}

#[test]
fn null_idle_and_unknown_fields_change_nothing() {
    let sample = Sample::byte_level(CHATML);
    let optional = "stream stream_options temperature top_k top_p min_p repetition_penalty n seed \
        frequency_penalty presence_penalty logit_bias logprobs top_logprobs stop max_tokens tools \
        max_completion_tokens ignore_eos cache_salt chat_template_kwargs reasoning_effort audio \
        functions tool_choice function_call response_format modalities web_search_options \
        parallel_tool_calls";
    let nulls = optional.split_whitespace().map(|name| (name.to_owned(), Value::Null)).collect();
    let idle = json!({
        "tools": [], "tool_choice": "auto", "response_format": { "type": "text" }, "top_k": -1,
        "modalities": ["text"], "user": "someone", "unheard_of": { "x": 1 },
    });
    let plain = sample.prepare(json!({})).unwrap().tokens;
    for fields in [Value::Object(nulls), idle] {
        assert_eq!(sample.prepare(fields).unwrap().tokens, plain);
    }
}

#[test]
fn every_setting_reaches_the_node_and_beats_the_models_default() {
    let mut sample = Sample::byte_level(CHATML);
    let defaults =
        SamplingDefaults { temperature: Some(0.6), top_k: Some(20), ..Default::default() };
    sample.card.sampling_defaults = Some(defaults);
    let unset = sample.prepare(json!({})).unwrap().tokens.sampling.unwrap();
    assert_eq!((unset.temperature, unset.top_k, unset.top_p, unset.seed), (0.6, 20, 1.0, 7));

    let prepared = sample.prepare(json!({
        "temperature": 0.5, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1,
        "frequency_penalty": 0.2, "presence_penalty": -0.3, "seed": -1, "logprobs": true, "n": 2,
        "top_logprobs": 4, "logit_bias": { "5": -100 }, "ignore_eos": true, "cache_salt": "s",
        "max_tokens": 9, "max_completion_tokens": 3,
    }));
    let lazaret_api::Prepared { tokens, transcribers, .. } = prepared.unwrap();
    let expected = Sampling {
        temperature: 0.5,
        top_k: 3,
        top_p: 0.9,
        min_p: 0.1,
        repetition_penalty: 1.1,
        frequency_penalty: 0.2,
        presence_penalty: -0.3,
        seed: u64::MAX,
        choice: 0,
        top_logprobs: 4,
    };
    assert_eq!((tokens.sampling, transcribers.len()), (Some(expected), 2));
    assert_eq!((tokens.max_tokens, tokens.ignore_eos, &*tokens.cache_salt), (3, true, &b"s"[..]));
    assert_eq!(tokens.logit_bias, [(5, -100.0)].into());
}

#[test]
fn max_tokens_is_lowered_to_the_room_left() {
    let tokens =
        Sample::byte_level(CHATML).prepare(json!({ "max_tokens": 1u64 << 40 })).unwrap().tokens;
    assert_eq!(tokens.max_tokens + tokens.prompt.len() as u32, CONTEXT);
}

#[test]
fn a_prompt_that_leaves_no_room_is_refused_in_the_words_that_agents_match() {
    let sample = Sample::byte_level("{{ messages[0].content }}");
    let of_length = |length| json!({ "messages": [says("user", &"x".repeat(length))] });
    assert_eq!(sample.prepare(of_length(CONTEXT as usize - 1)).unwrap().tokens.max_tokens, 1);
    for length in [CONTEXT as usize, 100_000] {
        let error = &openai::error_body(&sample.refusal(of_length(length)))["error"];
        assert_eq!(error["code"], "context_length_exceeded");
        let message = error["message"].as_str().unwrap();
        assert!(message.starts_with("This model's maximum context length is 400 tokens"));
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    let sample = Sample::byte_level(CHATML);
    let values = json!([
        ["model", null], ["messages", null], ["messages", []], ["messages", "Hi"], ["stream", "yes"],
        ["temperature", -1], ["temperature", "hot"], ["temperature", 1e300], ["top_p", 1.5],
        ["top_k", -2], ["min_p", 2], ["repetition_penalty", 0], ["frequency_penalty", 3],
        ["presence_penalty", -3], ["seed", 0.5], ["n", 0], ["n", 129], ["top_logprobs", 21],
        ["top_logprobs", 2], ["max_tokens", 0], ["max_completion_tokens", -1], ["stop", 5],
        ["stop", vec!["x"; 65]], ["stop", "x".repeat(1025)], ["cache_salt", "x".repeat(1025)],
        ["logit_bias", { "a": 1 }], ["logit_bias", { "1": 101 }], ["logit_bias", { "300": 1 }],
        ["chat_template_kwargs", { "messages": [] }], ["tool_choice", "required"],
        ["tool_choice", "always"], ["tool_choice", { "type": "function", "function": { "name": "f" } }],
        ["response_format", { "type": "json_schema" }],
        ["tools", [{ "function": { "name": "f" } }, { "function": { "name": "f" } }]],
    ]);
    for (name, value) in serde_json::from_value::<Vec<(String, Value)>>(values).unwrap() {
        let error = sample.refusal(json!({ &name: value }));
        assert_eq!(
            (error.kind, error.param.as_ref()),
            (ErrorKind::Invalid, Some(&name)),
            "{error}"
        );
    }
    for (message, param) in [
        (json!({ "content": "a" }), "role"),
        (says("wizard", "a"), "role"),
        (json!({ "role": "user" }), "content"),
        (json!({ "role": "user", "content": [{ "type": "text", "text": 5 }] }), "content[0].text"),
    ] {
        let error = sample.refusal(json!({ "messages": [says("user", "a"), message] }));
        assert_eq!(error.param, Some(format!("messages[1].{param}")));
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_and_never_ignored() {
    let sample = Sample::byte_level(CHATML);
    let image = json!({ "type": "image_url", "image_url": { "url": "data:," } });
    for (fields, param) in [
        (json!({ "tools": [{ "type": "custom", "custom": { "name": "f" } }] }), "tools[0].type"),
        (json!({ "functions": [{ "name": "f" }] }), "functions"),
        (json!({ "modalities": ["text", "audio"] }), "modalities"),
        (json!({ "web_search_options": {} }), "web_search_options"),
        (
            json!({ "messages": [{ "role": "user", "content": [image] }] }),
            "messages[0].content[0].type",
        ),
    ] {
        let error = sample.refusal(fields);
        assert_eq!((error.kind, error.param.as_deref()), (ErrorKind::Unsupported, Some(param)));
    }
}

#[test]
fn a_body_that_is_not_one_json_object_is_refused() {
    let deep = format!(r#"{{"chat_template_kwargs": {{"a": {}"#, "[".repeat(100_000));
    for body in [&b""[..], b"[]", b"{", b"{} {}", b"{\"model\": \"\xff\"}", deep.as_bytes()] {
        let error = openai::read_chat(body).unwrap_err();
        assert!(error.message.starts_with("The body is not a JSON object"), "{error}");
    }
}
