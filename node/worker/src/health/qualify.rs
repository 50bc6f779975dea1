//! Qualifying a kernel on a running node, in turns with whatever clients it has.
//!
//! No client's request ever runs under the plans that are tried, so a fault there is a finding and
//! opens no incident.

use lazaret_backend::Flags;
use lazaret_check::canary::{Answers, Canaries, Referee, Route};
use lazaret_check::qualify::{Examiner, Finding, Run, Subject, Traffic, Verdict};
use lazaret_engine::{Request, Scheduler};
use lazaret_proto::{Qualification, QualificationVerdict, QualifyRequest};
use tokio::sync::oneshot;
use tonic::Status;
use tracing::{info, warn};

use crate::supervisor::{Halt, Supervisor, Turn};

/// The depth of a comparison of speed that names none.
const USUAL_DEPTH: usize = 512;

/// A coordinator's call. Dropping it tells the coordinator to ask again.
pub(crate) struct Summons {
    pub request: QualifyRequest,
    pub reply: oneshot::Sender<Result<Qualification, Status>>,
}

/// The supervisor's engine, for as long as the caller waits and clients' flags stay as they were.
struct Loan<'a> {
    supervisor: &'a mut Supervisor,
    serving: Flags,
    reply: &'a mut oneshot::Sender<Result<Qualification, Status>>,
}

impl Supervisor {
    pub(crate) async fn qualify(&mut self, summons: Summons) -> Result<(), Halt> {
        let Summons { request, mut reply } = summons;
        let ready = &self.engine.session.ready;
        let setting = match ready.setting(self.starter.vocab()) {
            Ok(setting) => setting,
            Err(why) => {
                let _ = reply.send(Err(Status::failed_precondition(why)));
                return Ok(());
            }
        };
        let traffic = request.speed_only.then(|| Traffic {
            streams: (request.streams as usize).clamp(1, Scheduler::streams(&ready.limits)),
            depth: if request.depth == 0 { USUAL_DEPTH } else { request.depth as usize },
        });

        let serving = self.serving.clone();
        (self.is_qualifying, self.crowded) = (true, true);
        let mut loan = Loan { supervisor: self, serving: serving.clone(), reply: &mut reply };
        let found =
            Examiner::new(&mut loan, setting).examine(&serving, &request.kernel, traffic).await;

        (self.is_qualifying, self.trial_flags, self.turn) = (false, None, Turn::Clients);
        self.chart.checks.remove("qualifying");
        let put_off = self.put_off.take();
        if !matches!(found, Err(Halt::Fault(_) | Halt::Stop)) {
            // Whatever an untried kernel may have written into the cache goes with this.
            self.engine.session.drop_probes().iter().for_each(|cancel| self.send(cancel));
            let bind = self.engine.session.bind(self.serving.clone());
            self.send(&bind);
            if let Some(errand) = put_off {
                self.bind(None).await?;
                self.run_errand(errand)?;
            }
        }
        let qualification = qualification(&found?, request.on);
        let (verdict, reasons) = (qualification.verdict(), &qualification.reasons);
        info!(kernel = request.kernel, on = request.on, ?verdict, ?reasons, "qualifying has ended");
        let _ = reply.send(Ok(qualification));
        Ok(())
    }
}

fn qualification(finding: &Finding, on: bool) -> Qualification {
    let judgement = finding.judge(on);
    let verdict = match judgement.verdict {
        Verdict::Passed => QualificationVerdict::Passed,
        Verdict::Inconclusive => QualificationVerdict::Inconclusive,
        Verdict::Refused => QualificationVerdict::Refused,
    };
    Qualification {
        verdict: verdict.into(),
        reasons: judgement.reasons,
        speed_ratio: finding.speed_ratio(on),
        unused: finding.is_unused(),
        table: finding.to_string(),
    }
}

impl Referee for Loan<'_> {
    type Halt = Halt;

    async fn reference(
        &mut self,
        canaries: &Canaries,
        route: Route,
    ) -> Result<Result<Answers, String>, Halt> {
        let supervisor = &mut *self.supervisor;
        (supervisor.turn, supervisor.trial_flags) = (Turn::Clients, None);
        let reference = supervisor.lookout.references.get(canaries, route);
        tokio::select! {
            found = supervisor.serve_during(reference) => found,
            () = self.reply.closed() => Err(Halt::Changed),
        }
    }
}

impl Subject for Loan<'_> {
    async fn run(
        &mut self,
        flags: &Flags,
        requests: Vec<Request>,
    ) -> Result<Result<Run, String>, Halt> {
        let Self { supervisor, serving, reply } = self;
        let is_over = |s: &Supervisor| s.serving != *serving || reply.is_closed();
        // Orders count as obeyed only once clients' plan has been seen to be bound.
        if !supervisor.has_acknowledged() {
            supervisor.bind(None).await?;
            supervisor.publish();
        }
        supervisor.take_the_engine().await?;
        let ran = async {
            supervisor.bind(Some(flags.clone())).await?;
            let start = supervisor.engine.session.start_probes(requests);
            supervisor.send(&start);
            supervisor.serve_until(|s| !s.engine.session.has_probes() || is_over(s)).await
        };
        match ran.await {
            Ok(()) if is_over(supervisor) => Err(Halt::Changed),
            Ok(()) => Ok(Ok(supervisor.engine.session.take_run())),
            Err(Halt::Fault(finding)) if !finding.from_outside => {
                warn!(model = supervisor.chart.model, "in qualifying, {}", finding.fault.detail);
                supervisor.starter.back_off = Default::default();
                supervisor.restart().await?;
                Ok(Err(finding.fault.detail))
            }
            Err(halt) => Err(halt),
        }
    }

    fn salt(&mut self) -> Vec<u8> {
        self.supervisor.fresh_salt()
    }

    fn announce(&mut self, doing: String) {
        self.supervisor.chart.checks.insert("qualifying".into(), doing);
        self.supervisor.publish();
    }
}
