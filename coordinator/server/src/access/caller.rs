//! Who is asking, for the routes: what they may use, whose cache is theirs, and whom to charge.

use std::sync::Arc;

use lazaret_api::{ApiError, ErrorKind, Request, TextModel, Usage};
use lazaret_fleet::Model;
use lazaret_fleet::flags::Author;

use super::keyring::Key;
use crate::nodes::Roster;

/// A request's extension. On a server that has no keys it is nobody, who may do anything.
#[derive(Clone)]
pub(crate) struct Caller(pub(super) Option<Arc<Key>>);

impl Caller {
    /// The models and aliases that it may use.
    pub fn models(&self, roster: &Roster) -> Vec<(String, Model)> {
        roster.read(|fleet| {
            let usable = fleet.models().filter(|(name, model)| self.may_use(name, model));
            usable.map(|(name, model)| (name.to_owned(), model)).collect()
        })
    }

    /// As [`Roster::look_up`], but a model that it may not use does not exist, even in an error.
    pub fn look_up(
        &self,
        roster: &Roster,
        name: &str,
    ) -> Result<(Model, Arc<TextModel>), ApiError> {
        match roster.look_up(name) {
            Ok(found) if self.may_use(name, &found.0) => return Ok(found),
            Err(error) if self.allowed().is_none() => return Err(error),
            Err(error) if error.kind != ErrorKind::UnknownModel => {
                let target = roster.read(|fleet| fleet.resolve(name).to_owned());
                if self.allows(name) || self.allows(&target) {
                    return Err(error);
                }
            }
            _ => {}
        }
        let usable: Vec<_> = self.models(roster).into_iter().map(|(name, _)| name).collect();
        Err(ApiError::model_not_for_key(name, &usable))
    }

    /// Gives the request a cache of its key's own. Nodes and the router both go by the salt.
    pub fn isolate(&self, request: &mut Request) {
        if let Some(key) = &self.0 {
            request.settings.cache_salt = key.digest.salt(&request.settings.cache_salt);
        }
    }

    pub fn allows_audits(&self) -> bool {
        self.0.as_ref().is_none_or(|key| key.terms.audits)
    }

    pub fn charge(&self, usage: &Usage) {
        if let Some(key) = &self.0 {
            key.account.charge(usage, key.terms.quota);
        }
    }

    /// Puts the key's name in place of the one that a command claims.
    pub fn sign(&self, author: &mut Author) {
        if let Some(key) = &self.0 {
            author.who.clone_from(&key.name);
        }
    }

    pub(super) fn name(&self) -> &str {
        self.0.as_ref().map_or("a caller with no key", |key| &key.name)
    }

    /// An alias is allowed by its own name, or by that of the model which it leads to now.
    fn may_use(&self, name: &str, model: &Model) -> bool {
        self.allows(name) || self.allows(&model.name)
    }

    fn allows(&self, name: &str) -> bool {
        self.allowed().is_none_or(|all| all.iter().any(|allowed| allowed == name))
    }

    fn allowed(&self) -> Option<&[String]> {
        self.0.as_ref()?.terms.models.as_deref()
    }
}
