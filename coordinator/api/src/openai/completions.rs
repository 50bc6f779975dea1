//! `POST /v1/completions`.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::chat_reply::{LOWEST_LOGPROB, WireUsage, finish_name};
use super::chat_request::StreamOptions;
use super::error_body;
use crate::openapi::Document;
use crate::wire::{
    SamplingFields, TextOrList, at_most, count, json_bytes, read_body, read_stop, refuse_any,
    required, some_within, within, write_data,
};
use crate::{
    ApiError, Completion, Event, Header, Input, Prompt, Reply, Request, Settings, TokenLogprobs,
    limits,
};

/// OpenAI's default here, unlike in chat.
const DEFAULT_MAX_TOKENS: u32 = 16;

#[derive(Deserialize, JsonSchema)]
struct CompletionRequest {
    #[schemars(required)]
    model: Option<String>,
    #[schemars(required)]
    prompt: Option<TextOrList<PromptItem>>,
    suffix: Option<String>,
    echo: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[schemars(range(min = 1, max = limits::CHOICES))]
    n: Option<u32>,
    #[schemars(range(max = limits::TOP_LOGPROBS))]
    logprobs: Option<u32>,
    stop: Option<TextOrList<String>>,
    #[schemars(range(min = 0))]
    max_tokens: Option<i64>,
    #[schemars(skip)]
    best_of: Option<u32>,
    #[schemars(skip)]
    response_format: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a string, a token id or a list of token ids")]
pub(super) enum PromptItem {
    Token(u32),
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompletionReply {
    streamed: bool,
    include_usage: bool,
    logprobs: bool,
    /// For each choice, the characters in its tokens so far.
    offsets: Vec<usize>,
}

#[derive(Serialize, JsonSchema)]
struct TextCompletion<'a> {
    id: String,
    object: &'static str,
    created: u64,
    model: &'a str,
    system_fingerprint: &'a str,
    choices: Vec<TextChoice<'a>>,
    usage: Option<WireUsage>,
}

#[derive(Serialize, JsonSchema)]
struct TextChoice<'a> {
    index: u32,
    text: String,
    logprobs: Option<TextLogprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Default, Serialize, JsonSchema)]
struct TextLogprobs<'a> {
    tokens: Vec<Cow<'a, str>>,
    /// Null for the first token of an echoed prompt.
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Map<String, Value>>>,
    text_offset: Vec<usize>,
}

pub fn read_completion(body: &[u8]) -> Result<(Request, CompletionReply), ApiError> {
    let wire: CompletionRequest = read_body(body)?;
    let (choices, echo) = (wire.n.unwrap_or(1), wire.echo.unwrap_or(false));
    let suffix = wire.suffix.filter(|suffix| !suffix.is_empty());
    refuse_any(&[
        ("best_of", "more candidates than 'n'", wire.best_of.is_some_and(|best| best > choices)),
        ("suffix", "it together with 'echo'", echo && suffix.is_some()),
        (
            "response_format",
            "it here: use chat",
            wire.response_format.iter().any(|f| f["type"] != "text"),
        ),
    ])?;
    let settings = Settings {
        choices: within("n", wire.n, 1..=limits::CHOICES)?,
        logprobs: within("logprobs", wire.logprobs, 0..=limits::TOP_LOGPROBS)?,
        stop: read_stop("stop", wire.stop)?,
        max_tokens: count("max_tokens", wire.max_tokens, 0)?.or(Some(DEFAULT_MAX_TOKENS)),
        ..SamplingFields::read(body)?
    };
    let prompts = read_prompts("prompt", wire.prompt)?;
    let all_choices = prompts.len() * choices as usize;
    at_most("prompt", all_choices, limits::BATCH, "choices in all")?;
    let reply = CompletionReply {
        streamed: wire.stream.unwrap_or(false),
        include_usage: wire.stream_options.and_then(|o| o.include_usage).unwrap_or(false),
        logprobs: settings.logprobs.is_some(),
        offsets: vec![0; all_choices],
    };
    let input = Input::Completion(Completion { prompts, suffix, echo });
    let model = required("model", wire.model)?;
    Ok((Request { model, input, input_param: "prompt", settings }, reply))
}

/// A text, a list of tokens, or a list of either.
pub(super) fn read_prompts(
    param: &str,
    wire: Option<TextOrList<PromptItem>>,
) -> Result<Vec<Prompt>, ApiError> {
    let items = match required(param, wire)? {
        TextOrList::Text(text) => return Ok(vec![Prompt::Text(text)]),
        TextOrList::List(items) => items,
    };
    let (mut prompts, mut loose) = (Vec::new(), Vec::new());
    for item in items {
        match item {
            PromptItem::Token(token) => loose.push(token),
            PromptItem::Text(text) => prompts.push(Prompt::Text(text)),
            PromptItem::Tokens(tokens) => prompts.push(Prompt::Tokens(tokens)),
        }
    }
    match (prompts.is_empty(), loose.is_empty()) {
        (_, true) => some_within(param, Some(prompts), limits::BATCH),
        (true, false) => Ok(vec![Prompt::Tokens(loose)]),
        (false, false) => Err(ApiError::invalid(param, "it mixes token ids with whole prompts")),
    }
}

pub(super) fn describe(document: &mut Document) {
    (document.route("post", "/v1/completions", "Continues prompts, with no template"))
        .takes::<CompletionRequest>()
        .takes::<SamplingFields>()
        .gives::<TextCompletion>()
        .streams();
}

impl Reply for CompletionReply {
    fn is_streamed(&self) -> bool {
        self.streamed
    }

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>) {
        if let Event::End(usage) = event {
            if self.include_usage {
                write_data(&TextCompletion::new(header, Vec::new(), Some(usage.into())), out);
            }
            out.extend_from_slice(b"data: [DONE]\n\n");
        } else if let Some(index) = event.choice() {
            let mut choice = self.choice(index);
            self.add(event, &mut choice);
            write_data(&TextCompletion::new(header, vec![choice], None), out);
        }
    }

    fn stream_error(&mut self, _: &Header, error: &ApiError, out: &mut Vec<u8>) {
        write_data(&error_body(error), out);
    }

    fn whole(mut self, header: &Header, events: &[Event]) -> Vec<u8> {
        let choices = (0..header.choices).map(|index| self.choice(index)).collect();
        let mut whole = TextCompletion::new(header, choices, None);
        for event in events {
            if let Event::End(usage) = event {
                whole.usage = Some(usage.into());
            } else if let Some(index) = event.choice() {
                self.add(event, &mut whole.choices[index as usize]);
            }
        }
        json_bytes(&whole)
    }
}

impl CompletionReply {
    fn choice<'a>(&self, index: u32) -> TextChoice<'a> {
        let logprobs = self.logprobs.then(TextLogprobs::default);
        TextChoice { index, text: String::new(), logprobs, finish_reason: None }
    }

    fn add<'a>(&mut self, event: &'a Event, choice: &mut TextChoice<'a>) {
        let (text, first, scored) = match event {
            Event::Echo { text, first, logprobs, .. } => (text, Some(&**first), logprobs),
            Event::Text { text, logprobs, .. } => (text, None, logprobs),
            Event::Finish { reason, .. } => {
                return choice.finish_reason = Some(finish_name(reason));
            }
            _ => return,
        };
        choice.text.push_str(text);
        let Some(out) = &mut choice.logprobs else { return };
        let offset = &mut self.offsets[choice.index as usize];
        let scored = scored.iter().map(|entry| (&*entry.drawn.bytes, Some(entry)));
        for (bytes, entry) in first.map(|bytes| (bytes, None)).into_iter().chain(scored) {
            out.tokens.push(String::from_utf8_lossy(bytes));
            out.token_logprobs.push(entry.map(|entry| entry.drawn.logprob.max(LOWEST_LOGPROB)));
            out.top_logprobs.push(entry.map(likeliest));
            out.text_offset.push(*offset);
            *offset += bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        }
    }
}

/// The token drawn is always among them. Of two that show as the same text, the likelier stays.
fn likeliest(entry: &TokenLogprobs) -> Map<String, Value> {
    let mut top = Map::new();
    for token in entry.likeliest.iter().chain([&entry.drawn]) {
        // Through its shortest decimal form, as `token_logprobs` goes, so that the two compare equal.
        let logprob = token.logprob.max(LOWEST_LOGPROB).to_string().parse::<f64>().ok();
        top.entry(String::from_utf8_lossy(&token.bytes)).or_insert(logprob.into());
    }
    top
}

impl<'a> TextCompletion<'a> {
    fn new(header: &'a Header, choices: Vec<TextChoice<'a>>, usage: Option<WireUsage>) -> Self {
        Self {
            id: format!("cmpl-{}", header.id),
            object: "text_completion",
            created: header.unix_seconds,
            model: &header.model,
            system_fingerprint: &header.plan_hash,
            choices,
            usage,
        }
    }
}
