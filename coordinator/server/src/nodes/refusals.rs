//! The prompts that experiments have convicted, in a form that may be stored.
//!
//! A refusal is a hash of a prompt's fingerprint under a salt of its own. It can tell whether a
//! given prompt is the one, and nothing else: not its length, its model, or a part of it.

use std::hash::{BuildHasher, RandomState};

use lazaret_fleet::{BAN_TIME, Fingerprint};
use lazaret_store::{Edit, StoreError, View};
use serde::{Deserialize, Serialize};

const KEY: &str = "refusals";
/// Each costs every request a short hash.
const MOST_REFUSALS: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Refusals {
    stored: Vec<Refusal>,
    unstored: Vec<Refusal>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Refusal {
    until_unix_seconds: u64,
    salt: u64,
    seal: [u8; 16],
}

/// The same on every coordinator, and long enough that no client can aim at another's.
pub(super) fn fingerprint(content_hash: &str, prompt: &[u32]) -> Fingerprint {
    let mut hasher = blake3::Hasher::new();
    hasher.update(blake3::hash(content_hash.as_bytes()).as_bytes());
    hasher.update(&prompt.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>());
    Fingerprint(u128::from_le_bytes(digest(&hasher)))
}

impl Refusals {
    pub fn add(&mut self, prompt: Fingerprint, now: u64) {
        let (salt, until_unix_seconds) =
            (RandomState::new().hash_one(()), now + BAN_TIME.as_secs());
        self.unstored.retain(|refusal| refusal.until_unix_seconds > now);
        self.unstored.push(Refusal { until_unix_seconds, salt, seal: seal(salt, prompt) });
    }

    pub fn cover(&self, prompt: Fingerprint, now: u64) -> bool {
        (self.stored.iter()).any(|refusal| {
            refusal.until_unix_seconds > now && refusal.seal == seal(refusal.salt, prompt)
        })
    }

    pub fn adopt(&mut self, view: &View) -> Result<(), StoreError> {
        self.stored = view.get(KEY)?.unwrap_or_default();
        self.unstored.retain(|refusal| !self.stored.contains(refusal));
        Ok(())
    }

    /// Adds those that are new, and deletes those that have run out.
    pub fn draft(&self, edit: &mut Edit, now: u64) -> Result<(), StoreError> {
        let mut all: Vec<Refusal> = edit.get(KEY)?.unwrap_or_default();
        all.extend(self.unstored.iter().cloned());
        all.retain(|refusal| refusal.until_unix_seconds > now);
        all.sort_by_key(|refusal| std::cmp::Reverse((refusal.until_unix_seconds, refusal.salt)));
        all.dedup();
        all.truncate(MOST_REFUSALS);
        if all.is_empty() {
            edit.delete(KEY);
            return Ok(());
        }
        edit.put(KEY, &all)
    }
}

fn seal(salt: u64, prompt: Fingerprint) -> [u8; 16] {
    digest(blake3::Hasher::new().update(&salt.to_le_bytes()).update(&prompt.0.to_le_bytes()))
}

fn digest(hasher: &blake3::Hasher) -> [u8; 16] {
    let mut bytes = [0; 16];
    hasher.finalize_xof().fill(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_covers_its_prompt_for_an_hour_and_is_then_deleted() {
        let (prompt, mut refusals) = (fingerprint("files", &[1, 2]), Refusals::default());
        refusals.add(prompt, 1000);
        let mut edit = Edit::from(&View::default());
        refusals.draft(&mut edit, 1000).unwrap();
        let stored = Refusals { stored: edit.get(KEY).unwrap().unwrap(), unstored: vec![] };
        assert!(stored.cover(prompt, 4599) && !stored.cover(prompt, 4600));
        for other in [fingerprint("files", &[1, 2, 3]), fingerprint("other files", &[1, 2])] {
            assert!(!stored.cover(other, 1000));
        }
        stored.draft(&mut edit, 4600).unwrap();
        assert!(edit.is_empty());
    }
}
