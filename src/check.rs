//! `lazaret check`

use std::io::{Write, stdout};

use anyhow::ensure;
use lazaret_check::qualify::{Finding, Verdict};
use lazaret_server::operator::printable;
use lazaret_worker::{Checker, Testbed};
use serde_json::{Value, json};

use crate::node_options::NodeOptions;
use crate::process::block_on;

#[derive(clap::Args)]
#[command(mut_arg("kernel", |arg| arg.value_name("NAME[=on|off]").help(
    "NAME is a kernel to check [default: each that the plan uses]; NAME=on|off sets another \
     meanwhile; may be repeated"
)))]
pub struct Args {
    /// A .gguf file, a folder of safetensors or a hub name (owner/repo[:QUANT])
    model: String,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: NodeOptions,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let named = args.options.take_kernel_names()?;
    let config = args.options.config(None, vec![args.model], Vec::new())?;
    let (mut reports, mut failed) = (Vec::new(), Vec::new());
    let testbed = block_on(async {
        let mut checker = Checker::open(&config).await?;
        let testbed = checker.testbed.clone();
        if !args.json {
            let Testbed { model, device_name, device_class, build, .. } = &testbed;
            let title = format!("{model} on {device_name} ({device_class}), build {build}");
            writeln!(stdout(), "{}", printable(&title))?;
        }
        let kernels = if named.is_empty() { checker.kernels() } else { named.clone() };
        let report = |finding: Finding| {
            if named.is_empty() && finding.is_unused() {
                return Ok(());
            }
            let verdict = finding.judge(true).verdict.max(finding.judge(false).verdict);
            failed.extend((verdict != Verdict::Passed).then(|| finding.kernel.clone()));
            match args.json {
                true => reports.push(as_json(&finding, verdict)),
                false => write!(stdout(), "\n{finding}")?,
            }
            anyhow::Ok(())
        };
        checker.check(&kernels, report).await?;
        Ok(testbed)
    })?;
    if args.json {
        let mut all = json!(testbed);
        all["kernels"] = reports.into();
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&all)?)?;
    }
    ensure!(failed.is_empty(), "not passed: {}", failed.join(", "));
    Ok(())
}

fn as_json(finding: &Finding, verdict: Verdict) -> Value {
    let mut report = json!(finding);
    report["verdict"] = json!(verdict);
    for (side, on) in [("on", true), ("off", false)] {
        let judgement = finding.judge(on);
        report[side]["verdict"] = json!(judgement.verdict);
        report[side]["reasons"] = json!(judgement.reasons);
    }
    report
}
