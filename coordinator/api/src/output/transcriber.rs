//! Turns one choice's tokens into events.

use std::collections::VecDeque;
use std::sync::Arc;

use lazaret_proto::Token;

use super::Pieces;
use super::stop::{Scan, scan};
use crate::{Event, FinishReason, Logprob, TokenLogprobs};

/// What ends an answer before its length does.
pub(crate) struct Ending {
    pub end_tokens: Vec<u32>,
    pub stop: Vec<String>,
}

/// It sees only tokens, so it cannot tell whether they all came from one node.
pub struct Transcriber {
    choice: u32,
    pieces: Arc<Pieces>,
    ending: Arc<Ending>,
    wants_logprobs: bool,
    drops_space: bool,
    /// The first bytes of a character.
    partial: Vec<u8>,
    unsent: String,
    sent_bytes: usize,
    /// Each waits for the text at its offset, or it would show a stop string that the text hides.
    unsent_logprobs: VecDeque<(usize, TokenLogprobs)>,
    tokens: u32,
    finished: bool,
}

impl Transcriber {
    pub(crate) fn new(
        choice: u32,
        pieces: Arc<Pieces>,
        ending: Arc<Ending>,
        wants_logprobs: bool,
        opens_text: bool,
    ) -> Self {
        Self {
            choice,
            drops_space: opens_text && pieces.opens_with_space(),
            pieces,
            ending,
            wants_logprobs,
            partial: Vec::new(),
            unsent: String::new(),
            sent_bytes: 0,
            unsent_logprobs: VecDeque::new(),
            tokens: 0,
            finished: false,
        }
    }

    /// How many tokens are part of the answer. Any pushed after its end are not.
    pub fn tokens(&self) -> u32 {
        self.tokens
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn push(&mut self, token: &Token, events: &mut Vec<Event>) {
        if self.finished {
            return;
        }
        self.tokens += 1;
        if self.ending.end_tokens.contains(&token.id) {
            return self.release(Some(FinishReason::EndToken), events);
        }
        if self.wants_logprobs {
            let offset = self.sent_bytes + self.unsent.len();
            self.unsent_logprobs.push_back((offset, self.logprobs(token)));
        }
        let piece = self.pieces.get(token.id);
        if !piece.is_special {
            let drops_space = std::mem::take(&mut self.drops_space);
            let bytes = piece.bytes.strip_prefix(b" ").filter(|_| drops_space);
            self.partial.extend_from_slice(bytes.unwrap_or(&piece.bytes));
            take_characters(&mut self.partial, &mut self.unsent);
        }
        self.release(None, events);
    }

    /// Says that no more tokens will come.
    pub fn end(&mut self, events: &mut Vec<Event>) {
        if !self.finished {
            self.release(Some(FinishReason::Length), events);
        }
    }

    fn release(&mut self, finish: Option<FinishReason>, events: &mut Vec<Event>) {
        if finish.is_some() && !self.partial.is_empty() {
            self.unsent.push(char::REPLACEMENT_CHARACTER);
        }
        let (length, logprobs_before, finish) = match scan(&self.unsent, &self.ending.stop) {
            Scan::Stopped { at, by } => {
                (at, self.sent_bytes + at, Some(FinishReason::StopString(by.into())))
            }
            Scan::Clear(_) if finish.is_some() => (self.unsent.len(), usize::MAX, finish),
            Scan::Clear(length) => (length, self.sent_bytes + length, None),
        };
        let text: String = self.unsent.drain(..length).collect();
        self.sent_bytes += length;
        let due = self.unsent_logprobs.partition_point(|&(offset, _)| offset < logprobs_before);
        let logprobs: Vec<_> = self.unsent_logprobs.drain(..due).map(|(_, entry)| entry).collect();
        if !text.is_empty() || !logprobs.is_empty() {
            events.push(Event::Text { choice: self.choice, text, logprobs });
        }
        if let Some(reason) = finish {
            self.finished = true;
            events.push(Event::Finish { choice: self.choice, reason });
        }
    }

    fn logprobs(&self, token: &Token) -> TokenLogprobs {
        let entry = |id, logprob| Logprob { bytes: self.pieces.get(id).bytes.clone(), logprob };
        TokenLogprobs {
            drawn: entry(token.id, token.logprob),
            likeliest: token.top.iter().map(|other| entry(other.id, other.logprob)).collect(),
        }
    }
}

/// Moves all of `bytes` to `text` except the start of a character that more bytes could complete.
fn take_characters(bytes: &mut Vec<u8>, text: &mut String) {
    let mut kept = 0;
    let mut chunks = bytes.utf8_chunks().peekable();
    while let Some(chunk) = chunks.next() {
        text.push_str(chunk.valid());
        match str::from_utf8(chunk.invalid()) {
            Ok(_) => {}
            Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                kept = chunk.invalid().len();
            }
            Err(_) => text.push(char::REPLACEMENT_CHARACTER),
        }
    }
    bytes.drain(..bytes.len() - kept);
}
