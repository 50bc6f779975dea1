//! Both ends of a copy from one node to another.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use lazaret_proto::files_client::FilesClient;
use lazaret_proto::{Chunk, CopyRequest, Peer, describe};
use lazaret_trust::{Credentials, Expect};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::Status;

use super::digests::BUFFER_BYTES;
use super::leash::Leash;

/// The usual window suits tokens, and would hold a copy to 250 MB/s at a round trip of 1 ms.
const WINDOW_BYTES: u32 = 16 << 20;
const CHUNKS_QUEUED: usize = 4;

/// A peer whose disk hangs still answers pings.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The file from `offset` on, read as fast as the other node takes it.
pub(super) fn chunks(file: File, offset: u64) -> BoxStream<'static, Result<Chunk, Status>> {
    let next = |(file, offset): (Arc<File>, u64)| async move {
        let read = spawn_blocking(move || {
            let mut data = vec![0; BUFFER_BYTES];
            let length = file.read_at(&mut data, offset)?;
            data.truncate(length);
            Ok((length > 0).then(|| (Chunk { data }, (file, offset + length as u64))))
        });
        let read = read.await.unwrap_or_else(|error| Err(io::Error::other(error)));
        read.map_err(|error| Status::unavailable(format!("it cannot read the file: {error}")))
    };
    stream::try_unfold((Arc::new(file), offset), next).boxed()
}

/// A peer's file, for a thread that may block.
pub(super) struct Incoming {
    chunks: mpsc::Receiver<Result<Vec<u8>, String>>,
    chunk: Cursor<Vec<u8>>,
}

impl Incoming {
    pub fn ask(credentials: Credentials, peer: Peer, request: CopyRequest, leash: Leash) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_QUEUED);
        tokio::spawn(async move {
            tokio::select! {
                ended = pass_on(&credentials, peer, request, &sender) => {
                    if let Err(why) = ended {
                        let _ = sender.send(Err(why)).await;
                    }
                }
                () = sender.closed() => {}
                () = leash.dropped() => {}
            }
        });
        Self { chunks, chunk: Cursor::default() }
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let Some(chunk) = self.chunks.blocking_recv() else { break };
            self.chunk = Cursor::new(chunk.map_err(io::Error::other)?);
        }
        self.chunk.read(buffer)
    }
}

async fn pass_on(
    credentials: &Credentials,
    Peer { name, address }: Peer,
    request: CopyRequest,
    sender: &mpsc::Sender<Result<Vec<u8>, String>>,
) -> Result<(), String> {
    let endpoint = lazaret_proto::endpoint(&address).map_err(|error| error.to_string())?;
    let endpoint = endpoint.initial_stream_window_size(WINDOW_BYTES);
    let channel = patiently(credentials.connect(&endpoint, Expect::Node(name))).await?;
    let mut chunks = patiently(FilesClient::new(channel).copy(request)).await?.into_inner();
    while let Some(Chunk { data }) = patiently(chunks.message()).await? {
        sender.send(Ok(data)).await.map_err(|error| error.to_string())?;
    }
    Ok(())
}

async fn patiently<T, E: std::error::Error + 'static>(
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let silent = |_| format!("it has sent nothing for {LONGEST_SILENCE:?}");
    timeout(LONGEST_SILENCE, step).await.map_err(silent)?.map_err(|error| describe(&error))
}
