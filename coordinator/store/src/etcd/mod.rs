//! The store that several coordinators share.

mod attendance;
mod connection;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, TxnResponse, WatchOptions,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;

use self::attendance::{Attendance, seat};
use self::connection::{CALL_TIME, Connection};
pub use self::settings::{EtcdSettings, SettingsError};
use crate::{Change, Company, Entry, Pending, Revision, Store, StoreError, Term};

const RECORDS: &str = "records/";
/// For a read of everything, which may be tens of megabytes.
const WHOLE_READ_TIME: Duration = Duration::from_secs(30);
const MOST_READ_BYTES: usize = 1 << 30;
const REWATCH_PAUSE: Duration = Duration::from_millis(200);

pub struct Etcd {
    connection: Arc<Connection>,
    /// What every record's key begins with there.
    root: String,
}

impl Etcd {
    /// Checks the settings. It connects when it is first used.
    pub fn new(settings: EtcdSettings) -> Result<Self, SettingsError> {
        let connection = Connection::new(settings)?;
        Ok(Self { root: format!("{}{RECORDS}", connection.prefix), connection: connection.into() })
    }

    fn transact(&self, txn: Txn, time_limit: Duration) -> Pending<TxnResponse> {
        let connection = self.connection.clone();
        let send = async |client: etcd_client::Client| {
            client.kv_client().max_decoding_message_size(MOST_READ_BYTES).txn(txn).await
        };
        async move { connection.call(time_limit, send).await }.boxed()
    }
}

impl Store for Etcd {
    fn place(&self) -> &str {
        &self.connection.place
    }

    fn read(&self, known: Revision) -> Pending<Vec<Entry>> {
        let get = |options: GetOptions| TxnOp::get(&*self.root, Some(options.with_prefix()));
        let keys = get(GetOptions::new().with_keys_only());
        let news = get(GetOptions::new().with_min_mod_revision(known.0 as i64 + 1));
        let time_limit = if known == Revision::default() { WHOLE_READ_TIME } else { CALL_TIME };
        let (read, root) =
            (self.transact(Txn::new().and_then([keys, news]), time_limit), self.root.len());
        async move {
            let mut entries = BTreeMap::new();
            for (has_values, found) in [false, true].into_iter().zip(ranges(&read.await?)) {
                for stored in found {
                    let key = String::from_utf8_lossy(stored.key().get(root..).unwrap_or_default());
                    let revision = Revision(stored.mod_revision() as u64);
                    let value = has_values.then(|| stored.value().into());
                    entries.insert(key.to_string(), Entry { key: key.into(), revision, value });
                }
            }
            Ok(entries.into_values().collect())
        }
        .boxed()
    }

    fn swap(&self, changes: Vec<Change>, term: Option<Term>) -> Pending<Revision> {
        let seat = term.map(|term| seat(&self.connection, term));
        let is_seated = seat.iter().map(|seat| Compare::version(&**seat, CompareOp::Greater, 0));
        let (mut conditions, mut writes) = (Vec::from_iter(is_seated), Vec::new());
        for Change { key, expected, value } in changes {
            // A key that does not exist compares as revision 0.
            let (key, expected) = (format!("{}{key}", self.root), expected.unwrap_or_default());
            conditions.push(Compare::mod_revision(&*key, CompareOp::Equal, expected.0 as i64));
            writes.push(match value {
                Some(value) => TxnOp::put(key, value, None),
                None => TxnOp::delete(key, None),
            });
        }
        let look_for_seat = Vec::from_iter(seat.map(|seat| TxnOp::get(seat, None)));
        let txn = Txn::new().when(conditions).and_then(writes).or_else(look_for_seat);
        let swapped = self.transact(txn, CALL_TIME);
        async move {
            let answer = swapped.await?;
            match answer.header().filter(|_| answer.succeeded()) {
                Some(header) => Ok(Revision(header.revision() as u64)),
                None if ranges(&answer).any(|seats| seats.is_empty()) => Err(StoreError::NotLeader),
                None => Err(StoreError::Conflict),
            }
        }
        .boxed()
    }

    fn watch(&self) -> watch::Receiver<()> {
        let (bell, listener) = watch::channel(());
        let (connection, root) = (self.connection.clone(), self.root.clone());
        tokio::spawn(async move {
            while !bell.is_closed() {
                tokio::select! {
                    () = bell.closed() => {}
                    _ = ring_for_changes(&connection, &root, &bell) => {}
                }
                // The reader then finds out that etcd is out of reach, if it is.
                bell.send_replace(());
                sleep(REWATCH_PAUSE).await;
            }
        });
        listener
    }

    fn attend(
        &self,
        address: String,
        company: watch::Sender<Company>,
        leave: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()> {
        let connection = self.connection.clone();
        async move {
            let mut attendance =
                Attendance { connection: &connection, address, company, lease: None };
            tokio::select! {
                () = attendance.keep() => {}
                () = leave => {}
            }
            attendance.leave().await;
        }
        .boxed()
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Etcd").field(&self.connection.place).finish()
    }
}

/// Until the watch ends, or its member fails another call. It asks for no history, so compaction
/// can take nothing from it: etcd's first message says that it has begun, and that rings too.
async fn ring_for_changes(
    connection: &Connection,
    root: &str,
    bell: &watch::Sender<()>,
) -> Option<()> {
    let mut moves = connection.moves();
    let begin = async |mut client: etcd_client::Client| {
        client.watch(root, Some(WatchOptions::new().with_prefix())).await
    };
    let mut messages = connection.call(CALL_TIME, begin).await.ok()?;
    loop {
        let message = tokio::select! {
            message = messages.message() => message.ok()?,
            _ = moves.changed() => None,
        };
        message.filter(|message| !message.canceled())?;
        bell.send_replace(());
    }
}

fn ranges(answer: &TxnResponse) -> impl Iterator<Item = Vec<KeyValue>> + use<> {
    answer.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Get(mut found) => Some(found.take_kvs()),
        _ => None,
    })
}
