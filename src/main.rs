//! The `lazaret` command. Each subcommand is one file, which parses options and calls a crate.

mod access_options;
mod bench;
mod chat;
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
mod keys;
mod models;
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
mod telemetry_options;
mod tls_options;
mod token;
mod token_options;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use lazaret_server::operator::printable_lines;
use lazaret_telemetry::{Export, Logging, Service};

use crate::settings::Settings;
use crate::telemetry_options::{Logged, logging_by_variables};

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
    Serve(Logged<serve::Args>),
    /// Takes clients' requests and passes them to the nodes that join it
    Coordinator(Logged<coordinator::Args>),
    /// Runs models on this machine for one or more coordinators
    Node(Logged<node::Args>),
    /// Talks to one of the fleet's models
    Chat(chat::Args),
    /// Lists a coordinator's nodes, or takes one out of service or back
    Nodes(nodes::Args),
    /// Prints the command that joins a node to a coordinator that has an admin key
    Token(token::Args),
    /// Lists the fleet's models, or adds, removes or prunes them
    Models(models::Args),
    /// Lists the kernels, with where each is on or off and why, or changes that
    Flags(flags::Args),
    /// Turns a kernel on or off in stages, and goes back if a stage fails
    Rollout(rollout::Args),
    /// Lists the faults that nodes have had, and what came of them
    Incidents(incidents::Args),
    /// Lists the keys, with their limits and usage, or makes, changes or revokes one
    Keys(keys::Args),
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
    fn server(&self) -> Option<(Service, Logging)> {
        match self {
            Self::Serve(server) => Some((Service::Both, server.logging())),
            Self::Coordinator(server) => Some((Service::Coordinator, server.logging())),
            Self::Node(server) => Some((Service::Node, server.logging())),
            _ => None,
        }
    }

    fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (service, logging) = self.server().unzip();
        logging.unwrap_or_else(logging_by_variables).start()?;
        settings.log();
        let _export = service.map(Export::start).transpose()?;
        match self {
            Self::Serve(server) => serve::run(server.args),
            Self::Coordinator(server) => coordinator::run(server.args),
            Self::Node(server) => node::run(server.args),
            Self::Chat(args) => chat::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Token(args) => token::run(args),
            Self::Models(args) => models::run(args),
            Self::Flags(args) => flags::run(args),
            Self::Rollout(args) => rollout::run(args),
            Self::Incidents(args) => incidents::run(args),
            Self::Keys(args) => keys::run(args),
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
    let is_json = cli.command.server().is_some_and(|(_, logging)| logging.is_json);
    let result = cli.command.run(&settings);
    if result.is_err() {
        // Never unlocked, so that a task that is still winding down cannot log after the error.
        std::mem::forget(std::io::stderr().lock());
    }
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, `head` for one, has had enough of it.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) if is_json && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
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
