//! Where the authority's key is: in memory, sealed in the store, and in a private file.
//!
//! The seal is under the admin key, which the store does not have. So coordinators that share a
//! store and an admin key share the authority, and so does one restored from an export. The file
//! lets a coordinator start with a new admin key, and seal the authority's again.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use lazaret_store::{Edit, Ledger};
use lazaret_trust::{Authority, AuthorityError, Expect, Identity, Pin, Sealed, write_private};
use rustls::ServerConfig;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::AdmissionError;
use super::records::{self, AUTHORITY, AuthorityRecord};

const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Custody {
    keeper: Keeper,
    held: RwLock<Arc<Held>>,
}

/// An authority, and this coordinator's identity under it.
pub(super) struct Held {
    pub authority: Authority,
    pub identity: Identity,
    pub for_nodes: Arc<ServerConfig>,
    pub for_clients: Arc<ServerConfig>,
}

struct Keeper {
    admin_key: String,
    folder: Option<PathBuf>,
    hosts: Vec<String>,
}

impl Custody {
    pub async fn open(
        ledger: &Ledger,
        admin_key: &str,
        folder: Option<PathBuf>,
        hosts: Vec<String>,
    ) -> Result<Self, AdmissionError> {
        let keeper = Keeper { admin_key: admin_key.into(), folder, hosts };
        records::check(&ledger.view())?;
        let authority = match ledger.view().get(AUTHORITY)? {
            Some(record) => keeper.recover(ledger, record).await?,
            None => {
                let own = Authority::create()?;
                match keeper.offer(ledger, &own).await? {
                    Some(another) => keeper.recover(ledger, another).await?,
                    None => own,
                }
            }
        };
        Ok(Self { held: RwLock::new(keeper.hold(authority)?), keeper })
    }

    pub fn held(&self) -> Arc<Held> {
        self.held.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Whether this coordinator could take up that authority.
    pub async fn check(&self, record: &AuthorityRecord) -> Result<(), AdmissionError> {
        match self.keeper.unseal(record).await? {
            Some(_) => Ok(()),
            None => self.keeper.read_copy(record).map(drop),
        }
    }

    /// An import may bring another authority, or take this one's record away.
    pub async fn follow(&self, ledger: &Ledger) {
        let (mut views, mut tried) = (ledger.views(), None);
        loop {
            let revision = views.borrow_and_update().revision(AUTHORITY);
            if (revision != tried || revision.is_none())
                && let Err(error) = self.catch_up(ledger).await
            {
                tracing::error!("the authority in the store is not in force here: {error}");
            }
            tried = revision;
            let _ = timeout(RETRY, views.changed()).await;
        }
    }

    async fn catch_up(&self, ledger: &Ledger) -> Result<(), AdmissionError> {
        let own = &self.held().authority;
        let Some(record) = ledger.view().get::<AuthorityRecord>(AUTHORITY)? else {
            return self.keeper.offer(ledger, own).await.map(drop);
        };
        if record.certificate()? != own.certificate() {
            let held = self.keeper.hold(self.keeper.recover(ledger, record).await?)?;
            *self.held.write().unwrap_or_else(PoisonError::into_inner) = held;
            tracing::info!("the fleet's authority is now the one that was imported");
        }
        Ok(())
    }
}

impl Keeper {
    /// Stores the authority, or gives the one that another coordinator stored first.
    async fn offer(
        &self,
        ledger: &Ledger,
        authority: &Authority,
    ) -> Result<Option<AuthorityRecord>, AdmissionError> {
        let (sealed, salt) = (self.seal(authority).await?, Authority::draw_salt()?);
        let record = AuthorityRecord::new(authority, sealed, salt);
        let store = |edit: &mut Edit| match edit.get(AUTHORITY)? {
            None => edit.put(AUTHORITY, &record).map(|()| None),
            another => Ok(another),
        };
        Ok(ledger.update(store).await?)
    }

    async fn recover(
        &self,
        ledger: &Ledger,
        record: AuthorityRecord,
    ) -> Result<Authority, AdmissionError> {
        if let Some(authority) = self.unseal(&record).await? {
            return Ok(authority);
        }
        let authority = self.read_copy(&record)?;
        let sealed = self.seal(&authority).await?;
        ledger.update(|edit| records::set_seal(edit, sealed.clone())).await?;
        tracing::info!("the key of the fleet's authority is now sealed under this admin key");
        Ok(authority)
    }

    /// None if it was sealed under another admin key.
    async fn unseal(&self, record: &AuthorityRecord) -> Result<Option<Authority>, AdmissionError> {
        let (sealed, admin_key) = (record.sealed_key.clone(), self.admin_key.clone());
        let Ok(Some(key)) = spawn_blocking(move || sealed.open(&admin_key)).await else {
            return Ok(None);
        };
        Ok(Some(Authority::open(record.certificate()?, &key)?))
    }

    fn read_copy(&self, record: &AuthorityRecord) -> Result<Authority, AdmissionError> {
        let certificate = record.certificate()?;
        let file = self.file(Pin::of(&certificate));
        let copy = self.folder.as_ref().and_then(|_| std::fs::read_to_string(&file).ok());
        let authority = copy.and_then(|key| Authority::open(certificate, &key).ok());
        authority.ok_or(AdmissionError::Locked(file))
    }

    async fn seal(&self, authority: &Authority) -> Result<Sealed, AuthorityError> {
        let (key, admin_key) = (authority.expose_key(), self.admin_key.clone());
        let sealed = spawn_blocking(move || Sealed::new(&key, &admin_key)).await;
        sealed.unwrap_or(Err(AuthorityError::Random))
    }

    fn keep_copy(&self, authority: &Authority) {
        let (file, key) = (self.file(authority.pin()), authority.expose_key());
        if self.folder.is_some()
            && !std::fs::read_to_string(&file).is_ok_and(|kept| kept == key)
            && let Err(error) = write_private(&file, &key)
        {
            tracing::warn!("cannot write {file:?}: {error}: the admin key must stay the same");
        }
    }

    /// Named for the authority, so that a new one never writes over an old one's key.
    fn file(&self, pin: Pin) -> PathBuf {
        self.folder.clone().unwrap_or_default().join(format!("authority-{pin:.16}.key"))
    }

    fn hold(&self, authority: Authority) -> Result<Arc<Held>, AuthorityError> {
        self.keep_copy(&authority);
        let identity = authority.coordinator(&self.hosts)?;
        let (for_nodes, for_clients) = (identity.server(Expect::Applicant)?, identity.https()?);
        Ok(Arc::new(Held { authority, identity, for_nodes, for_clients }))
    }
}
