//! How each family of models marks its calls and its reasoning.
//!
//! The chat template decides, since it has to write earlier turns just as the model wrote them.

pub(crate) const CALL_OPEN: &str = "<tool_call>";
pub(crate) const CALL_CLOSE: &str = "</tool_call>";
const ZYPHRA_OPEN: &str = "<zyphra_tool_call>";
const ZYPHRA_CLOSE: &str = "</zyphra_tool_call>";
pub(crate) const FUNCTION_OPEN: &str = "<function=";
pub(crate) const FUNCTION_CLOSE: &str = "</function>";
pub(crate) const PARAMETER_OPEN: &str = "<parameter=";
pub(crate) const PARAMETER_CLOSE: &str = "</parameter>";
pub(crate) const PYTHON_TAG: &str = "<|python_tag|>";
pub(crate) const MISTRAL_CALLS: &str = "[TOOL_CALLS]";
pub(crate) const MISTRAL_ARGUMENTS: &str = "[ARGS]";
pub(crate) const MISTRAL_ID: &str = "[CALL_ID]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallFormat {
    /// Qwen2.5 and Qwen3: `<tool_call>{"name": "f", "arguments": {}}</tool_call>`.
    Hermes,
    /// Qwen3-Coder: `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`.
    /// ZAYA1 has the same inside `<zyphra_tool_call>`.
    Tags { is_zyphra: bool },
    /// Llama 3: an answer that is just `{"name": "f", "parameters": {}}`.
    Llama,
    /// Mistral until 2025: `[TOOL_CALLS][{"name": "f", "arguments": {}}]`.
    MistralList,
    /// Mistral since: `[TOOL_CALLS]f[ARGS]{}`, in some with `[CALL_ID]id` after the name.
    MistralNamed { has_id: bool },
}

impl CallFormat {
    pub fn of(template: &str) -> Option<Self> {
        let has = |text| template.contains(text);
        Some(match () {
            () if !has("tools") => return None,
            () if has(FUNCTION_OPEN) && has(PARAMETER_OPEN) => {
                Self::Tags { is_zyphra: has(ZYPHRA_OPEN) }
            }
            () if has(CALL_OPEN) && !has("<arg_key>") => Self::Hermes,
            () if has(MISTRAL_ARGUMENTS) => Self::MistralNamed { has_id: has(MISTRAL_ID) },
            () if has(MISTRAL_CALLS) => Self::MistralList,
            () if has("<|start_header_id|>") && has("parameters") => Self::Llama,
            () => return None,
        })
    }

    /// What stands before and after each call, in the formats that have such a pair.
    pub fn wrapper(self) -> &'static [&'static str; 2] {
        match self {
            Self::Tags { is_zyphra: true } => &[ZYPHRA_OPEN, ZYPHRA_CLOSE],
            _ => &[CALL_OPEN, CALL_CLOSE],
        }
    }

    /// What the parser looks for in text that follows a call.
    pub fn after_a_call(self) -> &'static [&'static str] {
        match self {
            Self::Hermes => self.wrapper(),
            Self::Tags { is_zyphra: false } => &[CALL_OPEN, FUNCTION_OPEN, CALL_CLOSE],
            Self::Tags { is_zyphra: true } => &[ZYPHRA_OPEN, FUNCTION_OPEN, ZYPHRA_CLOSE],
            _ => self.openers(),
        }
    }

    /// What begins a call in the midst of text.
    pub fn openers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes => &[CALL_OPEN],
            Self::Tags { is_zyphra: false } => &[CALL_OPEN, FUNCTION_OPEN],
            Self::Tags { is_zyphra: true } => &[ZYPHRA_OPEN, FUNCTION_OPEN],
            Self::Llama => &[PYTHON_TAG],
            Self::MistralList | Self::MistralNamed { .. } => &[MISTRAL_CALLS],
        }
    }

    /// All that the parser must see, even where the tokenizer calls it special.
    pub fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes | Self::Tags { .. } => self.wrapper(),
            Self::Llama => &[PYTHON_TAG],
            Self::MistralList | Self::MistralNamed { .. } => {
                &[MISTRAL_CALLS, MISTRAL_ARGUMENTS, MISTRAL_ID]
            }
        }
    }

    pub fn is_mistral(self) -> bool {
        matches!(self, Self::MistralList | Self::MistralNamed { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThoughtTags {
    pub open: &'static str,
    pub close: &'static str,
}

/// Where a prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thinking {
    Off,
    MayBegin(ThoughtTags),
    Begun(ThoughtTags),
}

impl ThoughtTags {
    pub fn of(template: &str) -> Option<Self> {
        let known = [("<think>", "</think>"), ("[THINK]", "[/THINK]")];
        (known.into_iter().map(|(open, close)| Self { open, close }))
            .find(|tags| template.contains(tags.open) || template.contains(tags.close))
    }

    /// `continued` is the text of the assistant's message, if the answer goes on from one.
    pub fn after(self, prompt: &str, continued: &str) -> Thinking {
        let prompt = prompt.trim_end();
        let is_open = continued.rfind(self.open) > continued.rfind(self.close);
        if is_open || prompt.ends_with(self.open) {
            Thinking::Begun(self)
        } else if prompt.ends_with(self.close) || !continued.trim().is_empty() {
            Thinking::Off
        } else {
            Thinking::MayBegin(self)
        }
    }
}

impl Thinking {
    pub fn tags(self) -> Option<ThoughtTags> {
        match self {
            Self::Off => None,
            Self::MayBegin(tags) | Self::Begun(tags) => Some(tags),
        }
    }
}
