//! The servers' processes: starting them, hearing them, and making sure that they end.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lazaret_backend::Flags;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::completion::Completion;
use crate::hand_over::HandOver;
use crate::http::{CallError, Client};
use crate::lexicon::Lexicon;
use crate::marks::{Mark, Scanner};
use crate::{Cause, Failure, Setup};

/// It leads the servers' process group, and its input closes however this process ends. A signal
/// on a parent's death would miss a server that a wrapper script has started.
const KEEPER: &str = r#"read -r _; rm -rf -- "$0"; kill -s KILL 0"#;

/// A saved slot holds a user's tokens, which must not reach a disk.
const MEMORY_FOLDER: &str = "/dev/shm";

const POLL: Duration = Duration::from_millis(25);
/// For the output of a failing server to arrive, and for the server to die of it.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// A driver may take this long to give back a process's memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a lane that has failed may be silent before it says so.
pub const LONGEST_ENDING: Duration = LAST_WORDS.saturating_add(EXIT_TIMEOUT);
const OUTPUT_KEPT: usize = 8 << 10;
const LINES_SHOWN: usize = 4;

pub(crate) enum Sign {
    Mark(Mark),
    Exit(ExitStatus),
}

/// One llama-server, or a pair. Dropping it kills them.
pub(crate) struct Servers {
    pub decode: Client,
    pub hand_over: Option<HandOver>,
    pub signs: UnboundedReceiver<Sign>,
    /// The most tokens in a slot, by the servers' own account.
    pub context: usize,
    /// The end of the output, until a client's request could be in it.
    output: Arc<Mutex<Option<Vec<u8>>>>,
    watchers: JoinSet<()>,
    keeper: Child,
    _folder: TempDir,
}

impl Servers {
    /// Returns once they have done real work: one that is hung still passes its own health check.
    pub async fn start(
        setup: &Setup,
        flags: &Flags,
        lexicon: &Lexicon,
        step_timeout: Duration,
    ) -> Result<Self, Failure> {
        let spawned = Self::spawn(setup, flags);
        let mut servers = spawned
            .map_err(|error| Cause::Unusable.with(format!("cannot start llama-server: {error}")))?;
        let (decode, hand_over) = (servers.decode.clone(), servers.hand_over.clone());
        let prove = async {
            let mut context = setup.context;
            for client in [&decode].into_iter().chain(hand_over.as_ref().map(|it| &it.prefill)) {
                context = context.min(await_load(client).await);
            }
            let work = async {
                control(&decode, 0, lexicon).await.map_err(|error| {
                    Cause::Crash.with(format!("llama-server failed its first request: {error}"))
                })?;
                match &hand_over {
                    Some(hand_over) => hand_over.prove(&decode, lexicon).await,
                    None => Ok(()),
                }
            };
            let hang = |_| Cause::Hang.with("llama-server did not answer its first request");
            timeout(step_timeout, work).await.map_err(hang)?.map(|()| context)
        };
        let mut signs = Vec::new();
        let outcome = tokio::select! {
            outcome = prove => outcome,
            Some(sign) = servers.signs.recv() => {
                signs.push(sign);
                Err(Cause::Crash.with("llama-server failed as it started"))
            }
        };
        match outcome {
            Ok(context) => {
                servers.context = context;
                servers.take_output();
                Ok(servers)
            }
            Err(failure) => Err(servers.inquest(signs, failure, |_| true).await),
        }
    }

    fn spawn(setup: &Setup, flags: &Flags) -> io::Result<Self> {
        let mut private = tempfile::Builder::new();
        private.prefix("lazaret-").permissions(Permissions::from_mode(0o700));
        let folder = private.tempdir_in(MEMORY_FOLDER).or_else(|_| private.tempdir())?;
        let keeper = (Command::new("/bin/sh").args(["-c", KEEPER]).arg(folder.path()))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = keeper.id().ok_or(io::ErrorKind::NotFound)? as i32;
        let client = |name: &str| Client { socket: folder.path().join(name) };
        let (decode, prefill) = (client("decode.sock"), client("prefill.sock"));
        let (sender, signs) = unbounded_channel();
        let (output, mut watchers) = (Arc::new(Mutex::new(Some(Vec::new()))), JoinSet::new());
        let is_pair = setup.halves().count() > 1;
        for (place, client) in setup.halves().zip([&decode, &prefill]) {
            let mut command = setup.command(place, flags);
            command.arg("--host").arg(&client.socket).process_group(group);
            if is_pair {
                command.arg("--slot-save-path").arg(folder.path().join(""));
            }
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let (out, err, sender) = (child.stdout.take(), child.stderr.take(), sender.clone());
            watchers.spawn(listen(out, sender.clone(), output.clone()));
            watchers.spawn(listen(err, sender.clone(), output.clone()));
            watchers.spawn(async move {
                drop(child.wait().await.map(|status| sender.send(Sign::Exit(status))));
            });
        }
        let hand_over = is_pair.then(|| HandOver { prefill, folder: folder.path().into() });
        Ok(Self { decode, hand_over, signs, context: 0, output, watchers, keeper, _folder: folder })
    }

    /// Ends them, and names the cause: a mark that `counts`, or else an exit, or else `symptom`.
    pub async fn inquest(
        &mut self,
        mut signs: Vec<Sign>,
        symptom: Failure,
        counts: impl Fn(Mark) -> bool,
    ) -> Failure {
        let gather = async {
            while let Some(sign) = self.signs.recv().await {
                signs.push(sign);
            }
        };
        let _ = timeout(LAST_WORDS, gather).await;
        self.end().await;
        let (mut mark, mut exit) = (None, None);
        for sign in signs {
            match sign {
                Sign::Mark(found) => mark = mark.or(counts(found).then_some(found)),
                Sign::Exit(status) => exit = exit.or(Some(status)),
            }
        }
        let sent = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw);
        match (mark, exit, self.take_output()) {
            (Some(mark), ..) => mark.failure(),
            (_, None, _) => symptom,
            (_, Some(status), Some(output)) => {
                let is_absent = output.contains("invalid device");
                let cause = if is_absent { Cause::NoDevice } else { Cause::Crash };
                cause.with(format!("llama-server did not start ({status}): {}", gist(&output)))
            }
            // It catches SIGTERM and SIGINT, and then exits with success.
            (_, Some(status), None) => {
                let was_sent =
                    status.success() || status.signal().is_some_and(|n| sent.contains(&n));
                let cause = if was_sent { Cause::Killed } else { Cause::Crash };
                cause.with(format!("llama-server died ({status})"))
            }
        }
    }

    /// Kills them, and waits until their memory is free.
    pub async fn end(&mut self) {
        self.kill();
        let gone = async {
            while self.watchers.join_next().await.is_some() {}
            self.keeper.wait().await
        };
        if timeout(EXIT_TIMEOUT, gone).await.is_err() {
            error!("llama-server will not die: this machine may need a reboot");
        }
    }

    fn kill(&self) {
        // The keeper has an id until it is waited for, and so long the group's is no one else's.
        if let Some(group) = self.keeper.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    fn take_output(&self) -> Option<String> {
        let output = self.output.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        Some(String::from_utf8_lossy(&output).into())
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A prompt and a generating step that no sound server fails.
pub(crate) async fn control(
    client: &Client,
    slot: usize,
    lexicon: &Lexicon,
) -> Result<(), CallError> {
    let mut stream = Completion::new(&lexicon.control(2), slot, false).stream(client).await?;
    while !stream.next().await?.stop {}
    Ok(())
}

/// Gives the tokens that a slot holds.
async fn await_load(client: &Client) -> usize {
    loop {
        if let Ok(properties) = client.call::<Value>("/props", None).await {
            let context = properties["default_generation_settings"]["n_ctx"].as_u64();
            return context.map_or(usize::MAX, |tokens| tokens as usize);
        }
        sleep(POLL).await;
    }
}

async fn listen(
    pipe: Option<impl AsyncRead + Unpin>,
    signs: UnboundedSender<Sign>,
    output: Arc<Mutex<Option<Vec<u8>>>>,
) {
    let (Some(mut pipe), mut scanner, mut piece) = (pipe, Scanner::default(), [0; 4096]) else {
        return;
    };
    while let Ok(length @ 1..) = pipe.read(&mut piece).await {
        if let Some(kept) = &mut *output.lock().unwrap_or_else(PoisonError::into_inner) {
            kept.extend_from_slice(&piece[..length]);
            kept.drain(..kept.len().saturating_sub(OUTPUT_KEPT));
        }
        scanner
            .take(&piece[..length])
            .into_iter()
            .for_each(|mark| drop(signs.send(Sign::Mark(mark))));
    }
}

/// The first lines that speak of an error, or else the last ones.
fn gist(output: &str) -> String {
    let lines: Vec<_> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let errors: Vec<_> = lines.iter().copied().filter(|line| line.contains("error")).collect();
    let shown = match errors.is_empty() {
        true => &lines[lines.len().saturating_sub(LINES_SHOWN)..],
        false => &errors[..errors.len().min(LINES_SHOWN)],
    };
    if shown.is_empty() {
        "it printed nothing".into()
    } else {
        shown.join("; ").replace(char::is_control, " ")
    }
}
