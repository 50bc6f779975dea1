//! `lazaret flags`

use std::path::PathBuf;

use anyhow::ensure;
use lazaret_server::operator::{
    Action, Amendment, amendment_text, flag_file_text, flags_text, log_text, read_flag_file,
};

use crate::remote::Remote;
use crate::scope::{Scope, Why, on_or_off};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Turns a kernel on or off at once; off with no selector is the brake, and on lifts blame
    Set {
        #[arg(value_name = "NAME")]
        kernel: String,
        #[arg(value_name = "on|off", value_parser = on_or_off, action = clap::ArgAction::Set)]
        on: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Drops the rule that has this kernel and selector
    Unset {
        #[arg(value_name = "NAME")]
        kernel: String,
        #[command(flatten)]
        options: Options,
    },
    /// Lists the changes, newest first, with who made each, when and why
    Log,
    /// Takes a change back
    Undo {
        /// From `lazaret flags log` [default: the latest that stands]
        number: Option<u64>,
        #[command(flatten)]
        options: Options,
    },
    /// Prints the rules as TOML
    Export,
    /// Makes the rules those of a TOML file
    Apply {
        file: PathBuf,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
struct Options {
    #[command(flatten)]
    why: Why,
    /// Shows what would change, and changes nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(Args { command, remote, scope }: Args) -> anyhow::Result<()> {
    let (client, selector) = (remote.client(), scope.selector()?);
    let selects = matches!(command, None | Some(Command::Set { .. } | Command::Unset { .. }));
    ensure!(
        selects || selector.is_everything(),
        "that command is for the whole fleet: drop the selector"
    );
    let (action, Options { why, dry_run }) = match command {
        None => {
            let flags = client.flags(&selector)?;
            return remote.print(&flags, &flags_text(&flags));
        }
        Some(Command::Log) => {
            let log = client.flag_log()?;
            return remote.print(&log, &log_text(&log));
        }
        Some(Command::Export) => {
            let rules = client.flags(&selector)?.into_iter().flat_map(|flag| flag.rules);
            let rules: Vec<_> = rules.map(|report| report.rule).collect();
            return remote.print(&rules, &flag_file_text(rules.clone())?);
        }
        Some(Command::Set { kernel, on, options }) => {
            (Action::Set { kernel, on, selector }, options)
        }
        Some(Command::Unset { kernel, options }) => (Action::Unset { kernel, selector }, options),
        Some(Command::Undo { number, options }) => (Action::Undo { number }, options),
        Some(Command::Apply { file, options }) => {
            (Action::Apply { rules: read_flag_file(&file)? }, options)
        }
    };
    let report = client.amend_flags(&Amendment { action, author: why.author(), dry_run })?;
    remote.print(&report, &amendment_text(&report))
}
