//! The pipe between a node and its engine: a socket pair, carrying frames of a 32-bit length and a
//! message in postcard's encoding. A token takes about ten bytes, and a step one write.

use std::io::{self, Read, Write};

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const HEADER: usize = size_of::<u32>();
const READ_BYTES: usize = 16 << 10;

/// Above any model card. An engine whose memory is corrupt must not make the node allocate more.
const MAX_FRAME_BYTES: usize = 256 << 20;

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

fn body_length(header: [u8; HEADER]) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        length @ ..=MAX_FRAME_BYTES => Ok(length),
        length => Err(io::Error::other(format!("a frame claims {length} bytes"))),
    }
}

pub(crate) fn write(mut pipe: impl Write, message: &impl Serialize) -> io::Result<()> {
    pipe.write_all(&encode(message)?)
}

pub(crate) fn read<T: DeserializeOwned>(mut pipe: impl Read) -> io::Result<T> {
    let mut header = [0; HEADER];
    pipe.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header)?];
    pipe.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// The node's end. It never waits for the engine to read, so neither can block the other.
pub(crate) struct Pipe {
    socket: UnixStream,
    received: BytesMut,
    unsent: BytesMut,
}

impl Pipe {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: BytesMut::new(), unsent: BytesMut::new() }
    }

    /// Queues a message, which goes out during [`Pipe::receive`].
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.unsent.extend_from_slice(&encode(message)?);
        Ok(())
    }

    /// Dropping this future loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some((header, rest)) = self.received.split_first_chunk()
                && let Some(body) = rest.get(..body_length(*header)?)
            {
                let (message, length) = (postcard::from_bytes(body), body.len());
                self.received.advance(HEADER + length);
                return message.map_err(io::Error::other);
            }
            self.received.reserve(READ_BYTES);
            let (mut reader, mut writer) = self.socket.split();
            tokio::select! {
                written = writer.write_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    // The engine has gone, but its last words may still be there to read.
                    if written.is_err() {
                        self.unsent.clear();
                    }
                }
                read = reader.read_buf(&mut self.received) => {
                    if read? == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Pipe, std::os::unix::net::UnixStream) {
        let (node, engine) = UnixStream::pair().unwrap();
        let engine = engine.into_std().unwrap();
        engine.set_nonblocking(false).unwrap();
        (Pipe::new(node), engine)
    }

    #[tokio::test]
    async fn messages_larger_than_the_socket_cross_in_both_directions_at_once() {
        let (mut node, engine) = pair();
        let large = "x".repeat(4 << 20);
        node.send(&large).unwrap();
        let sent = large.clone();
        let engine = std::thread::spawn(move || {
            write(&engine, &sent).unwrap();
            write(&engine, &read::<String>(&engine).unwrap().len()).unwrap();
        });
        assert!(node.receive::<String>().await.unwrap() == large);
        assert_eq!(node.receive::<usize>().await.unwrap(), large.len());
        engine.join().unwrap();
    }

    #[tokio::test]
    async fn an_engines_last_words_are_read_although_it_can_no_longer_be_written_to() {
        let (mut node, engine) = pair();
        write(&engine, &"device lost").unwrap();
        drop(engine);
        node.send(&1).unwrap();
        assert_eq!(node.receive::<String>().await.unwrap(), "device lost");
        assert!(node.receive::<String>().await.is_err());
    }

    #[tokio::test]
    async fn an_absurd_length_is_an_error_at_once() {
        let (mut node, mut engine) = pair();
        engine.write_all(&[0xff; HEADER]).unwrap();
        let error = node.receive::<String>().await.unwrap_err();
        assert_eq!(error.to_string(), "a frame claims 4294967295 bytes");
    }
}
