//! Answers an inner request with a stream of events. No dialect and no HTTP are in here.

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::{BoxStream, SelectAll, try_unfold};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use lazaret_api::{
    ApiError, Circumstances, ErrorKind, Event, Header, Prepared, Request, Transcriber, Usage,
    limits,
};
use lazaret_fleet::{Model, NodeName, PlanHash};

use crate::access::Caller;
use crate::coordinator::{Shared, unix_seconds};
use crate::nodes::{Job, Relay, RelayError, Roster};
use crate::telemetry::Tally;

/// The choices at work at one time. A longer batch would fill a node's queue by itself.
const WINDOW: usize = limits::CHOICES as usize;

/// Dropping it cancels the work.
pub(crate) struct Answer {
    pub header: Header,
    /// The node that began it.
    pub node: NodeName,
    choices: SelectAll<BoxStream<'static, Result<Progress, RelayError>>>,
    waiting: Box<dyn Iterator<Item = (Job, Transcriber)> + Send>,
    roster: Arc<Roster>,
    plan: PlanHash,
    grammar_param: Option<&'static str>,
    has_ended: bool,
    cut_off: BoxFuture<'static, ()>,
}

/// What one message from a node came to.
struct Progress {
    events: Vec<Event>,
    /// Its choice's, before the message and after it.
    usage: (Usage, Usage),
    is_last: bool,
}

impl Answer {
    /// Returns once nodes have queued the first choices, so that a refusal can still be a status code.
    pub async fn begin(
        shared: &Shared,
        caller: Caller,
        mut request: Request,
        tally: &mut Tally,
    ) -> Result<Self, ApiError> {
        let mut signal = shared.cut_off.subscribe();
        let cut_off = async move { drop(signal.changed().await) }.boxed();
        let name = request.model.clone();
        let found = caller.look_up(&shared.roster, &name);
        if found.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Unavailable) {
            tally.asks_for(&name);
        }
        let (Model { name: model, content, context }, text_model) = found?;
        caller.isolate(&mut request);
        let may_audit = caller.allows_audits();
        tally.on_finish(move |finished| caller.charge(&finished.usage));
        let [seed, id_high, id_low] = random_words()?;
        let given = Circumstances { context, seed, unix_seconds: unix_seconds() };
        let preparing = tally.trail.span.child("prepare");
        let prompts = off_thread(move || text_model.prepare(request, given)).await?;
        preparing.end();

        let id = format!("{id_high:016x}{id_low:016x}");
        let prompt_tokens = prompts.iter().map(|each| each.tokens.prompt.len() as u32).sum();
        let choices = prompts.iter().map(|each| each.transcribers.len() as u32).sum();
        let grammar_param = prompts.iter().find_map(|each| each.grammar_param);
        let (request_id, trail) = (id.clone(), tally.trail.clone());
        let mut waiting = prompts.into_iter().flat_map(move |prepared| {
            let Prepared { mut tokens, transcribers, .. } = prepared;
            tokens.request_id.clone_from(&request_id);
            let job = Job {
                model: model.clone(),
                content: content.clone(),
                request: tokens,
                may_audit,
                trail: trail.clone(),
            };
            transcribers.into_iter().zip(0..).map(move |(each, choice)| (job.choice(choice), each))
        });
        let roster = Arc::clone(&shared.roster);
        let refused = |error| blaming(error, grammar_param);
        // The first goes ahead, so that the others can keep to the plan that the answer will name.
        let first = waiting.next().ok_or_else(|| ApiError::invalid("prompt", "there is none"))?;
        let served = first.0.model.clone();
        let first = start(roster.clone(), first, None).await.map_err(refused)?;
        let (node, plan) = first.0.origin();
        let others = waiting.by_ref().take(WINDOW - 1);
        let others =
            try_join_all(others.map(|next| start(roster.clone(), next, Some(plan.clone()))));
        let others = others.await.map_err(refused)?;

        let (unix_seconds, plan_hash) = (given.unix_seconds, plan.0.to_string());
        let header = Header { id, unix_seconds, model: name, plan_hash, choices, prompt_tokens };
        tally.is_taken(&header, &served, choices as usize <= WINDOW);
        Ok(Self {
            header,
            node,
            choices: [first].into_iter().chain(others).map(transcribe).collect(),
            waiting: Box::new(waiting),
            roster,
            plan,
            grammar_param,
            has_ended: false,
            cut_off,
        })
    }

    /// The next events, of which there may be none, or `None` after [`Event::End`]. It loses
    /// nothing if it is cancelled.
    pub async fn next(&mut self, tally: &mut Tally) -> Result<Option<Vec<Event>>, ApiError> {
        if self.has_ended {
            return Ok(None);
        }
        let progress = tokio::select! {
            progress = self.choices.next() => {
                progress.transpose().map_err(|error| blaming(error, self.grammar_param))?
            }
            () = &mut self.cut_off => {
                return Err(ApiError::new(ErrorKind::Unavailable, "The server is shutting down."));
            }
        };
        let Some(progress) = progress else {
            self.has_ended = true;
            return Ok(Some(vec![Event::End(tally.is_answered())]));
        };
        tally.advances(progress.usage.0, progress.usage.1);
        if progress.is_last
            && let Some(next) = self.waiting.next()
        {
            let started = start(self.roster.clone(), next, Some(self.plan.clone()));
            self.choices.push(started.map_ok(transcribe).try_flatten_stream().boxed());
        }
        Ok(Some(progress.events))
    }
}

async fn start(
    roster: Arc<Roster>,
    (job, transcriber): (Job, Transcriber),
    plan: Option<PlanHash>,
) -> Result<(Relay, Transcriber), RelayError> {
    Ok((Relay::start(roster, job, plan).await?, transcriber))
}

fn transcribe(choice: (Relay, Transcriber)) -> BoxStream<'static, Result<Progress, RelayError>> {
    let step = |choice: Option<(Relay, Transcriber)>| async move {
        let Some((mut relay, mut transcriber)) = choice else { return Ok(None) };
        let (mut events, before) = (Vec::new(), usage(&relay, &transcriber));
        let tokens = relay.next().await?;
        transcriber.push_prompt(&relay.take_prompt_tokens());
        transcriber.push_embedding(relay.take_embedding(), &mut events);
        for token in &tokens {
            transcriber.push(token, &mut events);
        }
        if relay.is_finished() {
            transcriber.end(&mut events);
        }
        let usage = (before, usage(&relay, &transcriber));
        let progress = Progress { events, usage, is_last: transcriber.is_finished() };
        // A stop string drops the relay here, and so frees the node's slot at once.
        Ok(Some((progress, (!transcriber.is_finished()).then_some((relay, transcriber)))))
    };
    try_unfold(Some(choice), step).boxed()
}

fn usage(relay: &Relay, transcriber: &Transcriber) -> Usage {
    // The prompt is counted once, and later choices find it cached by the first.
    let cached_tokens = if relay.choice() == 0 { relay.cached_tokens() } else { 0 };
    Usage { cached_tokens, ..transcriber.usage() }
}

/// Runs work that grows with a client's input where it holds up no stream.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let failed = |_| ApiError::new(ErrorKind::Internal, "The request could not be prepared.");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

fn random_words() -> Result<[u64; 3], ApiError> {
    let mut bytes = [[0; 8]; 3];
    getrandom::fill(bytes.as_flattened_mut()).map_err(|error| {
        ApiError::new(ErrorKind::Internal, format!("The system gave no random numbers: {error}."))
    })?;
    Ok(bytes.map(u64::from_le_bytes))
}

fn blaming(error: RelayError, grammar_param: Option<&str>) -> ApiError {
    match (error, grammar_param) {
        (RelayError::Grammar(why), Some(param)) => {
            ApiError::invalid(param, why.trim_end_matches('.'))
        }
        (error, _) => error.into(),
    }
}

impl From<RelayError> for ApiError {
    fn from(error: RelayError) -> Self {
        let kind = match error {
            RelayError::Invalid(_) | RelayError::Grammar(_) => ErrorKind::Invalid,
            RelayError::Overloaded => ErrorKind::Overloaded,
            RelayError::NoNode => ErrorKind::Unavailable,
            RelayError::Faults { .. } | RelayError::CopiesFailed => ErrorKind::Internal,
            RelayError::Poisonous => ErrorKind::Poisonous,
        };
        Self::new(kind, error.to_string())
    }
}
