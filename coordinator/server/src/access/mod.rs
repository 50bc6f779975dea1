//! Who may ask what over HTTP: keys, their limits and usage, and web pages of other origins.
//!
//! [`protect`] puts four layers around the routes. A request meets `cors`, `browser`,
//! `authenticate` and `limit` in that order, and reaches its route with a [`Caller`].

mod account;
mod authenticate;
mod browser;
mod caller;
mod commands;
mod cors;
#[cfg(test)]
mod every_route;
mod keyring;
mod limit;
mod need;
mod record;
mod refuse;
mod secret;
mod usage;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use lazaret_store::{StoreError, View};

pub use self::browser::HostName;
use self::browser::Sites;
pub(crate) use self::caller::Caller;
pub(crate) use self::commands::KeyError;
pub use self::cors::Origin;
use self::keyring::Keyring;
pub(crate) use self::need::Need;
pub use self::record::{KeyName, Role, Terms};
pub(crate) use self::refuse::refuse;
pub use self::secret::{Secret, SecretError};
pub use self::usage::KeyUsage;
use crate::Config;
use crate::nodes::Roster;

#[derive(Clone, Debug)]
pub struct AccessSettings {
    /// These three are given at each start, and never stored.
    pub admin_key: Option<Secret>,
    pub metrics_key: Option<Secret>,
    pub api_keys: Vec<Secret>,
    /// Other names that the server goes by.
    pub hosts: Vec<HostName>,
    /// Those whose pages may use the clients' routes.
    pub origins: Vec<Origin>,
    /// How often usage is stored, and so the most of it that a crash loses.
    pub usage_interval: Duration,
}

pub(crate) struct Access {
    settings: AccessSettings,
    sites: Sites,
    roster: Arc<Roster>,
    /// With the records that it was made of.
    keyring: Mutex<(View, Arc<Keyring>)>,
    /// Tells this process's usage from that of other coordinators, and of its own earlier runs.
    run: u64,
}

impl Default for AccessSettings {
    fn default() -> Self {
        Self {
            admin_key: None,
            metrics_key: None,
            api_keys: Vec::new(),
            hosts: Vec::new(),
            origins: Vec::new(),
            usage_interval: Duration::from_secs(10),
        }
    }
}

impl Access {
    pub fn new(config: &Config, at: SocketAddr, roster: Arc<Roster>) -> Result<Self, StoreError> {
        let (settings, view) = (config.access.clone(), roster.ledger.view());
        check_records(&view)?;
        let keyring = Keyring::default().renewed(&settings, &view);
        if keyring.is_closed() && !keyring.keys().any(|key| key.role == Role::Admin) {
            tracing::warn!("there is no admin key: the operator's commands need --admin-key-file");
        }
        let (sites, keyring) = (Sites::new(config, at), Mutex::new((view, Arc::new(keyring))));
        Ok(Self { settings, sites, roster, keyring, run: usage::draw_run() })
    }

    /// Whether requests need a key.
    pub fn is_closed(&self) -> bool {
        self.keyring().is_closed()
    }

    /// Follows the ledger's copy in memory, so a revocation holds from the moment it is there.
    fn keyring(&self) -> Arc<Keyring> {
        let (seen, keyring) = &mut *lock(&self.keyring);
        let view = self.roster.ledger.view();
        if view != *seen && view.differs(seen, record::KEYS) {
            *keyring = Arc::new(keyring.renewed(&self.settings, &view));
        }
        *seen = view;
        keyring.clone()
    }
}

/// Covers every route that `routes` has, and the paths that it has not.
pub(crate) fn protect(routes: Router, access: &Arc<Access>) -> Router {
    let routes = routes
        .layer(from_fn(limit::hold_to_quota))
        .layer(from_fn_with_state(access.clone(), authenticate::demand_key))
        .layer(from_fn_with_state(access.clone(), browser::refuse_other_sites));
    match access.settings.origins.as_slice() {
        [] => routes,
        origins => routes.layer(cors::layer(origins)),
    }
}

/// Reads every key and its usage.
pub(crate) fn check_records(view: &View) -> Result<(), StoreError> {
    view.list::<record::KeyRecord>(record::KEYS)?;
    view.list::<usage::UsageRecord>(usage::USAGE).map(drop)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
