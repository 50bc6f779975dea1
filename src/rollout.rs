//! `lazaret rollout`

use std::io::{Write, stderr};
use std::time::Duration;

use anyhow::ensure;
use lazaret_server::operator::{
    Limits, Proposal, RolloutId, RolloutState, Steer, rollout_text, rollouts_table,
};

use crate::node_options::seconds;
use crate::remote::Remote;
use crate::scope::{Scope, Why, on_or_off};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Qualifies a change, then makes it on one node, on a quarter of them, and on all
    Start(Box<Start>),
    /// Lists rollouts, newest first, or shows one with its timeline
    Status {
        id: Option<u64>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Holds a rollout where it is
    Pause(Which),
    /// Begins a paused stage again
    Resume {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        wait: Wait,
    },
    /// Ends a rollout, and restores the earlier rules wherever it has not finished
    Abort(Which),
}

#[derive(clap::Args)]
struct Start {
    #[arg(value_name = "NAME=on|off", value_parser = setting)]
    setting: (String, bool),
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    wait: Wait,
    /// The tokens that each node of a stage must generate with the change [default: 512]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    sample: Option<u64>,
    /// How long each stage lasts at least [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    soak: Option<Duration>,
    /// A stage that is undecided after its soak and this much more is paused [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    deadline: Option<Duration>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
struct Which {
    /// [default: the only one under way]
    id: Option<u64>,
    #[command(flatten)]
    why: Why,
}

#[derive(clap::Args)]
struct Wait {
    /// Shows its progress until it ends or is paused, and fails unless it is done
    #[arg(long)]
    wait: bool,
}

fn setting(text: &str) -> Result<(String, bool), &'static str> {
    let (kernel, on) = text.split_once('=').ok_or("write NAME=on or NAME=off")?;
    Ok((kernel.into(), on_or_off(on)?))
}

pub fn run(Args { command, remote }: Args) -> anyhow::Result<()> {
    let client = remote.client();
    let meant = |id: Option<u64>| id.map(RolloutId).map_or_else(|| client.obvious_rollout(), Ok);
    let steer = |Which { id, why }, how| client.steer_rollout(meant(id)?, how, &why.author());
    let (mut rollout, wait) = match command {
        None | Some(Command::Status { id: None, wait: Wait { wait: false } }) => {
            let rollouts = client.rollouts()?;
            return remote.print(&rollouts, &rollouts_table(&rollouts));
        }
        Some(Command::Status { id, wait }) => (client.rollout(meant(id)?)?, wait.wait),
        Some(Command::Start(start)) => {
            let wait = start.wait.wait;
            (client.start_rollout(&start.proposal()?)?, wait)
        }
        Some(Command::Pause(which)) => (steer(which, Steer::Pause)?, false),
        Some(Command::Resume { which, wait }) => (steer(which, Steer::Resume)?, wait.wait),
        Some(Command::Abort(which)) => (steer(which, Steer::Abort)?, false),
    };
    if wait {
        let tell = |line: &str| drop(writeln!(stderr(), "{line}"));
        tell(&format!(
            "Following rollout {}, which goes on if this command is stopped.",
            rollout.id
        ));
        rollout = client.follow_rollout(rollout.id, tell)?;
    }
    remote.print(&[&rollout], &rollout_text(&rollout, !wait))?;
    let (id, state) = (rollout.id, rollout.state.escape_debug());
    ensure!(!wait || rollout.is(RolloutState::Done), "rollout {id} is {state}");
    Ok(())
}

impl Start {
    fn proposal(self) -> anyhow::Result<Proposal> {
        let ((kernel, on), usual) = (self.setting, Limits::default());
        let millis = |given: Option<Duration>| given.map(|time| time.as_millis() as u64);
        let limits = Limits {
            sample_tokens: self.sample.unwrap_or(usual.sample_tokens),
            soak_millis: millis(self.soak).unwrap_or(usual.soak_millis),
            deadline_millis: millis(self.deadline).unwrap_or(usual.deadline_millis),
        };
        Ok(Proposal {
            kernel,
            on,
            selector: self.scope.selector()?,
            limits,
            author: self.why.author(),
        })
    }
}
