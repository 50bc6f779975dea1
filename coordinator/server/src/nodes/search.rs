//! Finds a node that will take a job, and decides how long to wait for one.

use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::{Caught, Demand, Fingerprint, Identity, NoPlace, NodeName, Placement};
use lazaret_fleet::{PlanHash, Prefix};
use lazaret_proto::{GenerateRequest, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, Token};
use tokio::time::{Instant, timeout};

use super::attempt::{Attempt, Failure};
use super::refusals::fingerprint;
use super::{Job, RelayError, Roster};

/// A node's refusal can come before its status says why, and a full queue empties with no news.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Nodes are asked best first, so once this many have refused, the rest are no emptier.
const MOST_OFFERS: usize = 16;

/// How long a request keeps trying, and how long the fleet waits for a node.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For an engine that is restarting, for a verdict, or for room to go on with an answer.
    pub restart: Duration,
    /// For a node to come back, when all that could go on with an answer or take a model are lost.
    pub rejoin: Duration,
    /// For a node that answers no ping.
    pub silence: Duration,
    /// For a replica that is lost, held or quarantined, before another node is given the model.
    pub replica: Duration,
    /// Failed attempts with no token between them.
    pub faults: u32,
    /// How many new requests may wait for a node at once.
    pub waiting: usize,
}

/// A job's tokens so far, and what is known of where it should and should not go.
pub(super) struct Search {
    pub roster: Arc<Roster>,
    pub job: Job,
    pub plan: Option<PlanHash>,
    prefix: Prefix,
    fingerprint: Fingerprint,
    passed_over: Vec<NodeName>,
    faults: u32,
    last_fault: Option<(NodeName, Failure)>,
}

/// Why a job needs a node, which decides how long it will wait for one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// Nothing has been sent, so the client can be told to come back.
    Begin,
    Resume,
    /// It has filled its node's context, and ends there unless a larger one is free.
    Grow,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            restart: Duration::from_secs(120),
            rejoin: Duration::from_secs(5),
            silence: KEEP_ALIVE_INTERVAL + KEEP_ALIVE_TIMEOUT,
            replica: Duration::from_secs(60),
            faults: 8,
            waiting: 1024,
        }
    }
}

impl Patience {
    /// How often to ping a node, and how long to wait for its answer.
    pub(crate) fn pings(&self) -> (Duration, Duration) {
        (self.silence / 4, self.silence - self.silence / 4)
    }
}

impl Search {
    pub fn new(roster: Arc<Roster>, job: Job, plan: Option<PlanHash>) -> Self {
        let GenerateRequest { content_hash, cache_salt, prompt, .. } = &job.request;
        let prefix = Prefix::new((content_hash, cache_salt), prompt);
        let fingerprint = fingerprint(content_hash, prompt);
        let passed_over = Vec::new();
        Self { roster, job, plan, prefix, fingerprint, passed_over, faults: 0, last_fault: None }
    }

    pub fn generated(&self) -> u32 {
        self.job.request.generated.len() as u32
    }

    pub fn tokens(&self) -> u32 {
        self.job.request.prompt.len() as u32 + self.generated()
    }

    /// False if it asks only for the prompt's log-probabilities or its embedding.
    pub fn wants_answer(&self) -> bool {
        self.job.request.max_tokens > 0 && !self.job.request.embed
    }

    /// What it still asks for that a llama-server node does not give.
    fn native_work(&self) -> Option<&'static str> {
        let GenerateRequest { embed, prompt, prompt_logprobs, .. } = &self.job.request;
        let is_unscored =
            prompt_logprobs.is_some_and(|it| (it.start.max(1) as usize) < prompt.len());
        embed.then_some("embeddings").or(is_unscored.then_some("a prompt's log-probabilities"))
    }

    pub fn record(&mut self, tokens: &[Token]) {
        if !tokens.is_empty() {
            self.job.request.generated.extend(tokens.iter().map(|token| token.id));
            (self.faults, self.last_fault) = (0, None);
        }
    }

    /// Tells the fleet that the prompt has got this far without a fault.
    pub fn vouch(&self, is_whole: bool) {
        let generated = (!is_whole).then(|| self.generated());
        self.roster.lock().fleet.vouch(self.fingerprint, generated);
    }

    /// Call it before the placement is dropped, so that no copy slips past the new count.
    pub fn note_fault(&mut self, at: &Placement, failure: Failure) {
        let node = at.node.clone();
        let Job { model, request, trail, .. } = &self.job;
        let trace_id = trail.span.trace_id();
        tracing::warn!(trace_id, "request {} failed on {node}: {failure}", request.request_id);
        trail.failover(&node, model, failure.kind());
        if let Failure::Fault(fault) = &failure {
            let (fault, generated, was_alone) = (fault.unix_millis, self.generated(), at.is_alone);
            let caught = Caught { node: node.clone(), fault, generated, was_alone };
            self.roster.lock().fleet.catch(self.identity(), caught);
        }
        self.faults += 1;
        self.passed_over = vec![node.clone()];
        self.last_fault = Some((node, failure));
    }

    pub async fn find(&mut self, need: Need) -> Result<Attempt, RelayError> {
        let roster = self.roster.clone();
        let patience = roster.patience;
        if self.faults >= patience.faults {
            return Err(self.given_up());
        }
        let (began, mut changes, mut seat) = (Instant::now(), roster.changes(), None);
        loop {
            let (why_not, any_full) = match self.try_each_node().await? {
                Ok(attempt) => return Ok(attempt),
                Err(nothing) => nothing,
            };
            if let (Need::Begin, NoPlace::Nowhere, Some(work)) = (need, why_not, self.native_work())
            {
                return Err(RelayError::Invalid(format!(
                    "{work} need a native node with room for the prompt, and this model has none: \
                     llama-server does not give them"
                )));
            }
            let limit = match (need, why_not) {
                (_, NoPlace::Banned) => return Err(RelayError::Poisonous),
                (_, NoPlace::GivenUp) => return Err(self.given_up()),
                (_, NoPlace::OnTrial) => patience.restart,
                (Need::Grow, _) | (Need::Begin, NoPlace::Nowhere | NoPlace::Away) => Duration::ZERO,
                (Need::Begin, _) if any_full => Duration::ZERO,
                (Need::Resume, NoPlace::Nowhere | NoPlace::Away) => patience.rejoin,
                (_, NoPlace::Restarting | NoPlace::PassedOver) => patience.restart,
            };
            if began.elapsed() >= limit {
                return Err(if any_full { RelayError::Overloaded } else { RelayError::NoNode });
            }
            if need == Need::Begin && seat.is_none() {
                seat = Some(roster.waiting_room.try_acquire().map_err(|_| RelayError::Overloaded)?);
            }
            let _ = timeout(RETRY_PAUSE, changes.changed()).await;
        }
    }

    fn identity(&self) -> Identity<'_> {
        Identity { fingerprint: self.fingerprint, request_id: &self.job.request.request_id }
    }

    fn given_up(&mut self) -> RelayError {
        match self.last_fault.take() {
            Some((node, why)) => {
                RelayError::Faults { count: self.faults, node, why: why.to_string() }
            }
            None => RelayError::CopiesFailed,
        }
    }

    /// Offers the job to nodes, best first. If none takes it, says why and whether any was full.
    async fn try_each_node(&mut self) -> Result<Result<Attempt, (NoPlace, bool)>, RelayError> {
        let mut passed_over = std::mem::take(&mut self.passed_over);
        let mut any_full = false;
        for _ in 0..MOST_OFFERS {
            let Job { model, content, request, trail, .. } = &self.job;
            let demand = Demand {
                model,
                content,
                // With no answer to draw, the prompt may fill the context.
                tokens: self.tokens().saturating_sub((!self.wants_answer()).into()),
                needs_native: self.native_work().is_some(),
                plan: self.plan.as_ref(),
                passed_over: &passed_over,
                prefix: &self.prefix,
                identity: self.identity(),
            };
            let (placement, channel) = match self.roster.place(demand) {
                Ok(placed) => placed,
                Err(why_not) => return Ok(Err((why_not, any_full))),
            };
            let node = placement.node.clone();
            let max_tokens =
                request.max_tokens.min(placement.context - request.prompt.len() as u32);
            let request = GenerateRequest { max_tokens, ..request.clone() };
            let choice = request.sampling.map_or(0, |sampling| sampling.choice);
            let leg = trail.leg(&node, model, choice, self.generated());
            match Attempt::begin(placement, channel, request, leg).await {
                Ok(attempt) => return Ok(Ok(attempt)),
                Err(Failure::Invalid(refusal)) => return Err(refusal.into()),
                Err(failure) => {
                    tracing::debug!("{node} did not take a request: {failure}");
                    any_full |= matches!(failure, Failure::Overloaded);
                    passed_over.push(node);
                }
            }
        }
        Ok(Err((NoPlace::PassedOver, any_full)))
    }
}
