//! Has a node qualify a change, or time itself with and without it.

use std::time::Duration;

use lazaret_fleet::rollout::{Shape, Trial};
use lazaret_proto::{QualificationVerdict, QualifyRequest, care_client, describe};
use tokio::time::sleep;
use tonic::Code;

use super::executor::Assignment;

const PAUSE: Duration = Duration::from_secs(1);

impl Assignment {
    /// Asks until there is a verdict. The stage's deadline is what ends the asking.
    pub async fn examine(self, timing: Option<Shape>) {
        loop {
            let trial = self.ask(timing).await;
            let is_decided = !matches!(trial, Trial::Undecided(_));
            self.evidence.send_modify(|evidence| evidence.trial = Some(trial));
            if is_decided {
                return;
            }
            sleep(PAUSE).await;
        }
    }

    async fn ask(&self, timing: Option<Shape>) -> Trial {
        let Some((channel, status)) = self.look() else {
            return Trial::Undecided("the node has gone".into());
        };
        let Shape { streams, depth } = timing.unwrap_or_default();
        let request = QualifyRequest {
            content_hash: status.content_hash,
            kernel: self.rollout.kernel.clone(),
            on: self.rollout.on,
            speed_only: timing.is_some(),
            streams,
            depth,
        };
        let found = match care_client(channel).qualify(request).await {
            Ok(found) => found.into_inner(),
            Err(status) => {
                return match status.code() {
                    Code::Unimplemented => Trial::Impossible("its build is too old".into()),
                    Code::FailedPrecondition | Code::InvalidArgument => {
                        Trial::Impossible(status.message().into())
                    }
                    _ => Trial::Undecided(describe(&status)),
                };
            }
        };
        let speed_ratio = found.speed_ratio.filter(|ratio| ratio.is_finite());
        let why = found.reasons.join("; ");
        match found.verdict() {
            QualificationVerdict::Passed => Trial::Passed { speed_ratio },
            QualificationVerdict::Refused => Trial::Refused { speed_ratio, why },
            QualificationVerdict::Inconclusive | QualificationVerdict::Unspecified => {
                Trial::Undecided(why)
            }
        }
    }
}
