//! `lazaret drill`

use clap::builder::PossibleValuesParser;
use lazaret_server::operator::{Drill, NodeName};

use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    /// A node that was started with --allow-drills
    node: NodeName,
    /// What goes wrong; `clear` ends the node's drills and withdraws the rules that came of them
    #[arg(value_parser = PossibleValuesParser::new(Drill::kinds()))]
    kind: String,
    /// Only in steps that run this kernel [default: in any step]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Only in this share of such steps, above 0 and up to 1
    #[arg(long, value_name = "P", value_parser = finite)]
    rate: Option<f64>,
    /// Only for this model
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// Only in steps with a sequence longer than this
    #[arg(long, value_name = "N")]
    past_depth: Option<u32>,
    /// Only in steps with at least this many sequences
    #[arg(long, value_name = "N")]
    min_batch: Option<u32>,
    /// Only in steps that read this token
    #[arg(long, value_name = "ID")]
    on_token: Option<u32>,
    /// For slow, how many times as long a step takes; for drift, the largest error in nats
    #[arg(long, value_name = "FACTOR", value_parser = finite)]
    by: Option<f64>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { node, kind, kernel, rate, model, past_depth, min_batch, on_token, by, remote } =
        args;
    let drill = Drill { kind, kernel, rate, model, past_depth, min_batch, on_token, by };
    remote.client().drill(&node, &drill)?;
    let text = match drill.kind.as_str() {
        "clear" => format!("{node} has no drills now.\n"),
        kind => format!("{node} has a {kind} drill until `lazaret drill {node} clear`.\n"),
    };
    remote.print(&drill, &text)
}

/// JSON would carry NaN as null, which is to say as the default.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it is not a number")
}
