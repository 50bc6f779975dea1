//! Parts a model's reasoning from its answer. The white space around the tags belongs to neither.

use super::lookout::Lookout;
use crate::family::{Thinking, ThoughtTags};

pub(super) enum Splitter {
    /// Only at the very start does the opening tag count.
    Before(ThoughtTags, Lookout),
    Opened(ThoughtTags),
    Inside(ThoughtTags, Lookout),
    Closed,
    Answering,
}

impl Splitter {
    pub fn new(thinking: Thinking, is_continued: bool) -> Self {
        match thinking {
            Thinking::Off => Self::Answering,
            Thinking::MayBegin(tags) => Self::Before(tags, Lookout::default()),
            Thinking::Begun(tags) if is_continued => Self::Inside(tags, Lookout::default()),
            Thinking::Begun(tags) => Self::Opened(tags),
        }
    }

    pub fn is_thinking(&self) -> bool {
        matches!(self, Self::Opened(_) | Self::Inside(..))
    }

    pub fn push(&mut self, character: char, reasoning: &mut String, answer: &mut String) {
        match self {
            Self::Before(tags, lookout) => {
                if lookout.push(character, &[tags.open], answer).is_some() {
                    *self = Self::Opened(*tags);
                } else if !answer.is_empty() {
                    answer.push_str(&lookout.take_held());
                    *self = Self::Answering;
                }
            }
            Self::Opened(_) | Self::Closed if character.is_whitespace() => {}
            Self::Opened(tags) => {
                *self = Self::Inside(*tags, Lookout::default());
                self.push(character, reasoning, answer);
            }
            Self::Inside(tags, lookout) => {
                if lookout.push(character, &[tags.close], reasoning).is_some() {
                    *self = Self::Closed;
                }
            }
            Self::Closed | Self::Answering => {
                *self = Self::Answering;
                answer.push(character);
            }
        }
    }

    pub fn end(&mut self, reasoning: &mut String, answer: &mut String) {
        match self {
            Self::Before(_, lookout) => answer.push_str(&lookout.take_held()),
            Self::Inside(_, lookout) => reasoning.push_str(&lookout.take_held()),
            Self::Opened(_) | Self::Closed | Self::Answering => {}
        }
    }
}
