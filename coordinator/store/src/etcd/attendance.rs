//! Each coordinator keeps a key alive under a lease, and the one whose key is the oldest leads.
//!
//! No key can become older than another, so a leader leads for exactly as long as its key exists.
//! That is what a leader's swap checks.

use std::time::Duration;

use etcd_client::{Error, GetOptions, PutOptions, SortOrder, SortTarget};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::{CALL_TIME, Connection};
use crate::{Company, StoreError, Term};

const SEATS: &str = "coordinators/";
const LEASE_TIME: Duration = Duration::from_secs(5);
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Attendance<'a> {
    pub connection: &'a Connection,
    pub address: String,
    pub company: watch::Sender<Company>,
    pub lease: Option<i64>,
}

pub(super) fn seat(connection: &Connection, Term(lease): Term) -> String {
    format!("{}{SEATS}{lease:016x}", connection.prefix)
}

impl Attendance<'_> {
    /// It never returns.
    pub async fn keep(&mut self) {
        let mut runs_out = Instant::now() + LEASE_TIME;
        loop {
            let renewed = timeout_at(runs_out, async {
                loop {
                    let asked = Instant::now();
                    match self.renew().await {
                        Ok(Some(company)) => return (asked, company),
                        Ok(None) | Err(_) => sleep(RETRY_PAUSE).await,
                    }
                }
            });
            let (asked, company) = renewed.await.unwrap_or_else(|_| {
                (Instant::now(), Company { term: None, ..self.company.borrow().clone() })
            });
            self.company.send_if_modified(|old| std::mem::replace(old, company) != *old);
            runs_out = asked + LEASE_TIME;
            sleep(RENEWAL_PAUSE).await;
        }
    }

    /// Lets the next one lead now. If this fails, it does when the lease runs out.
    pub async fn leave(self) {
        self.company.send_modify(|company| company.term = None);
        if let Some(lease) = self.lease {
            let revoke = async |mut client: etcd_client::Client| client.lease_revoke(lease).await;
            let _ = self.connection.call(CALL_TIME, revoke).await;
        }
    }

    /// `None` if its seat has gone, and it needs a new one.
    async fn renew(&mut self) -> Result<Option<Company>, StoreError> {
        let (connection, known, address) = (self.connection, self.lease, self.address.as_str());
        let renewed = connection.call(CALL_TIME, async move |mut client| {
            let lease = match known {
                Some(lease) => match client.lease_keep_alive(lease).await {
                    Ok(_) | Err(Error::LeaseKeepAliveError(_)) => lease,
                    Err(error) => return Err(error),
                },
                None => {
                    let lease = client.lease_grant(LEASE_TIME.as_secs() as i64, None).await?.id();
                    let leased = PutOptions::new().with_lease(lease);
                    client.put(seat(connection, Term(lease)), address, Some(leased)).await?;
                    lease
                }
            };
            let by_age = GetOptions::new().with_sort(SortTarget::Create, SortOrder::Ascend);
            let all = format!("{}{SEATS}", connection.prefix);
            Ok((lease, client.get(all, Some(by_age.with_prefix())).await?.take_kvs()))
        });
        let (lease, seats) = renewed.await?;
        let rank = seats.iter().position(|seat| seat.lease() == lease);
        self.lease = rank.map(|_| lease);
        let mut addresses: Vec<String> = Vec::new();
        // One that has restarted has two seats until its old lease runs out.
        for address in seats.iter().filter_map(|seat| seat.value_str().ok()) {
            if !addresses.iter().any(|known| known == address) {
                addresses.push(address.into());
            }
        }
        if rank != Some(0) {
            self.company.send_if_modified(|company| company.term.take().is_some());
        }
        Ok(rank.map(|rank| Company { addresses, term: (rank == 0).then_some(Term(lease)) }))
    }
}
