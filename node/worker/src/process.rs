//! Starting and ending an engine's process.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use lazaret_loader::Hashes;
use lazaret_proto::{Fault, FaultKind};
use lazaret_telemetry::Logging;
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tracing::error;

use crate::convert;
use crate::pipe::Pipe;

/// The subcommand under which the program must call [`crate::run_engine`].
pub const ENGINE_COMMAND: &str = "engine";

/// A driver may take this long to give back a process's memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it kills the engine.
pub(crate) struct EngineProcess {
    child: Child,
    pub pipe: Pipe,
}

impl EngineProcess {
    pub fn spawn() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let child = Command::new(Hashes::running_image()?)
            .arg0("lazaret")
            .arg(ENGINE_COMMAND)
            .envs(Logging::in_force().into_iter().flat_map(Logging::variables))
            // The pipe is its standard input, both ways, since drivers print to standard output.
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            // Ctrl-C is for the node, which lets running answers finish first.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, pipe: Pipe::new(ours) })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    /// What a broken pipe comes to, and whether the engine was ended from outside.
    pub async fn crash(&mut self, error: io::Error) -> (Fault, bool) {
        let closed = [io::ErrorKind::UnexpectedEof, io::ErrorKind::ConnectionReset];
        let status = self.end().await.filter(|_| closed.contains(&error.kind()));
        let detail = match status {
            Some(status) => format!("the engine died ({status})"),
            None => format!("the engine's pipe broke: {error}"),
        };
        let sent = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw);
        let signal = status.and_then(|status| status.signal());
        (convert::fault(FaultKind::Crash, detail), signal.is_some_and(|n| sent.contains(&n)))
    }

    /// Kills it and waits until its memory is free. If it had already died, the status says how.
    pub async fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.child.start_kill();
        let status = timeout(EXIT_TIMEOUT, self.child.wait()).await;
        if status.is_err() {
            error!(pid = self.pid(), "the engine will not die: this machine may need a reboot");
        }
        status.ok()?.ok()
    }
}

/// Users' tokens are in this process's memory, and must not reach a disk.
pub(crate) fn forbid_core_dumps() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // A dump that is piped to a program, as under systemd, takes no notice of the limit.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}
