//! `lazaret serve`

use std::io::{Write, stdout};

use lazaret_server::operator::ready_notice;
use lazaret_worker::Config;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::coordinator::CoordinatorOptions;
use crate::node_options::NodeOptions;
use crate::process::{block_on, stop_signal};

#[derive(clap::Args)]
pub struct Args {
    /// A .gguf file, a folder of safetensors or a hub name (owner/repo[:QUANT])
    #[arg(value_name = "MODEL", required_unless_present = "model")]
    models: Vec<String>,
    /// The same, as llama-server takes it
    #[arg(short, long, value_name = "MODEL")]
    model: Vec<String>,
    #[command(flatten)]
    coordinator: CoordinatorOptions,
    /// How many nodes to run, each with its own engine for every model
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    #[command(flatten)]
    options: NodeOptions,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.options.config(None, [args.models, args.model].concat(), Vec::new())?;
    block_on(async {
        let stop = stop_signal()?;
        let names: Vec<_> = (1..=args.nodes).map(|number| format!("node-{number}")).collect();
        let data_dir = args.options.data_dir.clone();
        let coordinator = args.coordinator.bind(data_dir, names.clone()).await?;
        let token = coordinator.invitation().map(|it| it.token.parse()).transpose()?;
        let join = vec![coordinator.local_address().to_string()];
        let config = Config { join, is_in_clear: token.is_none(), token, ..config };
        let (url, observer) = (coordinator.url(), coordinator.observer());
        let needs_key = coordinator.needs_key();

        let (running, _) = watch::channel(());
        let mut nodes = JoinSet::new();
        for name in names.into_iter().map(Some) {
            let mut running = running.subscribe();
            let stopped = async move { drop(running.changed().await) };
            nodes.spawn(lazaret_worker::run(Config { name, ..config.clone() }, stopped));
        }
        tokio::spawn(async move {
            let models = observer.ready(args.nodes.into(), config.models.len()).await;
            write!(stdout(), "{}", ready_notice(&url, &models, needs_key))
        });

        // Nodes stop after the coordinator, which first lets their answers finish.
        let (stopped, early) = tokio::select! {
            stopped = coordinator.run(stop) => (Some(stopped), None),
            ended = nodes.join_next() => (None, ended),
        };
        drop(running);
        let rest = nodes.join_all().await;
        if let Some(stopped) = stopped {
            stopped.close().await;
        }
        Ok(early.transpose()?.into_iter().chain(rest).collect::<Result<(), _>>()?)
    })
}
