//! What a rollout leaves in the rulebook.

use std::collections::BTreeSet;

use super::{Outcome, Rollout, Track, World};
use crate::flags::{Law, Rule, Rulebook, Setting};

impl Rollout {
    /// A finished track's rule is written at once, whatever becomes of the other tracks.
    pub(super) fn write_track(&self, track: &Track, book: &mut Rulebook) {
        if let Some(brake) = book.brake(&self.kernel).filter(|_| self.on).cloned() {
            // The brake becomes the widest rule. What it held down must not rise with it.
            book.rules.retain(|rule| rule.kernel != self.kernel || !rule.is_on());
            book.write(Rule { setting: Setting::Off, ..brake });
        }
        let rule = self.rule_for(&track.model, Some(&track.class));
        book.pardon(&rule, track.pardons.iter().cloned());
        book.write(rule);
    }

    /// Once every track has ended, one rule stands for those of a model whose tracks are all done,
    /// or for them all. Unlike a class's rule, it outlasts a change of driver.
    pub(super) fn widen(&self, book: &mut Rulebook, world: &World) {
        if book.brake(&self.kernel).is_some() {
            return;
        }
        let (done, failed): (Vec<_>, Vec<_>) =
            self.tracks.iter().partition(|track| track.outcome == Some(Outcome::Done));
        let is_whole = |track: &&&Track| failed.iter().all(|other| other.model != track.model);
        let wide = |track: &&Track| match failed.is_empty() {
            true => self.rule(),
            false => self.rule_for(&track.model, None),
        };
        // The operator may have unset one since, and that stands.
        let narrow = |track: &Track| self.rule_for(&track.model, Some(&track.class));
        if !done.iter().all(|track| book.rules.contains(&narrow(track))) {
            return;
        }
        for rule in done.iter().filter(is_whole).map(wide).collect::<BTreeSet<_>>() {
            book.rules
                .retain(|it| it.kernel != rule.kernel || !it.selector.is_part_of(&rule.selector));
            book.write(rule);
        }
        // A rule that only overlaps the wide one may beat it, where it did not beat the track's.
        for track in done {
            let law = Law { book, ..world.law };
            let mut sites = world.sightings.iter().map(|seen| &seen.site);
            let is_beaten = sites.any(|site| {
                let wins = |staged| law.winner(site, &self.kernel, staged).map(Rule::is_on);
                wins(&[]) != wins(&[narrow(track)])
            });
            if is_beaten {
                book.write(narrow(track));
            }
        }
    }
}
