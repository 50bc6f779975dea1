//! Finds tool calls in an answer. What looks like one and turns out not to be stays text.

mod named;
mod object;
mod tags;

use std::sync::Arc;

use self::named::NamedCall;
use self::object::ObjectCall;
use self::tags::TagsCall;
use super::lookout::Lookout;
use crate::Tool;
use crate::family::{CallFormat, FUNCTION_OPEN};

pub(crate) struct CallRules {
    pub format: CallFormat,
    pub tools: Vec<Tool>,
    /// A grammar holds the calls to their schemas.
    pub are_enforced: bool,
    /// The answer is either calls or JSON, whose strings may hold anything.
    pub only_at_start: bool,
    pub at_most_one: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Call(String),
    Arguments(String),
}

/// What has been found, with runs of one kind joined.
#[derive(Default)]
pub(super) struct Parts(pub Vec<Part>);

/// What one more character makes of a call.
enum Progress {
    Going,
    Whole,
    /// Only before its name has been given out.
    NoCall,
}

pub(super) struct CallParser {
    rules: Arc<CallRules>,
    state: State,
    lookout: Lookout,
    /// All that has come since a call seemed to begin, until it has a name.
    doubtful: String,
    has_text: bool,
    has_call: bool,
}

enum State {
    Text,
    /// At the start, after an opening marker, or after a call.
    Between {
        is_opened: bool,
    },
    Within {
        call: Call,
        has_name: bool,
    },
}

enum Call {
    Object(ObjectCall),
    Named(NamedCall),
    Tags(TagsCall),
}

impl CallParser {
    pub fn new(rules: Arc<CallRules>) -> Self {
        let (state, lookout) = (State::Between { is_opened: false }, Lookout::default());
        Self { rules, state, lookout, doubtful: String::new(), has_text: false, has_call: false }
    }

    pub fn is_within_call(&self) -> bool {
        matches!(self.state, State::Within { has_name: true, .. })
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) {
        match &mut self.state {
            State::Text => self.push_text(character, parts),
            &mut State::Between { is_opened } => self.push_between(character, is_opened, parts),
            State::Within { call, has_name } => {
                let before = parts.0.len();
                let progress = match call {
                    Call::Object(call) => call.push(character, &self.rules, parts),
                    Call::Named(call) => call.push(character, parts),
                    Call::Tags(call) => call.push(character, &self.rules, parts),
                };
                *has_name |= parts.0.len() > before;
                match has_name {
                    true => (self.has_call, self.doubtful) = (true, String::new()),
                    false => self.doubtful.push(character),
                }
                match progress {
                    Progress::Going => {}
                    Progress::Whole => self.state = State::Between { is_opened: false },
                    Progress::NoCall => {
                        // It may be the first of a marker.
                        self.doubtful.pop();
                        self.state = State::Text;
                        self.push_text(character, parts);
                    }
                }
            }
        }
    }

    /// `is_cut` says that the model was not done.
    pub fn end(&mut self, is_cut: bool, parts: &mut Parts) {
        let held = std::mem::take(&mut self.doubtful) + &self.lookout.take_held();
        let openers = self.rules.format.openers();
        let is_opened = openers.iter().any(|opener| held.trim_start().starts_with(opener));
        let [_, close] = self.rules.format.wrapper();
        let is_closing = self.has_call && close.starts_with(held.trim_matches(is_filler));
        match &mut self.state {
            State::Within { call: Call::Tags(call), has_name: true } if !is_cut => {
                call.end(parts);
            }
            _ if is_closing || (is_cut && is_opened) => {}
            _ => parts.text(&held),
        }
    }

    fn push_text(&mut self, character: char, parts: &mut Parts) {
        let markers = match self.rules.format {
            _ if self.rules.only_at_start && self.has_text => &[],
            format if self.has_call => format.after_a_call(),
            format => format.openers(),
        };
        let mut passed = String::new();
        let sighting = self.lookout.push(character, markers, &mut passed);
        if !passed.is_empty() {
            self.has_text = true;
            parts.text(&(std::mem::take(&mut self.doubtful) + &passed));
        }
        let Some(sighting) = sighting else { return };
        self.doubtful.extend([&sighting.space_before, sighting.marker]);
        self.state = match sighting.marker {
            marker if marker == self.rules.format.wrapper()[1] => {
                self.doubtful.clear();
                State::Between { is_opened: false }
            }
            FUNCTION_OPEN => {
                State::Within { call: Call::Tags(TagsCall::default()), has_name: false }
            }
            _ => State::Between { is_opened: true },
        };
    }

    fn push_between(&mut self, character: char, is_opened: bool, parts: &mut Parts) {
        let format = self.rules.format;
        let is_listed = format == CallFormat::Llama || (format.is_mistral() && self.has_call);
        let call = match character {
            '{' if is_opened || is_listed => Call::Object(ObjectCall::default()),
            '[' if is_opened && format.is_mistral() => return self.doubtful.push(character),
            _ if character.is_whitespace()
                || (self.has_call && is_listed && is_filler(character)) =>
            {
                return self.doubtful.push(character);
            }
            _ if is_opened && format.is_mistral() => Call::Named(NamedCall::default()),
            _ => {
                if self.has_call && !is_opened {
                    self.doubtful.clear();
                }
                self.state = State::Text;
                return self.push_text(character, parts);
            }
        };
        self.state = State::Within { call, has_name: false };
        self.push(character, parts);
    }
}

/// What parts one call from the next in a list, or ends the list.
fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | ';' | ']')
}

impl CallRules {
    fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

impl Parts {
    pub fn text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Text(run)) => run.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Part::Text(text.into())),
        }
    }

    fn call(&mut self, name: &str) {
        self.0.push(Part::Call(name.into()));
    }

    fn arguments(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Arguments(run)) => run.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Part::Arguments(text.into())),
        }
    }

    fn argument_character(&mut self, character: char) {
        self.arguments(character.encode_utf8(&mut [0; 4]));
    }
}
