//! The store of a lone coordinator, in one redb file.

use std::fmt::{self, Debug, Display};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redb::backends::InMemoryBackend;
use redb::{Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::watch;

use crate::{Change, Company, Entry, Pending, Revision, Store, StoreError, Term};

const FILE: &str = "store.redb";
const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
/// Kept apart from the entries, so that deleting the newest does not hand its revision out again.
const LATEST: TableDefinition<(), u64> = TableDefinition::new("latest_revision");
/// The coordinator has every record in memory already.
const CACHE_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Embedded(Arc<Inner>);

struct Inner {
    /// `None` once it is closed.
    database: RwLock<Option<Database>>,
    place: String,
    bell: watch::Sender<()>,
}

impl Embedded {
    /// Makes the folder and the file if they are not there.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        let place = path.display().to_string();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| failed(&place, error))?;
        Self::new(builder().create(path), place)
    }

    /// Whether `folder` has a store in it.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    /// A store that ends with the process.
    pub fn in_memory() -> Result<Self, StoreError> {
        Self::new(builder().create_with_backend(InMemoryBackend::new()), "memory".into())
    }

    /// Waits for the calls under way and lets go of the file, whoever still holds a clone.
    pub async fn close(self) {
        let close =
            move || drop(self.0.database.write().unwrap_or_else(PoisonError::into_inner).take());
        let _ = tokio::task::spawn_blocking(close).await;
    }

    fn new(opened: Result<Database, DatabaseError>, place: String) -> Result<Self, StoreError> {
        let database = opened.map_err(|error| match error {
            DatabaseError::DatabaseAlreadyOpen => StoreError::InUse(place.clone()),
            other => failed(&place, other),
        })?;
        prepare(&database).map_err(|error| failed(&place, error))?;
        let database = RwLock::new(Some(database));
        Ok(Self(Arc::new(Inner { database, place, bell: watch::Sender::new(()) })))
    }

    fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<Result<T, StoreError>, redb::Error> + Send + 'static,
    ) -> Pending<T> {
        let inner = self.0.clone();
        async move {
            let place = inner.place.clone();
            let done = tokio::task::spawn_blocking(move || {
                let database = inner.database.read().unwrap_or_else(PoisonError::into_inner);
                database
                    .as_ref()
                    .map_or_else(|| Ok(Err(failed(&inner.place, "it is closed"))), work)
            });
            let done = done.await;
            done.map_err(|panic| failed(&place, panic))?.map_err(|error| failed(&place, error))?
        }
        .boxed()
    }
}

impl Store for Embedded {
    fn place(&self) -> &str {
        &self.0.place
    }

    fn read(&self, known: Revision) -> Pending<Vec<Entry>> {
        self.off_thread(move |database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let mut entries = Vec::new();
            for row in table.iter()? {
                let (key, stored) = row?;
                let (key, (revision, value)) = (key.value().into(), stored.value());
                let value = (revision > known.0).then(|| value.into());
                entries.push(Entry { key, revision: Revision(revision), value });
            }
            Ok(Ok(entries))
        })
    }

    /// Only one process can have the file, so its term never ends.
    fn swap(&self, changes: Vec<Change>, _: Option<Term>) -> Pending<Revision> {
        let bell = self.0.bell.clone();
        self.off_thread(move |database| {
            let write = database.begin_write()?;
            let (mut entries, mut latest) = (write.open_table(ENTRIES)?, write.open_table(LATEST)?);
            let revision = latest.get(())?.map_or(0, |stored| stored.value()) + 1;
            latest.insert((), revision)?;
            for Change { key, expected, value } in changes {
                let before = match &value {
                    Some(value) => entries.insert(key.as_str(), (revision, value.as_slice()))?,
                    None => entries.remove(key.as_str())?,
                };
                if before.map(|stored| Revision(stored.value().0)) != expected {
                    // Dropping the transaction undoes it.
                    return Ok(Err(StoreError::Conflict));
                }
            }
            drop((entries, latest));
            write.commit()?;
            bell.send_replace(());
            Ok(Ok(Revision(revision)))
        })
    }

    fn watch(&self) -> watch::Receiver<()> {
        self.0.bell.subscribe()
    }

    fn attend(
        &self,
        _: String,
        company: watch::Sender<Company>,
        leave: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()> {
        company.send_replace(Company { addresses: Vec::new(), term: Some(Term(0)) });
        leave
    }
}

impl Debug for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Embedded").field(&self.0.place).finish()
    }
}

fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Makes the tables, which a reader cannot.
fn prepare(database: &Database) -> Result<(), redb::Error> {
    let write = database.begin_write()?;
    write.open_table(ENTRIES)?;
    write.open_table(LATEST)?;
    Ok(write.commit()?)
}

fn failed(place: &str, cause: impl Display) -> StoreError {
    StoreError::Failed { place: place.into(), cause: cause.to_string() }
}
