//! Compiles a new grammar first in a process of its own, which the system ends if it takes too much.
//!
//! llguidance's own limits let through schemas that take it hours, and it cannot be interrupted.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, ensure};
use llguidance::Logger;
use llguidance::api::{GrammarInit, ParserLimits};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::guide::source;
use crate::guides::STACK_BYTES;
use crate::{Grammar, GrammarError, contained};

/// The subcommand under which the program must call [`run_trial`].
pub const TRIAL_COMMAND: &str = "grammar-trial";

/// Of processor time, so that a busy machine refuses no more than an idle one.
const SECONDS: u64 = 2;
const GIBIBYTES: u64 = 1;
/// Answers under way come first.
const NICENESS: i32 = 5;

#[derive(Clone, Debug)]
pub struct Trials {
    program: PathBuf,
}

impl Trials {
    pub fn new(program: PathBuf) -> Self {
        Self { program }
    }

    /// Passes a grammar that compiles, or fails to, within the limits.
    pub(crate) fn pass(&self, grammar: &Grammar) -> Result<(), GrammarError> {
        contained(|| {
            let mut child = Command::new(&self.program)
                .arg(TRIAL_COMMAND)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .context("no process can be started for it")?;
            let bytes = serde_json::to_vec(grammar)?;
            // If it has ended early, its status says why.
            let _ = child.stdin.take().map(|mut input| input.write_all(&bytes));
            let status = child.wait()?;
            ensure!(
                status.code().is_some(),
                "compiling it takes more than {SECONDS} seconds or {GIBIBYTES} GiB of memory: \
                 use fewer properties, alternatives or patterns"
            );
            ensure!(status.success(), "the process that compiles it failed ({status})");
            Ok(())
        })
    }
}

/// The child's side. What is wrong with the grammar, the engine finds again for itself.
pub fn run_trial() -> io::Result<()> {
    let memory = (GIBIBYTES << 30) + STACK_BYTES as u64;
    for (resource, most) in
        [(Resource::Core, 0), (Resource::Cpu, SECONDS), (Resource::Data, memory)]
    {
        // This fails only if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // A dump would hold a user's text, and one that is piped to a program ignores the limit.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    rustix::process::nice(NICENESS)?;
    let grammar: Grammar = serde_json::from_reader(io::stdin().lock())?;
    let compile = move || {
        let (grammar, quiet) = (GrammarInit::Serialized(source(&grammar)?), &mut Logger::new(0, 0));
        grammar.to_cgrammar(None, quiet, ParserLimits::default(), Vec::new()).map(std::mem::forget)
    };
    let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn(compile)?.join();
    Ok(())
}
