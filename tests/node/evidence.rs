//! What an incident holds of the kernel's log.

use std::io::Write;

use lazaret_proto::DrillKind;
use tempfile::NamedTempFile;

use crate::health::{DRILLED, drill};
use crate::model::TinyModel;
use crate::node::Rig;

#[tokio::test]
async fn new_lines_of_the_kernels_log_about_a_gpu_enter_the_incident_and_order_its_suspects() {
    let mut log = NamedTempFile::new().unwrap();
    writeln!(log, "3,1,10,-;amdgpu 0000:03:00.0: amdgpu: GPU reset begin!").unwrap();
    let env = [("LAZARET_KERNEL_LOG", log.path().into())];
    let rig = Rig::start_with(TinyModel::new(1), DRILLED, &env).await;
    let timeout = "amdgpu 0000:03:00.0: amdgpu: ring comp_1.0.0 timeout, signaled seq=7";
    writeln!(log, "6,2,20,-;audit: a secret\n3,3,30,-;{timeout}\n DEVICE=+pci:0000:03:00.0")
        .unwrap();

    rig.drill(drill(DrillKind::DeviceLost, "flash_attention")).await;
    rig.whole_answer(rig.request(5)).await;
    let incident = rig.verdict().await;
    let logged = incident.evidence.iter().filter(|(name, _)| name.starts_with("kernel_log"));
    assert!(logged.map(|(_, line)| line).eq([timeout]), "{:#?}", incident.evidence);
    let order = "in this order: decode_split, flash_attention, grouped_attention, matvec_";
    assert!(incident.timeline.iter().any(|moment| moment.what.contains(order)), "{incident:#?}");
    assert_eq!(incident.kernel, "flash_attention");
}
