//! Turns grammars into guides, and keeps the last few: an agent sends the same tools with every
//! turn, and each of a request's choices has the same schema.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{Grammar, GrammarError, Guide, Tokenizer, Trials, Vocabulary};

const KEPT: usize = 8;

/// Each guide has seen no token. The one used longest ago is last.
type Recent = VecDeque<Arc<(Grammar, Guide)>>;

pub struct Compiler {
    tokenizer: Tokenizer,
    trials: Option<Trials>,
    vocabulary: OnceLock<Result<Vocabulary, GrammarError>>,
    recent: Mutex<Recent>,
}

impl From<Tokenizer> for Compiler {
    fn from(tokenizer: Tokenizer) -> Self {
        Self { tokenizer, trials: None, vocabulary: OnceLock::new(), recent: Mutex::default() }
    }
}

impl Compiler {
    /// Without them, nothing bounds the time that a grammar takes to compile.
    pub fn with_trials(self, trials: Trials) -> Self {
        Self { trials: Some(trials), ..self }
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The first call builds a trie of the whole vocabulary.
    pub fn guide(&self, grammar: Grammar) -> Result<Guide, GrammarError> {
        let known = self.recent().iter().find(|kept| kept.0 == grammar).cloned();
        let compiled = match known {
            Some(known) => known,
            None => {
                self.trials.iter().try_for_each(|trials| trials.pass(&grammar))?;
                let vocabulary = self.vocabulary.get_or_init(|| Vocabulary::new(&self.tokenizer));
                let guide =
                    Guide::new(vocabulary.as_ref().map_err(Clone::clone)?, grammar.clone())?;
                Arc::new((grammar, guide))
            }
        };
        let guide = compiled.1.clone();
        let mut recent = self.recent();
        recent.retain(|kept| kept.0 != compiled.0);
        recent.push_front(compiled);
        recent.truncate(KEPT);
        Ok(guide)
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
