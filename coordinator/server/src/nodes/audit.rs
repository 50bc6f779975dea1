//! Runs a small share of the requests again, and compares the bits.

use std::hash::{BuildHasher, DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::audit::{Finding, Run, chance, judge};
use lazaret_fleet::{NodeName, PlanHash};
use lazaret_proto::generate_reply::End;
use lazaret_proto::{Accusation, GenerateRequest, Token, accusation, care_client};
use tokio::runtime::Handle;
use tonic::transport::Channel;

use super::rounds::accuse;
use super::{Job, Roster};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// An answer that may be audited, as it is being drawn by one node under one plan.
pub(super) struct Sample {
    /// From 0 to 1. The answer is audited if its chance comes to more than this.
    lot: f64,
    digest: DefaultHasher,
}

struct Audit {
    roster: Arc<Roster>,
    model: String,
    plan: PlanHash,
    request: GenerateRequest,
}

impl Sample {
    pub fn draw(roster: &Roster, job: &Job) -> Option<Self> {
        let choice = job.request.sampling.map(|sampling| sampling.choice);
        let lot =
            roster.hasher.hash_one((&job.request.request_id, choice)) as f64 / u64::MAX as f64;
        let is_drawn = job.may_audit && lot < roster.audit_share;
        is_drawn.then(|| Self { lot, digest: DefaultHasher::new() })
    }

    pub fn add(&mut self, tokens: &[Token]) {
        absorb(&mut self.digest, tokens);
    }

    /// Audits as much of the answer as there is, since a stop string or its client may have cut it.
    pub fn submit(self, roster: &Arc<Roster>, job: &Job, by: (NodeName, PlanHash), cached: u32) {
        let generated = job.request.generated.len() as u32;
        let tokens = job.request.prompt.len() as u32 + generated;
        let is_chosen = generated > 0 && self.lot < chance(roster.audit_share, tokens, cached);
        let (true, Ok(runtime)) = (is_chosen, Handle::try_current()) else { return };
        let request = GenerateRequest {
            generated: Vec::new(),
            max_tokens: generated,
            prompt_logprobs: None,
            ..job.request.clone()
        };
        let audit = Audit { roster: roster.clone(), model: job.model.clone(), plan: by.1, request };
        let first = Run { node: by.0, digest: self.digest.finish() };
        runtime.spawn(async { tokio::time::timeout(TIME_LIMIT, audit.run(first)).await });
    }
}

impl Audit {
    /// Gives up if no node has room, or if a replay does not finish under the plan.
    async fn run(self, first: Run) -> Option<()> {
        let mut runs = vec![first];
        loop {
            match judge(&runs) {
                Finding::Undecided => runs.push(self.run_again(&runs).await?),
                Finding::Agreed => break self.note_agreement(runs),
                Finding::Accused(nodes) => {
                    break nodes.into_iter().for_each(|node| self.accuse(node, &runs));
                }
            }
        }
        Some(())
    }

    async fn run_again(&self, runs: &[Run]) -> Option<Run> {
        let used: Vec<_> = runs.iter().map(|run| run.node.clone()).collect();
        let tokens = self.request.prompt.len() as u32 + self.request.max_tokens;
        let (channel, (node, _slot)) = {
            let state = self.roster.lock();
            let placed = state.fleet.place_audit(&self.model, &self.plan, tokens, &used)?;
            (state.channel(&placed.0)?, placed)
        };
        Some(Run { digest: replay(channel, self.request.clone(), &self.plan).await?, node })
    }

    fn note_agreement(&self, mut runs: Vec<Run>) {
        runs.dedup();
        let mut state = self.roster.lock();
        for run in runs {
            if let Some(member) = state.members.get_mut(&run.node) {
                *member.audits_passed.entry(self.model.clone()).or_default() += 1;
            }
        }
    }

    fn accuse(&self, node: NodeName, runs: &[Run]) {
        let results: Vec<_> =
            runs.iter().map(|run| format!("{:04x} on {}", run.digest >> 48, run.node)).collect();
        let (id, results) = (&self.request.request_id, results.join(", "));
        let accusation = Accusation {
            content_hash: self.request.content_hash.clone(),
            plan_hash: self.plan.0.to_string(),
            detail: format!("an audit of request {id} gave different answers: {results}"),
            fault: Some(accusation::Fault::WrongAnswer(self.request.clone())),
        };
        accuse(&self.roster, node, accusation);
    }
}

/// The digest of an answer drawn without the cache, if all of it was drawn under the plan.
pub(super) async fn replay(
    channel: Channel,
    request: GenerateRequest,
    plan: &PlanHash,
) -> Option<u64> {
    let call = care_client(channel).replay(request).await;
    let mut replies = call.ok()?.into_inner();
    let (mut digest, mut end) = (DefaultHasher::new(), None);
    while let Some(reply) = replies.message().await.ok()? {
        if reply.plan_hash.is_some_and(|hash| hash != *plan.0) {
            return None;
        }
        absorb(&mut digest, &reply.tokens);
        end = reply.end;
    }
    matches!(end, Some(End::Finish(_))).then(|| digest.finish())
}

fn absorb(digest: &mut DefaultHasher, tokens: &[Token]) {
    for token in tokens {
        digest.write_u32(token.id);
        digest.write_u32(token.logprob.to_bits());
    }
}
