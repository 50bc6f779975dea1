//! How a node is given the join token.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::Context;
use lazaret_trust::JoinToken;

/// Far more than a token, and no harm if the file is something else.
const MOST_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct TokenOptions {
    /// The join token that `lazaret token` prints; needed until the node has its certificate
    // A string, since clap repeats a value that it cannot parse.
    #[arg(long, hide_env_values = true, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl TokenOptions {
    pub fn token(&self) -> anyhow::Result<Option<JoinToken>> {
        let Some(path) = &self.token_file else {
            return self.token.as_deref().map(str::parse).transpose().context("--token");
        };
        let mut bytes = Vec::new();
        (File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)))
            .context("cannot read --token-file")?;
        String::from_utf8_lossy(&bytes).parse().map(Some).with_context(|| format!("in {path:?}"))
    }
}
