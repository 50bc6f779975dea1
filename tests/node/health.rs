//! Drilling a node, and waiting for what it makes of that.

use lazaret_proto::generate_reply::End;
use lazaret_proto::{
    DrillKind, DrillRequest, GenerateRequest, Health, Incident, ModelState, ModelStatus, Standing,
    Token, Verdict,
};

use crate::node::Rig;

pub const DRILLED: &[&str] = &["--allow-drills", "--probation", "0.2"];

pub fn drill(kind: DrillKind, kernel: impl Into<Option<&'static str>>) -> DrillRequest {
    DrillRequest { kind: kind.into(), kernel: kernel.into().map(Into::into), ..Default::default() }
}

pub fn health(model: &ModelStatus) -> Health {
    model.health.clone().unwrap_or_default()
}

pub fn kernels_off(model: &ModelStatus) -> Vec<&str> {
    model.kernels.iter().filter(|(_, kernel)| !kernel.on).map(|(name, _)| &name[..]).collect()
}

impl Rig {
    pub async fn drill(&self, drill: DrillRequest) {
        self.care.clone().drill(drill).await.unwrap();
    }

    /// The first incident, once it is closed.
    pub async fn verdict(&self) -> Incident {
        let closed = |incident: &Incident| incident.verdict() != Verdict::Unspecified;
        let model = self.coordinator.model(|m| health(m).incidents.first().is_some_and(closed));
        health(&model.await).incidents.remove(0)
    }

    pub async fn standing(&self, standing: Standing) -> ModelStatus {
        let holds =
            |m: &ModelStatus| m.state() == ModelState::Ready && health(m).standing() == standing;
        self.coordinator.model(holds).await
    }

    /// Once the canaries have passed twice under one plan.
    pub async fn baseline(&self) -> Health {
        let passed = |m: &ModelStatus| {
            health(m).checks.get("canaries").is_some_and(|c| c.starts_with("passed"))
        };
        health(&self.coordinator.model(passed).await)
    }

    /// Resumes a request after each fault, as a coordinator would.
    pub async fn whole_answer(&self, mut request: GenerateRequest) -> Vec<Token> {
        let mut tokens = Vec::new();
        loop {
            let answer = self.answer(request.clone()).await;
            request.generated.extend(answer.tokens.iter().map(|token| token.id));
            tokens.extend(answer.tokens);
            if let Some(End::Finish(_)) = answer.end {
                return tokens;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}
