//! Slow work on files, on a thread of its own: a node that stops does not wait for a disk or the hub.

use std::io;
use std::thread;

use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

/// Tells such work that nobody waits for it any more.
#[derive(Clone)]
pub(super) struct Leash(watch::Receiver<()>);

impl Leash {
    pub fn check(&self) -> io::Result<()> {
        self.0.has_changed().map(drop).map_err(|_| io::Error::other("it is no longer wanted"))
    }

    pub async fn dropped(mut self) {
        while self.0.changed().await.is_ok() {}
    }
}

/// `work` may spawn tasks.
pub(super) async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(&Leash) -> T + Send + 'static,
) -> io::Result<T> {
    let ((_held, leash), (sender, outcome)) = (watch::channel(()), oneshot::channel());
    let runtime = Handle::current();
    thread::Builder::new().name("depot".into()).spawn(move || {
        let _entered = runtime.enter();
        let _ = sender.send(work(&Leash(leash)));
    })?;
    outcome.await.map_err(|_| io::Error::other("the thread that reads files has failed"))
}
