//! What the operator is told of the join token and the nodes' certificates.

use lazaret_fleet::NodeName;
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::table::align;
use super::{Client, ClientError, NODES_PATH, printable};

pub(crate) const TOKEN_PATH: &str = "/admin/v1/join-token";
pub(crate) const CERTIFICATES_PATH: &str = "/admin/v1/certificates";

/// All that a new node needs. It has no `Debug`, since the token is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub join: String,
    pub token: String,
    /// The authority's certificate, in PEM.
    pub authority: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertifiedNode {
    pub name: String,
    /// The SHA-256 of its public key.
    pub key: String,
    pub enrolled: String,
    pub revoked: Option<String>,
}

impl Client {
    pub fn invitation(&self) -> Result<Invitation, ClientError> {
        self.call(Method::GET, TOKEN_PATH, None)
    }

    pub fn rotate_token(&self) -> Result<Invitation, ClientError> {
        self.call(Method::POST, TOKEN_PATH, Some(json!({})))
    }

    pub fn certified(&self) -> Result<Vec<CertifiedNode>, ClientError> {
        self.call(Method::GET, CERTIFICATES_PATH, None)
    }

    pub fn revoke(&self, node: &NodeName) -> Result<Vec<CertifiedNode>, ClientError> {
        self.call(Method::PUT, &format!("{NODES_PATH}/{node}/revocation"), None)
    }

    pub fn readmit(&self, node: &NodeName) -> Result<Vec<CertifiedNode>, ClientError> {
        self.call(Method::DELETE, &format!("{NODES_PATH}/{node}/revocation"), None)
    }
}

impl Invitation {
    /// One line that can be pasted into a shell.
    pub fn command(&self) -> String {
        format!("lazaret node --join {} --token {}\n", word(&self.join), word(&self.token))
    }

    /// For a coordinator's first lines. Anything but a terminal may be a log, and gets no token.
    pub fn notice(&self, is_for_terminal: bool) -> String {
        let heading = "To join a node, run this on its machine";
        match is_for_terminal {
            true => format!("{heading}:\n\n  {}\n", self.command()),
            false => format!(
                "{heading}, with the token that `lazaret token` prints:\n\n  {}\n",
                Self { token: "TOKEN".into(), ..self.clone() }.command()
            ),
        }
    }
}

pub fn certified_table(nodes: &[CertifiedNode]) -> String {
    if nodes.is_empty() {
        return "No node has a certificate.\n".into();
    }
    let row = |node: &CertifiedNode| {
        let (key, revoked) = (format!("{:.16}", node.key), node.revoked.as_deref().unwrap_or("-"));
        [&node.name, &key, &node.enrolled, revoked].map(printable).to_vec()
    };
    let heading = ["NODE", "KEY", "ENROLLED", "REVOKED"].map(String::from).to_vec();
    align(&[heading].into_iter().chain(nodes.iter().map(row)).collect::<Vec<_>>())
}

/// An IPv6 address has brackets, which a shell reads as a pattern.
fn word(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte)) {
        true => text.into(),
        false => format!("'{}'", printable(text).replace('\'', r"'\''")),
    }
}
