//! What one plan answers, whether it always answers the same, and how close that is to the CPU.

use lazaret_backend::{Flags, PlanHash, Sampled, Sampling};
use lazaret_engine::Request;

use super::finding::{Finding, Numerics};
use super::{Examiner, Stop, Subject};
use crate::canary::{Answers, Closeness, Comparison, digest};

/// A race that spoils 3% of runs hides from so many one time in twenty, and each has several steps.
const REPEATS: usize = 100;

/// A repeat's prompt ends this far past a boundary. Those rows are not cached, so both roles run.
const REPEAT_ROWS: usize = 16;
const REPEAT_TOKENS: usize = 4;

/// One repeat in so many computes a whole chunk of prompt afresh.
const COLD_EVERY: usize = 10;

/// Two runs of an engine that does not keep its bits agree if they are this close.
const LOOSE_KL: f64 = 0.1;

const FREE_TOKENS: usize = 64;
const LOOP_TOKENS: usize = 32;
const LONGEST_LOOP: usize = 8;

/// All that one plan has answered.
pub(super) struct Sheet {
    plan: PlanHash,
    /// The canaries' tokens as generated ones, and as part of their prompts.
    answers: [Answers; 2],
    repeats_agreeing: usize,
    loops: usize,
    free_answers: usize,
}

impl<S: Subject> Examiner<'_, S> {
    pub(super) fn sheet(&self, plan: PlanHash) -> Option<&Sheet> {
        self.sheets.iter().find(|sheet| sheet.plan == plan)
    }

    pub(super) async fn fill_sheet(
        &mut self,
        flags: &Flags,
        name: &str,
    ) -> Result<Sheet, Stop<S::Halt>> {
        self.subject.announce(format!("{name}: forced tokens"));
        let salt = self.warm(flags, self.canaries.depth()).await?;
        let generated = self.run(flags, self.canaries.requests().to_vec(), &salt).await?;
        let prompts = match self.is_native() {
            true => self.run(flags, self.canaries.as_prompts(), &salt).await?.answers,
            false => Vec::new(),
        };

        let free = |(seed, canary): (u64, &Request)| Request {
            sampling: Sampling { temperature: 0.7, seed, ..Sampling::GREEDY },
            ..Request::new(canary.prompt.clone(), FREE_TOKENS)
        };
        let free = (0..).zip(self.canaries.requests()).map(free).collect();
        let free = self.run(flags, free, &salt).await?.answers;

        self.subject.announce(format!("{name}: {REPEATS} repeats"));
        Ok(Sheet {
            plan: generated.plan,
            answers: [generated.answers, prompts],
            repeats_agreeing: self.repeat(flags, &salt).await?,
            loops: free.iter().filter(|answer| ends_in_a_loop(answer)).count(),
            free_answers: free.len(),
        })
    }

    /// How many repeats gave the usual answer. Every other one has a request past each boundary, and
    /// the rest have one of those alone, since a kernel has other shaders for one row.
    async fn repeat(&mut self, flags: &Flags, salt: &[u8]) -> Result<usize, Stop<S::Halt>> {
        let prompts: Vec<_> = self.canaries.boundaries().map(|at| at + REPEAT_ROWS).collect();
        let cold = prompts.iter().rposition(|&n| n <= self.chunk() + REPEAT_ROWS).unwrap_or(0);
        // For each repeat, the requests that it had and what each gave.
        let mut repeats: Vec<Vec<(usize, u64, Answers)>> = Vec::new();
        for repeat in 0..REPEATS {
            let (which, salt) = match repeat {
                _ if repeat % 2 == 0 => ((0..prompts.len()).collect(), salt.to_vec()),
                _ if repeat % COLD_EVERY == 1 => (vec![cold], self.subject.salt()),
                _ => (vec![repeat / 2 % prompts.len()], salt.to_vec()),
            };
            let requests = which.iter().map(|&i| self.canaries.like(prompts[i], REPEAT_TOKENS));
            let answers = self.run(flags, requests.collect(), &salt).await?.answers;
            let results = which.into_iter().zip(answers.chunks(1));
            repeats.push(results.map(|(i, answer)| (i, digest(answer), answer.into())).collect());
        }
        let all = || repeats.iter().flatten();
        let is_usual = |(request, bits, answer): &(usize, u64, Answers)| {
            let runs = || all().filter(|run| run.0 == *request);
            let is_near = |other| !self.is_native() && Closeness::new(other, answer).kl <= LOOSE_KL;
            2 * runs().filter(|run| run.1 == *bits || is_near(&run.2)).count() > runs().count()
        };
        Ok(repeats.iter().filter(|repeat| repeat.iter().all(is_usual)).count())
    }

    /// Holds both plans to the CPU. Past the common canaries its answers take minutes for a large
    /// model, so there the plans vouch for each other, and it is asked only if they disagree.
    pub(super) async fn mark(&mut self, finding: &mut Finding) -> Result<(), S::Halt> {
        let answers = [&finding.on, &finding.off].map(|side| {
            let sheet = side.plan.and_then(|plan| self.sheet(plan));
            sheet.map(|sheet| (sheet.plan, sheet.answers.clone()))
        });
        let mut canaries = self.canaries.common();
        let common = canaries.requests().len();
        if let [Some((_, on)), Some((_, off))] = &answers
            && common < self.canaries.requests().len()
        {
            let deep = |roles: &[Answers; 2]| -> Answers {
                roles.iter().flat_map(|answers| answers.iter().skip(common).cloned()).collect()
            };
            let gap = Closeness::new(&deep(off), &deep(on));
            let gap = Comparison::with_limit(self.subject, &canaries, gap).await?;
            finding.deep_gap = gap.ok();
            if finding.deep_gap.is_some_and(|gap| gap.is_clearly_over()) {
                self.subject.announce("on and off disagree at depth: asking the CPU".into());
                canaries = self.canaries.clone();
            }
        }
        (finding.reference_depth, finding.depth) = (canaries.depth(), self.canaries.depth());

        for (side, answers) in answers.into_iter().enumerate() {
            let Some((plan, [generated, prompt])) = answers else { continue };
            let generated = Comparison::to_the_cpu(self.subject, &canaries, &generated).await?;
            let prompt = Comparison::to_the_cpu(self.subject, &canaries, &prompt).await?;
            finding.no_reference = generated.as_ref().err().or(prompt.as_ref().err()).cloned();
            finding.side_mut(side).numerics = self.sheet(plan).map(|sheet| Numerics {
                repeats: REPEATS,
                repeats_agreeing: sheet.repeats_agreeing,
                generated: generated.ok(),
                prompt: prompt.ok().filter(|prompt| prompt.closeness.tokens > 0),
                free_answers: sheet.free_answers,
                loops: sheet.loops,
            });
        }
        Ok(())
    }
}

fn ends_in_a_loop(answer: &[Sampled]) -> bool {
    let Some(end) = answer.last_chunk::<LOOP_TOKENS>() else { return false };
    let repeats = |period: usize| end.iter().zip(&end[period..]).all(|(a, b)| a.token == b.token);
    (1..=LONGEST_LOOP).any(repeats)
}

#[cfg(test)]
mod tests {
    use lazaret_backend::TokenId;

    use super::*;

    #[test]
    fn an_answer_loops_if_its_end_repeats_a_few_tokens_over_and_over() {
        let loops = |token: fn(u32) -> u32| {
            let sampled = |at| Sampled { token: TokenId(token(at)), logprob: 0.0, top: Vec::new() };
            ends_in_a_loop(&(0..64).map(sampled).collect::<Vec<_>>())
        };
        assert!(loops(|_| 7) && loops(|at| if at < 30 { at } else { at % 5 }));
        assert!(!loops(|at| at % 20) && !loops(|at| if at < 50 { 7 } else { at }));
    }
}
