//! A reply's body, which tells its exchange when it waits for the reader.
//!
//! hyper asks for the next piece only when it has room to send it. So from handing one over until
//! being asked again it is the client's turn, whether TCP or HTTP/2's window is what is full.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use hyper::body::{Body as HttpBody, Bytes, Frame, SizeHint};

use super::activity::Entry;
use super::lock;

/// A large body goes in pieces, so that a slow reader can be told from one that has stopped.
const PIECE_BYTES: usize = 64 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

pub(super) struct Reply {
    entry: Entry,
    /// What is left of the last frame.
    rest: Bytes,
}

impl Reply {
    pub fn new(body: Body, entry: Entry) -> Self {
        *lock(&entry.exchange.reply) = Some(body);
        entry.exchange.note_reply(true);
        Self { entry, rest: Bytes::new() }
    }

    fn next_piece(&mut self, context: &mut Context<'_>) -> Polled {
        let mut reply = lock(&self.entry.exchange.reply);
        let Some(body) = &mut *reply else {
            return Poll::Ready(Some(Err(axum::Error::new("the client stopped reading"))));
        };
        if self.rest.is_empty() {
            match ready!(Pin::new(body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        let piece = self.rest.split_to(self.rest.len().min(PIECE_BYTES));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let polled = self.next_piece(context);
        self.entry.exchange.note_reply(polled.is_ready());
        polled
    }

    fn is_end_stream(&self) -> bool {
        let reply = lock(&self.entry.exchange.reply);
        self.rest.is_empty() && reply.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let reply = lock(&self.entry.exchange.reply);
        let exact = reply.as_ref().and_then(|body| body.size_hint().exact());
        exact.map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}
