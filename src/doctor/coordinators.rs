//! Whether the coordinators can be reached, and where the way to one ends if not.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use lazaret_server::operator::{Client, ClientError};
use lazaret_trust::{JoinToken, endpoint, probe};

use super::finding::{Finding, Verdict};
use crate::process::block_on;

const COORDINATOR: &str = "coordinator";
const JOIN: &str = "join";
const PATIENCE: Duration = Duration::from_secs(5);

/// As the operator's commands ask it. Nothing need be at an address that nobody named.
pub fn ask(client: &Client, was_named: bool) -> Finding {
    let bad = |found: String, advice: &str| Verdict::Bad.of(COORDINATOR, found, advice);
    match client.nodes() {
        Ok(nodes) => {
            let healthy = nodes.iter().filter(|node| node.state == "healthy").count();
            let found = format!("it answers, and {healthy} of its {} nodes are healthy", nodes.len());
            match healthy == nodes.len() {
                true => Finding::ok(COORDINATOR, found),
                false => Verdict::Warning.of(COORDINATOR, found, "`lazaret nodes` says why."),
            }
        }
        Err(ClientError::Unreachable { url, why }) => match dial(&url) {
            Err(_) if !was_named => Finding::ok(COORDINATOR, format!("none runs at {url}, and --url names no other")),
            Err((found, advice)) => bad(found, advice),
            Ok(()) if url.starts_with("https://") => bad(
                format!("{url} takes connections, but TLS fails: {why}"),
                "Give --ca-file the authority that signed its certificate (`lazaret token ca` prints the \
                 fleet's), use a name that the certificate has, and check this machine's clock.",
            ),
            Ok(()) => bad(
                format!("{url} takes connections, but gives no answer in HTTP: {why}"),
                "Check the port, or try https://.",
            ),
        },
        Err(ClientError::Stranger { url, why }) => Verdict::bad_if(was_named).of(
            COORDINATOR,
            format!("what answers at {url} is not a coordinator ({why})"),
            "Give --url the address that the coordinator printed after \"Listening on\".",
        ),
        Err(ClientError::Credentials(why)) => {
            bad(why, "Mend --admin-key-file, --admin-key or --ca-file, or its variable.")
        }
        Err(refusal) => Verdict::bad_if(was_named).of(
            COORDINATOR,
            format!("it answers, but refuses: {refusal}"),
            "Give --admin-key-file or LAZARET_ADMIN_KEY the key that the coordinator was started with.",
        ),
    }
}

/// As a node would reach it. A token's secret is not sent, so a rotated one passes.
pub fn approach(url: &str, token: Option<&JoinToken>) -> Finding {
    if let Err((found, advice)) = dial(url) {
        return Verdict::Bad.of(JOIN, found, advice);
    }
    let Some(token) = token else { return Finding::ok(JOIN, format!("{url} takes connections")) };
    match block_on(async { Ok(probe(&endpoint(url)?, token).await?) }) {
        Ok(()) => Finding::ok(JOIN, format!("{url} is a coordinator of the token's fleet")),
        Err(why) => Verdict::Bad.of(
            JOIN,
            format!("{url} is not a coordinator of the token's fleet: {why}"),
            "Take both from what `lazaret token` prints. A proxy between them must pass TCP through.",
        ),
    }
}

pub fn unusable_token(why: &anyhow::Error) -> Finding {
    Verdict::Bad.of(JOIN, format!("{why:#}"), "Mend --token or --token-file, or its variable.")
}

/// A failure is what was found, and what to do.
fn dial(url: &str) -> Result<(), (String, &'static str)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let host = rest.split('/').next().unwrap_or_default();
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let usual_port = if scheme == "https" { 443 } else { 80 };
    let place = if has_port { host.to_owned() } else { format!("{host}:{usual_port}") };
    let addresses = place.to_socket_addrs().map_err(|error| {
        (
            format!("{url} leads to no address: {error}"),
            "Check its spelling (http://HOST:PORT), and DNS.",
        )
    })?;
    let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
    for address in addresses {
        match TcpStream::connect_timeout(&address, PATIENCE) {
            Ok(_) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(match failure.kind() {
        ErrorKind::ConnectionRefused => (
            format!("nothing listens at {place}"),
            "Start the coordinator, or check the port. For other machines it needs --listen 0.0.0.0:PORT.",
        ),
        _ => (
            format!("{place} does not answer: {failure}"),
            "Check that the machine is up, and that routes and firewalls let this port through.",
        ),
    })
}
