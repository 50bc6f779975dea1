//! Chat templates, in the Jinja environment that transformers gives them.

use std::borrow::Cow;

use jiff::Timestamp;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use serde_json::{Map, Value as Json, json};

use super::concatenation::with_python_concatenation;
use super::python_json::tojson;
use super::shield::{Author, Shield, restore};
use super::{python_text, tool_notes};
use crate::error::excerpt;
use crate::family::{CallFormat, ThoughtTags};
use crate::{ApiError, Conversation, Message, Role, limits};

const NAME: &str = "chat template";

/// Put after a message that is to be continued, to find where it ends. If the template trims the
/// space from this, it would have trimmed the message too.
const OPEN_END: &str = "\u{fdd2} ";

pub(crate) struct Template {
    environment: Environment<'static>,
    special_tokens: Vec<(&'static str, String)>,
    /// `None` if it knows nothing of tools, or has a form of call that cannot be parsed.
    own_calls: Option<CallFormat>,
    pub thought_tags: Option<ThoughtTags>,
}

impl Template {
    pub fn new(source: &str, bos: Option<&str>, eos: Option<&str>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        let rewritten = with_python_concatenation(&without_generation_tags(source), &syntax)?;
        environment.set_syntax(syntax);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        python_text::install(&mut environment);
        environment.set_fuel(Some(limits::TEMPLATE_FUEL));
        environment.add_filter("tojson", tojson);
        // Templates ask this of `tools`, and Python cannot iterate over `None`.
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |message: String| {
            Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_template_owned(NAME, rewritten)?;
        let special_tokens = [("bos_token", bos), ("eos_token", eos)]
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?.to_owned())))
            .collect();
        let (own_calls, thought_tags) = (CallFormat::of(source), ThoughtTags::of(source));
        Ok(Self { environment, special_tokens, own_calls, thought_tags })
    }

    pub fn call_format(&self) -> CallFormat {
        self.own_calls.unwrap_or(CallFormat::Hermes)
    }

    /// The prompt's text, with all that the client wrote still shielded.
    pub fn render(
        &self,
        chat: &Conversation,
        shield: &Shield,
        now: u64,
    ) -> Result<String, ApiError> {
        // Agents put system messages between turns, and some templates allow one only at the start.
        self.render_as_given(chat, shield, now).or_else(|error| {
            match chat.with_one_system_message() {
                Some(folded) => self.render_as_given(&folded, shield, now),
                None => Err(error),
            }
        })
    }

    fn render_as_given(
        &self,
        chat: &Conversation,
        shield: &Shield,
        now: u64,
    ) -> Result<String, ApiError> {
        let variables = Value::from_pairs(self.variables(chat, shield, now)?);
        let rendered = self.environment.get_template(NAME).and_then(|t| t.render(variables));
        let mut text = rendered.map_err(|error| {
            let why =
                error.detail().map_or_else(|| error.kind().to_string(), |why| restore(why).into());
            let problem =
                format!("the model's chat template cannot render them: {}", excerpt(&why));
            ApiError::invalid("messages", problem.trim_end_matches('.'))
        })?;
        if chat.is_continued() {
            let end = text.rfind(OPEN_END.trim_end()).ok_or_else(|| {
                let problem = "the model's chat template leaves out the message to be continued";
                ApiError::invalid("messages", problem)
            })?;
            let trims = !text[end..].starts_with(OPEN_END);
            text.truncate(if trims { text[..end].trim_end().len() } else { end });
        }
        Ok(text)
    }

    fn variables<'a>(
        &self,
        chat: &'a Conversation,
        shield: &Shield,
        now: u64,
    ) -> Result<Vec<(&'a str, Value)>, ApiError> {
        let offered = &chat.tools.offered;
        let (messages, tools) = match self.own_calls {
            _ if offered.is_empty() => (Cow::from(&chat.messages), Json::Null),
            Some(_) => {
                let tools = offered.iter().map(|tool| protect_json(&tool.definition(), shield));
                (Cow::from(&chat.messages), tools.collect())
            }
            None => (tool_notes::written_into(&chat.messages, offered).into(), Json::Null),
        };
        let open = chat.is_continued().then(|| messages.len() - 1);
        let messages: Vec<Json> = (messages.iter().enumerate())
            .map(|(index, each)| message(each, shield, self.call_format(), open == Some(index)))
            .collect();
        let mut variables = vec![
            ("messages", Value::from(Serde(messages))),
            ("add_generation_prompt", Value::from(open.is_none())),
            ("tools", Value::from(Serde(tools))),
            ("documents", Value::from(())),
            ("strftime_now", Value::from_function(move |format: &str| strftime(format, now))),
        ];
        variables.extend(self.special_tokens.iter().map(|(name, text)| (*name, Value::from(text))));
        let own = variables.len();
        for (name, value) in &chat.template_variables {
            if variables[..own].iter().any(|(taken, _)| taken == name) {
                let problem = format!("{name:?} is set by the server");
                return Err(ApiError::invalid("chat_template_kwargs", problem));
            }
            variables.push((name, Value::from(Serde(protect_json(value, shield)))));
        }
        Ok(variables)
    }
}

fn message(message: &Message, shield: &Shield, format: CallFormat, is_open: bool) -> Json {
    let author = if message.role == Role::Assistant { Author::Model } else { Author::Client };
    let protect = |text: &str| shield.protect(text, Author::Client);
    let content = shield.protect(&message.content, author) + if is_open { OPEN_END } else { "" };
    let mut fields = json!({ "role": message.role.name(), "content": content });
    let id = |id: &Option<String>| match format.is_mistral() {
        true => Some(nine_characters(id.as_deref().unwrap_or_default())),
        false => id.clone(),
    };
    let answers = id(&message.tool_call_id).filter(|_| message.role == Role::Tool);
    let optional = [
        ("name", &message.name),
        ("reasoning_content", &message.reasoning),
        ("tool_call_id", &answers),
    ];
    for (key, text) in optional {
        if let Some(text) = text {
            fields[key] = protect(text).into();
        }
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| {
            let arguments = protect_json(&call.arguments, shield);
            let function = json!({ "name": protect(&call.name), "arguments": arguments });
            json!({ "id": id(&call.id).as_deref().map(protect), "type": "function", "function": function })
        });
        fields["tool_calls"] = calls.collect();
    }
    fields
}

/// Mistral's templates refuse any other kind of id. FNV-1a is the same on every coordinator.
fn nine_characters(id: &str) -> String {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.into();
    }
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:09x}", id.bytes().fold(0xcbf2_9ce4_8422_2325, step) % (1 << 36))
}

fn protect_json(value: &Json, shield: &Shield) -> Json {
    let protect = |text: &str| shield.protect(text, Author::Client);
    match value {
        Json::String(text) => protect(text).into(),
        Json::Array(items) => items.iter().map(|item| protect_json(item, shield)).collect(),
        Json::Object(fields) => (fields.iter())
            .map(|(key, item)| (protect(key), protect_json(item, shield)))
            .collect::<Map<_, _>>()
            .into(),
        Json::Null | Json::Bool(_) | Json::Number(_) => value.clone(),
    }
}

/// In UTC, so that every coordinator renders the same prompt.
fn strftime(format: &str, unix_seconds: u64) -> Result<String, Error> {
    Timestamp::from_second(unix_seconds.cast_signed())
        .and_then(|now| jiff::fmt::strtime::format(format, now))
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

/// `{% generation %}` marks text for training. Another block keeps its effect on white space.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").map(|rest| {
        let tag = rest.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+', ' ']));
        match tag {
            Some("generation") => rest.replacen("generation", "if true", 1),
            Some("endgeneration") => rest.replacen("endgeneration", "endif", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}
