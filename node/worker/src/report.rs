//! One model's part of the node's status.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_proto::{Fault, ModelState, ModelStatus, NodeStatus};
use tokio::sync::watch;

const FAULTS_KEPT: usize = 8;

#[derive(Clone)]
pub(crate) struct Report {
    status: watch::Sender<NodeStatus>,
    own: Arc<Mutex<Own>>,
}

struct Own {
    model: ModelStatus,
    /// Whether the node's status has a copy. It has one model of each name.
    is_listed: bool,
}

impl Report {
    /// Of a model that is loading.
    pub fn new(status: &watch::Sender<NodeStatus>, name: &str, manifest_id: String) -> Self {
        let (name, state) = (name.into(), ModelState::Loading.into());
        let model = ModelStatus { name, state, manifest_id, ..Default::default() };
        Self { status: status.clone(), own: Mutex::new(Own { model, is_listed: false }).into() }
    }

    pub fn list(&self) {
        let mut own = self.lock();
        own.is_listed = true;
        self.status.send_modify(|status| status.models.push(own.model.clone()));
    }

    /// Coordinators then send it nothing new. Its supervisor may go on, for the running answers.
    pub fn withdraw(&self) {
        let mut own = self.lock();
        if std::mem::take(&mut own.is_listed) {
            self.status.send_modify(|status| status.models.retain(|it| it.name != own.model.name));
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&ModelStatus) -> T) -> T {
        read(&self.lock().model)
    }

    /// Only for one that is listed.
    pub async fn until(&self, is_so: impl Fn(&ModelStatus) -> bool) {
        let mut changes = self.status.subscribe();
        while !self.read(&is_so) && changes.changed().await.is_ok() {}
    }

    /// Coordinators hear of it only if something has changed.
    pub fn update(&self, change: impl FnOnce(&mut ModelStatus)) {
        let Own { model, is_listed } = &mut *self.lock();
        change(model);
        self.status.send_if_modified(|status| {
            let listed = status.models.iter_mut().find(|it| *is_listed && it.name == model.name);
            listed.filter(|it| *it != model).map(|it| it.clone_from(model)).is_some()
        });
    }

    fn lock(&self) -> MutexGuard<'_, Own> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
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
