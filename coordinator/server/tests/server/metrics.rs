//! The metrics that tests/e2e/test_monitoring.py cannot reach with real nodes on a CPU.

use std::collections::BTreeSet;

use lazaret_proto::{ModelState, Sensors};

use crate::client::Server;
use crate::puppet::Puppet;

const NAMED_IN: [&str; 3] = [
    include_str!("../../../../deploy/monitoring/alerts.yaml"),
    include_str!("../../../../deploy/monitoring/dashboard.json"),
    include_str!("../../../../docs/monitoring.md"),
];

async fn series(server: &Server, prefix: &str) -> Vec<String> {
    let text = server.get("/metrics").await.text().await;
    text.lines().filter(|line| line.starts_with(prefix)).map(Into::into).collect()
}

fn gpu_metrics(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.starts_with("lazaret_gpu_")).collect()
}

#[tokio::test]
async fn a_gpus_readings_are_served_under_the_names_in_use_until_its_node_is_lost() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    assert!(series(&server, "lazaret_gpu_").await.is_empty());
    node.sensors = Some(Sensors {
        temperature_celsius: Some(61.5),
        core_clock_mhz: Some(2482),
        memory_clock_mhz: Some(1249),
        power_watts: Some(212.0),
        busy_percent: Some(97),
        memory_used_bytes: Some(1 << 34),
    });
    node.report(ModelState::Ready);
    server.shows("a", "/sensors/core_clock_mhz", 2482).await;
    let served = series(&server, "lazaret_gpu_").await.join("\n");
    let expected = r#"lazaret_gpu_temperature_celsius{node="a"} 61.5
lazaret_gpu_core_clock_hertz{node="a"} 2482000000
lazaret_gpu_memory_clock_hertz{node="a"} 1249000000
lazaret_gpu_power_watts{node="a"} 212
lazaret_gpu_utilization_ratio{node="a"} 0.97
lazaret_gpu_memory_used_bytes{node="a"} 17179869184"#;
    assert_eq!(served, expected);
    assert_eq!(gpu_metrics(&NAMED_IN.join(" ")), gpu_metrics(&served));

    node.leave(&server).await;
    assert!(series(&server, "lazaret_gpu_").await.is_empty());
    assert!(series(&server, "lazaret_kv_").await.is_empty());
    let lost = r#"lazaret_node_state{node="a",state="lost"} 1"#;
    let unserved = r#"lazaret_model_serving_nodes{model="m"} 0"#;
    for line in [lost, unserved] {
        assert_eq!(series(&server, line).await, [line]);
    }
}
