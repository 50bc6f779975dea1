//! The operator's changes to the stored keys, and the report of all keys.

use lazaret_store::{Edit, StoreError};
use serde_json::{Map, Value};

use super::keyring::GIVEN;
use super::record::{KEYS, KeyRecord};
use super::{Access, Caller, KeyName, Role, Secret, SecretError, Terms};
use crate::coordinator::unix_seconds;
use crate::operator::{IssuedKey, KeyReport, NewKey};

#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no key {0}: `lazaret keys` lists them")]
    Unknown(KeyName),
    #[error("the key {0} has been revoked: `lazaret keys create {0}` makes it anew")]
    Revoked(KeyName),
    #[error("there is a key {0} already: choose another name, or `lazaret keys rotate {0}`")]
    Taken(KeyName),
    #[error(
        "with a key in the store every request needs one, and that would leave no admin key for \
         these commands: first run `lazaret keys create NAME --role admin`"
    )]
    NoAdmin,
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Access {
    /// The given keys and then the stored ones, by name.
    pub fn keys(&self) -> Result<Vec<KeyReport>, KeyError> {
        let keyring = self.keyring();
        let mut all = (keyring.keys().filter(|key| key.name.starts_with(GIVEN)))
            .map(|key| self.report(key.name.clone(), key.role, key.terms.clone()))
            .collect::<Result<Vec<_>, _>>()?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        for (name, record) in self.roster.ledger.view().list(KEYS)? {
            all.push(self.report_stored(name, record)?);
        }
        Ok(all)
    }

    /// A revoked key's name may be used again, and its usage then goes on.
    pub async fn create(&self, new: NewKey, by: &Caller) -> Result<IssuedKey, KeyError> {
        let NewKey { name, role, terms } = new;
        let (secret, terms) = (Secret::generate()?, Terms::default().with(&terms));
        let record = KeyRecord {
            role,
            terms: terms.map_err(KeyError::Invalid)?,
            digest: secret.digest(),
            created_unix_seconds: unix_seconds(),
            revoked_unix_seconds: None,
        };
        let made = self.write(&name, "made", by, |old| match old {
            Some(KeyRecord { revoked_unix_seconds: None, .. }) => {
                Err(KeyError::Taken(name.clone()))
            }
            _ => Ok(record.clone()),
        });
        Ok(IssuedKey { key: made.await?, secret: secret.expose().into() })
    }

    pub async fn rotate(&self, name: &KeyName, by: &Caller) -> Result<IssuedKey, KeyError> {
        let secret = Secret::generate()?;
        let rotated = self.write(name, "rotated", by, |old| {
            Ok(KeyRecord { digest: secret.digest(), ..in_force(name, old)? })
        });
        Ok(IssuedKey { key: rotated.await?, secret: secret.expose().into() })
    }

    pub async fn set(
        &self,
        name: &KeyName,
        changes: &Map<String, Value>,
        by: &Caller,
    ) -> Result<KeyReport, KeyError> {
        let changed = self.write(name, "changed", by, |old| {
            let old = in_force(name, old)?;
            Ok(KeyRecord { terms: old.terms.with(changes).map_err(KeyError::Invalid)?, ..old })
        });
        changed.await
    }

    pub async fn revoke(&self, name: &KeyName, by: &Caller) -> Result<KeyReport, KeyError> {
        let revoked = self.write(name, "revoked", by, |old| {
            let mut record = old.ok_or_else(|| KeyError::Unknown(name.clone()))?;
            record.revoked_unix_seconds.get_or_insert_with(unix_seconds);
            Ok(record)
        });
        revoked.await
    }

    /// Refuses any change that would lock the operator out.
    async fn write(
        &self,
        name: &KeyName,
        verb: &str,
        by: &Caller,
        change: impl Fn(Option<KeyRecord>) -> Result<KeyRecord, KeyError>,
    ) -> Result<KeyReport, KeyError> {
        let is_admin = |(_, key): &(_, KeyRecord)| {
            key.role == Role::Admin && key.revoked_unix_seconds.is_none()
        };
        let draft = |edit: &mut Edit| {
            let record = change(edit.get(&name.in_store())?)?;
            edit.put(&name.in_store(), &record)?;
            let has_admin =
                self.settings.admin_key.is_some() || edit.list(KEYS)?.iter().any(is_admin);
            if has_admin { Ok(record) } else { Err(KeyError::NoAdmin) }
        };
        let record = self.roster.ledger.update(draft).await?;
        tracing::info!("the {} key {name} was {verb} by {}", record.role.name(), by.name());
        self.report_stored(name.to_string(), record)
    }

    fn report_stored(&self, name: String, record: KeyRecord) -> Result<KeyReport, KeyError> {
        Ok(KeyReport {
            created_unix_seconds: Some(record.created_unix_seconds),
            revoked_unix_seconds: record.revoked_unix_seconds,
            ..self.report(name, record.role, record.terms)?
        })
    }

    fn report(&self, name: String, role: Role, terms: Terms) -> Result<KeyReport, KeyError> {
        Ok(KeyReport {
            usage: self.usage_of(&name)?,
            running: self.keyring().accounts.get(&name).map_or(0, |account| account.running()),
            name,
            role,
            terms,
            created_unix_seconds: None,
            revoked_unix_seconds: None,
        })
    }
}

fn in_force(name: &KeyName, record: Option<KeyRecord>) -> Result<KeyRecord, KeyError> {
    match record {
        None => Err(KeyError::Unknown(name.clone())),
        Some(record) if record.revoked_unix_seconds.is_none() => Ok(record),
        Some(_) => Err(KeyError::Revoked(name.clone())),
    }
}
