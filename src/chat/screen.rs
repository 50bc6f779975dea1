//! Shows an answer. Its text goes to stdout, and reasoning and remarks go to stderr.

use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::time::Instant;

use lazaret_server::operator::{Piece, printable, printable_json, printable_lines};
use serde::Serialize;
use serde_json::Value;

#[derive(Default, Serialize)]
pub struct Answer {
    model: String,
    node: Option<String>,
    pub content: String,
    reasoning: String,
    /// None if it was stopped.
    pub finish_reason: Option<String>,
    usage: Value,
    /// From its first words to its end.
    #[serde(skip)]
    seconds: f64,
}

pub struct Screen {
    answer: Answer,
    is_json: bool,
    first_words: Option<Instant>,
}

impl Screen {
    pub fn new(model: &str, is_json: bool) -> Self {
        let answer = Answer { model: model.into(), ..Answer::default() };
        Self { answer, is_json, first_words: None }
    }

    pub fn show(&mut self, piece: Piece) -> io::Result<()> {
        let answer = &mut self.answer;
        if let Piece::Reasoning(_) | Piece::Content(_) = piece {
            self.first_words.get_or_insert_with(Instant::now);
        }
        match piece {
            Piece::Node(node) => answer.node = Some(node),
            Piece::FinishReason(reason) => answer.finish_reason = Some(reason),
            Piece::Usage(usage) => answer.usage = usage,
            Piece::Reasoning(text) => {
                if !self.is_json {
                    faint(&as_text(&text));
                }
                answer.reasoning += &text;
            }
            Piece::Content(text) => {
                if !self.is_json {
                    if answer.content.is_empty() && !answer.reasoning.is_empty() {
                        faint("\n\n");
                    }
                    stdout().write_all(as_text(&text).as_bytes())?;
                    stdout().flush()?;
                }
                answer.content += &text;
            }
        }
        Ok(())
    }

    /// Ends the line, so that what follows has its own, and then gives the outcome.
    pub fn finish(self, outcome: anyhow::Result<()>) -> anyhow::Result<Answer> {
        let seconds = self.first_words.map_or(0.0, |then| then.elapsed().as_secs_f64());
        let answer = Answer { seconds, ..self.answer };
        match &answer.content {
            _ if self.is_json && outcome.is_err() => {}
            _ if self.is_json => {
                writeln!(stdout(), "{}", printable_json(&serde_json::to_string(&answer)?))?;
            }
            text if text.is_empty() && !answer.reasoning.is_empty() => faint("\n"),
            text if text.is_empty() || text.ends_with('\n') => {}
            _ => writeln!(stdout())?,
        }
        outcome.map(|()| answer)
    }
}

impl Answer {
    pub fn footnote(&self) -> String {
        let tokens = self.usage["completion_tokens"].as_u64();
        let is_timed = |&tokens: &u64| tokens > 1 && self.seconds > 0.0;
        let speed = tokens.filter(is_timed).map(|tokens| (tokens - 1) as f64 / self.seconds);
        let ending = match self.finish_reason.as_deref() {
            None => Some("stopped"),
            Some("length") => Some("cut at its limit"),
            Some(_) => None,
        };
        let parts = [
            self.node.clone(),
            tokens.map(|tokens| format!("{tokens} token{}", if tokens == 1 { "" } else { "s" })),
            speed.map(|speed| format!("{speed:.0} tok/s")),
            ending.map(String::from),
        ];
        format!("[{}]", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// A line that is no part of an answer.
pub fn aside(text: &str) {
    faint(&printable(text));
    let _ = writeln!(stderr());
}

/// Models write CRLF too, and a carriage return may come in a piece of its own.
fn as_text(text: &str) -> String {
    printable_lines(&text.replace('\r', ""))
}

fn faint(text: &str) {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
        || std::env::var_os("TERM").is_none_or(|it| it == "dumb")
        || !stderr().is_terminal();
    let text = if is_plain { text.into() } else { format!("\x1b[2m{text}\x1b[0m") };
    let _ = stderr().write_all(text.as_bytes());
}
