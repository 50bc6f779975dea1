//! What the operator can ask for, and why it may be refused.

use std::collections::{BTreeMap, BTreeSet};

use super::{Alias, Files, FilesId, Hosts, Listing, PassedOver, Stowage, Survey};
use crate::NodeName;

/// Unless the model was trained for less. A model's whole trained context may need more memory than
/// its weights do.
const USUAL_CONTEXT: u32 = 8192;
const LONGEST_NAME: usize = 256;
/// The reasons that one message gives.
const MOST_REASONS: usize = 20;

/// What is left out stays as it is, or for a new model takes its default.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub name: String,
    pub found: Found,
    pub replicas: Option<u32>,
    pub labels: Option<BTreeMap<String, String>>,
    pub context: Option<u32>,
    pub aliases: Vec<String>,
}

/// What the nodes said of a path or a hub name.
#[derive(Clone, Debug, Default)]
pub struct Found {
    pub files: Files,
    pub content: Option<String>,
    /// The nodes that have the files.
    pub on: BTreeSet<NodeName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Removal {
    pub model: Option<String>,
    pub aliases: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmendError {
    #[error("a name is 1 to 256 bytes, with no control character and no space at either end")]
    Name,
    #[error("a model needs at least one replica and one token of context")]
    Zero,
    #[error(
        "{name} already stands for other files ({held}, and these are {new}): add these under \
         another --name, and move an --alias to them"
    )]
    OtherFiles { name: String, held: FilesId, new: FilesId },
    #[error(
        "the command line of {node} gives the name {name} to other files: choose another --name"
    )]
    OnCommandLine { name: String, node: NodeName },
    #[error("{0} is an alias: choose another --name, or remove the alias")]
    IsAlias(String),
    #[error("{0} is a model's own name, so it cannot be an alias")]
    IsModel(String),
    #[error(
        "{0} has been removed and is finishing its answers: try again, or choose another --name"
    )]
    Leaving(String),
    #[error(
        "{name} is serving with a context of {context}, and changing that would stop it: add it \
         under another --name, and move an --alias to that"
    )]
    ContextInUse { name: String, context: u32 },
    #[error("no node can take {name}, so it was not added. {}", listed(reasons))]
    NoPlace { name: String, reasons: BTreeMap<NodeName, PassedOver> },
    #[error("no model or alias named {0:?} has been added: `lazaret models` lists them")]
    Unknown(String),
    #[error("{name} is named on the command line of {node}: start that node without it")]
    Fixed { name: String, node: NodeName },
    #[error("{name} answers for {alias} until {next} is ready: wait for that, or remove {alias}")]
    StandingIn { name: String, alias: String, next: String },
}

impl Stowage {
    /// Adds a model, or changes what is asked of one. After an error the record is to be discarded.
    pub fn add(&mut self, wish: Wish, hosts: &Hosts) -> Result<(), AmendError> {
        self.check_names(&wish)?;
        if wish.replicas == Some(0) || wish.context == Some(0) {
            return Err(AmendError::Zero);
        }
        let Wish { name, found, replicas, labels, context, aliases } = wish;
        let mut listing = self.listing_for(&name, found, hosts)?;
        listing.replicas = replicas.unwrap_or(listing.replicas);
        listing.labels = labels.unwrap_or(listing.labels);
        if let Some(context) = context.filter(|context| *context != listing.context) {
            if (Survey { stowage: self, hosts }).serving(&name, &listing) > 0 {
                return Err(AmendError::ContextInUse { name, context: listing.context });
            }
            (listing.context, listing.fetcher) = (context, None);
            listing.posts.clear();
        }
        self.models.insert(name.clone(), listing.clone());
        check_place(Survey { stowage: self, hosts }, &name, &listing)?;
        for alias in aliases {
            let Alias { model, next } = self.aliases.entry(alias).or_default();
            *next = Some(name.clone()).filter(|name| model.as_ref() != Some(name));
        }
        Ok(())
    }

    /// Removes an alias, or a model with the aliases that point at it. A model may be given as it
    /// was added, too.
    pub fn remove(&mut self, name: &str, hosts: &Hosts) -> Result<Removal, AmendError> {
        if self.aliases.remove(name).is_some() {
            return Ok(Removal { model: None, aliases: vec![name.into()] });
        }
        let name = &self.own_name(name);
        let is_it = |model: &Option<String>| model.as_deref() == Some(name);
        let mut moving = self.aliases.iter().filter(|(_, it)| is_it(&it.model));
        if let Some((alias, next)) = moving.find_map(|(alias, it)| Some((alias, it.next.clone()?)))
        {
            return Err(AmendError::StandingIn { name: name.into(), alias: alias.clone(), next });
        }
        let Some(listing) = self.models.get_mut(name) else {
            return Err(match hosts.iter().find(|(_, host)| host.fixture(name).is_some()) {
                Some((node, _)) => AmendError::Fixed { name: name.into(), node: node.clone() },
                None => AmendError::Unknown(name.into()),
            });
        };
        (listing.is_removed, listing.fetcher) = (true, None);
        let mut aliases = Vec::new();
        self.aliases.retain(|alias, Alias { model, next }| {
            model.take_if(|it| it == name);
            next.take_if(|it| it == name);
            let is_empty = model.is_none() && next.is_none();
            aliases.extend(is_empty.then(|| alias.clone()));
            !is_empty
        });
        Ok(Removal { model: Some(name.into()), aliases })
    }

    fn own_name(&self, given: &str) -> String {
        let mut from_there = self.models.iter().filter(|(_, it)| it.files.source == given);
        match (from_there.next(), from_there.next()) {
            (Some((name, _)), None) if !self.models.contains_key(given) => name.clone(),
            _ => given.into(),
        }
    }

    fn check_names(&self, Wish { name, aliases, .. }: &Wish) -> Result<(), AmendError> {
        aliases.iter().chain([name]).try_for_each(|name| check_name(name))?;
        if self.aliases.contains_key(name) {
            return Err(AmendError::IsAlias(name.clone()));
        }
        let clash = aliases.iter().find(|alias| *alias == name || self.live(alias).is_some());
        clash.map_or(Ok(()), |alias| Err(AmendError::IsModel(alias.clone())))
    }

    fn listing_for(&self, name: &str, found: Found, hosts: &Hosts) -> Result<Listing, AmendError> {
        let Found { files, content, on } = found;
        let context = USUAL_CONTEXT.min(files.footprint.trained_context).max(1);
        let mut listing = Listing { files, replicas: 1, context, ..Listing::default() };
        match self.models.get(name) {
            Some(held) if held.files.id != listing.files.id => {
                let (name, new) = (name.to_owned(), listing.files.id);
                return Err(match held.is_removed {
                    true => AmendError::Leaving(name),
                    false => AmendError::OtherFiles { name, held: held.files.id.clone(), new },
                });
            }
            Some(held) if held.is_removed => return Err(AmendError::Leaving(name.into())),
            Some(held) => {
                let Files { source, hub, .. } = listing.files;
                listing = Listing { attempt: held.attempt.wrapping_add(1), ..held.clone() };
                listing.files.hub = hub.or(listing.files.hub);
                // While nodes offer the files, some of them may have them at the old path only.
                if !hosts.values().any(|host| host.offers(name, held)) {
                    listing.files.source = source;
                }
            }
            None => {}
        }
        listing.content = listing.content.or(content);
        listing.keepers.extend(on);
        let rival = hosts.iter().find(|(_, host)| {
            host.is_linked
                && host.fixture(name).is_some_and(|fixture| !fixture.content.is_empty())
                && host.replica(name, &listing).is_none()
        });
        match rival.filter(|_| !self.models.contains_key(name)) {
            Some((node, _)) => {
                Err(AmendError::OnCommandLine { name: name.into(), node: node.clone() })
            }
            None => Ok(listing),
        }
    }
}

/// A name goes into JSON, a URL's path and the terminal.
pub fn check_name(name: &str) -> Result<(), AmendError> {
    let is_sound = (1..=LONGEST_NAME).contains(&name.len())
        && !name.contains(char::is_control)
        && name.trim() == name;
    is_sound.then_some(()).ok_or(AmendError::Name)
}

fn check_place(survey: Survey<'_>, name: &str, listing: &Listing) -> Result<(), AmendError> {
    let mut reasons = survey.passed_over(name, listing);
    let mut has_place = reasons.values().any(|reason| *reason == PassedOver::NotNeeded);
    for node in listing.posts.keys() {
        match survey.hosts.get(node).and_then(|host| host.lacks(listing)) {
            Some((key, value)) => {
                let reason = PassedOver::Label { key: key.clone(), value: value.clone() };
                reasons.insert(node.clone(), reason);
            }
            None => has_place = true,
        }
    }
    has_place.then_some(()).ok_or(AmendError::NoPlace { name: name.into(), reasons })
}

fn listed(reasons: &BTreeMap<NodeName, PassedOver>) -> String {
    let mut told: Vec<_> = reasons.iter().map(|(node, why)| format!("{node}: {why}")).collect();
    if told.len() > MOST_REASONS {
        told.truncate(MOST_REASONS);
        told.push(format!("and {} more", reasons.len() - MOST_REASONS));
    }
    told.join("; ")
}
