//! `lazaret nodes`

use std::io::{Write, stdout};

use lazaret_server::operator::{Client, nodes_table};

#[derive(clap::Args)]
pub struct Args {
    /// The coordinator's HTTP address
    #[arg(long, env = "LAZARET_URL", default_value = "http://127.0.0.1:8080", global = true)]
    url: String,
    /// Prints JSON, with every kernel and the latest faults
    #[arg(long, global = true)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let nodes = Client::new(&args.url).nodes()?;
    match args.json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(&nodes)?)?,
        false => write!(stdout(), "{}", nodes_table(&nodes))?,
    }
    Ok(())
}
