//! One choice's events, gathered into runs of reasoning, text and calls.

use crate::{Event, FinishReason, Usage};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Blocks {
    pub list: Vec<Block>,
    pub reason: Option<FinishReason>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub kind: BlockKind,
    /// For a call, its arguments.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Reasoning,
    Text,
    Call { index: u32, name: String },
}

impl Blocks {
    /// Says whether the event opens a block. What it adds to that block is left for [`Self::add`],
    /// so that the block can be announced while it is empty.
    pub fn open(&mut self, event: &Event) -> bool {
        let kind = match event {
            Event::Reasoning { .. } => BlockKind::Reasoning,
            Event::Text { text, .. } if !text.is_empty() => BlockKind::Text,
            Event::Call { index, name, .. } => {
                BlockKind::Call { index: *index, name: name.clone() }
            }
            _ => return false,
        };
        let is_new = self.list.last().is_none_or(|last| last.kind != kind);
        self.list.extend(is_new.then(|| Block { kind, text: String::new() }));
        is_new
    }

    /// Gives the text that the event adds to the last block, if any.
    pub fn add<'a>(&mut self, event: &'a Event) -> Option<&'a str> {
        match event {
            Event::Reasoning { text, .. }
            | Event::Text { text, .. }
            | Event::Arguments { text, .. } => {
                self.list.last_mut()?.text.push_str(text);
                return Some(text.as_str()).filter(|text| !text.is_empty());
            }
            Event::Finish { reason, .. } => self.reason = Some(reason.clone()),
            Event::End(usage) => self.usage = Some(*usage),
            Event::Call { .. } | Event::Echo { .. } | Event::Embedding { .. } => {}
        }
        None
    }

    pub fn push(&mut self, event: &Event) {
        self.open(event);
        self.add(event);
    }
}
