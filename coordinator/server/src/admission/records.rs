//! The authority and the nodes' keys in the store. None of it is secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lazaret_fleet::NodeName;
use lazaret_proto::Roll;
use lazaret_store::{Edit, StoreError, View};
use lazaret_trust::{Authority, Holder, JoinToken, KeyId, Sealed};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::AdmissionError;
use crate::coordinator::unix_seconds;
use crate::operator::CertifiedNode;

pub(super) const AUTHORITY: &str = "authority";
const CERTIFICATES: &str = "certificates/";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AuthorityRecord {
    /// DER in base64.
    certificate: String,
    /// Under the admin key.
    pub sealed_key: Sealed,
    token_salt: u64,
}

#[derive(Serialize, Deserialize)]
struct NodeRecord {
    key: KeyId,
    enrolled_at: u64,
    revoked_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Welcome,
    Revoked,
    /// Its name has no record, or has passed to another key.
    Unknown,
}

impl AuthorityRecord {
    pub fn new(authority: &Authority, sealed_key: Sealed, token_salt: u64) -> Self {
        Self {
            certificate: BASE64_STANDARD.encode(authority.certificate()),
            sealed_key,
            token_salt,
        }
    }

    pub fn certificate(&self) -> Result<Vec<u8>, StoreError> {
        BASE64_STANDARD.decode(&self.certificate).map_err(|error| damaged(error.to_string()))
    }
}

pub(super) fn token(records: &Edit, authority: &Authority) -> Result<JoinToken, StoreError> {
    Ok(authority.token(stored_authority(records)?.token_salt))
}

pub(super) fn set_salt(edit: &mut Edit, token_salt: u64) -> Result<(), StoreError> {
    edit.put(AUTHORITY, &AuthorityRecord { token_salt, ..stored_authority(edit)? })
}

pub(super) fn set_seal(edit: &mut Edit, sealed_key: Sealed) -> Result<(), StoreError> {
    edit.put(AUTHORITY, &AuthorityRecord { sealed_key, ..stored_authority(edit)? })
}

/// Gives the key that had the name before.
pub(super) fn enrol(edit: &mut Edit, name: &str, key: KeyId) -> Result<Option<KeyId>, StoreError> {
    let before = edit.get::<NodeRecord>(&key_of(name))?.map(|record| record.key);
    edit.put(&key_of(name), &NodeRecord { key, enrolled_at: unix_seconds(), revoked_at: None })?;
    Ok(before)
}

pub(super) fn revoke(edit: &mut Edit, name: &NodeName, salt: u64) -> Result<(), AdmissionError> {
    let record = edit.get::<NodeRecord>(&key_of(name.as_str()))?;
    let mut record = record.ok_or_else(|| AdmissionError::NotCertified(name.clone()))?;
    record.revoked_at.get_or_insert_with(unix_seconds);
    edit.put(&key_of(name.as_str()), &record)?;
    Ok(set_salt(edit, salt)?)
}

pub(super) fn readmit(edit: &mut Edit, name: &NodeName) -> Result<(), AdmissionError> {
    if !is_revoked(edit.base(), name.as_str()) {
        return Err(AdmissionError::NotRevoked(name.clone()));
    }
    edit.delete(&key_of(name.as_str()));
    Ok(())
}

pub(super) fn is_revoked(view: &View, name: &str) -> bool {
    node(view, name).is_some_and(|record| record.revoked_at.is_some())
}

pub(super) fn standing(view: &View, holder: &Holder) -> Standing {
    match holder.node().and_then(|name| node(view, name)) {
        Some(NodeRecord { revoked_at: Some(_), .. }) => Standing::Revoked,
        Some(NodeRecord { key, .. }) if key == holder.key => Standing::Welcome,
        _ => Standing::Unknown,
    }
}

pub(super) fn roll_differs(before: &View, after: &View) -> bool {
    before.differs(after, CERTIFICATES)
}

pub(super) fn roll(view: &View) -> Roll {
    let names = view.keys(CERTIFICATES).filter_map(|(key, _)| key.strip_prefix(CERTIFICATES));
    let entry = |name: &str| {
        let record = node(view, name).filter(|record| record.revoked_at.is_none())?;
        Some((name.into(), record.key.as_str().into()))
    };
    Roll { keys: names.filter_map(entry).collect() }
}

pub(super) fn certified(view: &View) -> Result<Vec<CertifiedNode>, StoreError> {
    let time = |seconds: u64| {
        let time = seconds.try_into().ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
        time.unwrap_or_default().to_string()
    };
    let report = |(name, record): (String, NodeRecord)| CertifiedNode {
        name,
        key: record.key.as_str().into(),
        enrolled: time(record.enrolled_at),
        revoked: record.revoked_at.map(time),
    };
    Ok(view.list(CERTIFICATES)?.into_iter().map(report).collect())
}

/// Fails if any of these records cannot be read.
pub(crate) fn check(view: &View) -> Result<(), StoreError> {
    view.get::<AuthorityRecord>(AUTHORITY)?.map(|record| record.certificate()).transpose()?;
    certified(view).map(drop)
}

/// Whether `key` is that of an authority which has certified nobody, as a new coordinator's has not.
pub(crate) fn is_unused(key: &str, records: &Map<String, Value>) -> bool {
    key == AUTHORITY && !records.keys().any(|key| key.starts_with(CERTIFICATES))
}

pub(super) fn authority_among(records: &Map<String, Value>) -> Option<AuthorityRecord> {
    AuthorityRecord::deserialize(records.get(AUTHORITY)?).ok()
}

/// A record that cannot be read admits nobody.
fn node(view: &View, name: &str) -> Option<NodeRecord> {
    view.get(&key_of(name)).ok().flatten()
}

fn stored_authority(records: &Edit) -> Result<AuthorityRecord, StoreError> {
    records.get(AUTHORITY)?.ok_or_else(|| damaged("it is missing".into()))
}

fn key_of(name: &str) -> String {
    format!("{CERTIFICATES}{name}")
}

fn damaged(cause: String) -> StoreError {
    StoreError::Damaged { key: AUTHORITY.into(), cause }
}
