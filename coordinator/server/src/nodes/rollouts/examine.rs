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
            let trial = self.ask(timing).await.unwrap_or_else(Trial::Undecided);
            let is_decided = !matches!(trial, Trial::Undecided(_));
            self.evidence.send_modify(|evidence| evidence.trial = Some(trial));
            if is_decided {
                return;
            }
            sleep(PAUSE).await;
        }
    }

    async fn ask(&self, timing: Option<Shape>) -> Result<Trial, String> {
        let (channel, status) = self.look().ok_or("the node has gone")?;
        let Shape { streams, depth } = timing.unwrap_or_default();
        let request = QualifyRequest {
            content_hash: status.content_hash,
            kernel: self.rollout.kernel.clone(),
            on: self.rollout.on,
            speed_only: timing.is_some(),
            streams,
            depth,
        };
        let found =
            care_client(channel).qualify(request).await.map_err(|status| match status.code() {
                Code::Unimplemented => "its build cannot qualify kernels: upgrade it".into(),
                _ => describe(&status),
            })?;
        let found = found.into_inner();
        let speed_ratio = found.speed_ratio.filter(|ratio| ratio.is_finite());
        let why = found.reasons.join("; ");
        match found.verdict() {
            QualificationVerdict::Passed => Ok(Trial::Passed { speed_ratio }),
            QualificationVerdict::Refused => Ok(Trial::Refused { speed_ratio, why }),
            QualificationVerdict::Inconclusive | QualificationVerdict::Unspecified => Err(why),
        }
    }
}
