//! One pass of the model over some rows.

use lazaret_graph::{Graph, Value};
use serde::{Deserialize, Serialize};

use crate::{Draw, Fault, Limits, Mask, Sampled, Stage};

/// The positions in one page of the KV cache.
pub const PAGE_TOKENS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TokenId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PageId(pub u32);

/// Where a back end keeps the token that it last drew for a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(pub u32);

/// Whether a token came with the prompt or was generated. The two take different kernels, so a
/// token keeps its role when it is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Prompt,
    Generated,
}

impl From<Role> for Stage {
    fn from(role: Role) -> Self {
        match role {
            Role::Prompt => Self::Prompt,
            Role::Generated => Self::Generated,
        }
    }
}

/// Rows of one role, from any number of sequences, each sequence in one span.
#[derive(Clone, Debug)]
pub struct Step {
    pub role: Role,
    pub spans: Vec<Span>,
}

/// Consecutive positions of one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    pub slot: Slot,
    /// The position of the first row. The cache holds every earlier one. In a model with a history
    /// it is also a page's first, or the one after the last that was written in its page.
    pub start: usize,
    pub input: Input,
    /// The sequence's pages, from position 0 to at least the span's last row.
    pub pages: Vec<PageId>,
    pub want: Want,
}

#[derive(Clone, Debug)]
pub enum Input {
    Tokens(Vec<TokenId>),
    /// One row: the token last drawn in this slot, which the host may not have seen yet.
    Drawn,
}

#[derive(Clone, Debug)]
pub enum Want {
    Nothing,
    /// A token drawn after the last row. It is also kept in the span's slot.
    Token(Draw),
    /// The logits after every row.
    Logits,
    /// For each of its last rows, the log-probability of the token in `next` that follows it, and
    /// the `top` likeliest. Nothing is drawn.
    Scores {
        next: Vec<TokenId>,
        top: u32,
    },
    /// The last row's state after the final norm, scaled to length 1.
    Embedding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Nothing,
    Token(Sampled),
    /// Row after row, each as long as the vocabulary.
    Logits(Vec<f32>),
    Scores(Vec<Sampled>),
    Embedding(Vec<f32>),
    /// A logit, or a part of an embedding, was NaN or infinite. After a draw, the slot holds token 0.
    NotFinite,
}

impl Output {
    /// What a span that wanted a token has left in its slot.
    pub fn left_in_slot(&self) -> TokenId {
        match self {
            Self::Token(sampled) => sampled.token,
            _ => TokenId(0),
        }
    }
}

impl Span {
    pub fn rows(&self) -> usize {
        match &self.input {
            Input::Tokens(tokens) => tokens.len(),
            Input::Drawn => 1,
        }
    }

    /// The length of the sequence once the span has run.
    pub fn end(&self) -> usize {
        self.start + self.rows()
    }

    /// How many of its last rows go through the head.
    pub fn outputs(&self) -> usize {
        match &self.want {
            Want::Nothing => 0,
            Want::Token(_) | Want::Embedding => 1,
            Want::Scores { next, .. } => next.len(),
            Want::Logits => self.rows(),
        }
    }
}

impl Step {
    pub fn rows(&self) -> usize {
        self.spans.iter().map(Span::rows).sum()
    }

    pub fn outputs(&self) -> usize {
        self.spans.iter().map(Span::outputs).sum()
    }

    /// Refuses `inputs` unless they are this step's rows of `values`.
    pub fn check_inputs(
        &self,
        graph: &Graph,
        values: &[Value],
        inputs: &[&[f32]],
    ) -> Result<(), Fault> {
        let lengths = values.iter().map(|&value| self.rows() * graph.width(value));
        match lengths.eq(inputs.iter().map(|rows| rows.len())) {
            true => Ok(()),
            false => Err(Fault::BadStep("the wrong inputs for these layers".to_owned())),
        }
    }

    /// Refuses a step that would reach outside a back end's buffers.
    pub fn check(&self, limits: &Limits, vocab: usize) -> Result<(), Fault> {
        let require = |holds: bool, what: &str| match holds {
            true => Ok(()),
            false => Err(Fault::BadStep(what.to_owned())),
        };
        require((1..=limits.outputs).contains(&self.spans.len()), "no spans, or too many")?;
        require(self.rows() <= limits.rows(self.role), "too many rows")?;
        require(self.outputs() <= limits.outputs, "too many outputs")?;
        let known = |token: TokenId| (token.0 as usize) < vocab;
        for span in &self.spans {
            require(span.rows() > 0, "an empty span")?;
            require((span.slot.0 as usize) < limits.slots, "a slot out of range")?;
            require(span.end() <= limits.capacity.context, "a position past the context")?;
            require(span.end() <= span.pages.len() * PAGE_TOKENS, "too few pages")?;
            let in_cache = |page: &PageId| (page.0 as usize) < limits.capacity.pages;
            require(span.pages.iter().all(in_cache), "a page out of range")?;
            if let Input::Tokens(tokens) = &span.input {
                require(tokens.iter().copied().all(known), "a token outside the vocabulary")?;
            }
            if let Want::Token(draw) = &span.want {
                let list = &draw.adjustments;
                require(list.is_sorted_by(|a, b| a.token < b.token), "unsorted adjustments")?;
                require(list.iter().all(|a| known(a.token)), "an adjustment for no token")?;
                let fits = |mask: &Mask| mask.words().len() == vocab.div_ceil(32);
                require(draw.mask.as_ref().is_none_or(fits), "a mask for another vocabulary")?;
            }
            if let Want::Scores { next, .. } = &span.want {
                require(next.len() <= span.rows(), "more scores than rows")?;
                require(next.iter().copied().all(known), "a score for no token")?;
            }
        }
        Ok(())
    }
}
