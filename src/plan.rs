//! `lazaret plan`

use std::fmt::Display;
use std::io::{Write, stdout};

use anyhow::Context;
use lazaret_check::{PlanReport, Portion};
use lazaret_loader::{Hashes, Layout, fetch};
use lazaret_worker::LanePlan;

use crate::node_options::NodeOptions;
use crate::process::block_on;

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
    let config = args.options.config(None, vec![args.model.clone()], Vec::new())?;
    if let Some(lane) = config.llama_server.clone() {
        let plan = block_on(async { Ok(LanePlan::new(&args.model, lane, &config).await?) })?;
        return show(&plan, args.json);
    }
    let options = config.options;
    let model = options.read(&fetch(&args.model)?)?;
    let layout = Layout::choose(&model.graph, &options, false)?;
    let (device, plan) = (layout.device(), layout.plan(&options.flags));
    let hashes = Hashes::new(&model).context("cannot hash this program")?;
    let hash = hashes.plan(&model.graph, &device, &plan);
    let portions = layout.shares().map(|(share, stages)| Portion {
        device: share.device(),
        graph: &share.graph,
        plan: share.plan(&options.flags),
        stages,
        host_weight_bytes: share.host_weight_bytes() as u64,
    });
    show(&PlanReport::new(&model.graph, device, &portions.collect::<Vec<_>>(), hash), args.json)
}

fn show(report: &(impl Display + serde::Serialize), json: bool) -> anyhow::Result<()> {
    match json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(report)?)?,
        false => write!(stdout(), "{report}")?,
    }
    Ok(())
}
