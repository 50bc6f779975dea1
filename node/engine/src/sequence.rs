//! One request inside the scheduler: its tokens, and while it runs, its place on the device.

use lazaret_backend::{
    Draw, Input, Mask, Output, PAGE_TOKENS, PageId, Role, Sampling, Slot, Span, TokenId, Want,
};

use crate::adjustments::Adjustments;
use crate::pages::PrefixKey;
use crate::{Event, Finish, Request};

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
    /// The first of the prompt's tokens whose score no step has been asked for, or its length.
    next_score: usize,
    top_scores: u32,
    embeds: bool,
    /// The scores, or the embedding, that have yet to be reported.
    owed: usize,
    pub has_grammar: bool,
    /// What the grammar allows after `tokens`, once that is known.
    pub mask: Option<Mask>,
    /// No row at or past this position may run yet.
    pub hold: Option<usize>,
    pub started: bool,
}

impl Sequence {
    pub fn new(request: Request) -> Self {
        let prompt_length = request.prompt.len();
        let next_score = request.scoring.map_or(prompt_length, |s| s.start.clamp(1, prompt_length));
        let has_ended = request.generated.last().is_some_and(|t| request.end_tokens.contains(t));
        let max_tokens = if has_ended { request.generated.len() } else { request.max_tokens };
        Self {
            next_score,
            top_scores: request.scoring.map_or(0, |scoring| scoring.top),
            embeds: request.embed,
            owed: prompt_length - next_score + usize::from(request.embed),
            has_grammar: request.grammar.is_some(),
            mask: None,
            adjustments: Adjustments::new(&request),
            keys: PrefixKey::chain(&request.cache_salt, &request.prompt),
            prompt_length,
            final_length: prompt_length + max_tokens,
            tokens: [request.prompt, request.generated].concat(),
            end_tokens: request.end_tokens,
            sampling: request.sampling,
            hold: None,
            started: false,
        }
    }

    pub fn finish(&self) -> Option<Finish> {
        if self.owed > 0 {
            return None;
        }
        let last = self.tokens[self.prompt_length..].last();
        if last.is_some_and(|token| self.end_tokens.contains(token)) {
            return Some(Finish::EndToken);
        }
        (self.tokens.len() >= self.final_length).then_some(Finish::Length)
    }

    /// The keys of the pages that may come from the cache. The prompt's last row always runs,
    /// since the first token is drawn from it, and so does any row that gives a score.
    pub fn reusable_keys(&self) -> &[PrefixKey] {
        let reusable = (self.next_score - 1).min(self.hold.unwrap_or(usize::MAX));
        &self.keys[..reusable / PAGE_TOKENS]
    }

    fn is_scoring(&self) -> bool {
        self.next_score < self.prompt_length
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
        let lacks_mask = sequence.has_grammar && (self.unseen > 0 || sequence.mask.is_none());
        let end = match role {
            _ if self.ended => 0,
            // A span wants one kind of output, so the last row is left for the next.
            Role::Prompt if sequence.is_scoring() => sequence.prompt_length - 1,
            Role::Prompt if sequence.embeds => sequence.prompt_length,
            _ if length >= sequence.final_length || counts_are_stale || lacks_mask => 0,
            Role::Prompt => sequence.prompt_length,
            Role::Generated if self.position < sequence.prompt_length => 0,
            Role::Generated => length,
        };
        end.min(sequence.hold.unwrap_or(usize::MAX)).saturating_sub(self.position)
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// The most rows of its prompt that give no more than `outputs`, which is not zero.
    pub fn rows_within(&self, outputs: usize) -> usize {
        match self.sequence.is_scoring() {
            true => self.sequence.next_score - 1 - self.position + outputs,
            false => usize::MAX,
        }
    }

    /// Whether someone is watching its tokens arrive, and would notice a pause.
    pub fn is_streaming(&self) -> bool {
        let Sequence { tokens, prompt_length, final_length, hold, .. } = &self.sequence;
        let has_begun = self.position >= *prompt_length && !self.will_replay();
        let has_more = tokens.len() + self.unseen < *final_length;
        has_begun && has_more && !self.ended && hold.is_none_or(|hold| hold > self.position)
    }

    /// Whether tokens that it generated earlier have yet to be run again.
    pub fn will_replay(&self) -> bool {
        self.position.max(self.sequence.prompt_length) + 1 < self.sequence.tokens.len()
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
        let tokens = &self.sequence.tokens;
        let (start, end) = (self.position, self.position + rows);
        let input = tokens.get(start..end).map_or(Input::Drawn, |t| Input::Tokens(t.to_vec()));
        let want = self.want(end);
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

    /// Takes what one of its spans gave, and says what is to be reported.
    pub fn accept(&mut self, output: Output) -> Option<Event> {
        let sequence = &mut self.sequence;
        match output {
            Output::Token(sampled) => {
                self.unseen -= 1;
                sequence.tokens.push(sampled.token);
                sequence.adjustments.count(sampled.token);
                sequence.mask = None;
                Some(Event::Token(sampled))
            }
            Output::Scores(scores) => {
                sequence.owed -= scores.len();
                Some(Event::Scores(scores))
            }
            Output::Embedding(embedding) => {
                sequence.owed -= 1;
                Some(Event::Embedding(embedding))
            }
            Output::Nothing | Output::Logits(_) | Output::NotFinite => None,
        }
    }

    /// What to ask of a span that ends at `end`.
    fn want(&mut self, end: usize) -> Want {
        let sequence = &mut self.sequence;
        if sequence.is_scoring() && end >= sequence.next_score {
            let next = sequence.tokens[sequence.next_score..=end].to_vec();
            sequence.next_score = end + 1;
            Want::Scores { next, top: sequence.top_scores }
        } else if end < sequence.tokens.len() {
            Want::Nothing
        } else if sequence.embeds {
            Want::Embedding
        } else {
            self.unseen += 1;
            let (adjustments, mask) = (sequence.adjustments.to_vec(), sequence.mask.clone());
            Want::Token(Draw { sampling: sequence.sampling, adjustments, mask })
        }
    }
}
