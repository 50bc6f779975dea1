//! One request inside the scheduler: its tokens, and while it runs, its place on the device.

use lazaret_backend::{
    Draw, Input, PAGE_TOKENS, PageId, Role, Sampling, Slot, Span, TokenId, Want,
};

use crate::adjustments::Adjustments;
use crate::pages::PrefixKey;
use crate::{Finish, Request};

/// All that survives pre-emption.
pub(crate) struct Sequence {
    /// The prompt, then the generated tokens that the host has seen.
    tokens: Vec<TokenId>,
    prompt_length: usize,
    final_length: usize,
    end_tokens: Vec<TokenId>,
    sampling: Sampling,
    adjustments: Adjustments,
    keys: Vec<PrefixKey>,
    /// No row at or past this position may run yet.
    pub hold: Option<usize>,
    pub started: bool,
}

impl Sequence {
    pub fn new(request: Request) -> Self {
        Self {
            adjustments: Adjustments::new(&request),
            keys: PrefixKey::chain(&request.cache_salt, &request.prompt),
            prompt_length: request.prompt.len(),
            final_length: request.prompt.len() + request.max_tokens,
            tokens: [request.prompt, request.generated].concat(),
            end_tokens: request.end_tokens,
            sampling: request.sampling,
            hold: None,
            started: false,
        }
    }

    pub fn finish(&self) -> Option<Finish> {
        let last = self.tokens[self.prompt_length..].last();
        if last.is_some_and(|token| self.end_tokens.contains(token)) {
            return Some(Finish::EndToken);
        }
        (self.tokens.len() >= self.final_length).then_some(Finish::Length)
    }

    /// The keys of the pages that may come from the cache. The prompt's last row always runs,
    /// since the first token is drawn from it.
    pub fn reusable_keys(&self) -> &[PrefixKey] {
        let reusable = (self.prompt_length - 1).min(self.hold.unwrap_or(usize::MAX));
        &self.keys[..reusable / PAGE_TOKENS]
    }

    pub fn pages_to_start(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS)
    }
}

/// A sequence with a slot and pages.
pub(crate) struct Running {
    pub sequence: Sequence,
    pub slot: Slot,
    pub pages: Vec<PageId>,
    /// The positions that are in the cache, or will be once the steps in flight have run.
    position: usize,
    /// Tokens that steps in flight are drawing.
    unseen: usize,
    pub spans_in_flight: usize,
    /// Finished or cancelled. It keeps its slot and pages only until no step in flight uses them.
    pub ended: bool,
}

impl Running {
    pub fn new(sequence: Sequence, slot: Slot, pages: Vec<PageId>, position: usize) -> Self {
        Self { sequence, slot, pages, position, unseen: 0, spans_in_flight: 0, ended: false }
    }

    /// How many rows it could run now in this role.
    pub fn rows_ready(&self, role: Role) -> usize {
        let sequence = &self.sequence;
        let length = sequence.tokens.len() + self.unseen;
        // A back end counts the token that it feeds back towards the penalties, but no earlier one.
        let counts_are_stale = self.unseen > 1 && sequence.sampling.has_penalties();
        if self.ended || length >= sequence.final_length || counts_are_stale {
            return 0;
        }
        let end = match role {
            Role::Prompt => sequence.prompt_length,
            Role::Generated if self.position < sequence.prompt_length => 0,
            Role::Generated => length,
        };
        end.min(sequence.hold.unwrap_or(usize::MAX)).saturating_sub(self.position)
    }

    pub fn needs_a_page(&self) -> bool {
        self.position == self.pages.len() * PAGE_TOKENS && self.rows_ready(Role::Generated) > 0
    }

    /// The last token of an answer is never run, so it takes no room.
    pub fn may_grow(&self) -> bool {
        !self.ended && self.sequence.final_length - 1 > self.pages.len() * PAGE_TOKENS
    }

    /// Its next `rows` rows, which are in flight from now on.
    pub fn next_span(&mut self, rows: usize) -> Span {
        let Sequence { tokens, sampling, adjustments, .. } = &self.sequence;
        let (start, end) = (self.position, self.position + rows);
        let input = tokens.get(start..end).map_or(Input::Drawn, |t| Input::Tokens(t.to_vec()));
        let mut want = Want::Nothing;
        if end >= tokens.len() {
            want = Want::Token(Draw {
                sampling: *sampling,
                adjustments: adjustments.to_vec(),
                mask: None,
            });
            self.unseen += 1;
        }
        self.position = end;
        self.spans_in_flight += 1;
        let pages = self.pages[..end.div_ceil(PAGE_TOKENS)].to_vec();
        Span { slot: self.slot, start, input, pages, want }
    }

    /// The pages that a span of its prompt fills.
    pub fn filled_by(&self, span: &Span) -> impl Iterator<Item = (PageId, PrefixKey)> {
        let whole = span.start / PAGE_TOKENS..span.end() / PAGE_TOKENS;
        whole.map(|index| (self.pages[index], self.sequence.keys[index]))
    }

    pub fn accept(&mut self, token: TokenId) {
        self.unseen -= 1;
        self.sequence.tokens.push(token);
        self.sequence.adjustments.count(token);
    }
}
