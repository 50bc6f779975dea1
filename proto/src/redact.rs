//! `Debug` for the messages that hold users' tokens: it shows how many, never which.

use std::fmt;

use crate::{GenerateReply, GenerateRequest};

impl fmt::Debug for GenerateRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GenerateRequest")
            .field("request_id", &self.request_id)
            .field("prompt_tokens", &self.prompt.len())
            .field("generated_tokens", &self.generated.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for GenerateReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GenerateReply")
            .field("tokens", &self.tokens.len())
            .field("last", &self.end.is_some())
            .finish_non_exhaustive()
    }
}
