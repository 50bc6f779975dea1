//! A connection to one member at a time, which moves to the next member at any failure.
//!
//! etcd-client's own balancer goes on sending a share of the calls to a member that is frozen or
//! cut off. Connecting afresh also signs in afresh, which mends a token that has run out.

use std::time::Duration;

use etcd_client::{Channel, Client, Error, GetOptions};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tonic::Code;

use super::settings::{EtcdSettings, SettingsError, innermost, name};
use crate::StoreError;

/// Longer than an election, and short enough to try three members for one change.
pub(super) const CALL_TIME: Duration = Duration::from_secs(3);

const SIGN_IN: &str = "check --etcd-user, its password, and its leave to read and write the prefix";
const MAKE_ROOM: &str = "compact and defragment it, and disarm its alarm";
const LIMITS: &str = "give it its default limits, and check that it is etcd 3.4 or later";

pub(super) struct Connection {
    pub place: String,
    /// It ends in a slash.
    pub prefix: String,
    settings: EtcdSettings,
    /// Counts failures, and so says which member is in use.
    turn: watch::Sender<usize>,
    client: Mutex<Option<(usize, Client)>>,
}

impl Connection {
    pub fn new(settings: EtcdSettings) -> Result<Self, SettingsError> {
        let place = settings.endpoints()?.iter().map(name).collect::<Vec<_>>().join(",");
        let prefix = format!("{}/", settings.prefix.trim_end_matches('/'));
        Ok(Self { place, prefix, settings, turn: watch::Sender::new(0), client: Mutex::default() })
    }

    /// Changes when the member in use has failed.
    pub fn moves(&self) -> watch::Receiver<usize> {
        self.turn.subscribe()
    }

    /// One try.
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(
        &self,
        time_limit: Duration,
        work: impl FnOnce(Client) -> F,
    ) -> Result<T, StoreError> {
        let (turn, client) = self.client().await?;
        self.settle(turn, timeout(time_limit, work(client)).await.ok())
    }

    async fn client(&self) -> Result<(usize, Client), StoreError> {
        let mut slot = self.client.lock().await;
        let turn = *self.turn.borrow();
        if let Some(current) = slot.take().filter(|(made_in, _)| *made_in == turn) {
            return Ok(slot.insert(current).clone());
        }
        let client = self.settle(turn, timeout(CALL_TIME, self.connect(turn)).await.ok())?;
        Ok(slot.insert((turn, client)).clone())
    }

    async fn connect(&self, turn: usize) -> Result<Client, Error> {
        let endpoints = self.settings.endpoints().map_err(std::io::Error::other)?;
        let channel = Channel::Tonic(endpoints[turn % endpoints.len()].connect().await?);
        let mut client = Client::from_channel(channel, Some(self.settings.options())).await?;
        // A frozen member accepts connections, and the next call may be one with a long limit.
        let probe = GetOptions::new().with_count_only();
        client.get(self.prefix.as_str(), Some(probe)).await?;
        Ok(client)
    }

    /// `None` is a call that ran out of time.
    fn settle<T>(&self, turn: usize, outcome: Option<Result<T, Error>>) -> Result<T, StoreError> {
        let (cause, advice) = match outcome {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(error)) => diagnose(&error),
            None => ("it did not answer in time".into(), None),
        };
        self.turn.send_if_modified(|now| {
            let is_news = *now == turn;
            *now += usize::from(is_news);
            is_news
        });
        let (place, cause) = (self.place.clone(), cause.replace(char::is_control, " "));
        Err(match advice {
            Some(advice) => StoreError::Refused { place, cause, advice },
            None => StoreError::Unreachable { place, cause },
        })
    }
}

/// The cause, with advice if trying again will not help.
fn diagnose(error: &Error) -> (String, Option<&'static str>) {
    let status = match error {
        Error::GRpcStatus(status) => status,
        Error::TransportError(error) => return (innermost(error), None),
        Error::IoError(error) => return (error.to_string(), None),
        other => return (other.to_string(), None),
    };
    // etcd gives one code to many errors, and documents their texts as fixed.
    let says = |words: &str| status.message().contains(words);
    let advice = match status.code() {
        _ if says("revision of auth store is old") => None,
        _ if says("authentication") || says("user name is empty") => Some(SIGN_IN),
        _ if says("database space exceeded") => Some(MAKE_ROOM),
        Code::PermissionDenied => Some(SIGN_IN),
        Code::InvalidArgument | Code::Unimplemented => Some(LIMITS),
        _ => None,
    };
    let cause = std::error::Error::source(status).map(innermost);
    (cause.unwrap_or_else(|| status.message().into()), advice)
}
