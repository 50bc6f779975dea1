//! `lazaret coordinator`

use std::io::{Write, stdout};

use lazaret_server::{Config, Coordinator};

use crate::process::{block_on, stop_signal};

#[derive(clap::Args)]
pub struct CoordinatorOptions {
    /// Where clients and nodes reach it; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Listens off loopback, where anyone who can reach it can use the models or join a node
    #[arg(long)]
    allow_unauthenticated_network: bool,
}

impl CoordinatorOptions {
    pub async fn bind(self) -> anyhow::Result<Coordinator> {
        let Self { listen, allow_unauthenticated_network } = self;
        let config = Config { allow_unauthenticated_network, ..Config::new(listen) };
        let coordinator = Coordinator::bind(config).await?;
        writeln!(stdout(), "Listening on {}", coordinator.url())?;
        Ok(coordinator)
    }
}

pub fn run(options: CoordinatorOptions) -> anyhow::Result<()> {
    block_on(async {
        let stop = stop_signal()?;
        options.bind().await?.run(stop).await.close().await;
        Ok(())
    })
}
