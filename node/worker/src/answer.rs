//! One request's replies, on their way from the supervisor to a coordinator.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use lazaret_engine::{Request, RequestId};
use lazaret_proto::generate_reply::End;
use lazaret_proto::{GenerateReply, Token};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_stream::Stream;
use tonic::Status;

use crate::care::Errand;
use crate::job::{Job, Purpose};
use crate::phases::Phases;

/// Bounds one reply, when a reader has fallen far behind.
const MOST_TOKENS: usize = 1024;

/// What a supervisor is asked to do.
pub(crate) enum Order {
    Generate(Box<Job>),
    Cancel(RequestId),
    Care(Errand),
}

pub(crate) enum Update {
    Queued { plan_hash: String },
    Compiled,
    Started { cached_tokens: u32, at: Instant },
    Scores(Vec<Token>),
    Embedding(Vec<f32>),
    Token(Token),
    End(End),
}

/// Unbounded, so that a slow reader never holds up the engine. `max_tokens` bounds what piles up.
pub(crate) struct Updates(UnboundedSender<Update>);

impl Updates {
    pub fn send(&self, update: Update) {
        // If the reader has gone, its order to cancel is already on the way.
        let _ = self.0.send(update);
    }
}

/// Each reply holds all that was ready when it was asked for. Dropping this cancels the request.
pub(crate) struct Answer {
    updates: UnboundedReceiver<Update>,
    /// There until the request is known to have ended.
    cancel: Option<(RequestId, UnboundedSender<Order>)>,
    /// The next reply. None goes out while a grammar compiles, so that a bad one is refused first.
    reply: GenerateReply,
    compiling: bool,
    phases: Phases,
}

impl Answer {
    pub fn order(
        id: RequestId,
        ticket: (String, Purpose),
        request: Request,
        orders: &UnboundedSender<Order>,
    ) -> Self {
        let (sender, updates) = unbounded_channel();
        let (reply, compiling) = (GenerateReply::default(), request.grammar.is_some());
        let job = Job::new(id, ticket, request, Updates(sender));
        if orders.send(Order::Generate(job.into())).is_err() {
            return Self::ended(crate::convert::not_ready("the model has been unloaded"));
        }
        let cancel = Some((id, orders.clone()));
        Self { updates, cancel, reply, compiling, phases: Phases::default() }
    }

    pub fn ended(end: End) -> Self {
        let (sender, updates) = unbounded_channel();
        Updates(sender).send(Update::End(end));
        let (reply, phases) = Default::default();
        Self { updates, cancel: None, reply, compiling: false, phases }
    }

    pub fn traced_by(mut self, phases: Phases) -> Self {
        self.phases = phases;
        self
    }

    fn add(&mut self, update: Update) {
        self.compiling &= matches!(update, Update::Queued { .. });
        let reply = &mut self.reply;
        match update {
            Update::Queued { plan_hash } => {
                self.phases.queued(&plan_hash);
                reply.plan_hash = Some(plan_hash);
            }
            Update::Compiled => {}
            Update::Started { cached_tokens, at } => {
                reply.queued_micros =
                    Some(self.phases.started(at, cached_tokens).as_micros() as u64);
                reply.cached_tokens = Some(cached_tokens);
            }
            Update::Scores(scores) => reply.prompt_tokens.extend(scores),
            Update::Embedding(embedding) => reply.embedding = embedding,
            Update::Token(token) => {
                self.phases.drew();
                reply.tokens.push(token);
            }
            Update::End(end) => {
                self.phases.ended(&end);
                reply.plan_hash.take_if(|_| matches!(end, End::Refusal(_)));
                (reply.end, self.cancel) = (Some(end), None);
            }
        }
    }
}

impl Stream for Answer {
    type Item = Result<GenerateReply, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let Some(first) = ready!(self.updates.poll_recv(context)) else {
                return Poll::Ready(None);
            };
            self.add(first);
            if !self.compiling {
                break;
            }
        }
        while self.reply.tokens.len() + self.reply.prompt_tokens.len() < MOST_TOKENS
            && let Ok(update) = self.updates.try_recv()
        {
            self.add(update);
        }
        Poll::Ready(Some(Ok(std::mem::take(&mut self.reply))))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some((id, orders)) = &self.cancel {
            let _ = orders.send(Order::Cancel(*id));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio_stream::StreamExt;

    use super::*;

    fn ordered() -> (Answer, Updates, UnboundedReceiver<Order>) {
        let (sender, mut orders) = unbounded_channel();
        let ticket = (String::new(), Purpose::Serve);
        let answer = Answer::order(RequestId(7), ticket, Request::new(Vec::new(), 1), &sender);
        let Ok(Order::Generate(job)) = orders.try_recv() else { panic!("no order") };
        (answer, job.updates, orders)
    }

    #[tokio::test]
    async fn a_reader_that_fell_behind_gets_every_token_in_few_replies_and_cancels_nothing() {
        let (answer, updates, mut orders) = ordered();
        (0..1500).for_each(|id| updates.send(Update::Token(Token { id, ..Token::default() })));
        updates.send(Update::End(End::Finish(1)));
        drop(updates);
        let replies: Vec<_> = answer.map(Result::unwrap).collect().await;
        let shape: Vec<_> =
            replies.iter().map(|r| (r.tokens[0].id, r.tokens.len(), r.end.is_some())).collect();
        assert_eq!(shape, [(0, 1024, false), (1024, 476, true)]);
        assert!(orders.try_recv().is_err());
    }

    #[tokio::test]
    async fn a_request_with_a_grammar_is_queued_only_once_that_has_compiled() {
        let refusal = End::Refusal(Default::default());
        for (outcome, queued) in [(Update::Compiled, true), (Update::End(refusal), false)] {
            let (mut answer, updates, _orders) = ordered();
            answer.compiling = true;
            updates.send(Update::Queued { plan_hash: "plan".into() });
            let mut context = Context::from_waker(std::task::Waker::noop());
            assert!(Pin::new(&mut answer).poll_next(&mut context).is_pending());
            updates.send(outcome);
            let first = answer.next().await.unwrap().unwrap();
            assert_eq!((first.plan_hash.is_some(), first.end.is_none()), (queued, queued));
        }
    }

    #[test]
    fn dropping_an_unfinished_answer_cancels_it() {
        let (answer, _updates, mut orders) = ordered();
        drop(answer);
        assert!(matches!(orders.try_recv(), Ok(Order::Cancel(RequestId(7)))));
    }
}
