//! `lazaret completions`

use std::io::{Write, stdout};

use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> anyhow::Result<()> {
    // The generator would offer the hidden commands too.
    let whole = crate::definition();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set());
    let mut root = Command::new("lazaret").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    // It also panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "lazaret", &mut script);
    Ok(stdout().write_all(&script)?)
}
