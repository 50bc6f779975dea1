//! The `lazaret` command. Each subcommand is one file, which parses options and calls a crate.

mod process;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Serves language models from a fleet of GPUs behind one OpenAI-compatible address.
#[derive(Parser)]
#[command(name = "lazaret", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match process::start_logging().and_then(|()| cli.command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
