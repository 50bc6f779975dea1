//! One model's part of the node's status.

use lazaret_proto::{Fault, ModelState, ModelStatus, NodeStatus};
use tokio::sync::watch;

const FAULTS_KEPT: usize = 8;

#[derive(Clone)]
pub(crate) struct Report {
    status: watch::Sender<NodeStatus>,
    index: usize,
}

impl Report {
    /// Adds a model to the status, as loading.
    pub fn new(status: &watch::Sender<NodeStatus>, name: String) -> Self {
        let index = status.borrow().models.len();
        let model = ModelStatus { name, state: ModelState::Loading.into(), ..Default::default() };
        status.send_modify(|status| status.models.push(model));
        Self { status: status.clone(), index }
    }

    pub fn read<T>(&self, read: impl FnOnce(&ModelStatus) -> T) -> T {
        read(&self.status.borrow().models[self.index])
    }

    /// Coordinators hear of it only if something has changed.
    pub fn update(&self, change: impl FnOnce(&mut ModelStatus)) {
        self.status.send_if_modified(|status| {
            let model = &mut status.models[self.index];
            let before = model.clone();
            change(model);
            *model != before
        });
    }
}

pub(crate) fn add_fault(status: &mut ModelStatus, fault: &Fault) {
    status.set_state(ModelState::Restarting);
    (status.engine_pid, status.load) = (None, None);
    if status.faults.len() == FAULTS_KEPT {
        status.faults.remove(0);
    }
    status.faults.push(fault.clone());
}
