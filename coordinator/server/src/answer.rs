//! Answers an inner request with a stream of events. No dialect and no HTTP are in here.

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::{BoxStream, SelectAll, try_unfold};
use futures_util::{FutureExt, StreamExt};
use lazaret_api::{
    ApiError, Circumstances, ErrorKind, Event, Header, Prepared, Request, Transcriber, Usage,
};
use lazaret_fleet::{Model, NodeName};

use crate::coordinator::{Shared, unix_seconds};
use crate::nodes::{Job, Relay, RelayError};

/// Dropping it cancels the work.
pub(crate) struct Answer {
    pub header: Header,
    /// The node that began it.
    pub node: NodeName,
    choices: SelectAll<BoxStream<'static, Result<Progress, RelayError>>>,
    usage: Option<Usage>,
    cut_off: BoxFuture<'static, ()>,
}

/// What one message from a node came to.
struct Progress {
    events: Vec<Event>,
    tokens: u32,
    cached_tokens: u32,
}

impl Answer {
    /// Returns once nodes have queued every choice, so that a refusal can still be a status code.
    pub async fn begin(shared: &Shared, request: Request) -> Result<Self, ApiError> {
        let mut signal = shared.cut_off.subscribe();
        let cut_off = async move { drop(signal.changed().await) }.boxed();
        let name = request.model.clone();
        let (Model { content, context }, text_model) = shared.roster.look_up(&name)?;
        let [seed, id_high, id_low] = random_words()?;
        let given = Circumstances { context, seed, unix_seconds: unix_seconds() };
        let Prepared { mut tokens, transcribers } =
            off_thread(move || text_model.prepare(request, given)).await?;

        let id = format!("{id_high:016x}{id_low:016x}");
        let prompt_tokens = tokens.prompt.len() as u32;
        tokens.request_id = id.clone();
        let job = Job { model: name.clone(), content, request: tokens };
        let start =
            |choice, plan| Relay::start(Arc::clone(&shared.roster), job.choice(choice), plan);
        // The first goes ahead, so that the others can keep to the plan that the answer will name.
        let first = start(0, None).await?;
        let (node, plan) = first.origin();
        let choices = transcribers.len() as u32;
        let others =
            try_join_all((1..choices).map(|choice| start(choice, Some(plan.clone())))).await?;

        let plan_hash = plan.0.to_string();
        Ok(Self {
            header: Header {
                id,
                unix_seconds: given.unix_seconds,
                model: name,
                plan_hash,
                choices,
            },
            node,
            usage: Some(Usage { prompt_tokens, ..Usage::default() }),
            choices: [first].into_iter().chain(others).zip(transcribers).map(transcribe).collect(),
            cut_off,
        })
    }

    /// The next events, of which there may be none, or `None` after [`Event::End`]. It loses
    /// nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, ApiError> {
        let Some(usage) = &mut self.usage else { return Ok(None) };
        let progress = tokio::select! {
            progress = self.choices.next() => progress.transpose()?,
            () = &mut self.cut_off => {
                return Err(ApiError::new(ErrorKind::Unavailable, "The server is shutting down."));
            }
        };
        let Some(progress) = progress else {
            return Ok(self.usage.take().map(|usage| vec![Event::End(usage)]));
        };
        usage.completion_tokens += progress.tokens;
        usage.cached_tokens =
            usage.cached_tokens.max(progress.cached_tokens.min(usage.prompt_tokens));
        Ok(Some(progress.events))
    }
}

fn transcribe(choice: (Relay, Transcriber)) -> BoxStream<'static, Result<Progress, RelayError>> {
    let step = |choice: Option<(Relay, Transcriber)>| async move {
        let Some((mut relay, mut transcriber)) = choice else { return Ok(None) };
        let before = transcriber.tokens();
        let mut events = Vec::new();
        for token in relay.next().await? {
            transcriber.push(&token, &mut events);
        }
        if relay.is_finished() {
            transcriber.end(&mut events);
        }
        // The prompt is counted once, and later choices find it cached by the first.
        let cached_tokens = if relay.choice() == 0 { relay.cached_tokens() } else { 0 };
        let progress = Progress { events, tokens: transcriber.tokens() - before, cached_tokens };
        // A stop string drops the relay here, and so frees the node's slot at once.
        Ok(Some((progress, (!transcriber.is_finished()).then_some((relay, transcriber)))))
    };
    try_unfold(Some(choice), step).boxed()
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

impl From<RelayError> for ApiError {
    fn from(error: RelayError) -> Self {
        let kind = match error {
            RelayError::Invalid(_) => ErrorKind::Invalid,
            RelayError::Overloaded => ErrorKind::Overloaded,
            RelayError::NoNode => ErrorKind::Unavailable,
            RelayError::Faults { .. } => ErrorKind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}
