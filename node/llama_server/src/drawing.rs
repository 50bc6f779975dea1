//! One request's tokens, out of as many calls as they take.
//!
//! A stream is the quick way, but it leaves out tokens that end inside a character and it knows no
//! grammar of ours. Each call goes on from the tokens accepted so far, so whatever a stream gets
//! wrong is mended by dropping it and drawing a few tokens one at a time.

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::{Mask, Sampled, TokenId};
use lazaret_engine::{Event, Finish, Refusal, Request};
use lazaret_grammar::{GrammarError, Guide};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::completion::{Completion, Said};
use crate::hand_over::HandOver;
use crate::http::{CallError, Client};
use crate::lexicon::Lexicon;
use crate::process::control;
use crate::slots::{Half, Seat};
use crate::{Cause, Failure};

/// Calls that may fail in a row before the server is asked whether it works at all.
const ATTEMPTS: u32 = 3;

/// Tokens drawn singly after a stream has strayed, since it is likely to stray again at once.
const CAREFUL_TOKENS: usize = 4;

/// The lengths of the lists of likeliest tokens in which an omitted one is looked for.
const LOOKS: [usize; 3] = [32, 2048, usize::MAX];

/// What a drawing tells its lane. Each is a sign of life.
pub(crate) enum Note {
    /// That server is at the prompt, of which it had so many tokens cached.
    Reading(Half, usize),
    /// With the server's own time for it, unless it was a call's first.
    Token(Sampled, Option<Duration>),
    HandedOver(bool),
    Event(Event),
    Failed(Failure),
}

enum Stop {
    Finished(Finish),
    Call(CallError),
    Grammar(GrammarError),
    Failed(Failure),
}

pub(crate) struct Drawing {
    pub request: Request,
    pub seat: Seat,
    pub decode: Client,
    pub hand_over: Option<HandOver>,
    pub lexicon: Arc<Lexicon>,
    /// A stream that is silent for this long may be drawing tokens that it leaves out.
    pub patience: Duration,
    pub tell: Box<dyn Fn(Note) + Send + Sync>,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct State {
    guide: Option<(Guide, Mask)>,
    singles: usize,
    errors: u32,
    is_handed_over: bool,
}

impl Drawing {
    pub async fn run(mut self) {
        let Err(stop) = self.draw().await;
        (self.tell)(match stop {
            Stop::Finished(how) => Note::Event(Event::Finished(how)),
            Stop::Grammar(error) => Note::Event(Event::Refused(Refusal::Grammar(error))),
            Stop::Failed(failure) => Note::Failed(failure),
            Stop::Call(error) => match control(&self.decode, self.seat.slot, &self.lexicon).await {
                Ok(()) => {
                    let why =
                        format!("llama-server runs other requests, but not this one: {error}");
                    tracing::warn!("{why}");
                    Note::Event(Event::Refused(Refusal::Unable(why)))
                }
                Err(error) => {
                    Note::Failed(Cause::Crash.with(format!("llama-server runs nothing: {error}")))
                }
            },
        });
    }

    async fn draw(&mut self) -> Result<std::convert::Infallible, Stop> {
        self.end_if_whole()?;
        if let Some(grammar) = self.request.grammar.clone() {
            let lexicon = self.lexicon.clone();
            let guide = aside(move || lexicon.guide(grammar)).await?;
            self.follow(guide, self.request.generated.clone()).await?;
            (self.tell)(Note::Event(Event::Compiled));
        }
        self.hand_over().await;
        loop {
            let drawn =
                if self.state.singles > 0 { self.single().await } else { self.stream().await };
            match drawn {
                Err(Stop::Call(_)) if self.state.errors + 1 < ATTEMPTS => {
                    (self.state.errors, self.state.singles) = (self.state.errors + 1, 0);
                    self.seat.may_reuse[Half::Decode as usize] = false;
                }
                other => other?,
            }
        }
    }

    /// If it fails, the decoding server reads the prompt itself.
    async fn hand_over(&mut self) {
        let Some(hand_over) = self.hand_over.as_ref().filter(|_| self.seat.has_long_prompt) else {
            return;
        };
        let (tokens, seat) =
            (self.tokens(), (self.seat.slot, self.seat.may_reuse[Half::Prefill as usize]));
        let progress = |cached| (self.tell)(Note::Reading(Half::Prefill, cached));
        match hand_over.run(&self.decode, &tokens, seat, progress).await {
            Ok(()) => {
                (self.state.is_handed_over, self.seat.may_reuse[Half::Decode as usize]) =
                    (true, true);
            }
            Err(_) => (self.tell)(Note::HandedOver(false)),
        }
    }

    fn tokens(&self) -> Vec<TokenId> {
        [&self.request.prompt[..], &self.request.generated].concat()
    }

    fn completion(&self) -> Completion {
        Completion::new(&self.request, self.seat.slot, self.seat.may_reuse[Half::Decode as usize])
    }

    /// Returns when the stream ends or must be dropped.
    async fn stream(&mut self) -> Result<(), Stop> {
        let length = self.request.prompt.len() + self.request.generated.len();
        let mut stream = self.completion().stream(&self.decode).await?;
        let (mut seen, mut clock, mut patience) = (0, None, Duration::MAX);
        loop {
            let Ok(said) = timeout(patience, stream.next()).await else {
                self.state.singles = CAREFUL_TOKENS;
                return Ok(());
            };
            let said = said?;
            self.seat.may_reuse[Half::Decode as usize] = true;
            // Its count of tokens is still that of the slot's last request.
            if let Some(prompt) = &said.prompt_progress {
                (self.tell)(Note::Reading(Half::Decode, prompt.cache));
                if prompt.processed >= prompt.total {
                    patience = self.patience;
                }
                continue;
            }
            let timings = said.timings.unwrap_or_default();
            if std::mem::take(&mut self.state.is_handed_over) {
                (self.tell)(Note::HandedOver(HandOver::is_proven(length, timings)));
            }
            let count = said.tokens_predicted.saturating_sub(seen);
            if said.stop {
                self.state.singles = count;
                return if count == 0 { self.end_of_call(&said) } else { Ok(()) };
            }
            let Some(&last) = said.tokens.last().filter(|_| count > 0) else { continue };
            let omitted = match count - 1 {
                0 => Some(Vec::new()),
                gap => self.lexicon.omitted(&said.content, gap, last),
            };
            let Some(omitted) = omitted else {
                self.state.singles = count;
                return Ok(());
            };
            let millis = timings.predicted_ms.zip(clock).map(|(now, then): (f64, f64)| now - then);
            let took =
                millis.and_then(|ms| Duration::try_from_secs_f64(ms / 1e3 / count as f64).ok());
            (seen, clock) = (said.tokens_predicted, timings.predicted_ms);

            // Asking for their log-probabilities needs the slot.
            let kept = (omitted.is_empty() || self.request.ignores_logprobs).then_some(stream);
            for token in omitted {
                if !self.accept(token, &Said::default(), took).await? {
                    return Ok(());
                }
            }
            match (self.accept(last, &said, took).await?, kept) {
                (true, Some(kept)) => stream = kept,
                _ => return Ok(()),
            }
        }
    }

    async fn single(&mut self) -> Result<(), Stop> {
        let completion = match &self.state.guide {
            Some((_, mask)) => self.completion().within(mask, self.lexicon.len()),
            None => self.completion(),
        };
        let said = completion.one_token(&self.decode).await?;
        self.state.singles -= 1;
        match said.tokens[..] {
            [token] if self.accept(token, &said, None).await? => self.end_of_call(&said),
            _ => Err(CallError::Malformed.into()),
        }
    }

    /// The server ends a call at any token that it takes for an end. It knows more of those than a
    /// card does, for a model of a family that is not ours.
    fn end_of_call(&self, said: &Said) -> Result<(), Stop> {
        let Request { end_tokens, grammar, .. } = &self.request;
        match said.stop_type == "eos" && !end_tokens.is_empty() && grammar.is_none() {
            true => Err(Stop::Finished(Finish::EndToken)),
            false if said.tokens_predicted == 0 => Err(CallError::Malformed.into()),
            false => Ok(()),
        }
    }

    /// False if the grammar forbids the token.
    async fn accept(
        &mut self,
        token: TokenId,
        said: &Said,
        took: Option<Duration>,
    ) -> Result<bool, Stop> {
        if token.0 as usize >= self.lexicon.len() {
            return Err(CallError::Malformed.into());
        }
        if self.state.guide.as_ref().is_some_and(|(_, mask)| !mask.allows(token)) {
            self.state.singles = CAREFUL_TOKENS;
            return Ok(false);
        }
        let sampled = match said.sampled(token, self.request.sampling.top_logprobs) {
            Some(sampled) => sampled,
            None if self.request.ignores_logprobs => Sampled { token, logprob: 0.0, top: vec![] },
            None => self.score(token).await?,
        };
        if sampled.logprob.is_nan() {
            return Err(Stop::Failed(Cause::Nan.with("llama-server gave logits that are NaN")));
        }
        (self.tell)(Note::Token(sampled, took));
        self.request.generated.push(token);
        self.state.errors = 0;
        self.end_if_whole()?;
        if let Some((guide, _)) = self.state.guide.take() {
            self.follow(guide, vec![token]).await?;
        }
        Ok(true)
    }

    async fn score(&self, token: TokenId) -> Result<Sampled, CallError> {
        for count in LOOKS.map(|count| count.min(self.lexicon.len())) {
            let look = Completion::look(self.tokens(), self.seat.slot, self.lexicon.whole, count);
            let said = look.one_token(&self.decode).await?;
            if let Some(sampled) = said.sampled(token, self.request.sampling.top_logprobs) {
                return Ok(sampled);
            }
        }
        Err(CallError::Malformed)
    }

    async fn follow(&mut self, mut guide: Guide, tokens: Vec<TokenId>) -> Result<(), Stop> {
        self.state.guide = Some(aside(move || guide.advance(&tokens).map(|m| (guide, m))).await?);
        Ok(())
    }

    fn end_if_whole(&self) -> Result<(), Stop> {
        let Request { generated, end_tokens, max_tokens, .. } = &self.request;
        if generated.last().is_some_and(|last| end_tokens.contains(last)) {
            return Err(Stop::Finished(Finish::EndToken));
        }
        if generated.len() >= *max_tokens { Err(Stop::Finished(Finish::Length)) } else { Ok(()) }
    }
}

/// A grammar's work, kept from holding up other streams.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, GrammarError> + Send + 'static,
) -> Result<T, Stop> {
    let done =
        spawn_blocking(work).await.map_err(|panic| Stop::Failed(Cause::Crash.with(panic)))?;
    done.map_err(Stop::Grammar)
}

impl From<CallError> for Stop {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}
