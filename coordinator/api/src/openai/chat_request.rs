//! The body of `POST /v1/chat/completions`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::ChatReply;
use super::chat_reply::ChatCompletion;
use super::constraints::{WireFormat, choose};
use super::messages::{WireMessage, read_messages};
use crate::openapi::Document;
use crate::wire::{
    SamplingFields, TextOrList, count, read_body, read_stop, refuse_any, required,
    unsupported_type, within,
};
use crate::{ApiError, Conversation, Input, Request, Settings, Tool, Tools, limits};

// Every field is an `Option`, so that `null` is the same as leaving it out.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("required" = ["model", "messages"]))]
struct ChatRequest {
    #[schemars(required)]
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[schemars(range(min = 1, max = limits::CHOICES))]
    n: Option<u32>,
    logprobs: Option<bool>,
    #[schemars(range(max = limits::TOP_LOGPROBS))]
    top_logprobs: Option<u32>,
    stop: Option<TextOrList<String>>,
    #[schemars(range(min = 1))]
    max_tokens: Option<i64>,
    #[schemars(range(min = 1))]
    max_completion_tokens: Option<i64>,

    #[schemars(skip)]
    functions: Option<Vec<IgnoredAny>>,
    #[schemars(skip)]
    function_call: Option<Value>,
    #[schemars(skip)]
    modalities: Option<Vec<String>>,
    #[schemars(skip)]
    audio: Option<IgnoredAny>,
    #[schemars(skip)]
    web_search_options: Option<IgnoredAny>,
}

// All that goes into the prompt, which `/tokenize` takes too.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ChatFields {
    messages: Option<Vec<WireMessage>>,
    tools: Option<Vec<WireTool>>,
    /// `auto`, `none`, `required`, a function, or `allowed_tools`.
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<WireFormat>,
    /// Variables for the template, such as `enable_thinking`.
    chat_template_kwargs: Option<Map<String, Value>>,
    reasoning_effort: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool object")]
#[schemars(rename = "ChatTool")]
struct WireTool {
    #[schemars(extend("enum" = ["function"]))]
    r#type: Option<String>,
    /// Has a `name`, and may have a `description`, `parameters` and `strict`.
    function: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
pub(super) struct StreamOptions {
    pub include_usage: Option<bool>,
}

pub fn read_chat(body: &[u8]) -> Result<(Request, ChatReply), ApiError> {
    let wire: ChatRequest = read_body(body)?;
    let older = "the older form of tools: send 'tools' and 'tool_choice'";
    refuse_any(&[
        ("functions", older, wire.functions.iter().any(|list| !list.is_empty())),
        ("function_call", older, wire.function_call.iter().any(|c| c != "none" && c != "auto")),
        ("modalities", "any but text", wire.modalities.iter().flatten().any(|m| m != "text")),
        ("audio", "audio", wire.audio.is_some()),
        ("web_search_options", "web search", wire.web_search_options.is_some()),
    ])?;
    let max_tokens = count("max_tokens", wire.max_tokens, 1)?;
    let settings = Settings {
        choices: within("n", wire.n, 1..=limits::CHOICES)?,
        logprobs: wire.logprobs()?,
        stop: read_stop("stop", wire.stop)?,
        max_tokens: count("max_completion_tokens", wire.max_completion_tokens, 1)?.or(max_tokens),
        ..SamplingFields::read(body)?
    };
    let reply = ChatReply {
        streamed: wire.stream.unwrap_or(false),
        include_usage: wire.stream_options.and_then(|o| o.include_usage).unwrap_or(false),
        logprobs: settings.logprobs.is_some(),
    };
    let model = required("model", wire.model)?;
    let input = Input::Chat(ChatFields::read(body)?);
    Ok((Request { model, input, input_param: "messages", settings }, reply))
}

pub(super) fn describe(document: &mut Document) {
    (document.route("post", "/v1/chat/completions", "Answers a conversation"))
        .takes::<ChatRequest>()
        .takes::<ChatFields>()
        .takes::<SamplingFields>()
        .gives::<ChatCompletion>()
        .streams();
}

impl ChatRequest {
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
}

impl ChatFields {
    pub fn read(body: &[u8]) -> Result<Conversation, ApiError> {
        let wire: Self = read_body(body)?;
        let tools = wire.tools.into_iter().flatten().enumerate().map(|(at, tool)| tool.read(at));
        let tools = Tools::new(tools.collect::<Result<_, _>>()?, wire.parallel_tool_calls)?;
        let mut chat = Conversation {
            messages: read_messages(wire.messages)?,
            template_variables: wire.chat_template_kwargs.unwrap_or_default(),
            tools: choose(tools, wire.tool_choice)?,
            format: wire.response_format.map_or(Ok(None), |wire| wire.read("response_format"))?,
            reasoning_budget: None,
        };
        chat.set_effort(wire.reasoning_effort);
        Ok(chat)
    }
}

impl WireTool {
    fn read(self, index: usize) -> Result<Tool, ApiError> {
        if let Some(other) = self.r#type.filter(|kind| kind != "function") {
            return Err(unsupported_type(&format!("tools[{index}]"), &other, "function"));
        }
        let param = format!("tools[{index}].function");
        let function = Value::from(required(&param, self.function)?);
        let is_strict = function["strict"] == true;
        Tool::new(function, is_strict, &param, "parameters")
    }
}
