//! Moves the posts until every model has its replicas.
//!
//! A replica is made before the one that it replaces is given up, and a stand-in that has been
//! chosen stays chosen. So a node that comes and goes causes one move at most.

use std::cmp::Reverse;
use std::time::Duration;

use super::clocks::{Clocks, Spell};
use super::{Alias, Condition, Host, Hosts, Listing, SetbackKind, Stowage, Survey};
use crate::NodeName;
use crate::table::TIME_TO_REJOIN;

/// A removed model stays this long after its last request. That covers an answer that is between
/// two nodes, and a node's report that is on its way.
const LINGER: Duration = Duration::from_secs(2);
/// Of models in one step, and again of aliases, so that a step fits in one of the store's writes.
const MOST_CHANGES: usize = 32;

#[derive(Debug)]
pub struct Planner {
    /// How long a replica may be away before it is made up.
    grace: Duration,
    clocks: Clocks,
}

/// The planning of one model.
pub(super) struct Round<'a> {
    pub name: &'a str,
    pub listing: Listing,
    /// With what has been decided for the models before this one.
    pub survey: Survey<'a>,
    pub grace: Duration,
    pub clocks: &'a Clocks,
    pub news: &'a mut Vec<String>,
}

impl Planner {
    pub fn new(grace: Duration) -> Self {
        Self { grace, clocks: Clocks::default() }
    }

    /// Takes one step, and says what it did. It must be called often, since it times what it sees.
    /// `now` is the time since any fixed moment.
    pub fn plan(&mut self, stowage: &mut Stowage, hosts: &Hosts, now: Duration) -> Vec<String> {
        self.clocks.observe(Survey { stowage, hosts }, now);
        let (grace, clocks, mut news) = (self.grace, &self.clocks, Vec::new());
        let mut changed = 0;
        for (name, listing) in stowage.models.clone() {
            let survey = Survey { stowage, hosts };
            let next =
                Round { name: &name, listing, survey, grace, clocks, news: &mut news }.play();
            changed += usize::from(next.as_ref() != stowage.models.get(&name));
            match next {
                Some(listing) => stowage.models.insert(name, listing),
                None => stowage.models.remove(&name),
            };
            if changed == MOST_CHANGES {
                break;
            }
        }
        move_aliases(stowage, hosts, &mut news);
        news
    }
}

impl Round<'_> {
    /// None once a removed model can go.
    fn play(mut self) -> Option<Listing> {
        if self.listing.is_removed {
            return self.linger();
        }
        self.learn_content();
        self.follow_command_lines();
        // Before the posts too: a download that another of them can take over needs no stand-in.
        self.find_source();
        self.fill_vacancies();
        self.relieve_surplus();
        self.dismiss_relieved();
        self.find_source();
        Some(self.listing)
    }

    fn linger(mut self) -> Option<Listing> {
        let (name, listing) = (self.name, &self.listing);
        let is_quiet = self.clocks.age(name, Spell::Quiet) >= Some(LINGER);
        // That one goes on getting requests, and can take over any answer.
        let is_on_a_command_line = (self.survey.hosts.values())
            .any(|host| host.fixture(name).is_some() && host.serves(name, listing));
        if is_quiet || is_on_a_command_line {
            self.tell("is unloaded".into());
            return None;
        }
        Some(self.listing)
    }

    /// An upgrade of Lazaret may change the content hash of the same files.
    fn learn_content(&mut self) {
        let replicas = (self.survey.posted(&self.listing))
            .filter_map(|(_, host)| host.replica(self.name, &self.listing));
        let read: Vec<_> =
            replicas.map(|it| it.content.clone()).filter(|it| !it.is_empty()).collect();
        if !read.is_empty() && !self.listing.content.as_ref().is_some_and(|it| read.contains(it)) {
            self.listing.content = read.into_iter().next();
        }
    }

    /// A node may have been started again with the model on its command line, or without.
    fn follow_command_lines(&mut self) {
        for (node, post) in self.listing.posts.clone() {
            let Some(host) = self.host(&node).filter(|host| host.is_linked) else { continue };
            let is_outdated = match host.fixture(self.name) {
                Some(fixture) if fixture.content.is_empty() => false,
                Some(_) => !post.is_fixed || host.replica(self.name, &self.listing).is_none(),
                None => post.is_fixed,
            };
            if is_outdated {
                self.listing.posts.remove(&node);
            }
        }
    }

    fn fill_vacancies(&mut self) {
        let sound = self.listing.standing().filter(|node| !self.is_overdue(node)).count();
        let vacancies = (self.listing.replicas as usize).saturating_sub(sound);
        if vacancies == 0 {
            return;
        }
        let returned =
            self.listing.posts.iter().filter(|(node, post)| {
                post.is_relieved && self.serves(node) && !self.is_overdue(node)
            });
        let mut chosen: Vec<_> = returned.map(|(node, post)| (node.clone(), *post)).collect();

        let offers = self.survey.offers(self.name, &self.listing);
        let mut offers: Vec<_> = offers.filter_map(|(node, it)| Some((node, it.ok()?))).collect();
        offers.sort_by_key(|(node, it)| {
            let is_steady = !self.clocks.was_lost_within(node, self.grace);
            Reverse((it.post.is_fixed, is_steady, it.is_gpu, it.has_files, it.memory_free))
        });
        chosen.extend(offers.into_iter().map(|(node, offer)| (node.clone(), offer.post)));
        for (node, mut post) in chosen.into_iter().take(vacancies) {
            post.is_relieved = false;
            self.tell(format!("goes on {node}"));
            self.listing.posts.insert(node, post);
        }
    }

    /// So a replica that is overdue keeps its post for as long as no other node can take it.
    fn relieve_surplus(&mut self) {
        let mut standing: Vec<_> = self.listing.standing().cloned().collect();
        standing.sort_by_key(|node| {
            let is_fixed = self.listing.posts.get(node).is_some_and(|post| post.is_fixed);
            (self.is_overdue(node), self.is_away(node), !self.serves(node), !is_fixed)
        });
        for node in standing.into_iter().skip(self.listing.replicas as usize) {
            self.listing.posts.entry(node).and_modify(|post| post.is_relieved = true);
        }
    }

    fn dismiss_relieved(&mut self) {
        let serving = self.listing.standing().filter(|node| self.serves(node)).count();
        if serving < self.listing.replicas as usize {
            return;
        }
        for (node, post) in self.listing.posts.clone() {
            // Its experiments and its probation need the model.
            let is_in_care = self.host(&node).is_some_and(|host| {
                host.is_linked
                    && host.condition(self.name, &self.listing) == Some(Condition::Quarantined)
            });
            if post.is_relieved && !is_in_care {
                self.tell(format!("leaves {node}"));
                self.listing.posts.remove(&node);
            }
        }
    }

    /// Whether a replica should be made up elsewhere.
    fn is_overdue(&self, node: &NodeName) -> bool {
        let is_unfit = |host: &Host| {
            host.lacks(&self.listing).is_some()
                || host.setback(self.name, &self.listing) == Some(SetbackKind::Own)
        };
        self.has_outlasted_grace(node, Spell::Away(node.clone()))
            || self.host(node).is_some_and(|host| host.is_linked && is_unfit(host))
            || self.is_stalled(node)
    }

    pub fn has_outlasted_grace(&self, node: &NodeName, spell: Spell) -> bool {
        // However short the grace, nodes get time to find a coordinator that has just started.
        let least = if self.host(node).is_some() { Duration::ZERO } else { TIME_TO_REJOIN };
        self.clocks.age(self.name, spell) >= Some(self.grace.max(least))
    }

    fn is_away(&self, node: &NodeName) -> bool {
        self.clocks.age(self.name, Spell::Away(node.clone())).is_some()
    }

    fn serves(&self, node: &NodeName) -> bool {
        self.host(node).is_some_and(|host| host.serves(self.name, &self.listing))
    }

    pub fn host(&self, node: &NodeName) -> Option<&Host> {
        self.survey.hosts.get(node)
    }

    pub fn tell(&mut self, what: String) {
        self.news.push(format!("{} {what}", self.name));
    }
}

/// An alias waits for all the replicas that are coming, since the first alone may not bear the load.
fn move_aliases(stowage: &mut Stowage, hosts: &Hosts, news: &mut Vec<String>) {
    let survey = Survey { stowage, hosts };
    let is_ready = |next: &String| {
        stowage.live(next).is_some_and(|listing| match survey.serving(next, listing) {
            0 => false,
            some => some >= listing.replicas as usize || !survey.is_on_its_way(next, listing),
        })
    };
    let due = (stowage.aliases.iter())
        .filter_map(|(name, alias)| Some((name.clone(), alias.next.clone().filter(is_ready)?)));
    for (name, model) in due.take(MOST_CHANGES).collect::<Vec<_>>() {
        news.push(format!("the alias {name} points at {model}"));
        stowage.aliases.insert(name, Alias { model: Some(model), next: None });
    }
}
