//! Draws one choice's tokens from the fleet, moving to another node or engine when one fails.

use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::{ContentHash, Demand, NoPlace, NodeName, PlanHash};
use lazaret_proto::{Finish, GenerateRequest, Token};
use tokio::time::{Instant, timeout};

use super::Roster;
use super::attempt::{Attempt, Failure};

/// A node's refusal can come before its status says why, and a full queue empties with no news.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How long a request keeps trying.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For an engine that is restarting, or for room in a queue to go on with an answer.
    pub restart: Duration,
    /// For a node to come back, when all that could go on with an answer are lost.
    pub rejoin: Duration,
    /// Failed attempts with no token between them. A request that kills engines must not go on.
    pub faults: u32,
}

impl Default for Patience {
    fn default() -> Self {
        Self { restart: Duration::from_secs(120), rejoin: Duration::from_secs(5), faults: 3 }
    }
}

/// A request in tokens, for one model.
#[derive(Clone)]
pub(crate) struct Job {
    pub model: String,
    pub content: ContentHash,
    pub request: GenerateRequest,
}

/// These are shown to clients.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RelayError {
    #[error("The request was refused: {0}.")]
    Invalid(String),
    #[error("Every node that serves this model has a full queue. Try again shortly.")]
    Overloaded,
    #[error("No node is ready to serve this model. Try again shortly.")]
    NoNode,
    #[error("The request failed {count} times in a row, last on {node}: {why}.")]
    Faults { count: u32, node: NodeName, why: String },
}

/// Gives each token of one choice exactly once. Dropping it cancels the work.
pub(crate) struct Relay {
    search: Search,
    origin: (NodeName, PlanHash),
    /// `None` between attempts, and at the end.
    attempt: Option<Attempt>,
    cached_tokens: Option<u32>,
    finished: bool,
}

/// A job's tokens so far, and what is known of where it should and should not go.
struct Search {
    roster: Arc<Roster>,
    job: Job,
    plan: Option<PlanHash>,
    passed_over: Vec<NodeName>,
    faults: u32,
    last_fault: Option<(NodeName, Failure)>,
}

/// Why a job needs a node, which decides how long it will wait for one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Nothing has been sent, so the client can be told to come back.
    Begin,
    Resume,
    /// It has filled its node's context, and ends there unless a larger one is free.
    Grow,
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
        let mut search =
            Search { roster, job, plan, passed_over: Vec::new(), faults: 0, last_fault: None };
        let attempt = search.find(Need::Begin).await?;
        let origin = (attempt.placement.node.clone(), attempt.placement.plan.clone());
        search.plan = Some(origin.1.clone());
        Ok(Self { search, origin, attempt: Some(attempt), cached_tokens: None, finished: false })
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

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// The tokens in a node's next message, of which there may be none.
    pub async fn next(&mut self) -> Result<Vec<Token>, RelayError> {
        let Some(attempt) = &mut self.attempt else {
            let need = if self.search.last_fault.is_some() { Need::Resume } else { Need::Grow };
            // Boxed because it is large and rare, and this future is moved for every token.
            match Box::pin(self.search.find(need)).await {
                Ok(attempt) => self.attempt = Some(attempt),
                Err(_) if need == Need::Grow => self.finished = true,
                Err(error) => return Err(error),
            }
            return Ok(Vec::new());
        };
        let (mut tokens, outcome) = attempt.next().await;
        self.cached_tokens = self.cached_tokens.or(attempt.cached_tokens);
        tokens.truncate(self.search.room());
        self.search.record(&tokens);
        self.finished = self.search.room() == 0;
        if (outcome.is_some() || self.finished)
            && let Some(attempt) = self.attempt.take()
        {
            let node = attempt.placement.node.clone();
            let is_full = self.search.tokens() >= attempt.placement.context;
            attempt.close();
            match outcome {
                Some(Ok(Finish::Length)) if is_full => {}
                Some(Err(failure)) => self.search.note_fault(node, failure),
                Some(Ok(_)) | None => self.finished = true,
            }
        }
        Ok(tokens)
    }
}

impl Search {
    fn tokens(&self) -> u32 {
        (self.job.request.prompt.len() + self.job.request.generated.len()) as u32
    }

    fn room(&self) -> usize {
        self.job.request.max_tokens as usize - self.job.request.generated.len()
    }

    fn record(&mut self, tokens: &[Token]) {
        if !tokens.is_empty() {
            self.job.request.generated.extend(tokens.iter().map(|token| token.id));
            self.faults = 0;
        }
    }

    fn note_fault(&mut self, node: NodeName, failure: Failure) {
        tracing::warn!("request {} failed on {node}: {failure}", self.job.request.request_id);
        self.faults += 1;
        self.passed_over = vec![node.clone()];
        self.last_fault = Some((node, failure));
    }

    async fn find(&mut self, need: Need) -> Result<Attempt, RelayError> {
        let patience = self.roster.patience;
        if let Some((node, failure)) =
            self.last_fault.take().filter(|_| self.faults >= patience.faults)
        {
            return Err(RelayError::Faults { count: self.faults, node, why: failure.to_string() });
        }
        let began = Instant::now();
        let mut changes = self.roster.changes();
        loop {
            let (why_not, any_full) = match self.try_each_node().await? {
                Ok(attempt) => return Ok(attempt),
                Err(nothing) => nothing,
            };
            let limit = match (need, why_not) {
                (Need::Grow, _) | (Need::Begin, NoPlace::Nowhere | NoPlace::Away) => Duration::ZERO,
                (Need::Begin, _) if any_full => Duration::ZERO,
                (Need::Resume, NoPlace::Nowhere | NoPlace::Away) => patience.rejoin,
                (_, NoPlace::Restarting | NoPlace::PassedOver) => patience.restart,
            };
            if began.elapsed() >= limit {
                return Err(if any_full { RelayError::Overloaded } else { RelayError::NoNode });
            }
            let _ = timeout(RETRY_PAUSE, changes.changed()).await;
        }
    }

    /// Offers the job to nodes, best first. If none takes it, says why and whether any was full.
    async fn try_each_node(&mut self) -> Result<Result<Attempt, (NoPlace, bool)>, RelayError> {
        let mut passed_over = std::mem::take(&mut self.passed_over);
        let mut any_full = false;
        loop {
            let Job { model, content, request } = &self.job;
            let (tokens, plan) = (self.tokens(), self.plan.as_ref());
            let demand = Demand { model, content, tokens, plan, passed_over: &passed_over };
            let (placement, client) = match self.roster.place(demand) {
                Ok(placed) => placed,
                Err(why_not) => return Ok(Err((why_not, any_full))),
            };
            let node = placement.node.clone();
            let max_tokens =
                request.max_tokens.min(placement.context - request.prompt.len() as u32);
            let request = GenerateRequest { max_tokens, ..request.clone() };
            match Attempt::begin(placement, client, request).await {
                Ok(attempt) => return Ok(Ok(attempt)),
                Err(Failure::Invalid(why)) => return Err(RelayError::Invalid(why)),
                Err(failure) => {
                    tracing::debug!("{node} did not take a request: {failure}");
                    any_full |= matches!(failure, Failure::Overloaded);
                    passed_over.push(node);
                }
            }
        }
    }
}
