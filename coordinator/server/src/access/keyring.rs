//! The keys that work at one moment: those given at the start, and the stored ones not revoked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lazaret_store::View;

use super::account::Account;
use super::record::{KEYS, KeyRecord};
use super::secret::Digest;
use super::{AccessSettings, Role, Secret, Terms};

/// No stored key's name has a colon in it.
pub(super) const GIVEN: &str = "given:";

#[derive(Default)]
pub(super) struct Keyring {
    /// Looking up by digest tells a guesser nothing of how near a guess was.
    keys: HashMap<Digest, Arc<Key>>,
    /// By name. A revoked key keeps its own, since it may have answers running and usage unstored.
    pub accounts: BTreeMap<String, Arc<Account>>,
    is_closed: bool,
}

pub(super) struct Key {
    pub name: String,
    pub role: Role,
    pub terms: Terms,
    pub digest: Digest,
    pub account: Arc<Account>,
}

impl Keyring {
    /// A record that cannot be read opens nothing, and still closes the server.
    pub fn renewed(&self, settings: &AccessSettings, view: &View) -> Self {
        let mut next = Self { accounts: self.accounts.clone(), ..Self::default() };
        for (path, _) in view.keys(KEYS) {
            next.is_closed = true;
            match view.get::<KeyRecord>(path) {
                Ok(Some(KeyRecord { role, terms, digest, revoked_unix_seconds: None, .. })) => {
                    next.add(path[KEYS.len()..].into(), role, terms, digest);
                }
                Ok(_) => {}
                Err(error) => tracing::error!("a key is not in force here: {error}"),
            }
        }
        let mut give = |name: &str, role, secret: &Secret| {
            next.add(format!("{GIVEN}{name}"), role, Terms::default(), secret.digest());
        };
        for (secret, number) in settings.api_keys.iter().zip(1..) {
            give(&format!("api-{number}"), Role::Client, secret);
        }
        settings.metrics_key.iter().for_each(|secret| give("metrics", Role::Metrics, secret));
        settings.admin_key.iter().for_each(|secret| give("admin", Role::Admin, secret));
        next
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn find(&self, presented: &[u8]) -> Option<Arc<Key>> {
        self.keys.get(&Digest::of(presented)).cloned()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.values().map(Arc::as_ref)
    }

    fn add(&mut self, name: String, role: Role, terms: Terms, digest: Digest) {
        let account = self.accounts.entry(name.clone()).or_default().clone();
        self.keys.insert(digest, Arc::new(Key { name, role, terms, digest, account }));
        self.is_closed = true;
    }
}
