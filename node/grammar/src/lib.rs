//! Grammars: which tokens may come next in an answer that must match one.
//!
//! A [`Guide`] follows one answer, through llguidance. [`Guides`] keeps that work on threads of its
//! own, away from the engine's, and [`Trials`] bound what compiling may cost. Depends on the
//! back ends' contract alone, for tokens and masks.

mod compiler;
mod guide;
mod guides;
mod trial;
mod vocabulary;

pub use compiler::Compiler;
pub use guide::Guide;
pub use guides::{Guides, Task};
use serde::{Deserialize, Serialize};
pub use trial::{TRIAL_COMMAND, Trials, run_trial};
pub use vocabulary::{Tokenizer, Vocabulary};

/// llguidance may quote a whole grammar in an error.
const LONGEST_ERROR: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grammar {
    JsonSchema(String),
    /// In llguidance's dialect.
    Lark(String),
}

/// Why a grammar cannot be compiled, or cannot be followed any further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("the grammar cannot be enforced: {0}")]
pub struct GrammarError(String);

impl From<anyhow::Error> for GrammarError {
    fn from(error: anyhow::Error) -> Self {
        let text = format!("{error:#}");
        // What follows is the parser's state, or a backtrace.
        let cause = text.split("\n<").next().unwrap_or_default();
        Self(cause.trim().chars().take(LONGEST_ERROR).collect())
    }
}

/// llguidance asserts in places where a schema or a tokenizer can make it fail.
fn contained<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Result<T, GrammarError> {
    Ok(llguidance::panic_utils::catch_unwind(std::panic::AssertUnwindSafe(work))?)
}
