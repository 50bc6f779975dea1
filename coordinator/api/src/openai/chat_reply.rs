//! The answer to `POST /v1/chat/completions`, whole or in chunks.

use std::borrow::Cow;

use serde::Serialize;

use super::error_body;
use crate::{ApiError, Event, FinishReason, Header, Logprob, Reply, TokenLogprobs, Usage};

/// OpenAI's stand-in for a probability of zero: JSON has no infinity.
const LOWEST_LOGPROB: f32 = -9999.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChatReply {
    pub(super) streamed: bool,
    pub(super) include_usage: bool,
    pub(super) logprobs: bool,
}

#[derive(Serialize)]
struct Completion<'a> {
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

#[derive(Serialize)]
struct Choice<'a> {
    index: u32,
    #[serde(flatten)]
    said: Said<'a>,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Said<'a> {
    Message(Message<'a>),
    Delta(Message<'a>),
}

#[derive(Default, Serialize)]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
}

#[derive(Serialize)]
struct Logprobs<'a> {
    content: Vec<Drawn<'a>>,
    refusal: (),
}

#[derive(Serialize)]
struct Drawn<'a> {
    #[serde(flatten)]
    token: WireToken<'a>,
    top_logprobs: Vec<WireToken<'a>>,
}

#[derive(Serialize)]
struct WireToken<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    bytes: &'a [u8],
}

#[derive(Serialize)]
struct WireUsage {
    prompt_tokens: u32,
    completion_tokens: u32,
    total_tokens: u32,
    prompt_tokens_details: PromptDetails,
}

#[derive(Serialize)]
struct PromptDetails {
    cached_tokens: u32,
}

impl Reply for ChatReply {
    fn is_streamed(&self) -> bool {
        self.streamed
    }

    fn begin_stream(&mut self, header: &Header, out: &mut Vec<u8>) {
        for choice in 0..header.choices {
            let opening = Message { role: Some("assistant"), content: Some("") };
            self.chunk(header, &[Choice::delta(choice, opening)], None, out);
        }
    }

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>) {
        match event {
            Event::Text { choice, text, logprobs } => {
                let delta = Choice::delta(*choice, Message { role: None, content: Some(text) });
                let logprobs = self.wire_logprobs(logprobs);
                self.chunk(header, &[Choice { logprobs, ..delta }], None, out);
            }
            Event::Finish { choice, reason } => {
                let delta = Choice::delta(*choice, Message::default());
                let finish_reason = Some(finish_name(reason));
                self.chunk(header, &[Choice { finish_reason, ..delta }], None, out);
            }
            Event::End(usage) => {
                if self.include_usage {
                    self.chunk(header, &[], Some(usage.into()), out);
                }
                out.extend_from_slice(b"data: [DONE]\n\n");
            }
        }
    }

    fn stream_error(&mut self, error: &ApiError, out: &mut Vec<u8>) {
        write_data(&error_body(error), out);
    }

    fn whole(&self, header: &Header, events: &[Event]) -> Vec<u8> {
        let mut gathered = vec![(String::new(), Vec::new(), None); header.choices as usize];
        let mut usage = None;
        for event in events {
            match event {
                Event::Text { choice, text, logprobs } => {
                    gathered[*choice as usize].0.push_str(text);
                    gathered[*choice as usize].1.extend(logprobs);
                }
                Event::Finish { choice, reason } => gathered[*choice as usize].2 = Some(reason),
                Event::End(counts) => usage = Some(counts.into()),
            }
        }
        let choices: Vec<Choice> = (gathered.iter().zip(0..))
            .map(|((text, logprobs, reason), index)| Choice {
                index,
                said: Said::Message(Message { role: Some("assistant"), content: Some(text) }),
                logprobs: self.wire_logprobs(logprobs.iter().copied()),
                finish_reason: reason.map(finish_name),
            })
            .collect();
        let mut out = Vec::new();
        write_json(&Completion::new(header, "chat.completion", &choices, Some(usage)), &mut out);
        out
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
        write_data(&Completion::new(header, "chat.completion.chunk", choices, usage), out);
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

impl<'a> Completion<'a> {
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
    fn from(&Usage { prompt_tokens, cached_tokens, completion_tokens }: &Usage) -> Self {
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptDetails { cached_tokens },
        }
    }
}

fn finish_name(reason: &FinishReason) -> &'static str {
    match reason {
        FinishReason::EndToken | FinishReason::StopString(_) => "stop",
        FinishReason::Length => "length",
    }
}

fn write_data(value: &impl Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(b"data: ");
    write_json(value, out);
    out.extend_from_slice(b"\n\n");
}

fn write_json(value: &impl Serialize, out: &mut Vec<u8>) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok(), "every key is a string, and a Vec takes any write");
}
