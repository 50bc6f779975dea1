//! A model of each family, and what a client makes of its answers.

use lazaret_api::{Event, FinishReason, Transcriber};
use lazaret_proto::Token;
use serde_json::{Value, json};

use crate::sample::Sample;

pub const END: &str = "<|im_end|>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Hermes,
    Tags,
    Zyphra,
    Llama,
    Mistral,
    MistralNamed,
}

pub const FAMILIES: [Family; 6] = [
    Family::Hermes,
    Family::Tags,
    Family::Zyphra,
    Family::Llama,
    Family::Mistral,
    Family::MistralNamed,
];

impl Family {
    /// With no tokens of its own for the markers of calls.
    pub fn spelt(self) -> Sample {
        let template = match self {
            Self::Hermes => include_str!("../../../../tests/templates/hermes.jinja"),
            Self::Tags => include_str!("../../../../tests/templates/tags.jinja"),
            Self::Zyphra => {
                &in_zyphras_tags(include_str!("../../../../tests/templates/tags.jinja"))
            }
            Self::Llama => include_str!("../../../../tests/templates/llama.jinja"),
            Self::Mistral => include_str!("../../../../tests/templates/mistral.jinja"),
            Self::MistralNamed => "{{ tools }}{# [TOOL_CALLS] [ARGS] #}",
        };
        Sample { context: 10_000, ..Sample::byte_level(template) }
    }

    pub fn sample(self) -> Sample {
        match self {
            Self::Hermes | Self::Tags => {
                self.spelt().with_tokens(["<tool_call>", "</tool_call>"], false)
            }
            Self::Zyphra => {
                self.spelt().with_tokens(["<zyphra_tool_call>", "</zyphra_tool_call>"], true)
            }
            Self::Llama => self.spelt().with_tokens(["<|python_tag|>"], true),
            _ => self.spelt().with_tokens(["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"], true),
        }
    }

    /// How it writes calls of `run`, each with one string for `code`.
    pub fn writes(self, codes: &[&str]) -> String {
        let each = codes.iter().map(|code| {
            let arguments = format!(r#"{{"code": {}}}"#, json!(code));
            let object = |key| format!(r#"{{"name": "run", "{key}": {arguments}}}"#);
            match self {
                Self::Hermes => format!("<tool_call>\n{}\n</tool_call>", object("arguments")),
                Self::Tags => format!(
                    "<tool_call>\n<function=run>\n<parameter=code>\n{code}\n</parameter>\n</function>\n</tool_call>"
                ),
                Self::Zyphra => in_zyphras_tags(&Self::Tags.writes(&["CODE"])).replace("CODE", code),
                Self::Llama => object("parameters"),
                Self::Mistral => object("arguments"),
                Self::MistralNamed => format!("[TOOL_CALLS]run[ARGS]{arguments}"),
            }
        });
        let each: Vec<_> = each.collect();
        match self {
            Self::Hermes | Self::Tags | Self::Zyphra => each.join("\n"),
            Self::Llama => each.join("; "),
            Self::Mistral => format!("[TOOL_CALLS][{}]", each.join(", ")),
            Self::MistralNamed => each.concat(),
        }
    }
}

fn in_zyphras_tags(text: &str) -> String {
    text.replace("tool_call>", "zyphra_tool_call>")
}

/// `fields`, with the tools `run` and `rest` on offer.
pub fn with_tools(mut fields: Value, strict: bool) -> Value {
    let parameters = json!({
        "type": "object", "required": ["code"], "additionalProperties": false,
        "$defs": { "sizes": { "type": "array", "items": { "type": "integer" }, "maxItems": 2 } },
        "properties": {
            "code": { "type": "string" },
            "loud": { "type": "boolean" },
            "mode": { "type": "string", "enum": ["1", "10"] },
            "pin": { "type": "string", "pattern": "^[0-9]{2}$" },
            "sizes": { "$ref": "#/$defs/sizes" },
            "tag": { "type": ["string", "null"] },
        },
    });
    fields["tools"] = json!([
        { "type": "function", "function": { "name": "run", "parameters": parameters, "strict": strict } },
        { "type": "function", "function": { "name": "rest" } },
    ]);
    fields
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<(String, String)>,
    pub reason: Option<FinishReason>,
}

pub fn events(mut transcriber: Transcriber, tokens: &[u32]) -> Vec<Event> {
    let mut events = Vec::new();
    for &id in tokens {
        transcriber.push(&Token { id, ..Token::default() }, &mut events);
    }
    transcriber.end(&mut events);
    events.push(Event::End(transcriber.usage()));
    events
}

impl Answer {
    pub fn to(sample: &Sample, fields: Value, said: &str) -> Self {
        Self::of(sample.prepare(fields).unwrap().transcribers.remove(0), &sample.encode(said))
    }

    pub fn of(transcriber: Transcriber, tokens: &[u32]) -> Self {
        let mut answer = Self::default();
        for event in events(transcriber, tokens) {
            match event {
                Event::Reasoning { text, .. } => answer.reasoning += &text,
                Event::Text { text, .. } => answer.text += &text,
                Event::Call { index, name, .. } => {
                    assert_eq!(index as usize, answer.calls.len());
                    answer.calls.push((name, String::new()));
                }
                Event::Arguments { index, text, .. } => answer.calls[index as usize].1 += &text,
                Event::Finish { reason, .. } => assert!(answer.reason.replace(reason).is_none()),
                _ => {}
            }
        }
        answer
    }

    /// Each call, as `{name: arguments}`.
    pub fn parsed(&self) -> Value {
        let read =
            |text| serde_json::from_str::<Value>(text).unwrap_or_else(|_| panic!("{self:?}"));
        self.calls.iter().map(|(name, arguments)| json!({ name: read(arguments) })).collect()
    }
}
