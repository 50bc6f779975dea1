//! A step as the shaders read it, and their results as the engine wants them.
//!
//! All that changes from one step to the next is in this description, so that a recording can be
//! submitted again. Its sections are `Row`s, `Draw`s (see `prelude.glsl` and `draw.glsl`), tiles of
//! rows for attention, and the tables: each sequence's pages, adjustments and mask.

use lazaret_backend::{
    Draw, Embedder, Input, MAX_TOP_LOGPROBS, Output, PAGE_TOKENS, Sampled, Sampling, Span, Step,
    TokenId, Want,
};

use crate::dispatch::{Counts, Section};

const DRAWN: u32 = 1 << 31;
const IN_PROMPT: u32 = 1 << 31;
const WANTS_TOKEN: u32 = 1;
const COUNTS_DRAWN: u32 = 2;
const MASKED: u32 = 4;
const SCORES: u32 = 8;
const NO_TOKEN: u32 = u32::MAX;
const ROW_WORDS: usize = 4;
const DRAW_WORDS: usize = 16;

/// One workgroup of `stage.comp` copies this much.
pub(crate) const STAGE_BYTES: usize = 1024;
/// A result is pairs of a token and its log-probability: the one drawn, then the likeliest.
pub(crate) const RESULT_PAIRS: usize = 1 + MAX_TOP_LOGPROBS;

/// Colder than this, only the best token could be drawn, and `1 / temperature` nears overflow.
const COLDEST: f32 = 1e-6;
/// The depth past which the sampler gives a token no share.
const DEEPEST: f32 = 23.0;

/// Which of the sampler's passes some row needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Passes {
    pub random: bool,
    pub top_k: bool,
    pub top_p: bool,
}

#[derive(Default)]
pub(crate) struct Description {
    rows: Vec<u32>,
    draws: Vec<u32>,
    tiles: Vec<u32>,
    tables: Vec<u32>,
    /// `None` when no row wants a token.
    pub passes: Option<Passes>,
}

impl Description {
    /// Attention takes `tile_rows` rows of a span at a time.
    pub(crate) fn new(step: &Step, vocab: usize, tile_rows: usize) -> Self {
        let mut this = Self::default();
        for span in &step.spans {
            let (first_row, table) = (this.rows.len() / ROW_WORDS, this.tables.len() as u32);
            let pages = &span.pages[..span.end().div_ceil(PAGE_TOKENS)];
            this.tables.extend(pages.iter().map(|page| page.0));
            for (index, position) in (span.start..span.end()).enumerate() {
                let token = match &span.input {
                    Input::Tokens(tokens) => tokens[index].0,
                    Input::Drawn => DRAWN | span.slot.0,
                };
                this.rows.extend([token, position as u32, table, pages[position / PAGE_TOKENS].0]);
            }
            for start in (0..span.rows()).step_by(tile_rows) {
                this.tiles.extend(
                    [first_row + start, tile_rows.min(span.rows() - start)].map(|n| n as u32),
                );
            }
            let end_row = first_row + span.rows();
            for (index, row) in (end_row - span.outputs()..end_row).enumerate() {
                let start = this.draws.len();
                this.draws.push(row as u32);
                match &span.want {
                    Want::Token(draw) => this.describe_draw(span, draw, None, vocab),
                    Want::Scores { next, top } => {
                        let draw = Sampling { top_logprobs: *top, ..Sampling::GREEDY }.into();
                        this.describe_draw(span, &draw, Some(next[index]), vocab);
                    }
                    Want::Nothing | Want::Logits | Want::Embedding => {}
                }
                this.draws.resize(start + DRAW_WORDS, 0);
            }
        }
        this
    }

    fn describe_draw(&mut self, span: &Span, draw: &Draw, given: Option<TokenId>, vocab: usize) {
        let sampling = &draw.sampling;
        let random = sampling.temperature >= COLDEST;
        let top_k = random && (1..vocab).contains(&(sampling.top_k as usize));
        let top_p = random && sampling.top_p < 1.0;
        let passes = self.passes.get_or_insert_default();
        passes.random |= random;
        passes.top_k |= top_k;
        passes.top_p |= top_p;

        let counts_drawn = matches!(span.input, Input::Drawn) && sampling.has_penalties();
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        self.draws.extend([
            span.slot.0,
            WANTS_TOKEN
                | flag(counts_drawn, COUNTS_DRAWN)
                | flag(draw.mask.is_some(), MASKED)
                | flag(given.is_some(), SCORES),
            (sampling.random_bits(span.end()) >> 32) as u32,
            if random { sampling.temperature.recip().max(f32::MIN_POSITIVE).to_bits() } else { 0 },
            if top_k { sampling.top_k } else { 0 },
            if top_p { sampling.top_p.max(0.0) } else { 1.0 }.to_bits(),
            (-sampling.min_p.max(0.0).ln()).clamp(0.0, DEEPEST).to_bits(),
            sampling.repetition_penalty.to_bits(),
            sampling.frequency_penalty.to_bits(),
            sampling.presence_penalty.to_bits(),
            top_count(sampling.top_logprobs, vocab) as u32,
            self.tables.len() as u32,
            draw.adjustments.len() as u32,
        ]);
        self.tables.extend(draw.adjustments.iter().flat_map(|adjustment| {
            let seen =
                adjustment.times_generated | if adjustment.in_prompt { IN_PROMPT } else { 0 };
            [adjustment.token.0, seen, adjustment.bias.to_bits()]
        }));
        self.draws.extend([self.tables.len() as u32, given.map_or(NO_TOKEN, |token| token.0)]);
        if let Some(mask) = &draw.mask {
            self.tables.extend_from_slice(mask.words());
        }
    }

    /// The sizes that a recording depends on. Those that creep are rounded up, to share recordings.
    pub(crate) fn counts(&self, splits: usize) -> Counts {
        let mut counts = Counts {
            rows: self.rows.len() / ROW_WORDS,
            outputs: self.draws.len() / DRAW_WORDS,
            tiles: self.tiles.len() / 2,
            splits,
            staged: 0,
        };
        let bytes = offset(Section::Tables, &counts) + self.tables.len() * 4;
        counts.staged = bytes.div_ceil(STAGE_BYTES).next_power_of_two();
        counts
    }

    pub(crate) fn write(&self, counts: &Counts, target: &mut [u8]) {
        let sections = [
            (Section::Rows, &self.rows),
            (Section::Draws, &self.draws),
            (Section::Tiles, &self.tiles),
            (Section::Tables, &self.tables),
        ];
        for (section, words) in sections {
            let bytes: &[u8] = bytemuck::cast_slice(words);
            target[offset(section, counts)..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// Where a section starts, in bytes.
pub(crate) fn offset(section: Section, counts: &Counts) -> usize {
    match section {
        Section::Rows => 0,
        Section::Draws => counts.rows * ROW_WORDS * 4,
        Section::Tiles => offset(Section::Draws, counts) + counts.outputs * DRAW_WORDS * 4,
        Section::Tables => offset(Section::Tiles, counts) + counts.tiles * 8,
    }
}

fn top_count(asked: u32, vocab: usize) -> usize {
    (asked as usize).min(MAX_TOP_LOGPROBS).min(vocab)
}

/// What to read back for a span.
#[derive(Clone, Copy)]
pub(crate) enum Expected {
    Nothing,
    Token { top: usize },
    Logits { rows: usize },
    Scores { rows: usize, top: usize },
    Embedding,
}

impl Expected {
    pub(crate) fn of(span: &Span, vocab: usize) -> Self {
        match &span.want {
            Want::Nothing => Self::Nothing,
            Want::Token(draw) => Self::Token { top: top_count(draw.sampling.top_logprobs, vocab) },
            Want::Logits => Self::Logits { rows: span.rows() },
            Want::Scores { next, top } => {
                Self::Scores { rows: next.len(), top: top_count(*top, vocab) }
            }
            Want::Embedding => Self::Embedding,
        }
    }
}

/// What a step left for the host. Each has a row for every output, if any span wants it.
pub(crate) struct Returned<'a> {
    pub results: &'a [[u32; 2]],
    pub logits: &'a [f32],
    pub residual: &'a [f32],
}

impl Returned<'_> {
    pub(crate) fn outputs(
        &self,
        expected: &[Expected],
        vocab: usize,
        embedder: &Embedder,
    ) -> Vec<Output> {
        let (stride, width) = (crate::placement::padded(vocab), embedder.width());
        let mut next = 0;
        let mut take = |rows: usize| {
            next += rows;
            next - rows..next
        };
        let read = |expected: &Expected| match *expected {
            Expected::Nothing => Output::Nothing,
            Expected::Token { top } => {
                self.sampled(take(1).start, top).map_or(Output::NotFinite, Output::Token)
            }
            Expected::Scores { rows, top } => {
                let scores: Option<_> = take(rows).map(|row| self.sampled(row, top)).collect();
                scores.map_or(Output::NotFinite, Output::Scores)
            }
            Expected::Logits { rows } => Output::Logits(
                take(rows).flat_map(|row| &self.logits[row * stride..][..vocab]).copied().collect(),
            ),
            Expected::Embedding => embedder.embed(&self.residual[take(1).start * width..][..width]),
        };
        expected.iter().map(read).collect()
    }

    fn sampled(&self, row: usize, top: usize) -> Option<Sampled> {
        let pair = |&[token, logprob]: &[u32; 2]| (TokenId(token), f32::from_bits(logprob));
        let result = &self.results[row * RESULT_PAIRS..][..=top];
        let (token, logprob) = pair(&result[0]);
        (token.0 != NO_TOKEN).then(|| Sampled {
            token,
            logprob,
            top: result[1..].iter().map(pair).collect(),
        })
    }
}
