//! `lazaret nodes`

use lazaret_server::operator::{Hold, NodeName, nodes_table};
use serde_json::json;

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
    /// Sends a node no new requests, and lets its running answers finish
    Drain { name: NodeName },
    /// Sends a node no new requests, and moves its running answers to other nodes
    Quarantine { name: NodeName },
    /// Ends a drain or a quarantine; a node that took itself out checks itself again now
    Release { name: NodeName },
    /// Drops a lost node, its hold, and its part in any kernel's blame
    Forget { name: NodeName },
    /// Shuts a node that joined by token out of the fleet, and makes a new join token
    Revoke { name: NodeName },
    /// Lets a revoked node's name join again, with the current token
    Readmit { name: NodeName },
}

pub fn run(Args { action, remote }: Args) -> anyhow::Result<()> {
    let client = remote.client();
    let nodes = match action {
        None => client.nodes()?,
        Some(Action::Drain { name }) => vec![client.hold(&name, Some(Hold::Drain))?],
        Some(Action::Quarantine { name }) => vec![client.hold(&name, Some(Hold::Quarantine))?],
        Some(Action::Release { name }) => vec![client.hold(&name, None)?],
        Some(Action::Forget { name }) => {
            client.forget(&name)?;
            return remote.print(&json!([]), &format!("{name} is forgotten.\n"));
        }
        Some(Action::Revoke { name }) => {
            let text = format!("{name} is revoked. `lazaret token` prints the new join token.\n");
            return remote.print(&client.revoke(&name)?, &text);
        }
        Some(Action::Readmit { name }) => {
            let text =
                format!("{name} may join again, by the command that `lazaret token` prints.\n");
            return remote.print(&client.readmit(&name)?, &text);
        }
    };
    remote.print(&nodes, &nodes_table(&nodes))
}
