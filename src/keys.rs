//! `lazaret keys`

use std::io::{Write, stderr};
use std::num::NonZeroU32;

use anyhow::ensure;
use lazaret_server::operator::{IssuedKey, KeyReport, NewKey, keys_table};
use lazaret_server::{KeyName, Role, Secret};
use serde_json::{Map, Value, json};

use crate::remote::Remote;
use crate::scope::on_or_off;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the keys, with their terms and usage (the default)
    List,
    /// Makes a key, and prints it this once
    Create {
        name: KeyName,
        /// client, metrics (only /metrics) or admin (everything)
        #[arg(long, default_value = "client")]
        role: Role,
        #[command(flatten)]
        terms: TermOptions,
    },
    /// Changes a key's models, limits or audits
    Set {
        name: KeyName,
        #[command(flatten)]
        terms: TermOptions,
    },
    /// Gives a key a new secret, and ends the old one at once
    Rotate { name: KeyName },
    /// Ends a key, and keeps its usage
    Revoke { name: KeyName },
    /// Prints a random key for --admin-key-file or --metrics-key-file, and asks no coordinator
    Generate,
}

#[derive(clap::Args)]
struct TermOptions {
    /// A model or alias that it may use; may be repeated
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// Lets it use every model, as a new key may
    #[arg(long, conflicts_with = "model")]
    all_models: bool,
    /// The most requests a minute, on each coordinator
    #[arg(long, value_name = "N|none", value_parser = limit)]
    requests_per_minute: Option<Value>,
    /// The most tokens of prompts and answers a minute, on each coordinator
    #[arg(long, value_name = "N|none", value_parser = limit)]
    tokens_per_minute: Option<Value>,
    /// The most requests at once, on each coordinator
    #[arg(long, value_name = "N|none", value_parser = limit)]
    concurrency: Option<Value>,
    /// Whether a share of its requests is run again to check the nodes, as a new key's is
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    audits: Option<bool>,
}

pub fn run(Args { action, remote }: Args) -> anyhow::Result<()> {
    let show = |key: KeyReport| remote.print(&key, &keys_table(std::slice::from_ref(&key)));
    match action.unwrap_or(Action::List) {
        Action::List => {
            let keys = remote.client().keys()?;
            remote.print(&keys, &keys_table(&keys))
        }
        Action::Create { name, role, terms } => {
            let new = NewKey { name, role, terms: terms.changes() };
            hand_over(&remote, &remote.client().create_key(&new)?)
        }
        Action::Set { name, terms } => {
            let changes = terms.changes();
            ensure!(!changes.is_empty(), "say what to change: `lazaret keys set --help` lists it");
            show(remote.client().set_key(&name, changes)?)
        }
        Action::Rotate { name } => hand_over(&remote, &remote.client().rotate_key(&name)?),
        Action::Revoke { name } => show(remote.client().revoke_key(&name)?),
        Action::Generate => {
            let secret = Secret::generate()?;
            remote.print(&json!({ "secret": secret.expose() }), &format!("{}\n", secret.expose()))
        }
    }
}

/// The key is all that goes to standard output, so that it can be sent to a file.
fn hand_over(remote: &Remote, issued: &IssuedKey) -> anyhow::Result<()> {
    remote.print(issued, &format!("{}\n", issued.secret))?;
    let advice = match issued.key.role {
        Role::Admin => "These commands take it from LAZARET_ADMIN_KEY or --admin-key-file",
        Role::Client | Role::Metrics => "Send it as `Authorization: Bearer KEY`",
    };
    Ok(writeln!(stderr(), "Only its hash is kept, so it cannot be shown again. {advice}.")?)
}

impl TermOptions {
    fn changes(self) -> Map<String, Value> {
        let named = (!self.model.is_empty()).then(|| json!(self.model));
        let fields = [
            ("models", named.or(self.all_models.then_some(Value::Null))),
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("concurrency", self.concurrency),
            ("audits", self.audits.map(Value::Bool)),
        ];
        fields.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect()
    }
}

fn limit(text: &str) -> Result<Value, &'static str> {
    match text.parse::<NonZeroU32>() {
        Ok(most) => Ok(most.get().into()),
        Err(_) if text == "none" => Ok(Value::Null),
        Err(_) => Err("give a whole number from 1 to 4294967295, or none"),
    }
}
