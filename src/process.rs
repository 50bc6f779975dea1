//! What every command needs of its process: logs, a runtime and the signal to stop.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Logs go to stderr, so that stdout holds only a command's result.
pub fn start_logging() -> anyhow::Result<()> {
    let setting = std::env::var("LAZARET_LOG").unwrap_or_else(|_| "warn,lazaret=info".into());
    let filter: Targets = (setting.parse())
        .with_context(|| format!("LAZARET_LOG={setting:?} is not a filter such as debug"))?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Each client is a socket, and a process usually starts with leave to open only 1,024.
pub fn allow_many_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files, and so on clients: {error}");
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(work);
    // A download on a blocking thread would otherwise keep the process alive after Ctrl-C.
    runtime.shutdown_background();
    result
}

/// Resolves at the next SIGINT or SIGTERM. Call it inside [`block_on`].
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
