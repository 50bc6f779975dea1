//! The record of one edit to the rulebook, which is enough to take it back.

use serde::{Deserialize, Serialize};

use super::{Rule, Rulebook};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    pub who: String,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// From 1.
    pub number: u64,
    pub unix_millis: u64,
    #[serde(flatten)]
    pub author: Author,
    /// In words.
    pub what: String,
    pub added: Rulebook,
    pub removed: Rulebook,
    pub undoes: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UndoError {
    #[error("there is no change left to undo")]
    Nothing,
    #[error("change {0} is not in the log: `lazaret flags log` lists those that are")]
    Unknown(u64),
    #[error(
        "change {number} cannot be undone, since the rule for {kernel} on {scope} has changed \
         again: undo the later change first, or set the rule by hand"
    )]
    Overtaken { number: u64, kernel: String, scope: String },
}

impl Change {
    /// The one with this number, or with none the latest that stands and is not itself an undoing.
    /// The log is oldest first.
    pub fn to_undo(log: &[Self], number: Option<u64>) -> Result<&Self, UndoError> {
        if let Some(number) = number {
            return log.iter().find(|it| it.number == number).ok_or(UndoError::Unknown(number));
        }
        let mut undone = Vec::new();
        for change in log.iter().rev() {
            match change.undoes {
                _ if undone.contains(&change.number) => {}
                Some(earlier) => undone.push(earlier),
                None if change.added.is_empty() && change.removed.is_empty() => {}
                None => return Ok(change),
            }
        }
        Err(UndoError::Nothing)
    }

    pub fn undo(&self, book: &mut Rulebook) -> Result<(), UndoError> {
        let mut without = book.less(&self.added);
        let is_gone = |rule: &&Rule| !book.rules.contains(rule);
        let is_taken = |rule: &&Rule| without.rules.iter().any(|it| it.has_subject_of(rule));
        let overtaken = self.added.rules.iter().find(is_gone);
        if let Some(rule) = overtaken.or_else(|| self.removed.rules.iter().find(is_taken)) {
            let (kernel, scope) = (rule.kernel.clone(), rule.selector.to_string());
            return Err(UndoError::Overtaken { number: self.number, kernel, scope });
        }
        without.rules.extend(self.removed.rules.iter().cloned());
        without.pardons.extend(self.removed.pardons.iter().cloned());
        *book = without;
        Ok(())
    }
}
