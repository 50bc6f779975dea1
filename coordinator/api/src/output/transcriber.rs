//! Turns one choice's tokens into events.

use std::collections::VecDeque;
use std::sync::Arc;

use lazaret_proto::Token;

use super::calls::{CallParser, Part, Parts};
use super::reasoning::Splitter;
use super::stop::{Scan, scan};
use super::{CallRules, Pieces};
use crate::family::Thinking;
use crate::{Event, FinishReason, Logprob, TokenLogprobs, Usage};

/// How the answers to one prompt are to be read.
pub(crate) struct Reading {
    pub pieces: Arc<Pieces>,
    pub end_tokens: Vec<u32>,
    pub stop: Vec<String>,
    pub wants_logprobs: bool,
    /// The answer goes on from text, and does not open a message.
    pub is_continued: bool,
    pub thinking: Thinking,
    pub calls: Option<Arc<CallRules>>,
    /// The prompt's text and first token, if the client wants them back.
    pub echo: Option<(String, u32)>,
    pub dimensions: Option<u32>,
}

/// It sees only tokens, so it cannot tell whether they all came from one node.
pub struct Transcriber {
    choice: u32,
    reading: Arc<Reading>,
    drops_space: bool,
    /// The first bytes of a character.
    partial: Vec<u8>,
    splitter: Splitter,
    /// The part of the answer proper that may yet begin a stop string.
    unsent: String,
    sent_bytes: usize,
    /// Each waits for the text at its offset, or it would show a stop string that the text hides.
    unsent_logprobs: VecDeque<(usize, TokenLogprobs)>,
    parser: Option<CallParser>,
    calls: u32,
    /// Until the echo has been sent.
    prompt_logprobs: Option<Vec<TokenLogprobs>>,
    usage: Usage,
    finished: bool,
}

impl Transcriber {
    pub(crate) fn new(choice: u32, reading: Arc<Reading>) -> Self {
        Self {
            choice,
            drops_space: !reading.is_continued && reading.pieces.opens_with_space(),
            partial: Vec::new(),
            splitter: Splitter::new(reading.thinking, reading.is_continued),
            unsent: String::new(),
            sent_bytes: 0,
            unsent_logprobs: VecDeque::new(),
            parser: reading.calls.clone().map(CallParser::new),
            calls: 0,
            prompt_logprobs: reading.echo.as_ref().map(|_| Vec::new()),
            usage: Usage::default(),
            finished: false,
            reading,
        }
    }

    /// Counts the tokens that are part of the answer. Any pushed after its end are not.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Takes the prompt's own tokens, from its second, which all come before the answer's.
    pub fn push_prompt(&mut self, tokens: &[Token]) {
        if let Some(logprobs) = &mut self.prompt_logprobs {
            logprobs.extend(tokens.iter().map(|token| self.reading.logprobs(token)));
        }
    }

    /// A model trained for it puts the most meaning first, so a vector is shortened by cutting.
    pub fn push_embedding(&mut self, mut vector: Vec<f32>, events: &mut Vec<Event>) {
        if vector.is_empty() || self.finished {
            return;
        }
        if let Some(wanted) = self.reading.dimensions.filter(|&n| (n as usize) < vector.len()) {
            vector.truncate(wanted as usize);
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            vector.iter_mut().for_each(|x| *x /= length);
        }
        events.push(Event::Embedding { choice: self.choice, vector });
    }

    pub fn push(&mut self, token: &Token, events: &mut Vec<Event>) {
        if self.finished {
            return;
        }
        self.usage.completion_tokens += 1;
        if self.reading.end_tokens.contains(&token.id) {
            return self.read(String::new(), Some(FinishReason::EndToken), events);
        }
        if self.reading.wants_logprobs {
            let offset = self.sent_bytes + self.unsent.len();
            self.unsent_logprobs.push_back((offset, self.reading.logprobs(token)));
        }
        let mut text = String::new();
        let piece = self.reading.pieces.get(token.id);
        if !piece.is_special || self.reading.is_marker(&piece.bytes) {
            let drops_space = std::mem::take(&mut self.drops_space);
            let bytes = piece.bytes.strip_prefix(b" ").filter(|_| drops_space);
            self.partial.extend_from_slice(bytes.unwrap_or(&piece.bytes));
            take_characters(&mut self.partial, &mut text);
        }
        let was_thinking = self.splitter.is_thinking();
        self.read(text, None, events);
        self.usage.reasoning_tokens += u32::from(was_thinking || self.splitter.is_thinking());
    }

    /// Says that no more tokens will come.
    pub fn end(&mut self, events: &mut Vec<Event>) {
        if !self.finished {
            self.read(String::new(), Some(FinishReason::Length), events);
        }
    }

    fn read(&mut self, mut text: String, finish: Option<FinishReason>, events: &mut Vec<Event>) {
        let choice = self.choice;
        if let (Some(logprobs), Some((text, first))) =
            (self.prompt_logprobs.take(), &self.reading.echo)
        {
            let first = self.reading.pieces.get(*first).bytes.clone();
            events.push(Event::Echo { choice, text: text.clone(), first, logprobs });
        }
        if finish.is_some() && !self.partial.is_empty() {
            text.push(char::REPLACEMENT_CHARACTER);
        }
        let mut reasoning = String::new();
        for character in text.chars() {
            self.splitter.push(character, &mut reasoning, &mut self.unsent);
        }
        if finish.is_some() {
            self.splitter.end(&mut reasoning, &mut self.unsent);
        }
        if !reasoning.is_empty() {
            events.push(Event::Reasoning { choice, text: reasoning });
        }

        let (length, logprobs_before, finish) = match scan(&self.unsent, &self.reading.stop) {
            Scan::Stopped { at, by } => {
                (at, self.sent_bytes + at, Some(FinishReason::StopString(by.into())))
            }
            Scan::Clear(_) if finish.is_some() || self.splitter.is_thinking() => {
                (self.unsent.len(), usize::MAX, finish)
            }
            Scan::Clear(length) => (length, self.sent_bytes + length, None),
        };
        let text: String = self.unsent.drain(..length).collect();
        self.sent_bytes += length;
        let due = self.unsent_logprobs.partition_point(|&(offset, _)| offset < logprobs_before);
        let logprobs = self.unsent_logprobs.drain(..due).map(|(_, entry)| entry).collect();
        if let Some(reason) = self.send(&text, logprobs, finish, events) {
            self.finished = true;
            events.push(Event::Finish { choice, reason });
        }
    }

    /// Sends text that is clear of stop strings, and gives the reason if the answer is over.
    fn send(
        &mut self,
        text: &str,
        mut logprobs: Vec<TokenLogprobs>,
        mut finish: Option<FinishReason>,
        events: &mut Vec<Event>,
    ) -> Option<FinishReason> {
        let choice = self.choice;
        let mut parts = Parts::default();
        let mut is_cut = finish != Some(FinishReason::EndToken);
        match &mut self.parser {
            Some(parser) => {
                text.chars().for_each(|character| parser.push(character, &mut parts));
                if finish.is_some() {
                    parser.end(is_cut, &mut parts);
                }
                is_cut &= finish == Some(FinishReason::Length) || parser.is_within_call();
            }
            None => parts.text(text),
        }
        let at_most_one = self.reading.calls.as_ref().is_some_and(|rules| rules.at_most_one);
        for part in parts.0 {
            events.push(match part {
                Part::Text(text) => {
                    Event::Text { choice, text, logprobs: std::mem::take(&mut logprobs) }
                }
                Part::Call(_) if at_most_one && self.calls > 0 => {
                    finish = Some(FinishReason::ToolCalls);
                    break;
                }
                Part::Call(name) => {
                    self.calls += 1;
                    Event::Call { choice, index: self.calls - 1, name }
                }
                Part::Arguments(text) => Event::Arguments { choice, index: self.calls - 1, text },
            });
        }
        if !logprobs.is_empty() {
            events.push(Event::Text { choice, text: String::new(), logprobs });
        }
        finish
            .map(|reason| if self.calls > 0 && !is_cut { FinishReason::ToolCalls } else { reason })
    }
}

impl Reading {
    fn logprobs(&self, token: &Token) -> TokenLogprobs {
        let entry = |id, logprob| Logprob { bytes: self.pieces.get(id).bytes.clone(), logprob };
        TokenLogprobs {
            drawn: entry(token.id, token.logprob),
            likeliest: token.top.iter().map(|other| entry(other.id, other.logprob)).collect(),
        }
    }

    fn is_marker(&self, bytes: &[u8]) -> bool {
        let of_calls = self.calls.iter().flat_map(|rules| rules.format.markers()).copied();
        let of_thought = self.thinking.tags().into_iter().flat_map(|tags| [tags.open, tags.close]);
        of_calls.chain(of_thought).any(|marker| marker.as_bytes() == bytes)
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
