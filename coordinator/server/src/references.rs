//! The CPU's answers to the canaries, held for nodes to take from each other, and who is computing
//! those that nobody has yet. Nodes keep their own copies, so none of this is stored.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lazaret_proto::references_server::References;
use lazaret_proto::{Done, FindReference, FoundReference, Reference, ReferenceKeys};
use tonic::{Request, Response, Status};

const CLAIM_LASTS: Duration = Duration::from_secs(20);

/// A model has up to five, of 150 kB at most.
const MOST_KEPT: usize = 256;
const MOST_BYTES: usize = 256 << 10;
const KEY_LENGTH: usize = 32;

#[derive(Default)]
pub(crate) struct Library(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    /// Oldest first.
    references: VecDeque<Reference>,
    /// By key: the claimant, and when it last asked.
    claims: HashMap<String, (u64, Instant)>,
}

impl Shelves {
    fn answers(&self, key: &str) -> Option<&Vec<u8>> {
        self.references.iter().find(|kept| kept.key == key).map(|kept| &kept.answers)
    }

    fn find(
        &mut self,
        FindReference { key, claimant }: FindReference,
        now: Instant,
    ) -> FoundReference {
        self.claims.retain(|_, (_, asked)| now.duration_since(*asked) < CLAIM_LASTS);
        let answers = self.answers(&key).cloned();
        let is_claimed = self.claims.get(&key).is_some_and(|&(holder, _)| holder != claimant);
        if answers.is_none() && !is_claimed && key.len() == KEY_LENGTH {
            self.claims.insert(key, (claimant, now));
        }
        FoundReference { answers, is_claimed }
    }

    fn offer(&mut self, reference: Reference) {
        self.claims.remove(&reference.key);
        if self.answers(&reference.key).is_none() {
            self.references.drain(..self.references.len().saturating_sub(MOST_KEPT - 1));
            self.references.push_back(reference);
        }
    }
}

impl Library {
    fn lock(&self) -> MutexGuard<'_, Shelves> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl References for Library {
    async fn find(&self, request: Request<FindReference>) -> Reply<FoundReference> {
        Ok(self.lock().find(request.into_inner(), Instant::now()).into())
    }

    async fn offer(&self, request: Request<Reference>) -> Reply<Done> {
        let reference = request.into_inner();
        if reference.key.len() != KEY_LENGTH || reference.answers.len() > MOST_BYTES {
            return Err(Status::invalid_argument(format!(
                "a reference has a key of {KEY_LENGTH} digits and at most {MOST_BYTES} bytes"
            )));
        }
        self.lock().offer(reference);
        Ok(Done {}.into())
    }

    async fn lacking(&self, request: Request<ReferenceKeys>) -> Reply<ReferenceKeys> {
        let (mut keys, shelves) = (request.into_inner().keys, self.lock());
        keys.truncate(MOST_KEPT);
        keys.retain(|key| shelves.answers(key).is_none());
        Ok(ReferenceKeys { keys }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_node_at_a_time_has_the_claim_until_it_falls_silent_or_there_are_answers() {
        let (mut shelves, key, start) = (Shelves::default(), "a".repeat(32), Instant::now());
        let find = |shelves: &mut Shelves, claimant, seconds| {
            let question = FindReference { key: key.clone(), claimant };
            shelves.find(question, start + Duration::from_secs(seconds))
        };
        for (node, seconds, must_wait) in [
            (1, 0, false),
            (2, 1, true),
            (1, 15, false),
            (2, 30, true),
            (2, 36, false),
            (1, 37, true),
        ] {
            assert_eq!(find(&mut shelves, node, seconds).is_claimed, must_wait, "{seconds}");
        }
        for answers in [vec![7], vec![8]] {
            shelves.offer(Reference { key: key.clone(), answers });
        }
        assert_eq!(find(&mut shelves, 1, 38).answers, Some(vec![7]));
    }
}
