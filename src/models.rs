//! `lazaret models`

use std::io::{Write, stderr};
use std::path::{Path, absolute};

use anyhow::ensure;
use clap::value_parser;
use lazaret_server::operator::{
    Addition, FleetModelState, Label, models_text, prune_text, removal_text,
};

use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Lists the models, with how far each node has come and what is in the way
    List {
        /// Says why each node was passed over, even for a model that is ready
        #[arg(long)]
        explain: bool,
    },
    /// Puts a model on the fleet, or changes its replicas, labels or aliases
    Add(Add),
    /// Removes an alias, or a model once its running answers end
    Remove {
        name: String,
        /// Waits until every node has unloaded it
        #[arg(long)]
        wait: bool,
    },
    /// Deletes the files that nodes fetched for models that they no longer hold
    Prune {
        /// Says what would go, and deletes nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Add {
    /// A hub name, a path on any one node, or the name of a model that has been added
    model: String,
    /// How many nodes serve it [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    /// Only nodes that have this --label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Any node, whatever labels were asked for before
    #[arg(long, conflicts_with = "label")]
    no_labels: bool,
    /// A second name, which moves to this model once it is ready; may be repeated
    #[arg(long, value_name = "NAME")]
    alias: Vec<String>,
    /// Its own name [default: its hub name, or its file's or folder's name]
    #[arg(long)]
    name: Option<String>,
    /// The most tokens in one request [default: 8192, or the trained context if that is less]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    ctx_size: Option<u32>,
    /// Shows its progress, and fails unless every replica becomes ready
    #[arg(long)]
    wait: bool,
}

pub fn run(Args { command, remote }: Args) -> anyhow::Result<()> {
    let client = remote.client();
    match command.unwrap_or(Command::List { explain: false }) {
        Command::List { explain } => {
            let models = client.fleet_models()?;
            remote.print(&models, &models_text(&models, explain))
        }
        Command::Add(add) => {
            let (wait, addition) = (add.wait, add.addition()?);
            let model = if wait {
                client.add_and_follow_model(&addition, |line| drop(writeln!(stderr(), "{line}")))?
            } else {
                client.add_model(&addition)?
            };
            let models = std::slice::from_ref(&model);
            remote.print(&models, &models_text(models, true))?;
            ensure!(
                !wait || model.state == FleetModelState::Ready,
                "{} has {} of {} replicas, and gets the rest as soon as nodes can take them",
                model.name.escape_debug(),
                model.ready,
                model.replicas
            );
            Ok(())
        }
        Command::Remove { name, wait } => {
            let removal = client.remove_model(&name)?;
            if let Some(model) = removal.model.as_ref().filter(|_| wait) {
                client.follow_removal(model)?;
            }
            remote.print(&removal, &removal_text(&removal))
        }
        Command::Prune { dry_run } => {
            let nodes = client.prune_models(dry_run)?;
            remote.print(&nodes, &prune_text(&nodes, dry_run))?;
            ensure!(nodes.iter().all(|node| node.error.is_none()), "not every node was pruned");
            Ok(())
        }
    }
}

impl Add {
    fn addition(self) -> anyhow::Result<Addition> {
        let Self { model, replicas, label, no_labels, alias, name, ctx_size, .. } = self;
        // A node on this machine has a working directory of its own.
        let here = absolute(&model).ok().filter(|_| Path::new(&model).exists());
        let model = here.and_then(|path| path.to_str().map(String::from)).unwrap_or(model);
        let labels = Some(Label::collect(&label)?).filter(|all| no_labels || !all.is_empty());
        Ok(Addition { model, name, replicas, labels, context: ctx_size, aliases: alias })
    }
}
