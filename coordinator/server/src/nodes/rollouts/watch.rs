//! Takes a node's readings through a stage, and sends it synthetic requests when it has too little
//! to do. Every node gets the same few, again and again, so they are its audits too.

use std::time::Duration;

use futures_util::future::join_all;
use lazaret_fleet::rollout::{Sample, Shape, StepTimes, gates};
use lazaret_fleet::{ContentHash, PlanHash};
use lazaret_proto::{GenerateRequest, ModelStatus, ReadRequest, Sampling, care_client};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;

use super::executor::Assignment;
use crate::nodes::audit::replay;

const PERIOD: Duration = Duration::from_millis(200);
const READ_TIME_LIMIT: Duration = Duration::from_secs(20);

const ANSWER_TOKENS: u32 = 40;
/// Once it has had enough, a node rests this many times as long as each round took.
const REST_TIMES: u32 = 10;

const PROMPTS: [&str; 8] = [
    "The harbour master counted the ships, and",
    "def median(values):",
    "To bake bread, first",
    "Le port était vide ce matin, car",
    "1, 1, 2, 3, 5, 8, 13,",
    "Dear Sir, I write to complain that",
    "Why do tides come twice a day?",
    "SELECT name FROM crew WHERE",
];

/// Batches, each as the numbers of its prompts.
const FOR_AN_IDLE_NODE: &[&[usize]] = &[&[0], &[0, 1, 2, 3, 4, 5, 6, 7]];
const FOR_A_BUSY_NODE: &[&[usize]] = &[&[0], &[0]];

impl Assignment {
    pub async fn watch(self, is_in_cohort: bool) {
        let (wanted, mut sent) = (self.rollout.limits.sample_tokens, 0);
        let (mut sample, mut rested) = (Sample::default(), Instant::now());
        loop {
            sleep(PERIOD).await;
            let Some((channel, status)) = self.look() else { continue };
            let kernel = status.kernels.get(&self.rollout.kernel);
            if is_in_cohort && kernel.is_none_or(|kernel| kernel.on != self.rollout.on) {
                continue;
            }
            if self.read(&channel, &status, is_in_cohort, &mut sample).await.is_none() {
                continue;
            }
            let is_short = is_in_cohort && (sample.tokens < wanted || !gates::is_audited(&sample));
            let batches = match status.load.is_some_and(|load| load.running + load.waiting > 0) {
                _ if self.is_held() => continue,
                false if is_short || rested <= Instant::now() => FOR_AN_IDLE_NODE,
                true if is_short => FOR_A_BUSY_NODE,
                _ => continue,
            };
            let began = Instant::now();
            for batch in batches {
                let run = async |&number: &usize| {
                    let request = self.request(number, &status)?;
                    Some((number, replay(channel.clone(), request, &sample.plan).await?))
                };
                for answer in join_all(batch.iter().map(run)).await.into_iter().flatten() {
                    *sample.answers.entry(answer).or_default() += 1;
                    sent += u64::from(ANSWER_TOKENS);
                }
            }
            if sent >= wanted.saturating_mul(2) {
                rested = Instant::now() + began.elapsed() * REST_TIMES;
            }
        }
    }

    /// Brings the sample up to date, and hands it in.
    async fn read(
        &self,
        channel: &Channel,
        status: &ModelStatus,
        run_canaries: bool,
        sample: &mut Sample,
    ) -> Option<()> {
        let request = ReadRequest { content_hash: status.content_hash.clone(), run_canaries };
        let called = timeout(READ_TIME_LIMIT, care_client(channel.clone()).read(request)).await;
        let readings = called.ok()?.ok()?.into_inner();
        let plan = PlanHash(readings.plan_hash.into());
        let answers = std::mem::take(&mut sample.answers);
        let steps = readings.steps.into_iter().map(|it| StepTimes {
            shape: Shape { streams: it.streams, depth: it.depth },
            micros: it.micros,
        });
        *sample = Sample {
            answers: if plan == sample.plan { answers } else { Default::default() },
            plan,
            canary_rounds: readings.canary_rounds,
            tokens: readings.tokens,
            steps: steps.collect(),
        };
        let hand_in = (self.node.clone(), sample.clone());
        self.evidence.send_modify(|evidence| evidence.samples.extend([hand_in]));
        Some(())
    }

    fn is_held(&self) -> bool {
        self.roster.read(|fleet| fleet.node(&self.node).is_none_or(|node| node.hold().is_some()))
    }

    fn request(&self, number: usize, status: &ModelStatus) -> Option<GenerateRequest> {
        let model = self.roster.cards.get(&ContentHash(status.content_hash.as_str().into()))?;
        let mut prompt = model.tokenize(PROMPTS[number], true).ok()?;
        prompt.truncate(status.context as usize / 2);
        Some(GenerateRequest {
            content_hash: status.content_hash.clone(),
            prompt,
            sampling: Some(Sampling { top_p: 1.0, repetition_penalty: 1.0, ..Sampling::default() }),
            max_tokens: ANSWER_TOKENS,
            ignore_eos: true,
            request_id: format!("rollout-{}-synthetic-{number}", self.rollout.id),
            ..GenerateRequest::default()
        })
    }
}
