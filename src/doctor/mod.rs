//! `lazaret doctor`

mod coordinators;
mod finding;
mod gpus;
mod hardware;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::ensure;
use lazaret_loader::DeviceChoice;
use lazaret_vulkan::{Absence, Sighting};
use serde_json::json;

use self::finding::{Finding, Verdict};
use self::hardware::Hardware;
use crate::engine_options::DeviceName;
use crate::remote::Remote;
use crate::settings::Settings;
use crate::token_options::TokenOptions;

const DRIVER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The device that a node here is to use; cpu leaves out the checks of GPUs
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// The coordinators that a node here is to join
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    join: Vec<String>,
    #[command(flatten)]
    token: TokenOptions,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Args { device, join, token, remote }: Args, settings: &Settings) -> anyhow::Result<()> {
    let mut findings = of_settings(settings);
    findings.extend(match device {
        DeviceName::Native(DeviceChoice::Cpu) => {
            vec![Finding::ok("device", "the CPU was asked for")]
        }
        DeviceName::Native(choice) => {
            gpus::diagnose(&Hardware::under(Path::new("/")), &survey(), choice)
        }
        DeviceName::Foreign(name) => vec![Verdict::Warning.of(
            "device",
            format!("{name} is llama-server's, and was not checked"),
            "`llama-server --list-devices` should show it.",
        )],
    });
    let token = token.token().unwrap_or_else(|why| {
        findings.push(coordinators::unusable_token(&why));
        None
    });
    findings.extend(join.iter().map(|url| coordinators::approach(url, token.as_ref())));
    if join.is_empty() || settings.is_set("url") {
        findings.push(coordinators::ask(&remote.client(), settings.is_set("url")));
    }

    let verdict = findings.iter().map(|finding| finding.verdict).max();
    let text: String = findings.iter().map(Finding::to_string).collect();
    remote.print(&json!({ "verdict": verdict, "findings": findings }), &text)?;
    let mut bad: Vec<_> =
        findings.iter().filter(|it| it.verdict == Verdict::Bad).map(|it| it.check).collect();
    bad.dedup();
    ensure!(bad.is_empty(), "not passed: {}", bad.join(", "));
    Ok(())
}

fn of_settings(settings: &Settings) -> Vec<Finding> {
    const SETTINGS: &str = "settings";
    let flaws = settings.flaws().into_iter();
    let mut findings: Vec<_> =
        flaws.map(|flaw| Verdict::Bad.of(SETTINGS, flaw, "Mend that line.")).collect();
    if findings.is_empty() {
        let found = settings.file().map(|path| format!("{} is in order", path.display()));
        findings.push(Finding::ok(SETTINGS, found.unwrap_or_else(|| "no file is in use".into())));
    }
    let unused =
        |warning| Verdict::Warning.of(SETTINGS, warning, "Until that is mended, it has no effect.");
    findings.extend(settings.warnings.iter().map(unused));
    findings
}

/// The driver of a GPU that has hung may never return.
fn survey() -> Result<Vec<Sighting>, Absence> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(lazaret_vulkan::survey()));
    let silence =
        || Absence::Broken("a Vulkan driver does not answer: its GPU may need a reboot".into());
    receiver.recv_timeout(DRIVER_PATIENCE).unwrap_or_else(|_| Err(silence()))
}
