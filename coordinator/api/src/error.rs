//! Why a request was not answered, in terms that any dialect can write.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
    /// The parameter at fault, as the client wrote it: `messages[2].role`.
    pub param: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    /// Well formed, but it asks for something that Lazaret does not do.
    Unsupported,
    ContextExceeded,
    /// It has no key, or one that the server does not know.
    Unauthenticated,
    Forbidden,
    UnknownModel,
    UnknownRoute,
    WrongMethod,
    /// Its body came too slowly.
    TimedOut,
    TooLarge,
    /// It has been shown to make engines fail.
    Poisonous,
    Overloaded,
    Unavailable,
    Internal,
}

impl ErrorKind {
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid | Self::Unsupported | Self::ContextExceeded => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::UnknownModel | Self::UnknownRoute => 404,
            Self::WrongMethod => 405,
            Self::TimedOut => 408,
            Self::TooLarge => 413,
            Self::Poisonous => 422,
            Self::Overloaded => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }

    pub fn retry_after_seconds(self) -> Option<u32> {
        match self {
            Self::Overloaded => Some(1),
            Self::Unavailable => Some(5),
            _ => None,
        }
    }
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), param: None }
    }

    pub fn invalid(param: &str, problem: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, format!("Invalid '{param}': {problem}.")).about(param)
    }

    pub fn unsupported(param: &str, what: impl Display) -> Self {
        let message = format!("Unsupported '{param}': this server does not support {what}.");
        Self::new(ErrorKind::Unsupported, message).about(param)
    }

    pub fn unknown_model(name: &str, served: &[String]) -> Self {
        let served = match served {
            [] => "No model is being served: join a node that has one.".into(),
            _ => format!("The models served are: {}.", served.join(", ")),
        };
        let message = format!("The model {:?} does not exist. {served}", excerpt(name));
        Self::new(ErrorKind::UnknownModel, message).about("model")
    }

    /// The same whether the model is unknown or only not allowed, so that a key learns of no other.
    pub fn model_not_for_key(name: &str, usable: &[String]) -> Self {
        let usable = match usable {
            [] => "None of its models is being served.".into(),
            _ => format!("It may use: {}.", usable.join(", ")),
        };
        let message =
            format!("The model {:?} does not exist for this key. {usable}", excerpt(name));
        Self::new(ErrorKind::UnknownModel, message).about("model")
    }

    /// Agents match on the first words of this message to know when to compact.
    pub(crate) fn context_exceeded(context: u32, tokens: impl Display) -> Self {
        let message = format!(
            "This model's maximum context length is {context} tokens. However, your messages \
             resulted in {tokens} tokens, which leaves no room for an answer. Shorten them."
        );
        Self::new(ErrorKind::ContextExceeded, message).about("messages")
    }

    pub(crate) fn about(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }
}

/// As much of a client's text as an error should quote.
pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(300)]
}
