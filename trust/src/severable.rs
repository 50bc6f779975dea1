//! A connection that a third party can end, with all the calls on it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::Holder;

pub(crate) struct Severable<S> {
    stream: S,
    peer: Option<Holder>,
    /// None once it has resolved.
    until: Option<BoxFuture<'static, ()>>,
}

impl<S: Unpin> Severable<S> {
    pub fn new(stream: S, peer: Option<Holder>, until: BoxFuture<'static, ()>) -> Self {
        Self { stream, peer, until: Some(until) }
    }

    fn intact(&mut self, context: &mut Context) -> io::Result<Pin<&mut S>> {
        self.until.take_if(|until| until.poll_unpin(context).is_ready());
        match self.until {
            Some(_) => Ok(Pin::new(&mut self.stream)),
            None => Err(io::Error::other("the node's certificate is no longer accepted")),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Severable<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.get_mut().intact(cx)?.poll_read(cx, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Severable<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().intact(cx)?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().intact(cx)?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().intact(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().intact(cx)?.poll_shutdown(cx)
    }
}

/// tonic hands this to each call on the connection.
impl<S> Connected for Severable<S> {
    type ConnectInfo = Option<Holder>;

    fn connect_info(&self) -> Option<Holder> {
        self.peer.clone()
    }
}
