//! `lazaret node`

use std::net::SocketAddr;

use lazaret_worker::Config;

use crate::node_options::NodeOptions;
use crate::process::{block_on, stop_signal};
use crate::token_options::TokenOptions;

#[derive(clap::Args)]
pub struct Args {
    /// The HTTP address of each coordinator
    #[arg(long, value_name = "URL,...", value_delimiter = ',', required = true)]
    join: Vec<String>,
    /// Its name in the fleet [default: the host's, with a number if another node here has that]
    #[arg(long)]
    name: Option<String>,
    /// A .gguf file, a folder of safetensors or a hub name (owner/repo[:QUANT]); may be repeated
    /// [default: none, until `lazaret models add` gives it some]
    #[arg(short, long)]
    model: Vec<String>,
    /// Where it takes coordinators' calls [default: any loopback port, or 0.0.0.0:8081 if a
    /// coordinator is on another machine]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The address that coordinators dial, if it is not the one that the node listens on
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Answers GET /health and /ready here, in plain HTTP, for Kubernetes and the like
    #[arg(long, value_name = "ADDR")]
    probe_listen: Option<SocketAddr>,
    #[command(flatten)]
    token: TokenOptions,
    #[command(flatten)]
    options: NodeOptions,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.options.config(args.name, args.model, args.join)?;
    let token = args.token.token()?;
    let Args { listen, advertise, probe_listen, .. } = args;
    let config = Config { listen, advertise, probe_listen, token, ..config };
    block_on(async { Ok(lazaret_worker::run(config, stop_signal()?).await?) })
}
