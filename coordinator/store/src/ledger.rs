//! A copy of a store in memory, and transactions on it.
//!
//! Every write also replaces one record, the head. So a swap succeeds only if nobody has written
//! anything since its edit was drafted, and an edit need not say what it read. The head lists marks
//! that the latest writers drew, by which one that got no answer finds out what happened.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::format::encode;
use crate::{Change, Company, Edit, Revision, Store, StoreError, View};

const MOST_MARKS: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_CONFLICT_PAUSE_MILLIS: u64 = 20;

pub struct Ledger {
    store: Arc<dyn Store>,
    /// For one update, with all its tries.
    time_limit: Duration,
    view: watch::Sender<View>,
    company: watch::Sender<Company>,
    trouble: watch::Sender<Option<StoreError>>,
    /// Keeps an older view from replacing a newer one.
    reading: Mutex<()>,
    /// Keeps this process from racing itself.
    writing: Mutex<()>,
}

#[derive(Default, Serialize, Deserialize)]
struct Head {
    writes: u64,
    marks: VecDeque<u64>,
}

/// A swap that was sent and not answered, with what its edit returned.
struct Unanswered<T> {
    mark: u64,
    writes_before: u64,
    result: T,
}

impl Ledger {
    /// The key of the ledger's own record.
    pub const HEAD: &str = "head";

    pub async fn open(store: Arc<dyn Store>, time_limit: Duration) -> Result<Self, StoreError> {
        let (view, company, trouble, reading, writing) = Default::default();
        let ledger = Self { store, time_limit, view, company, trouble, reading, writing };
        let read = async {
            while let Err(StoreError::Unreachable { .. }) = ledger.refresh().await {
                sleep(RETRY_PAUSE).await;
            }
        };
        let absent = |_| StoreError::Absent { place: ledger.place().into(), cause: ledger.cause() };
        timeout(time_limit, read).await.map_err(absent)?;
        ledger.trouble().map_or(Ok(ledger), Err)
    }

    pub fn place(&self) -> &str {
        self.store.place()
    }

    /// The records as last read or written.
    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn company(&self) -> watch::Receiver<Company> {
        self.company.subscribe()
    }

    /// It may be a moment out of date, which [`Edit::as_leader`] is not.
    pub fn is_leader(&self) -> bool {
        self.company.borrow().term.is_some()
    }

    /// Why the last read failed, if it did.
    pub fn trouble(&self) -> Option<StoreError> {
        self.trouble.borrow().clone()
    }

    /// Keeps the copy up to date with what others write, and never returns.
    pub async fn follow(&self) {
        let mut bell = self.store.watch();
        loop {
            bell.mark_unchanged();
            if self.refresh().await.is_err() || bell.changed().await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Stands for leader, and tells the other coordinators `address`, until `leave` resolves.
    pub fn attend(&self, address: String, leave: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        self.store.attend(address, self.company.clone(), leave)
    }

    /// An edit of the copy, which will never be stored: for finding out whether an update is due.
    pub fn rehearse(&self) -> Edit {
        Edit::new(self.view(), self.company.borrow().term)
    }

    /// Runs `draft` on the records as they are now and stores its changes, exactly once. It is run
    /// again if another writer gets in between. When this returns, [`Ledger::view`] shows them.
    pub async fn update<T, E: From<StoreError>>(
        &self,
        mut draft: impl FnMut(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let (mut unanswered, mut has_lost_race) = (Vec::new(), false);
        let tries = async {
            let _turn = self.writing.lock().await;
            loop {
                let outcome = self.try_once(&mut draft, &mut unanswered).await;
                has_lost_race = matches!(outcome, Err(StoreError::Conflict));
                let jitter = Duration::from_millis(draw() % LONGEST_CONFLICT_PAUSE_MILLIS);
                let pause = match outcome {
                    Err(StoreError::Conflict) => jitter,
                    Err(StoreError::Unreachable { .. }) => RETRY_PAUSE,
                    Err(error) => return Err(error.into()),
                    Ok(drafted) => return drafted,
                };
                sleep(pause).await;
            }
        };
        let finished = timeout(self.time_limit, tries).await;
        finished.unwrap_or_else(|_| match unanswered.is_empty() {
            true if has_lost_race => Err(StoreError::Conflict.into()),
            is_certain => Err(self.given_up(!is_certain).into()),
        })
    }

    async fn try_once<T, E>(
        &self,
        draft: &mut impl FnMut(&mut Edit) -> Result<T, E>,
        unanswered: &mut Vec<Unanswered<T>>,
    ) -> Result<Result<T, E>, StoreError> {
        let view = self.refresh().await?;
        let mut head: Head = match view.get(Self::HEAD) {
            // It holds nothing that anyone would miss.
            Err(StoreError::Damaged { .. }) => Head::default(),
            read => read?.unwrap_or_default(),
        };
        if let Some(index) = unanswered.iter().position(|it| head.marks.contains(&it.mark)) {
            return Ok(Ok(unanswered.swap_remove(index).result));
        }
        if unanswered.iter().any(|it| head.writes > it.writes_before + MOST_MARKS as u64) {
            return Err(self.given_up(true));
        }
        // One that another writer has overtaken can no longer be made.
        unanswered.retain(|it| it.writes_before == head.writes);

        let mut edit = Edit::new(view.clone(), self.company.borrow().term);
        let result = match draft(&mut edit) {
            Ok(result) => result,
            refused => return Ok(refused),
        };
        let (mut changes, term) = edit.into_swap()?;
        if changes.is_empty() {
            return Ok(Ok(result));
        }
        let (mark, expected) = (draw(), view.revision(Self::HEAD));
        unanswered.push(Unanswered { mark, writes_before: head.writes, result });
        head.writes += 1;
        head.marks.push_front(mark);
        head.marks.truncate(MOST_MARKS);
        changes.push(Change {
            key: Self::HEAD.into(),
            expected,
            value: Some(encode(Self::HEAD, &head)?),
        });

        let swapped = self.store.swap(changes.clone(), term).await;
        if let Ok(revision) = swapped {
            // A read that has seen the head move has seen these changes too.
            let _turn = self.reading.lock().await;
            if self.view().revision(Self::HEAD) == expected {
                self.view.send_modify(|view| *view = view.after_writing(changes, revision));
            }
        }
        let answered = match &swapped {
            Err(StoreError::Unreachable { .. }) => None,
            _ => unanswered.pop(),
        };
        swapped.and_then(|_| answered.map(|it| Ok(it.result)).ok_or(StoreError::Conflict))
    }

    /// Reads the store once, now.
    pub async fn refresh(&self) -> Result<View, StoreError> {
        let _turn = self.reading.lock().await;
        let read = self.read(self.view()).await;
        self.trouble.send_replace(read.as_ref().err().cloned());
        let view = read?;
        self.view.send_if_modified(|old| std::mem::replace(old, view.clone()) != view);
        Ok(view)
    }

    async fn read(&self, known: View) -> Result<View, StoreError> {
        let entries = self.store.read(known.newest()).await?;
        // No edit deletes the head. This copy may now be the last, and rules must not just vanish.
        if entries.is_empty() && known.revision(Self::HEAD).is_some() {
            return Err(StoreError::Emptied { place: self.place().into() });
        }
        if let Some(view) = known.after_reading(entries) {
            return Ok(view);
        }
        // The store's revisions have gone back, as when etcd is restored from a snapshot.
        let whole = self.store.read(Revision::default()).await?;
        known.after_reading(whole).ok_or(StoreError::Conflict)
    }

    fn cause(&self) -> String {
        self.trouble().map_or_else(|| "it did not answer in time".into(), |error| error.cause())
    }

    fn given_up(&self, may_be_made: bool) -> StoreError {
        let (place, cause) = (self.place().to_owned(), self.cause());
        match may_be_made {
            true => StoreError::Uncertain { place, cause },
            false => StoreError::Unreachable { place, cause },
        }
    }
}

fn draw() -> u64 {
    RandomState::new().hash_one(())
}
