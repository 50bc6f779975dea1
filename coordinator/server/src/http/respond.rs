//! Carries a request of any dialect to its answer, and the answer back as a body or a stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use lazaret_api::{ApiError, ErrorKind, Event, Reply, limits};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Read;
use crate::access::Caller;
use crate::answer::{Answer, off_thread};
use crate::coordinator::Shared;
use crate::telemetry::Tally;

/// Events that are already waiting go out in one write, up to about this size.
const WRITE_BYTES: usize = 16 << 10;

/// When the client leaves, hyper drops this future or the body, and the answer with it.
pub(super) async fn respond<R: Reply>(
    shared: &Shared,
    caller: Caller,
    mut tally: Tally,
    body: Body,
    read: Read<R>,
) -> Result<Response, ApiError> {
    let begun = async {
        let body = collect(body).await?;
        let (request, reply) = off_thread(move || read(&body)).await?;
        Ok((Answer::begin(shared, caller, request, &mut tally).await?, reply))
    };
    let (mut answer, reply) = begun.await.inspect_err(|error| tally.refuses(error))?;
    let origin =
        [("x-lazaret-node", answer.node.to_string()), ("x-request-id", answer.header.id.clone())];
    if reply.is_streamed() {
        let headers = [
            ("content-type", "text/event-stream"),
            ("cache-control", "no-cache"),
            ("x-accel-buffering", "no"),
        ];
        tally.responds(200);
        let body = EventStream::body(answer, tally, reply, shared.config.stream_keep_alive);
        return Ok((origin, headers, body).into_response());
    }
    let mut events = Vec::new();
    while let Some(more) =
        answer.next(&mut tally).await.inspect_err(|error| tally.refuses(error))?
    {
        events.extend(more);
    }
    tally.responds(200);
    let body = off_thread(move || Ok(reply.whole(&answer.header, &events))).await?;
    Ok((origin, [("content-type", "application/json")], body).into_response())
}

pub(super) async fn collect(body: Body) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|_| ApiError::new(ErrorKind::Invalid, "The body was cut short."))?;
        if bytes.len() + chunk.len() > limits::BODY_BYTES {
            let message =
                format!("The body is over the limit of {} MiB.", limits::BODY_BYTES >> 20);
            return Err(ApiError::new(ErrorKind::TooLarge, message));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

struct EventStream<R> {
    answer: Answer,
    tally: Tally,
    reply: R,
    /// A steady tick and a flag cost less than setting a timer for every token.
    ticks: Interval,
    wrote_since_tick: bool,
    ended: bool,
}

impl<R: Reply> EventStream<R> {
    fn body(answer: Answer, tally: Tally, mut reply: R, keep_alive: Duration) -> Body {
        let mut opening = Vec::new();
        reply.begin_stream(&answer.header, &mut opening);
        let mut ticks = interval_at(Instant::now() + keep_alive, keep_alive);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let this =
            Box::new(Self { answer, tally, reply, ticks, wrote_since_tick: false, ended: false });
        let rest = stream::unfold(this, async |mut this| Some((this.next_write().await?, this)));
        Body::from_stream(stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>))
    }

    async fn next_write(&mut self) -> Option<Vec<u8>> {
        let mut out = Vec::with_capacity(512);
        while out.is_empty() && !self.ended {
            tokio::select! {
                biased;
                events = self.answer.next(&mut self.tally) => self.write(events, &mut out),
                _ = self.ticks.tick() => if !std::mem::take(&mut self.wrote_since_tick) {
                    return Some(b": keep-alive\n\n".to_vec());
                },
            }
        }
        while out.len() < WRITE_BYTES
            && !self.ended
            && let Some(events) = self.answer.next(&mut self.tally).now_or_never()
        {
            self.write(events, &mut out);
        }
        self.wrote_since_tick = true;
        (!out.is_empty()).then_some(out)
    }

    fn write(&mut self, events: Result<Option<Vec<Event>>, ApiError>, out: &mut Vec<u8>) {
        self.ended = !matches!(events, Ok(Some(_)));
        match events {
            Ok(events) => (events.iter().flatten())
                .for_each(|event| self.reply.stream_event(&self.answer.header, event, out)),
            Err(error) => {
                self.tally.fails(&error);
                self.reply.stream_error(&self.answer.header, &error, out);
            }
        }
    }
}
