//! `lazaret token`

use lazaret_server::operator::{certified_table, printable, printable_lines};
use serde_json::json;

use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Prints the token alone, as --token-file takes it
    #[arg(long, global = true, conflicts_with = "json")]
    bare: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Makes a new token and voids the old one; nodes that have joined stay
    Rotate,
    /// Lists the nodes that have traded a token for a certificate
    Nodes,
    /// Prints the certificate of the fleet's authority, as --ca-file takes it
    Ca,
}

pub fn run(Args { action, bare, remote }: Args) -> anyhow::Result<()> {
    let client = remote.client();
    let invitation = match action {
        None => client.invitation()?,
        Some(Action::Rotate) => client.rotate_token()?,
        Some(Action::Nodes) => {
            let nodes = client.certified()?;
            return remote.print(&nodes, &certified_table(&nodes));
        }
        Some(Action::Ca) => {
            let authority = client.invitation()?.authority;
            return remote.print(&json!({ "authority": authority }), &printable_lines(&authority));
        }
    };
    let text = if bare { printable(&invitation.token) + "\n" } else { invitation.command() };
    remote.print(&invitation, &text)
}
