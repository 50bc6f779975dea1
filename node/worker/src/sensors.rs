//! Keeps what the system says of the node's GPU in the node's status.

use std::convert::Infallible;
use std::time::Duration;

use lazaret_proto::{Device, NodeStatus, Sensors};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

/// Each new reading is a whole status for every coordinator.
const PERIOD: Duration = Duration::from_secs(5);

/// Once work has ended, readings grow rarer while the GPU cools, and stop after a pause of this
/// many periods: an idle node sets no timer. Its next canaries bring more.
const LONGEST_PAUSE: u32 = 16;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) async fn watch_sensors(status: &watch::Sender<NodeStatus>) -> Infallible {
    follow(status, lazaret_sensors::read, PERIOD).await
}

async fn follow(
    status: &watch::Sender<NodeStatus>,
    read: fn(&str) -> Option<Sensors>,
    period: Duration,
) -> Infallible {
    let publish = |sensors: Option<Sensors>| {
        status.send_if_modified(|it| std::mem::replace(&mut it.sensors, sensors) != sensors);
    };
    // Any work changes the status. The sender is borrowed, so waiting for that cannot fail.
    let (mut changes, mut pause) = (status.subscribe(), 0);
    loop {
        let address = status.borrow().models.iter().find_map(|it| address(it.device.as_ref()?));
        let Some(address) = address else {
            publish(None);
            let _ = changes.changed().await;
            continue;
        };
        let mut reading = spawn_blocking(move || read(&address));
        match timeout(TIME_LIMIT, &mut reading).await {
            Ok(sensors) => publish(sensors.ok().flatten()),
            // A driver that hangs gets no more threads, and its last reading does not stand.
            Err(_) => {
                publish(None);
                let _ = reading.await;
            }
        }
        changes.mark_unchanged();
        sleep(period).await;
        let has_worked = match pause <= LONGEST_PAUSE {
            true => timeout(pause * period, changes.changed()).await.is_ok(),
            false => changes.changed().await.is_ok(),
        };
        pause = if has_worked { 0 } else { (pause * 2).max(1) };
    }
}

fn address(device: &Device) -> Option<String> {
    // llama-server does not say which GPU it has.
    let is_on_some_gpu = device.engine == lazaret_llama_server::ENGINE && device.id != "cpu";
    device.pci_address.clone().or_else(|| is_on_some_gpu.then(lazaret_sensors::only_gpu)?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use lazaret_proto::ModelStatus;

    use super::*;

    #[tokio::test]
    async fn a_gpu_is_read_while_it_works_and_cools_and_then_left_alone() {
        static READINGS: AtomicU32 = AtomicU32::new(0);
        let count = |_: &str| {
            let core_clock_mhz = Some(READINGS.fetch_add(1, Ordering::Relaxed) + 1);
            Some(Sensors { core_clock_mhz, ..Sensors::default() })
        };
        let (status, period) =
            (watch::Sender::new(NodeStatus::default()), Duration::from_millis(1));
        let stays_at = async |readings| {
            let has_come =
                |it: &NodeStatus| it.sensors.and_then(|it| it.core_clock_mhz) >= readings;
            drop(status.subscribe().wait_for(has_come).await);
            sleep(100 * period).await;
            assert_eq!(READINGS.load(Ordering::Relaxed), readings.unwrap_or(0));
        };
        let script = async {
            stays_at(None).await;
            let device = Device { pci_address: Some("0000:03:00.0".into()), ..Device::default() };
            let model = ModelStatus { device: Some(device), ..ModelStatus::default() };
            status.send_modify(|status| status.models.push(model));
            stays_at(Some(7)).await;
            status.send_modify(|status| status.models[0].context += 1);
            stays_at(Some(14)).await;
        };
        tokio::select! {
            never = follow(&status, count, period) => match never {},
            () = script => {}
        }
    }
}
