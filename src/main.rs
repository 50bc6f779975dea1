//! The `lazaret` command. Each subcommand is one file, which parses options and calls a crate.

mod bench;
mod check;
mod completions;
mod coordinator;
mod doctor;
mod drill;
mod engine;
mod engine_options;
mod etcd_options;
mod flags;
mod grammar_trial;
mod help;
mod incidents;
mod node;
mod node_options;
mod nodes;
mod plan;
mod process;
mod remote;
mod rollout;
mod scope;
mod serve;
mod settings;
mod spellings;
mod store;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use lazaret_server::operator::printable_lines;

use crate::settings::Settings;

/// Serves language models from a fleet of GPUs behind one OpenAI-compatible address.
#[derive(Parser)]
#[command(name = "lazaret", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serves models on this machine: a coordinator and its nodes in one command
    Serve(serve::Args),
    /// Takes clients' requests and passes them to the nodes that join it
    Coordinator(coordinator::Args),
    /// Runs models on this machine for one or more coordinators
    Node(node::Args),
    /// Lists a coordinator's nodes, or takes one out of service or back
    Nodes(nodes::Args),
    /// Lists the kernels, with where each is on or off and why, or changes that
    Flags(flags::Args),
    /// Turns a kernel on or off in stages, and goes back if a stage fails
    Rollout(rollout::Args),
    /// Lists the faults that nodes have had, and what came of them
    Incidents(incidents::Args),
    /// Shows a coordinator's store, backs it up, or moves it to another
    Store(store::Args),
    /// Makes a node misbehave on purpose
    Drill(drill::Args),
    /// Shows which kernel would run each of a model's operations, without loading it
    Plan(plan::Args),
    /// Qualifies kernels on this machine: each on against off, for numerics and speed
    Check(check::Args),
    /// Measures prompt and generation speed, as llama-bench does
    Bench(bench::Args),
    /// Checks the settings, the GPU and the way to the coordinator, and says what to mend
    Doctor(doctor::Args),
    /// Prints a script with which a shell completes these commands
    Completions(completions::Args),
    #[command(name = lazaret_worker::ENGINE_COMMAND, hide = true)]
    Engine,
    #[command(name = lazaret_grammar::TRIAL_COMMAND, hide = true)]
    GrammarTrial,
}

impl Command {
    fn run(self, settings: &Settings) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Coordinator(args) => coordinator::run(args),
            Self::Node(args) => node::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Flags(args) => flags::run(args),
            Self::Rollout(args) => rollout::run(args),
            Self::Incidents(args) => incidents::run(args),
            Self::Store(args) => store::run(args),
            Self::Drill(args) => drill::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Check(args) => check::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Doctor(args) => doctor::run(args, settings),
            Self::Completions(args) => completions::run(args),
            Self::Engine => engine::run(),
            Self::GrammarTrial => grammar_trial::run(),
        }
    }
}

fn definition() -> clap::Command {
    help::with_examples(settings::offer(Cli::command()))
}

fn parse() -> Result<(Cli, Settings), clap::Error> {
    let words = spellings::respell(std::env::args_os());
    let (matches, settings) =
        settings::parse(&definition(), words, &std::env::vars_os().collect())?;
    Ok((Cli::from_arg_matches(&matches)?, settings))
}

fn main() -> ExitCode {
    let (cli, settings) = parse().unwrap_or_else(|error| error.exit());
    let logging = process::start_logging().inspect(|()| settings.log());
    match logging.and_then(|()| cli.command.run(&settings)) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, `head` for one, has had enough of it.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            let error = format!("{error:#}");
            eprintln!("error: {}", printable_lines(&error).trim_end());
            settings.sources_of(&error).for_each(|source| eprintln!("  {source}"));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
