//! Draws one choice's tokens from the fleet, moving to another node or engine when one fails.

use std::sync::Arc;

use lazaret_fleet::{ContentHash, NodeName, PlanHash};
use lazaret_proto::{Finish, GenerateRequest, Refusal, Token};

use super::Roster;
use super::attempt::{Attempt, Failure};
use super::audit::Sample;
use super::search::{Need, Search};
use crate::telemetry::Trail;
use crate::traffic::Stopwatch;

/// A request in tokens, for one model.
#[derive(Clone)]
pub(crate) struct Job {
    pub model: String,
    pub content: ContentHash,
    pub request: GenerateRequest,
    pub may_audit: bool,
    pub trail: Trail,
}

/// These are shown to clients.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RelayError {
    #[error("The request was refused: {0}.")]
    Invalid(String),
    #[error("The answer cannot be held to the format asked for: {0}.")]
    Grammar(String),
    #[error("Every node that serves this model has a full queue. Try again shortly.")]
    Overloaded,
    #[error("No node is ready to serve this model. Try again shortly.")]
    NoNode,
    #[error("The request failed {count} times in a row, last on {node}: {why}.")]
    Faults { count: u32, node: NodeName, why: String },
    #[error("Engines have just failed again and again on this prompt, so it was not run.")]
    CopiesFailed,
    #[error("This prompt has been shown to make the engine fail, and is refused for an hour.")]
    Poisonous,
}

/// Gives each token of one choice exactly once. Dropping it cancels the work.
pub(crate) struct Relay {
    search: Search,
    origin: (NodeName, PlanHash),
    stage: Stage,
    cached_tokens: Option<u32>,
    prompt_tokens: Vec<Token>,
    embedding: Vec<f32>,
    sample: Option<Sample>,
    stopwatch: Stopwatch,
}

enum Stage {
    Drawing(Box<Attempt>),
    Seeking(Need),
    Finished,
}

impl Job {
    pub fn choice(&self, choice: u32) -> Self {
        let mut job = self.clone();
        job.request.sampling.get_or_insert_default().choice = choice;
        job
    }
}

impl Relay {
    /// Returns once a node has queued the job. One with `plan` is preferred.
    pub async fn start(
        roster: Arc<Roster>,
        mut job: Job,
        plan: Option<PlanHash>,
    ) -> Result<Self, RelayError> {
        job.request.content_hash = job.content.0.to_string();
        let (sample, stopwatch) = (Sample::draw(&roster, &job), Stopwatch::start());
        let mut search = Search::new(roster, job, plan);
        let attempt = search.find(Need::Begin).await?;
        let origin = (attempt.placement.node.clone(), attempt.placement.plan.clone());
        search.plan = Some(origin.1.clone());
        let (stage, prompt_tokens, embedding) = (Stage::Drawing(attempt.into()), vec![], vec![]);
        Ok(Self {
            search,
            origin,
            stage,
            cached_tokens: None,
            prompt_tokens,
            embedding,
            sample,
            stopwatch,
        })
    }

    /// The node that began it, and that node's plan.
    pub fn origin(&self) -> (NodeName, PlanHash) {
        self.origin.clone()
    }

    pub fn choice(&self) -> u32 {
        self.search.job.request.sampling.map_or(0, |sampling| sampling.choice)
    }

    /// As the first attempt found them: a later one would count the request's own work.
    pub fn cached_tokens(&self) -> u32 {
        self.cached_tokens.unwrap_or(0)
    }

    /// The prompt's log-probabilities that have come since the last call.
    pub fn take_prompt_tokens(&mut self) -> Vec<Token> {
        std::mem::take(&mut self.prompt_tokens)
    }

    /// Empty until it has come.
    pub fn take_embedding(&mut self) -> Vec<f32> {
        std::mem::take(&mut self.embedding)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    /// The tokens in a node's next message, of which there may be none.
    pub async fn next(&mut self) -> Result<Vec<Token>, RelayError> {
        let attempt = match self.stage {
            Stage::Drawing(ref mut attempt) => attempt,
            // Boxed because it is large and rare, and this future is moved for every token.
            Stage::Seeking(need) => return Box::pin(self.seek(need)).await.map(|()| Vec::new()),
            Stage::Finished => return Ok(Vec::new()),
        };
        let (mut reply, outcome) = attempt.next().await;
        let request = &mut self.search.job.request;
        let room = request.max_tokens as usize - request.generated.len();
        reply.tokens.truncate(room);
        if let Some(wanted) = &mut request.prompt_logprobs {
            wanted.start = wanted.start.max(1) + reply.prompt_tokens.len() as u32;
            self.prompt_tokens.append(&mut reply.prompt_tokens);
        }
        self.cached_tokens = self.cached_tokens.or(reply.cached_tokens);
        self.search.record(&reply.tokens);
        let node = &attempt.placement.node;
        self.search.roster.traffic.drew(node, reply.tokens.len(), &mut self.stopwatch);
        self.sample.take_if(|_| reply.plan_hash.is_some_and(|plan| plan != *self.origin.1.0));
        self.sample.iter_mut().for_each(|sample| sample.add(&reply.tokens));

        let mut has_all = self.search.wants_answer() && reply.tokens.len() == room;
        if !reply.embedding.is_empty() {
            (self.embedding, has_all) = (reply.embedding, true);
        }
        self.advance(if has_all { Some(Ok(Finish::Unspecified)) } else { outcome })?;
        Ok(reply.tokens)
    }

    /// Decides whether the attempt goes on, and what follows it if not.
    fn advance(&mut self, outcome: Option<Result<Finish, Failure>>) -> Result<(), RelayError> {
        let Stage::Drawing(attempt) = &mut self.stage else { return Ok(()) };
        let (at, search) = (&mut attempt.placement, &mut self.search);
        let has_ended = outcome.is_some();
        let next = match outcome {
            Some(Ok(finish)) => {
                at.proof_at.inspect(|_| search.vouch(true));
                let is_full = search.wants_answer() && search.tokens() >= at.context;
                let may_grow = finish == Finish::Length && is_full;
                if may_grow { Stage::Seeking(Need::Grow) } else { Stage::Finished }
            }
            Some(Err(Failure::Invalid(refusal))) => return Err(refusal.into()),
            Some(Err(failure)) => {
                self.sample = None;
                search.note_fault(at, failure);
                Stage::Seeking(Need::Resume)
            }
            None => {
                let is_proven = at.proof_at.take_if(|proof| search.generated() >= *proof).is_some();
                if is_proven {
                    search.vouch(false);
                }
                // Once proven, it has no more need to keep an engine to itself.
                if !(at.slot.is_recalled() || is_proven && at.is_alone) {
                    return Ok(());
                }
                Stage::Seeking(Need::Resume)
            }
        };
        if let (Stage::Drawing(attempt), true) =
            (std::mem::replace(&mut self.stage, next), has_ended)
        {
            attempt.close();
        }
        Ok(())
    }

    async fn seek(&mut self, need: Need) -> Result<(), RelayError> {
        match self.search.find(need).await {
            Ok(attempt) => (self.stage, self.sample) = (Stage::Drawing(attempt.into()), None),
            Err(_) if need == Need::Grow => self.stage = Stage::Finished,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(sample) = self.sample.take() {
            let Search { roster, job, .. } = &self.search;
            sample.submit(roster, job, self.origin(), self.cached_tokens());
        }
    }
}

impl From<Refusal> for RelayError {
    fn from(Refusal { grammar, detail, .. }: Refusal) -> Self {
        if grammar { Self::Grammar(detail) } else { Self::Invalid(detail) }
    }
}
