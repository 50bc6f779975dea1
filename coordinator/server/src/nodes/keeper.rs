//! Carries news between a coordinator and the store, behind everything else: no request waits for it.
//!
//! Any coordinator stores what it has heard, which is incidents and refusals. Only the leader stores
//! what takes one view of the fleet: who is held out, and when votes become a rule for a class.

use std::sync::Arc;
use std::time::Duration;

use lazaret_store::{Edit, StoreError};
use tokio::time::timeout;

use super::{Roster, archive, records};
use crate::coordinator::unix_seconds;

/// For changes that nobody waits for, and for trying again.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn keep_records(roster: Arc<Roster>) {
    tokio::join!(roster.ledger.follow(), listen(&roster), write(&roster));
}

async fn listen(roster: &Roster) {
    let (mut views, mut company) = (roster.ledger.views(), roster.ledger.company());
    loop {
        roster.catch_up();
        roster.unsaved.notify_one();
        // The senders are in the roster, which this holds.
        let _ = tokio::select! {
            changed = views.changed() => changed,
            changed = company.changed() => changed,
        };
    }
}

async fn write(roster: &Roster) {
    let mut last_failure = None;
    loop {
        let _ = timeout(LONGEST_PAUSE, roster.unsaved.notified()).await;
        let failure = roster.save().await.err().or_else(|| roster.ledger.trouble());
        match (&last_failure, &failure) {
            (None, Some(why)) => tracing::error!(
                "the store at {} cannot be used: {}. Serving goes on, and changes are refused",
                roster.ledger.place(),
                why.cause()
            ),
            (Some(_), None) => tracing::info!("the store has caught up"),
            _ => {}
        }
        last_failure = failure;
    }
}

impl Roster {
    /// Stores what this coordinator knows and the store does not.
    pub async fn save(&self) -> Result<(), StoreError> {
        // Tried on the copy first, so that an idle coordinator asks nothing of the store.
        let is_due = |draft: &dyn Fn(&mut Edit) -> Result<(), StoreError>| {
            let mut rehearsal = self.ledger.rehearse();
            draft(&mut rehearsal).map(|()| !rehearsal.is_empty())
        };
        let saved = async {
            while is_due(&|edit| self.draft_news(edit))? {
                self.commit(|edit| self.draft_news(edit)).await?;
            }
            if is_due(&|edit| self.draft_grants(edit))? {
                self.commit(|edit| self.draft_grants(edit)).await?;
            }
            Ok(())
        };
        saved
            .await
            .or_else(|error| if error == StoreError::NotLeader { Ok(()) } else { Err(error) })
    }

    fn draft_news(&self, edit: &mut Edit) -> Result<(), StoreError> {
        let (incidents, refusals) = {
            let state = self.lock();
            (state.archive.unstored(), state.refusals.clone())
        };
        refusals.draft(edit, unix_seconds())?;
        // A verdict is stored together with its vote, so that it is counted once.
        let closed = archive::draft(edit, &incidents)?;
        if closed.is_empty() {
            return Ok(());
        }
        let is_leader = edit.as_leader().is_ok();
        records::amend(edit, |memory| {
            closed.into_iter().for_each(|(node, closing)| memory.vote(&node, closing));
            if is_leader {
                memory.settle_rules();
            }
        })
    }

    fn draft_grants(&self, edit: &mut Edit) -> Result<(), StoreError> {
        edit.as_leader()?;
        let seen = self.lock().fleet.memory();
        records::amend(edit, |memory| {
            (memory.models, memory.experiments) = (seen.models, seen.experiments);
            memory.settle_rules();
        })
    }
}
