//! What any store must do, and then what is each store's own.

#![cfg(test)]

mod contract;
mod embedded;
mod etcd;
mod unreliable;

use std::sync::Arc;
use std::time::Duration;

use lazaret_store::{Ledger, Store, StoreError};

/// Long enough for a heavily loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Turns a test that would hang into one that fails.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

async fn ledger(store: Arc<dyn Store>) -> Arc<Ledger> {
    Arc::new(Ledger::open(store, PATIENCE).await.unwrap())
}

async fn count_up(ledger: &Ledger) -> Result<u32, StoreError> {
    let counted = ledger.update(|edit| {
        let count = edit.get("count")?.unwrap_or(0) + 1;
        edit.put("count", &count).map(|()| count)
    });
    counted.await
}
