//! A response, whole or as the events that build it item by item.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::tools::{Origin, Origins};
use crate::openai::chat_reply::CompletionDetails;
use crate::openai::error_body;
use crate::tools::CUSTOM_INPUT;
use crate::wire::{Block, BlockKind, Blocks, json_bytes, write_event};
use crate::{ApiError, Event, FinishReason, Header, Reply, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct ResponsesReply {
    streamed: bool,
    echoed: Echoed,
    origins: Origins,
    blocks: Blocks,
    events_sent: u32,
}

// The request's own settings, which a response repeats.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(super) struct Echoed {
    pub instructions: Option<String>,
    pub max_output_tokens: Option<u32>,
    pub metadata: Map<String, Value>,
    pub parallel_tool_calls: bool,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub tool_choice: Value,
    pub tools: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Response<'a> {
    id: String,
    object: &'static str,
    created_at: u64,
    model: &'a str,
    status: Status,
    error: Option<Value>,
    incomplete_details: Option<Value>,
    output: Vec<OutputItem<'a>>,
    usage: Option<ResponseUsage>,
    store: bool,
    #[serde(flatten)]
    echoed: &'a Echoed,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Serialize, JsonSchema)]
struct OutputItem<'a> {
    id: String,
    status: Status,
    #[serde(flatten)]
    body: ItemBody<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ItemBody<'a> {
    Reasoning {
        summary: [(); 0],
        content: Vec<OutputPart<'a>>,
    },
    Message {
        role: &'static str,
        content: Vec<OutputPart<'a>>,
    },
    FunctionCall {
        #[serde(flatten)]
        callee: Callee,
        arguments: &'a str,
    },
    CustomToolCall {
        #[serde(flatten)]
        callee: Callee,
        input: Cow<'a, str>,
    },
}

#[derive(Serialize, JsonSchema)]
struct Callee {
    call_id: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputPart<'a> {
    ReasoningText { text: &'a str },
    OutputText { text: &'a str, annotations: [(); 0], logprobs: [(); 0] },
}

#[derive(Serialize, JsonSchema)]
struct ResponseUsage {
    input_tokens: u32,
    input_tokens_details: InputDetails,
    output_tokens: u32,
    output_tokens_details: CompletionDetails,
    total_tokens: u32,
}

#[derive(Serialize, JsonSchema)]
struct InputDetails {
    cached_tokens: u32,
    cache_write_tokens: u32,
}

/// Each is an event's name after `response.`, and its fields.
type Notices = Vec<(&'static str, Value)>;

impl Reply for ResponsesReply {
    fn is_streamed(&self) -> bool {
        self.streamed
    }

    fn begin_stream(&mut self, header: &Header, out: &mut Vec<u8>) {
        let fields = json!({ "response": self.response(header, Status::InProgress) });
        self.send(vec![("created", fields.clone()), ("in_progress", fields)], out);
    }

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>) {
        let mut notices = Notices::new();
        let last = self.blocks.list.len().checked_sub(1);
        if self.blocks.open(event) {
            notices.extend(last.into_iter().flat_map(|last| self.closing(header, last)));
            notices.extend(self.opening(header, self.blocks.list.len() - 1));
        }
        if let Some(delta) = self.blocks.add(event) {
            notices.extend(self.growth(header, self.blocks.list.len() - 1, delta));
        }
        if let Event::End(_) = event {
            notices.extend(last.into_iter().flat_map(|last| self.closing(header, last)));
            let status = self.outcome();
            let name = if status == Status::Completed { "completed" } else { "incomplete" };
            notices.push((name, json!({ "response": self.response(header, status) })));
        }
        self.send(notices, out);
    }

    /// Agents read the failed response. The official clients raise only on an `error` member.
    fn stream_error(&mut self, header: &Header, error: &ApiError, out: &mut Vec<u8>) {
        let mut response = self.response(header, Status::Failed);
        response.error = Some(json!({ "code": "server_error", "message": error.message }));
        self.send(vec![("failed", json!({ "response": response }))], out);
        let mut fields = error_body(error);
        for key in ["code", "message", "param"] {
            fields[key] = fields["error"][key].clone();
        }
        fields["sequence_number"] = self.events_sent.into();
        write_event("error", &fields, out);
    }

    fn whole(mut self, header: &Header, events: &[Event]) -> Vec<u8> {
        events.iter().for_each(|event| self.blocks.push(event));
        json_bytes(&self.response(header, self.outcome()))
    }
}

impl ResponsesReply {
    pub(super) fn new(streamed: bool, echoed: Echoed, origins: Origins) -> Self {
        Self { streamed, echoed, origins, blocks: Blocks::default(), events_sent: 0 }
    }

    fn send(&mut self, notices: Notices, out: &mut Vec<u8>) {
        for (name, mut fields) in notices {
            fields["sequence_number"] = self.events_sent.into();
            self.events_sent += 1;
            write_event(&format!("response.{name}"), &fields, out);
        }
    }

    fn opening(&self, header: &Header, index: usize) -> Notices {
        let mut item = self.item(header, index);
        item.status = Status::InProgress;
        let part = match &mut item.body {
            ItemBody::Reasoning { content, .. } | ItemBody::Message { content, .. } => {
                content.pop()
            }
            _ => None,
        };
        let mut notices =
            vec![("output_item.added", json!({ "output_index": index, "item": item }))];
        notices.extend(part.map(|part| ("content_part.added", item.about(index, "part", part))));
        notices
    }

    /// A custom tool's input is inside a JSON string, so it is sent whole when the call is.
    fn growth(&self, header: &Header, index: usize, delta: &str) -> Option<(&'static str, Value)> {
        let name = match &self.blocks.list[index].kind {
            BlockKind::Reasoning => "reasoning_text.delta",
            BlockKind::Text => "output_text.delta",
            BlockKind::Call { name, .. } if self.origins.of(name).is_custom => return None,
            BlockKind::Call { .. } => "function_call_arguments.delta",
        };
        Some((name, self.item(header, index).about(index, "delta", delta)))
    }

    fn closing(&self, header: &Header, index: usize) -> Notices {
        let item = self.item(header, index);
        let about = |key, text: &str| item.about(index, key, text);
        let text = &self.blocks.list[index].text;
        let part = |content: &[OutputPart]| {
            ("content_part.done", item.about(index, "part", content.first()))
        };
        let mut notices = match &item.body {
            ItemBody::Reasoning { content, .. } => {
                vec![("reasoning_text.done", about("text", text)), part(content)]
            }
            ItemBody::Message { content, .. } => {
                vec![("output_text.done", about("text", text)), part(content)]
            }
            ItemBody::FunctionCall { callee, .. } => {
                let mut fields = about("arguments", text);
                fields["name"] = callee.name.as_str().into();
                vec![("function_call_arguments.done", fields)]
            }
            ItemBody::CustomToolCall { input, .. } => vec![
                ("custom_tool_call_input.delta", about("delta", input)),
                ("custom_tool_call_input.done", about("input", input)),
            ],
        };
        notices.push(("output_item.done", json!({ "output_index": index, "item": item })));
        notices
    }

    fn outcome(&self) -> Status {
        match self.blocks.reason {
            Some(FinishReason::Length) => Status::Incomplete,
            _ => Status::Completed,
        }
    }

    fn item(&self, header: &Header, index: usize) -> OutputItem<'_> {
        let Block { kind, text } = &self.blocks.list[index];
        let (prefix, body) = match kind {
            BlockKind::Reasoning => {
                let content = vec![OutputPart::ReasoningText { text }];
                ("rs", ItemBody::Reasoning { summary: [], content })
            }
            BlockKind::Text => {
                let content = vec![OutputPart::OutputText { text, annotations: [], logprobs: [] }];
                ("msg", ItemBody::Message { role: "assistant", content })
            }
            BlockKind::Call { index, name } => {
                let Origin { name, namespace, is_custom } = self.origins.of(name);
                let callee = Callee { call_id: header.call_id("call", 0, *index), name, namespace };
                match is_custom {
                    true => ("ctc", ItemBody::CustomToolCall { callee, input: custom_input(text) }),
                    false => ("fc", ItemBody::FunctionCall { callee, arguments: text }),
                }
            }
        };
        let is_last = index + 1 == self.blocks.list.len();
        let status = if is_last { self.outcome() } else { Status::Completed };
        OutputItem { id: format!("{prefix}_{}{index:02x}", header.id), status, body }
    }

    fn response<'a>(&'a self, header: &'a Header, status: Status) -> Response<'a> {
        let is_cut = status == Status::Incomplete;
        Response {
            id: format!("resp_{}", header.id),
            object: "response",
            created_at: header.unix_seconds,
            model: &header.model,
            status,
            error: None,
            incomplete_details: is_cut.then(|| json!({ "reason": "max_output_tokens" })),
            output: (0..self.blocks.list.len()).map(|index| self.item(header, index)).collect(),
            usage: self.blocks.usage.map(ResponseUsage::from),
            store: false,
            echoed: &self.echoed,
        }
    }
}

impl OutputItem<'_> {
    /// The fields of an event that tells of one thing in this item.
    fn about(&self, index: usize, key: &str, value: impl Serialize) -> Value {
        let mut fields = json!({ "item_id": self.id, "output_index": index, key: value });
        if let ItemBody::Reasoning { .. } | ItemBody::Message { .. } = self.body {
            fields["content_index"] = 0.into();
        }
        if matches!(self.body, ItemBody::Message { .. }) && key != "part" {
            fields["logprobs"] = json!([]);
        }
        fields
    }
}

fn custom_input(arguments: &str) -> Cow<'_, str> {
    // A call that was cut short is closed, without any escape that it ends inside.
    let ends = (0..r"\ud83d\ude42".len()).filter_map(|cut| arguments.len().checked_sub(cut));
    let closed = ends.filter_map(|end| Some(format!("{}\"}}", arguments.get(..end)?)));
    let mut texts = [arguments.to_owned(), format!("{arguments}}}")].into_iter().chain(closed);
    let parsed: Value = texts.find_map(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    parsed[CUSTOM_INPUT].as_str().map_or(arguments.into(), |input| input.to_owned().into())
}

impl From<Usage> for ResponseUsage {
    fn from(usage: Usage) -> Self {
        let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens } = usage;
        Self {
            input_tokens: prompt_tokens,
            input_tokens_details: InputDetails { cached_tokens, cache_write_tokens: 0 },
            output_tokens: completion_tokens,
            output_tokens_details: CompletionDetails { reasoning_tokens },
            total_tokens: prompt_tokens + completion_tokens,
        }
    }
}
