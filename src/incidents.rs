//! `lazaret incidents`

use lazaret_server::operator::{incident_bundle, incident_text, incidents_table};

use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Shows an incident's timeline, evidence, experiments, verdict and remedy
    Show {
        id: String,
        /// Prints Markdown for a bug report; it holds no user's text
        #[arg(long, conflicts_with = "json")]
        bundle: bool,
    },
}

pub fn run(Args { action, remote }: Args) -> anyhow::Result<()> {
    let Some(Action::Show { id, bundle }) = action else {
        let incidents = remote.client().incidents()?;
        return remote.print(&incidents, &incidents_table(&incidents));
    };
    let incident = remote.client().incident(&id)?;
    let text = if bundle { incident_bundle(&incident) } else { incident_text(&incident) };
    remote.print(&incident, &text)
}
