//! The body of `POST /v1/chat/completions`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Number, Value};

use super::ChatReply;
use super::fields::{TextOrList, at_most, read_body, required, within};
use super::messages::{WireMessage, read_messages};
use crate::error::excerpt;
use crate::{ApiError, Conversation, Request, Settings, limits};

/// Every field is an `Option`, so that `null` is the same as leaving it out.
#[derive(Deserialize)]
struct ChatRequest {
    model: Option<String>,
    messages: Option<Vec<WireMessage>>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,

    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    logit_bias: Option<BTreeMap<String, f32>>,
    seed: Option<Number>,
    n: Option<u32>,
    logprobs: Option<bool>,
    top_logprobs: Option<u32>,
    stop: Option<TextOrList<String>>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    ignore_eos: Option<bool>,
    cache_salt: Option<String>,
    chat_template_kwargs: Option<Map<String, Value>>,
    reasoning_effort: Option<String>,

    tools: Option<Vec<IgnoredAny>>,
    functions: Option<Vec<IgnoredAny>>,
    tool_choice: Option<Value>,
    function_call: Option<Value>,
    response_format: Option<ResponseFormat>,
    modalities: Option<Vec<String>>,
    audio: Option<IgnoredAny>,
    web_search_options: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct ResponseFormat {
    r#type: String,
}

pub fn read_chat(body: &[u8]) -> Result<(Request, ChatReply), ApiError> {
    let wire: ChatRequest = read_body(body)?;
    wire.refuse_unsupported()?;
    let settings = wire.settings()?;
    let reply = ChatReply {
        streamed: wire.stream.unwrap_or(false),
        include_usage: wire.stream_options.and_then(|o| o.include_usage).unwrap_or(false),
        logprobs: settings.logprobs.is_some(),
    };
    let mut template_variables = wire.chat_template_kwargs.unwrap_or_default();
    if let Some(effort) = wire.reasoning_effort {
        template_variables.entry("reasoning_effort").or_insert(effort.into());
    }
    let model = required("model", wire.model)?;
    let conversation = Conversation { messages: read_messages(wire.messages)?, template_variables };
    Ok((Request { model, conversation, settings }, reply))
}

impl ChatRequest {
    fn refuse_unsupported(&self) -> Result<(), ApiError> {
        let has_any = |list: &Option<Vec<IgnoredAny>>| list.as_ref().is_some_and(|l| !l.is_empty());
        let forces = |choice: &Option<Value>| choice.iter().any(|c| c != "none" && c != "auto");
        let is_structured = self.response_format.iter().any(|format| format.r#type != "text");
        let asks = [
            ("tools", "tool calling", has_any(&self.tools)),
            ("functions", "tool calling", has_any(&self.functions)),
            ("tool_choice", "tool calling", forces(&self.tool_choice)),
            ("function_call", "tool calling", forces(&self.function_call)),
            ("response_format", "structured output", is_structured),
            ("modalities", "any but text", self.modalities.iter().flatten().any(|m| m != "text")),
            ("audio", "audio", self.audio.is_some()),
            ("web_search_options", "web search", self.web_search_options.is_some()),
        ];
        match asks.into_iter().find(|&(_, _, asked)| asked) {
            Some((param, what, _)) => Err(ApiError::unsupported(param, what)),
            None => Ok(()),
        }
    }

    fn settings(&self) -> Result<Settings, ApiError> {
        let cache_salt = self.cache_salt.clone().unwrap_or_default().into_bytes();
        at_most("cache_salt", cache_salt.len(), limits::CACHE_SALT_BYTES, "bytes")?;
        Ok(Settings {
            temperature: within("temperature", self.temperature, 0.0..=2.0)?,
            // vLLM's clients send -1 for no limit.
            top_k: count("top_k", self.top_k, -1)?,
            top_p: within("top_p", self.top_p, 0.0..=1.0)?,
            min_p: within("min_p", self.min_p, 0.0..=1.0)?,
            repetition_penalty: within("repetition_penalty", self.repetition_penalty, 0.01..=10.0)?,
            frequency_penalty: within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?,
            presence_penalty: within("presence_penalty", self.presence_penalty, -2.0..=2.0)?,
            logit_bias: self.logit_bias()?,
            seed: self.seed.as_ref().map(seed).transpose()?,
            choices: within("n", self.n, 1..=limits::CHOICES)?,
            logprobs: self.logprobs()?,
            stop: self.stop()?,
            max_tokens: count("max_completion_tokens", self.max_completion_tokens, 1)?.or(count(
                "max_tokens",
                self.max_tokens,
                1,
            )?),
            ignore_eos: self.ignore_eos.unwrap_or(false),
            cache_salt,
        })
    }

    fn logit_bias(&self) -> Result<BTreeMap<u32, f32>, ApiError> {
        let Some(biases) = &self.logit_bias else { return Ok(BTreeMap::new()) };
        at_most("logit_bias", biases.len(), limits::BIASED_TOKENS, "tokens")?;
        let read = |(key, &bias): (&String, &f32)| {
            let not_an_id = format!("{:?} is not a token id", excerpt(key));
            let token = key.parse().map_err(|_| ApiError::invalid("logit_bias", not_an_id))?;
            within("logit_bias", Some(bias), -100.0..=100.0)?;
            Ok((token, bias))
        };
        biases.iter().map(read).collect()
    }

    fn logprobs(&self) -> Result<Option<u32>, ApiError> {
        let top = within("top_logprobs", self.top_logprobs, 0..=limits::TOP_LOGPROBS)?.unwrap_or(0);
        match self.logprobs {
            Some(true) => Ok(Some(top)),
            _ if top > 0 => {
                Err(ApiError::invalid("top_logprobs", "it needs 'logprobs' to be true"))
            }
            _ => Ok(None),
        }
    }

    fn stop(&self) -> Result<Vec<String>, ApiError> {
        let given = match &self.stop {
            None => &[],
            Some(TextOrList::Text(one)) => std::slice::from_ref(one),
            Some(TextOrList::List(many)) => many.as_slice(),
        };
        at_most("stop", given.len(), limits::STOP_STRINGS, "strings")?;
        let longest = given.iter().map(String::len).max().unwrap_or(0);
        at_most("stop", longest, limits::STOP_STRING_BYTES, "bytes in one string")?;
        // Forms send an empty one for a box left blank.
        Ok(given.iter().filter(|stop| !stop.is_empty()).cloned().collect())
    }
}

/// A count with no upper limit: one too large to matter is as good as the largest.
fn count(param: &str, value: Option<i64>, least: i64) -> Result<Option<u32>, ApiError> {
    match value {
        Some(low) if low < least => {
            Err(ApiError::invalid(param, format!("{low} is below {least}")))
        }
        _ => Ok(value.map(|count| count.clamp(0, u32::MAX.into()) as u32)),
    }
}

fn seed(number: &Number) -> Result<u64, ApiError> {
    (number.as_u64().or(number.as_i64().map(i64::cast_unsigned)))
        .ok_or_else(|| ApiError::invalid("seed", format!("{number} is not a 64-bit integer")))
}
