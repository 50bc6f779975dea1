//! `lazaret plan`

use std::io::{Write, stdout};

use anyhow::Context;
use lazaret_backend::Plan;
use lazaret_check::PlanReport;
use lazaret_loader::{Hashes, Target, fetch};

use crate::node_options::NodeOptions;

#[derive(clap::Args)]
pub struct Args {
    /// A .gguf file, a folder of safetensors or a hub name (owner/repo[:QUANT])
    model: String,
    /// Prints JSON, with every operation of every layer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: NodeOptions,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let options = args.options.load()?;
    let model = options.read(&fetch(&args.model)?)?;
    let device = Target::choose(options.device)?.device;
    let plan = Plan::new(&model.graph, &device, &options.flags);
    let hashes = Hashes::new(&model).context("cannot hash this program")?;
    let hash = hashes.plan(&model.graph, &device, &plan);
    let report = PlanReport::new(&model.graph, &device, &plan, hash);
    match args.json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(&report)?)?,
        false => write!(stdout(), "{report}")?,
    }
    Ok(())
}
