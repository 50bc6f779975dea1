//! `POST /v1/responses`. Nothing is stored, so a client sends the whole conversation each time.

mod input;
mod reply;
mod tools;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use self::input::{InputItem, read_input};
pub use self::reply::ResponsesReply;
use self::reply::{Echoed, Response};
use self::tools::{Origins, ResponsesTool};
use super::constraints::{WireFormat, choose};
use crate::openapi::Document;
use crate::wire::{SamplingFields, TextOrList, count, read_body, refuse_any, required};
use crate::{ApiError, Conversation, Input, Request, Settings, Tools};

#[derive(Deserialize, JsonSchema)]
struct ResponsesRequest {
    #[schemars(required)]
    model: Option<String>,
    #[schemars(required)]
    input: Option<TextOrList<InputItem>>,
    instructions: Option<String>,
    stream: Option<bool>,
    #[schemars(range(min = 1))]
    max_output_tokens: Option<i64>,
    tools: Option<Vec<ResponsesTool>>,
    /// `auto`, `none`, `required`, a tool, or `allowed_tools`.
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    text: Option<TextOptions>,
    reasoning: Option<ReasoningOptions>,
    metadata: Option<Map<String, Value>>,
    /// Variables for the template, such as `enable_thinking`.
    chat_template_kwargs: Option<Map<String, Value>>,

    #[schemars(skip)]
    previous_response_id: Option<IgnoredAny>,
    #[schemars(skip)]
    conversation: Option<IgnoredAny>,
    #[schemars(skip)]
    prompt: Option<IgnoredAny>,
    #[schemars(skip)]
    background: Option<bool>,
    #[schemars(skip)]
    truncation: Option<String>,
    #[schemars(skip)]
    include: Option<Vec<String>>,
    #[schemars(skip)]
    top_logprobs: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct TextOptions {
    format: Option<WireFormat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct ReasoningOptions {
    effort: Option<String>,
}

/// The tools as the client wrote them, which every response repeats.
#[derive(Deserialize)]
struct Verbatim {
    tools: Option<Vec<Value>>,
}

pub fn read_responses(body: &[u8]) -> Result<(Request, ResponsesReply), ApiError> {
    let wire: ResponsesRequest = read_body(body)?;
    let stored = "stored state: send the whole conversation as 'input'";
    let logprobs = "log-probabilities here: use chat";
    refuse_any(&[
        ("previous_response_id", stored, wire.previous_response_id.is_some()),
        ("conversation", stored, wire.conversation.is_some()),
        ("prompt", stored, wire.prompt.is_some()),
        ("background", "answers in the background", wire.background == Some(true)),
        ("truncation", "cutting the input", wire.truncation.iter().any(|how| how != "disabled")),
        ("include", logprobs, wire.include.iter().flatten().any(|what| what.ends_with("logprobs"))),
        ("top_logprobs", logprobs, wire.top_logprobs > Some(0)),
    ])?;
    let max_tokens = count("max_output_tokens", wire.max_output_tokens, 1)?;
    let settings = Settings { max_tokens, ..SamplingFields::read(body)? };
    let (offered, origins) = Origins::read(wire.tools.unwrap_or_default())?;
    let format = wire.text.and_then(|text| text.format);
    let mut chat = Conversation {
        messages: read_input(wire.instructions.clone(), required("input", wire.input)?)?,
        template_variables: wire.chat_template_kwargs.unwrap_or_default(),
        tools: choose(Tools::new(offered, wire.parallel_tool_calls)?, wire.tool_choice.clone())?,
        format: format.map_or(Ok(None), |format| format.read("text.format"))?,
        reasoning_budget: None,
    };
    chat.set_effort(wire.reasoning.and_then(|reasoning| reasoning.effort));
    let echoed = Echoed {
        instructions: wire.instructions,
        max_output_tokens: max_tokens,
        metadata: wire.metadata.unwrap_or_default(),
        parallel_tool_calls: wire.parallel_tool_calls.unwrap_or(true),
        temperature: settings.temperature,
        top_p: settings.top_p,
        tool_choice: wire.tool_choice.unwrap_or_else(|| json!("auto")),
        tools: read_body::<Verbatim>(body)?.tools.unwrap_or_default(),
    };
    let model = required("model", wire.model)?;
    let request = Request { model, input: Input::Chat(chat), input_param: "input", settings };
    Ok((request, ResponsesReply::new(wire.stream.unwrap_or(false), echoed, origins)))
}

pub(super) fn describe(document: &mut Document) {
    (document.route("post", "/v1/responses", "Answers a conversation, and stores nothing"))
        .takes::<ResponsesRequest>()
        .takes::<SamplingFields>()
        .gives::<Response>()
        .streams();
}
