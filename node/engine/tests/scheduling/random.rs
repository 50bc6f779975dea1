//! Seeded traffic on seeded limits. The fake back end checks each step as it is submitted.

use std::collections::BTreeSet;
use std::time::Duration;

use lazaret_backend::{Capacity, Limits, Sampling, TokenId};
use lazaret_engine::{Request, Scheduler, Scoring, Settings};

use crate::fake::{expected, figures};
use crate::rig::{Rig, request};

struct Dice(Sampling, usize);

impl Dice {
    /// From 1 to `sides`.
    fn roll(&mut self, sides: usize) -> usize {
        self.1 += 1;
        self.0.random_bits(self.1) as usize % sides + 1
    }

    fn limits(&mut self) -> Limits {
        Limits {
            capacity: Capacity { context: 384, pages: 5 + self.roll(12) },
            prompt_rows: self.roll(200),
            generated_rows: self.roll(24),
            outputs: self.roll(12),
            slots: self.roll(12),
            steps_in_flight: self.roll(3),
        }
    }

    fn request(&mut self) -> Request {
        let mut request = request(self.roll(3) as u32, self.roll(200) as u32, self.roll(180));
        request.sampling.seed = self.roll(1000) as u64;
        match self.roll(6) {
            1 => request.sampling.repetition_penalty = 1.2,
            2 => request.sampling.presence_penalty = 0.5,
            3 => request.logit_bias = vec![(TokenId(9), 2.0), (TokenId(4), -1.0)],
            4 => request.end_tokens = vec![TokenId(7)],
            5 => request.generated = vec![TokenId(5); self.roll(request.max_tokens)],
            _ => request.cache_salt = vec![1],
        }
        if self.roll(4) == 1 {
            request.scoring = Some(Scoring { start: self.roll(150) - 1, top: 0 });
        }
        request
    }
}

#[test]
fn under_any_traffic_answers_are_right_and_no_page_or_slot_is_lost() {
    let (mut preemptions, mut cache_hits, mut cut_short) = (0, 0, 0);
    for seed in 0..120 {
        let mut dice = Dice(Sampling { seed, ..Sampling::GREEDY }, 0);
        let limits = dice.limits();
        let settings = [Settings::default(), Settings::serving(Duration::MAX)][seed as usize % 2];
        let mut rig = Rig::with(limits, settings);
        rig.log.lock().unwrap().cost = Some(|step| Duration::from_millis(step.rows() as u64 * 3));
        let (mut sent, mut cancelled) = (Vec::new(), BTreeSet::new());
        for _ in 0..12 {
            let request = dice.request();
            sent.push((rig.add(&request), request));
            rig.advance(dice.roll(30) - 1);
            if dice.roll(4) == 1 {
                let id = sent[dice.roll(sent.len()) - 1].0;
                rig.engine.cancel(id);
                cancelled.insert(id);
            }
        }
        rig.finish();

        for (id, request) in &sent {
            let (answer, whole) = (&rig.answers[id], expected(request, 0));
            let first = request.scoring.map_or(usize::MAX, |scoring| scoring.start.max(1) - 1);
            let scores = figures(request.prompt.split_last().unwrap().1).into_iter().skip(first);
            match answer.finish {
                Some(_) => {
                    assert_eq!(answer.tokens, whole, "seed {seed}");
                    assert!(answer.scores.iter().map(|s| s.logprob).eq(scores), "seed {seed}");
                }
                None => assert!(cancelled.contains(id) && whole.starts_with(&answer.tokens)),
            }
            cache_hits += usize::from(answer.cached_tokens > Some(0));
            cut_short += usize::from(answer.finish.is_none() && !answer.tokens.is_empty());
        }
        let load = rig.engine.load();
        let idle = (0, 0, limits.capacity.pages);
        assert_eq!((load.running, load.waiting, load.available_pages), idle, "seed {seed}");
        preemptions += load.preemptions;

        // Held at their first row, as many start as there are slots and pages left.
        for _ in 0..20 {
            let id = rig.add(&request(1, 1, 1));
            rig.engine.hold(id, Some(0));
        }
        rig.finish();
        let seats = Scheduler::streams(&limits).min(limits.capacity.pages);
        assert_eq!(rig.engine.load().running, seats, "seed {seed}");
    }
    assert!(preemptions > 20 && cache_hits > 20 && cut_short > 20);
}
