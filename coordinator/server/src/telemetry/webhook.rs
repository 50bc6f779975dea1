//! Posts incidents and rollouts to a URL. Only the leader does, and it notes each in the store, so a
//! fleet tells it once and a new leader goes on where the last left off.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use lazaret_store::StoreError;
use lazaret_telemetry::{http_client, http_failure};
use opentelemetry::KeyValue;
use serde_json::Value;
use tokio::time::sleep;
use ureq::Agent;
use ureq::http::Uri;

use super::Instruments;
use super::news::{Records, Told};
use crate::coordinator::unix_seconds;
use crate::nodes::records::WEBHOOK;
use crate::nodes::{FlagsError, Roster};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A URL, which is often a secret too, and so is never shown.
#[derive(Clone)]
pub struct Webhook(Uri);

#[derive(Debug, thiserror::Error)]
#[error("a webhook must be a whole URL, which begins with https:// or http://")]
pub struct WebhookError;

/// Why a round ended before the news did.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Records(#[from] FlagsError),
    #[error("{why}")]
    Receiver { why: String, retry_after: Duration },
}

struct Crier {
    url: Uri,
    agent: Agent,
    roster: Arc<Roster>,
    instruments: Arc<Instruments>,
    /// What has been delivered but not yet noted, which must not be sent again meanwhile.
    unsaved: Option<Told>,
}

impl FromStr for Webhook {
    type Err = WebhookError;

    fn from_str(text: &str) -> Result<Self, WebhookError> {
        let url: Uri = text.trim().parse().map_err(|_| WebhookError)?;
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        let is_whole = matches!(url.scheme_str(), Some("http" | "https")) && has_host;
        is_whole.then_some(Self(url)).ok_or(WebhookError)
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook(..)")
    }
}

impl Webhook {
    pub(crate) async fn run(self, roster: Arc<Roster>, instruments: Arc<Instruments>) {
        let (mut views, mut company) = (roster.ledger.views(), roster.ledger.company());
        let agent = http_client(TIME_LIMIT);
        let mut crier = Crier { url: self.0, agent, roster, instruments, unsaved: None };
        ["delivered", "failed", "refused"].into_iter().for_each(|outcome| crier.count(outcome, 0));
        let mut pause = FIRST_PAUSE;
        loop {
            views.mark_unchanged();
            company.mark_unchanged();
            let Err(setback) = crier.tell_all().await else {
                pause = FIRST_PAUSE;
                // The senders are in the roster, which this holds.
                let _ = tokio::select! {
                    changed = views.changed() => changed,
                    changed = company.changed() => changed,
                };
                continue;
            };
            if let Setback::Receiver { retry_after, .. } = setback {
                pause = pause.max(retry_after).min(LONGEST_PAUSE);
            }
            tracing::warn!("the webhook will try again in {} s: {setback}", pause.as_secs());
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl Crier {
    async fn tell_all(&mut self) -> Result<(), Setback> {
        while self.roster.ledger.is_leader() {
            self.save().await?;
            self.roster.catch_up();
            let records =
                Records { incidents: self.roster.incidents(), rollouts: self.roster.rollouts()? };
            let Some(mut told) = self.stored()? else {
                self.unsaved = Some(Told::everything(&records));
                continue;
            };
            let Some(news) = told.take(&records, unix_seconds() * 1000) else { return Ok(()) };
            self.post(news.body).await?;
            self.unsaved = Some(told);
        }
        // Another leader may tell more, and this would undo its notes.
        self.unsaved = None;
        Ok(())
    }

    fn stored(&self) -> Result<Option<Told>, StoreError> {
        match self.roster.ledger.view().get(WEBHOOK) {
            Err(StoreError::Damaged { .. }) => Ok(None),
            read => read,
        }
    }

    async fn save(&mut self) -> Result<(), StoreError> {
        if let Some(told) = &self.unsaved {
            self.roster
                .commit(|edit| edit.as_leader().and_then(|()| edit.put(WEBHOOK, told)))
                .await?;
            self.unsaved = None;
        }
        Ok(())
    }

    /// An event that the receiver refuses is done with too, or it would hold up all the rest.
    async fn post(&self, body: Value) -> Result<(), Setback> {
        let request = self.agent.post(&self.url).content_type("application/json");
        let bytes = body.to_string();
        let sent = tokio::task::spawn_blocking(move || {
            let answer = request.send(bytes).map_err(|error| http_failure(&error))?;
            let seconds = answer.headers().get("retry-after");
            Ok((answer.status(), seconds.and_then(|it| it.to_str().ok()?.parse().ok())))
        });
        let (why, seconds) = match sent.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok((status, _)) if status.is_success() => {
                self.count("delivered", 1);
                return Ok(());
            }
            Ok((status, seconds)) if matches!(status.as_u16(), 408 | 429 | 500..) => {
                (format!("its receiver answered {status}"), seconds)
            }
            Ok((status, _)) => {
                tracing::error!(
                    "the webhook's receiver answered {status}, so {} is dropped: check --webhook",
                    body["id"]
                );
                self.count("refused", 1);
                return Ok(());
            }
            Err(why) => (why, None),
        };
        self.count("failed", 1);
        Err(Setback::Receiver { why, retry_after: Duration::from_secs(seconds.unwrap_or(0)) })
    }

    fn count(&self, outcome: &'static str, posts: u64) {
        self.instruments.webhook_posts.add(posts, &[KeyValue::new("outcome", outcome)]);
    }
}
