//! The bodies of `POST /v1/messages` and `POST /v1/messages/count_tokens`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::reply::AnthropicMessage;
use super::turns::{InputBlock, Turn, read_turns};
use super::{AnthropicError, MessagesReply, TokenCount};
use crate::openapi::Document;
use crate::tools::check_schema;
use crate::wire::{
    SamplingFields, TextOrList, count, not_one_of, read_body, read_stop, refuse_any, required,
    unsupported_type,
};
use crate::{ApiError, Conversation, Format, Input, Request, Settings, Tool, ToolChoice, Tools};

#[derive(Deserialize, JsonSchema)]
struct MessagesRequest {
    #[schemars(range(min = 1))]
    max_tokens: Option<i64>,
    stop_sequences: Option<TextOrList<String>>,
    stream: Option<bool>,
    thinking: Option<ThinkingOptions>,
}

// All that goes into the prompt.
#[derive(Deserialize, JsonSchema)]
struct MessagesFields {
    #[schemars(required)]
    model: Option<String>,
    #[schemars(required)]
    messages: Option<Vec<Turn>>,
    system: Option<TextOrList<InputBlock>>,
    tools: Option<Vec<AnthropicTool>>,
    tool_choice: Option<AnthropicToolChoice>,
    thinking: Option<ThinkingOptions>,
    output_config: Option<OutputConfig>,
    /// The older place of `output_config.format`.
    output_format: Option<OutputFormat>,
    /// Variables for the template.
    chat_template_kwargs: Option<Map<String, Value>>,

    #[schemars(skip)]
    mcp_servers: Option<Vec<IgnoredAny>>,
    #[schemars(skip)]
    container: Option<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool object")]
struct AnthropicTool {
    #[schemars(extend("enum" = ["custom"]))]
    r#type: Option<String>,
    #[schemars(required)]
    name: Option<String>,
    description: Option<String>,
    input_schema: Option<Value>,
    input_examples: Option<Vec<Value>>,
    strict: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct AnthropicToolChoice {
    #[schemars(extend("enum" = ["auto", "any", "tool", "none"]))]
    r#type: String,
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct ThinkingOptions {
    /// Any but `disabled` lets the model think.
    r#type: String,
    /// The most tokens of reasoning.
    #[schemars(range(min = 0))]
    budget_tokens: Option<i64>,
    /// With `omitted`, thinking blocks come with no text.
    display: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct OutputConfig {
    effort: Option<String>,
    format: Option<OutputFormat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a schema")]
struct OutputFormat {
    schema: Value,
}

pub fn read_messages(body: &[u8]) -> Result<(Request, MessagesReply), ApiError> {
    let wire: MessagesRequest = read_body(body)?;
    let settings = Settings {
        max_tokens: count("max_tokens", wire.max_tokens, 1)?,
        stop: read_stop("stop_sequences", wire.stop_sequences)?,
        ..SamplingFields::read(body)?
    };
    let (model, chat) = read_count(body)?;
    let request = Request { model, input: Input::Chat(chat), input_param: "messages", settings };
    let display = wire.thinking.and_then(|thinking| thinking.display);
    let omits_thinking = display.is_some_and(|display| display == "omitted");
    Ok((request, MessagesReply::new(wire.stream.unwrap_or(false), omits_thinking)))
}

/// The model's name, and the conversation whose tokens are to be counted.
pub fn read_count(body: &[u8]) -> Result<(String, Conversation), ApiError> {
    let wire: MessagesFields = read_body(body)?;
    refuse_any(&[
        ("mcp_servers", "calling MCP servers", wire.mcp_servers.iter().any(|l| !l.is_empty())),
        ("container", "running code", wire.container.is_some()),
    ])?;
    let config = wire.output_config.unwrap_or_default();
    let formats = [(config.format, "output_config.format"), (wire.output_format, "output_format")];
    let format = (formats.into_iter())
        .find_map(|(format, param)| Some(Format { schema: format?.schema, param }));
    format.iter().try_for_each(|format| check_schema(&format.schema, format.param))?;
    // Here a model thinks only when asked to.
    let thinking = wire.thinking.filter(|thinking| thinking.r#type != "disabled");
    let budget = thinking.as_ref().and_then(|thinking| thinking.budget_tokens);
    let mut chat = Conversation {
        messages: read_turns(wire.system, wire.messages)?,
        template_variables: wire.chat_template_kwargs.unwrap_or_default(),
        tools: read_tools(wire.tools.unwrap_or_default(), wire.tool_choice)?,
        format,
        reasoning_budget: count("thinking.budget_tokens", budget, 0)?,
    };
    chat.template_variables.entry("enable_thinking").or_insert(thinking.is_some().into());
    chat.set_effort(config.effort);
    Ok((required("model", wire.model)?, chat))
}

pub(crate) fn describe(document: &mut Document) {
    (document.route("post", "/v1/messages", "Answers a conversation, in Anthropic's format"))
        .takes::<MessagesRequest>()
        .takes::<MessagesFields>()
        .takes::<SamplingFields>()
        .gives::<AnthropicMessage>()
        .fails_with::<AnthropicError>()
        .streams();
    (document.route("post", "/v1/messages/count_tokens", "Counts a conversation's tokens"))
        .takes::<MessagesFields>()
        .gives::<TokenCount>()
        .fails_with::<AnthropicError>();
}

fn read_tools(
    wire: Vec<AnthropicTool>,
    choice: Option<AnthropicToolChoice>,
) -> Result<Tools, ApiError> {
    let offered = wire.into_iter().enumerate().map(|(index, tool)| {
        let param = format!("tools[{index}]");
        if let Some(other) = tool.r#type.filter(|kind| kind != "custom") {
            return Err(unsupported_type(&param, &other, "tools that the client runs"));
        }
        let mut function =
            Tool::function(&tool.name.unwrap_or_default(), tool.description, tool.input_schema);
        function["input_examples"] = tool.input_examples.into();
        Tool::new(function, tool.strict == Some(true), &param, "input_schema")
    });
    let parallel =
        choice.as_ref().and_then(|choice| choice.disable_parallel_tool_use).map(|off| !off);
    let tools = Tools::new(offered.collect::<Result<_, _>>()?, parallel)?;
    let Some(choice) = choice else { return Ok(tools) };
    match choice.r#type.as_str() {
        "auto" => Ok(tools),
        "any" => tools.choose(ToolChoice::Required, None),
        "none" => tools.choose(ToolChoice::None, None),
        "tool" => tools.force(required("tool_choice.name", choice.name)?),
        other => Err(not_one_of("tool_choice.type", other, "auto, any, tool or none")),
    }
}
