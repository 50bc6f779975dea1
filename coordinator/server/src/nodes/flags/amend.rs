//! The operator's changes to the rulebook, and what came of each on the nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use lazaret_fleet::Blame;
use lazaret_fleet::flags::{Change, Engine, Law, Rule, Rulebook, Setting, Sighting};
use lazaret_fleet::rollout::RolloutId;
use lazaret_store::Edit;
use tokio::time::{Instant, sleep};

use super::names::check_remark;
use super::statutes::changes;
use super::{FlagsError, Statutes, check_author, check_subject, unix_millis};
use crate::nodes::{Roster, records};
use crate::operator::{Action, Amendment, AmendmentReport, Effect};

const MOST_RULES: usize = 1000;
/// For nodes to apply a change before the command reports on them.
const TIME_TO_APPLY: Duration = Duration::from_secs(5);
const LOOK_PERIOD: Duration = Duration::from_millis(10);

struct Draft {
    change: Option<Change>,
    rollouts_ended: Vec<RolloutId>,
    /// The rules that were named, written or dropped.
    touched: Vec<Rule>,
    after: Statutes,
    blames: Vec<Blame>,
    generation: u64,
}

impl Roster {
    pub async fn amend_flags(&self, amendment: Amendment) -> Result<AmendmentReport, FlagsError> {
        check_author(&amendment.author)?;
        let before = self.lock().sightings();
        let draft = match amendment.dry_run {
            true => draft(&mut self.ledger.rehearse(), &amendment, &before)?,
            false => self.commit(|edit| draft(edit, &amendment, &before)).await?,
        };
        let after = match amendment.dry_run {
            true => foresee(&before, &draft),
            false => self.wait_for_nodes(&draft).await,
        };
        if let Some(change) = draft.change.as_ref().filter(|_| !amendment.dry_run) {
            tracing::info!(
                "{:?} has made change {}: {}",
                change.author.who,
                change.number,
                change.what
            );
        }
        Ok(report(draft, &before, &after, amendment.dry_run))
    }

    /// Newest first.
    pub fn flag_log(&self) -> Result<Vec<Change>, FlagsError> {
        Ok(changes(&self.ledger.rehearse())?.into_iter().rev().collect())
    }

    async fn wait_for_nodes(&self, draft: &Draft) -> Vec<Sighting> {
        let deadline = Instant::now() + TIME_TO_APPLY;
        loop {
            let (began, sightings) = (Instant::now(), self.lock().sightings());
            let is_awaited = |seen: &Sighting| {
                (seen.presence.is_linked() && !seen.plan.0.is_empty())
                    && seen.generation < draft.generation
                    && draft.touched.iter().any(|rule| rule.selector.matches(&seen.site))
            };
            if !sightings.iter().any(is_awaited) || Instant::now() >= deadline {
                return sightings;
            }
            // Looking at a large fleet holds the lock that requests need.
            sleep(LOOK_PERIOD.max(began.elapsed() * 4)).await;
        }
    }
}

fn draft(edit: &mut Edit, amendment: &Amendment, seen: &[Sighting]) -> Result<Draft, FlagsError> {
    let (mut statutes, blames) = (Statutes::read(edit)?, records::memory(edit)?.blames);
    let (mut book, author) = (statutes.book.clone(), amendment.author.clone());
    let (mut named, mut undoes) = (None, None);
    let what = match amendment.action.clone() {
        Action::Set { kernel, on, selector } => {
            check_subject(&kernel, &selector, seen)?;
            let (setting, why) = (Setting::by_operator(on, &selector), author.why.clone());
            let rule = named.insert(Rule { kernel, selector, setting, why, rollout: None });
            book.set(rule.clone());
            format!("set {rule}")
        }
        Action::Unset { kernel, selector } => {
            if !book.unset(&kernel, &selector) {
                check_subject(&kernel, &selector, seen)?;
                return Err(FlagsError::NoRule { kernel, scope: selector.to_string() });
            }
            format!("unset {kernel} for {selector}")
        }
        Action::Undo { number } => {
            let log = changes(edit)?;
            let change = Change::to_undo(&log, number)?;
            change.undo(&mut book)?;
            undoes = Some(change.number);
            format!("undo change {}", change.number)
        }
        Action::Apply { rules } => {
            check_file(&rules, &book, seen)?;
            book.replace(rules.into_iter().map(|rule| Rule { rollout: None, ..rule }));
            "apply a file".into()
        }
    };
    if book.rules.len() > MOST_RULES {
        let why = format!("the fleet keeps {MOST_RULES} rules at most: select by label instead");
        return Err(FlagsError::Invalid(why));
    }

    let asserted: Vec<_> = book.less(&statutes.book).rules.into_iter().chain(named).collect();
    // Rewording a rule is no decision to try a blamed kernel again, and neither is an undoing.
    let is_decision = |rule: &&Rule| match amendment.action {
        Action::Set { .. } => true,
        Action::Apply { .. } => {
            !statutes.book.rules.iter().any(|it| it.is_on() && it.has_subject_of(rule))
        }
        Action::Unset { .. } | Action::Undo { .. } => false,
    };
    for rule in asserted.iter().filter(|rule| rule.is_on()).filter(is_decision) {
        let charges =
            Law { book: &book, blames: &blames, rollouts: &[] }.charges_against(rule, seen);
        book.pardon(rule, charges);
    }
    let mut rollouts_ended = Vec::new();
    for mut rollout in statutes.rollouts.clone() {
        if let Some(rule) = asserted.iter().find(|rule| rollout.yields_to(rule)) {
            rollout.abort(unix_millis(), &format!("{} set {rule}", author.who));
            rollouts_ended.push(rollout.id);
            statutes.put_rollout(edit, rollout)?;
        }
    }
    let touched = asserted.into_iter().chain(statutes.book.less(&book).rules).collect();
    let is_change = book != statutes.book || !rollouts_ended.is_empty();
    let change = is_change.then(|| statutes.put_book(edit, book, (author, what, undoes)));
    let (change, generation) = (change.transpose()?, records::memory(edit)?.generation);
    Ok(Draft { change, rollouts_ended, touched, after: statutes, blames, generation })
}

fn check_file(rules: &[Rule], book: &Rulebook, seen: &[Sighting]) -> Result<(), FlagsError> {
    let mut subjects = BTreeSet::new();
    let mut check = |rule: &Rule| {
        // The node that had this kernel may be away.
        if !book.rules.iter().any(|known| known.has_subject_of(rule)) {
            check_subject(&rule.kernel, &rule.selector, seen)?;
        }
        check_remark(&rule.why)?;
        let why = match rule.setting == Setting::Brake && !rule.selector.is_everything() {
            true => "the brake is for the whole fleet: write \"off\", or drop the selector",
            false if subjects.insert((rule.kernel.clone(), rule.selector.clone())) => return Ok(()),
            false => "an earlier rule has the same kernel and selector: keep one of them",
        };
        Err(FlagsError::Invalid(why.into()))
    };
    (1..).zip(rules).try_for_each(|(number, rule)| {
        check(rule).map_err(|error| FlagsError::Invalid(format!("rule {number}: {error}")))
    })
}

/// What the nodes would say, had they applied the draft.
fn foresee(before: &[Sighting], draft: &Draft) -> Vec<Sighting> {
    let (law, mut after) = (draft.after.law(&draft.blames), before.to_vec());
    for Sighting { site, kernels, generation, .. } in &mut after {
        *generation = draft.generation;
        for (kernel, state) in kernels {
            let ruling = law.decide(site, kernel, state);
            (state.on, state.reason) = (ruling.on, ruling.reason);
        }
    }
    after
}

fn report(draft: Draft, before: &[Sighting], after: &[Sighting], dry_run: bool) -> AmendmentReport {
    let mut report = AmendmentReport { dry_run, ..AmendmentReport::default() };
    let law = draft.after.law(&draft.blames);
    for seen in after {
        let (site, was) = (&seen.site, before.iter().find(|it| it.site == seen.site));
        let rules = || draft.touched.iter().filter(|rule| rule.selector.matches(site));
        for kernel in rules().map(|rule| &rule.kernel).collect::<BTreeSet<_>>() {
            let state = seen.kernels.get(kernel);
            let was_on = was.and_then(|was| was.kernels.get(kernel)).map(|state| state.on);
            let is_due =
                seen.generation < draft.generation && law.would_change(site, kernel, state);
            let is_reached = rules().any(|it| it.kernel == *kernel && law.reaches(it, site));
            let (list, reason) = match state {
                _ if is_due && !seen.presence.is_linked() => {
                    (&mut report.pending, "it is lost, and gets the change when it is back".into())
                }
                _ if is_due || seen.plan.0.is_empty() => {
                    (&mut report.pending, "it has yet to apply it".into())
                }
                Some(state) if was_on != Some(state.on) => {
                    (&mut report.changed, state.reason.clone())
                }
                Some(state) if state.pinned => {
                    (&mut report.unchanged, "pinned by its own --kernel".into())
                }
                _ if !is_reached && site.engine == Engine::LlamaServer => {
                    (&mut report.unchanged, "only --engine llama-server reaches it".into())
                }
                Some(state) => (&mut report.unchanged, state.reason.clone()),
                None => (&mut report.unchanged, "its device has no such kernel".into()),
            };
            let (node, model, on) =
                (site.node.to_string(), site.model.clone(), state.map(|it| it.on));
            list.push(Effect { node, model, kernel: kernel.clone(), on, reason });
        }
    }
    AmendmentReport { change: draft.change, rollouts_ended: draft.rollouts_ended, ..report }
}
