//! The answer to `POST /v1/chat/completions`, whole or in chunks.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Serialize;

use super::error_body;
use crate::wire::{BlockKind, Blocks, json_bytes, write_data};
use crate::{ApiError, Event, FinishReason, Header, Logprob, Reply, TokenLogprobs, Usage};

/// OpenAI's stand-in for a probability of zero: JSON has no infinity.
pub(super) const LOWEST_LOGPROB: f32 = -9999.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChatReply {
    pub(super) streamed: bool,
    pub(super) include_usage: bool,
    pub(super) logprobs: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChatCompletion<'a> {
    id: String,
    object: &'static str,
    created: u64,
    model: &'a str,
    system_fingerprint: &'a str,
    choices: &'a [Choice<'a>],
    /// Under `include_usage`, it is null in every chunk but the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Option<WireUsage>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ChatChoice")]
struct Choice<'a> {
    index: u32,
    #[serde(flatten)]
    said: Said<'a>,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Said<'a> {
    Message(Message<'a>),
    Delta(Message<'a>),
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "ChatAnswer")]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    /// Null in a whole answer that has only calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Option<Cow<'a, str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ChatCall")]
struct Call<'a> {
    /// Only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    function: Function<'a>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Function<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    arguments: &'a str,
}

#[derive(Serialize, JsonSchema)]
struct Logprobs<'a> {
    content: Vec<Drawn<'a>>,
    refusal: (),
}

#[derive(Serialize, JsonSchema)]
struct Drawn<'a> {
    #[serde(flatten)]
    token: WireToken<'a>,
    top_logprobs: Vec<WireToken<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TokenLogprob")]
struct WireToken<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    bytes: &'a [u8],
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Usage")]
pub(super) struct WireUsage {
    prompt_tokens: u32,
    completion_tokens: u32,
    total_tokens: u32,
    prompt_tokens_details: PromptDetails,
    completion_tokens_details: CompletionDetails,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CompletionDetails {
    pub reasoning_tokens: u32,
}

#[derive(Serialize, JsonSchema)]
struct PromptDetails {
    cached_tokens: u32,
}

impl Reply for ChatReply {
    fn is_streamed(&self) -> bool {
        self.streamed
    }

    fn begin_stream(&mut self, header: &Header, out: &mut Vec<u8>) {
        for choice in 0..header.choices {
            let opening = Message { role: Some("assistant"), ..Message::saying("") };
            self.chunk(header, &[Choice::delta(choice, opening)], None, out);
        }
    }

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>) {
        let calling = |choice: &u32, index: &u32, call| {
            let tool_calls = vec![Call { index: Some(*index), ..call }];
            Choice::delta(*choice, Message { tool_calls, ..Message::default() })
        };
        let choice = match event {
            Event::Reasoning { choice, text } => Choice::delta(
                *choice,
                Message { reasoning_content: Some(text), ..Message::default() },
            ),
            Event::Text { choice, text, logprobs } => {
                let logprobs = self.wire_logprobs(logprobs);
                Choice { logprobs, ..Choice::delta(*choice, Message::saying(text)) }
            }
            Event::Call { choice, index, name } => {
                calling(choice, index, Call::new(header.call_id("call", *choice, *index), name, ""))
            }
            Event::Arguments { choice, index, text } => {
                let function = Function { name: None, arguments: text };
                calling(choice, index, Call { index: None, id: None, r#type: None, function })
            }
            Event::Finish { choice, reason } => {
                let finish_reason = Some(finish_name(reason));
                Choice { finish_reason, ..Choice::delta(*choice, Message::default()) }
            }
            Event::End(usage) => {
                if self.include_usage {
                    self.chunk(header, &[], Some(usage.into()), out);
                }
                return out.extend_from_slice(b"data: [DONE]\n\n");
            }
            Event::Echo { .. } | Event::Embedding { .. } => return,
        };
        self.chunk(header, &[choice], None, out);
    }

    fn stream_error(&mut self, _: &Header, error: &ApiError, out: &mut Vec<u8>) {
        write_data(&error_body(error), out);
    }

    fn whole(self, header: &Header, events: &[Event]) -> Vec<u8> {
        let mut gathered = vec![(Blocks::default(), Vec::new()); header.choices as usize];
        let mut usage = None;
        for event in events {
            match event {
                Event::Text { choice, logprobs, .. } => {
                    gathered[*choice as usize].1.extend(logprobs)
                }
                Event::End(counts) => usage = Some(counts.into()),
                _ => {}
            }
            if let Some(choice) = event.choice() {
                gathered[choice as usize].0.push(event);
            }
        }
        let choices: Vec<Choice> = (gathered.iter().zip(0..))
            .map(|((blocks, logprobs), index)| Choice {
                index,
                said: Said::Message(Message::whole(header, index, blocks)),
                logprobs: self.wire_logprobs(logprobs.iter().copied()),
                finish_reason: blocks.reason.as_ref().map(finish_name),
            })
            .collect();
        json_bytes(&ChatCompletion::new(header, "chat.completion", &choices, Some(usage)))
    }
}

impl<'a> Message<'a> {
    fn saying(text: &'a str) -> Self {
        Self { content: Some(Some(text.into())), ..Self::default() }
    }

    fn whole(header: &Header, choice: u32, blocks: &'a Blocks) -> Self {
        let mut message = Self { role: Some("assistant"), ..Self::default() };
        let mut text = String::new();
        for block in &blocks.list {
            match &block.kind {
                BlockKind::Reasoning => message.reasoning_content = Some(&block.text),
                BlockKind::Text => text.push_str(&block.text),
                BlockKind::Call { index, name } => {
                    let id = header.call_id("call", choice, *index);
                    message.tool_calls.push(Call::new(id, name, &block.text));
                }
            }
        }
        let has_content = !text.is_empty() || message.tool_calls.is_empty();
        Self { content: Some(has_content.then_some(text.into())), ..message }
    }
}

impl<'a> Call<'a> {
    fn new(id: String, name: &'a str, arguments: &'a str) -> Self {
        let function = Function { name: Some(name), arguments };
        Self { index: None, id: Some(id), r#type: Some("function"), function }
    }
}

impl ChatReply {
    fn chunk(
        &self,
        header: &Header,
        choices: &[Choice],
        usage: Option<WireUsage>,
        out: &mut Vec<u8>,
    ) {
        let usage = self.include_usage.then_some(usage);
        write_data(&ChatCompletion::new(header, "chat.completion.chunk", choices, usage), out);
    }

    fn wire_logprobs<'a>(
        &self,
        tokens: impl IntoIterator<Item = &'a TokenLogprobs>,
    ) -> Option<Logprobs<'a>> {
        let drawn = tokens.into_iter().map(|entry| Drawn {
            token: (&entry.drawn).into(),
            top_logprobs: entry.likeliest.iter().map(WireToken::from).collect(),
        });
        self.logprobs.then(|| Logprobs { content: drawn.collect(), refusal: () })
    }
}

impl<'a> ChatCompletion<'a> {
    fn new(
        header: &'a Header,
        object: &'static str,
        choices: &'a [Choice<'a>],
        usage: Option<Option<WireUsage>>,
    ) -> Self {
        Self {
            id: format!("chatcmpl-{}", header.id),
            object,
            created: header.unix_seconds,
            model: &header.model,
            system_fingerprint: &header.plan_hash,
            choices,
            usage,
        }
    }
}

impl<'a> Choice<'a> {
    fn delta(index: u32, message: Message<'a>) -> Self {
        Self { index, said: Said::Delta(message), logprobs: None, finish_reason: None }
    }
}

impl<'a> From<&'a Logprob> for WireToken<'a> {
    fn from(Logprob { bytes, logprob }: &'a Logprob) -> Self {
        Self { token: String::from_utf8_lossy(bytes), logprob: logprob.max(LOWEST_LOGPROB), bytes }
    }
}

impl From<&Usage> for WireUsage {
    fn from(usage: &Usage) -> Self {
        let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens } = *usage;
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptDetails { cached_tokens },
            completion_tokens_details: CompletionDetails { reasoning_tokens },
        }
    }
}

pub(super) fn finish_name(reason: &FinishReason) -> &'static str {
    match reason {
        FinishReason::EndToken | FinishReason::StopString(_) => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Length => "length",
    }
}
