//! Bodies that are too large, or damaged at random.

use lazaret_api::{
    Circumstances, ErrorKind, TextModel, anthropic, limits, openai, openapi, tokenize,
};
use serde_json::{Value, json};

use crate::families::{FAMILIES, Family, with_tools};
use crate::sample::{Dice, Sample, says};

/// The first also serves as a completion, as texts to embed and as tokens to spell.
fn bodies() -> [Value; 3] {
    let chat = with_tools(
        json!({
            "model": "m", "prompt": ["a", [1]], "input": ["a"], "tokens": [1], "n": 2, "stop": ["x"],
            "tool_choice": "required", "logit_bias": { "1": 1 }, "max_tokens": 1, "echo": true,
            "response_format": { "type": "text", "json_schema": { "schema": {} } },
            "messages": [
                says("user", "a"),
                { "role": "assistant", "tool_calls": [{ "function": { "name": "run", "arguments": "{}" } }] },
                { "role": "tool", "content": [{ "type": "text", "text": "b" }] },
            ],
        }),
        true,
    );
    let schema = &chat["tools"][0]["function"]["parameters"];
    let responses = json!({
        "model": "m", "text": { "format": { "type": "json_schema", "schema": schema } },
        "tools": [{ "type": "function", "name": "f", "parameters": schema, "strict": true }],
        "tool_choice": { "type": "allowed_tools", "tools": [{ "name": "f" }] },
        "input": [says("user", "a"), { "type": "function_call", "name": "f", "arguments": "{}" }],
    });
    let messages = json!({
        "model": "m", "system": [{ "type": "text", "text": "s" }], "thinking": { "type": "enabled" },
        "tools": [{ "name": "f", "input_schema": schema }], "tool_choice": { "type": "tool", "name": "f" },
        "messages": [{ "role": "user", "content": [{ "type": "tool_result", "content": "r" }] }],
    });
    [chat, responses, messages]
}

fn damage(value: &mut Value, odd: &[Value], dice: &mut Dice) {
    let inner = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match inner.len() {
        count if count > 0 && dice.below(6) > 0 => {
            damage(inner.into_iter().nth(dice.below(count)).unwrap(), odd, dice);
        }
        _ => *value = dice.pick(odd).clone(),
    }
}

#[test]
fn a_damaged_body_is_answered_or_refused_as_the_clients_fault() {
    let odd = json!([
        null, true, -1, 0, 1e300, u32::MAX, u64::MAX, "", "é>\n\"", "<think>", "assistant", [], [[]], [null],
        {}, { "$ref": "#" }, { "type": [] }, { "type": "string", "enum": [] }, { "anyOf": [{ "$ref": "#" }] },
    ]);
    let given = Circumstances { context: 10_000, seed: 0, unix_seconds: 0 };
    let (mut dice, mut accepted) = (Dice(6), 0);
    for family in FAMILIES {
        let model = TextModel::new(family.sample().card).unwrap();
        for mut body in bodies().into_iter().cycle().take(300) {
            (0..=dice.below(2)).for_each(|_| damage(&mut body, odd.as_array().unwrap(), &mut dice));
            let bytes = body.to_string().into_bytes();
            let requests = [
                openai::read_chat(&bytes).map(|read| read.0),
                openai::read_completion(&bytes).map(|read| read.0),
                openai::read_responses(&bytes).map(|read| read.0),
                openai::read_embeddings(&bytes).map(|read| read.0),
                anthropic::read_messages(&bytes).map(|read| read.0),
            ];
            let prepared = requests.map(|request| model.prepare(request?, given).map(drop));
            let spelt = tokenize::read_tokens(&bytes).and_then(|(_, ids)| model.detokenize(&ids));
            for result in prepared.into_iter().chain([spelt.map(drop)]) {
                accepted += usize::from(result.is_ok());
                assert!(result.err().is_none_or(|error| error.kind.http_status() == 400), "{body}");
            }
        }
    }
    assert!(accepted > 500, "only {accepted} got as far as a prompt");
}

#[test]
fn each_limit_is_refused_by_name() {
    let sample = Family::Hermes.sample();
    let deep = (0..limits::SCHEMA_DEPTH).fold(json!({}), |inner, _| json!({ "items": inner }));
    let large = json!({ "description": "x".repeat(limits::SCHEMA_BYTES) });
    let tool = |name: String, schema: &Value| json!({ "function": { "name": name, "parameters": schema } });
    let many: Value = (0..=limits::TOOLS).map(|n| tool(n.to_string(), &Value::Null)).collect();
    for (fields, param) in [
        (
            json!({ "response_format": { "type": "json_schema", "schema": deep } }),
            "response_format",
        ),
        (json!({ "tools": [tool("f".into(), &large)] }), "tools[0].function.parameters"),
        (json!({ "tools": [tool("f".repeat(257), &json!({}))] }), "tools[0].function.name"),
        (json!({ "tools": many }), "tools"),
        (json!({ "messages": vec![says("user", ""); limits::MESSAGES + 1] }), "messages"),
    ] {
        assert_eq!(sample.refusal(fields).param.as_deref(), Some(param));
    }
    let values = format!(r#"{{"tools": [{}0]}}"#, "0,".repeat(limits::JSON_VALUES));
    assert_eq!(openai::read_chat(values.as_bytes()).unwrap_err().kind, ErrorKind::TooLarge);
}

#[test]
fn schemas_that_are_each_within_their_limit_may_still_make_too_large_a_grammar() {
    let sample = Sample::byte_level("a{# tools <tool_call> #}");
    let schema = json!({ "description": "x".repeat(limits::SCHEMA_BYTES - 100) });
    let tools = |count: usize| {
        let tool =
            |n: usize| json!({ "function": { "name": n.to_string(), "parameters": schema } });
        json!({ "tools": Value::from_iter((0..count).map(tool)), "tool_choice": "required" })
    };
    let most = limits::GRAMMAR_BYTES / limits::SCHEMA_BYTES;
    assert!(sample.prepare(tools(most - 1)).is_ok());
    let error = sample.refusal(tools(most + 1));
    assert!(error.message.contains("as a grammar and the limit is 4194304"), "{error}");
    assert_eq!(error.param.as_deref(), Some("tools"));
}

#[test]
fn every_reference_in_the_openapi_document_leads_somewhere_and_no_two_types_share_a_name() {
    let document = openapi::document();
    let text = document.to_string();
    let references: Vec<_> =
        text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next()).collect();
    assert!(references.len() > 50);
    for reference in references.into_iter().flatten() {
        assert!(document.pointer(reference).is_some() && !reference.ends_with('2'), "{reference}");
    }
}
