//! A thinking block that comes with no text carries it in its signature. The client sends that
//! back, so a model still has its reasoning between one tool call and the next.

use base64::prelude::{BASE64_STANDARD, Engine};

const MARK: &str = "lazaret:";

pub(super) fn holding(reasoning: &str) -> String {
    BASE64_STANDARD.encode(format!("{MARK}{reasoning}"))
}

/// `None` for any other signature.
pub(super) fn reasoning_in(signature: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(signature).ok()?).ok()?;
    text.strip_prefix(MARK).map(Into::into)
}
