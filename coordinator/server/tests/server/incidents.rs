use lazaret_proto::{Incident, Kernel, Moment, Standing, Verdict};
use lazaret_server::Data;
use lazaret_server::operator::{Drill, incident_bundle, incident_text, incidents_table};
use serde_json::json;

use crate::client::Server;
use crate::puppet::Puppet;

pub fn incident(id: &str, revision: u64, verdict: Verdict) -> Incident {
    Incident {
        id: id.into(),
        revision,
        fault: "crash".into(),
        device_class: "class".into(),
        verdict: verdict.into(),
        kernel: if verdict == Verdict::Kernel { "k".into() } else { String::new() },
        drill: true,
        ..Incident::default()
    }
}

#[tokio::test]
async fn incidents_and_the_rule_that_follows_outlast_a_restart_until_the_drill_is_cleared() {
    let folder = tempfile::tempdir().unwrap();
    let start = || Server::with(|config| config.data = Data::In(folder.path().into()));
    let server = start().await;
    for name in ["a", "b"] {
        let mut node = Puppet::ready(&server, name).await;
        for (revision, verdict) in [(1, Verdict::Unspecified), (2, Verdict::Kernel)] {
            node.stand(Standing::Suspect, vec![incident(name, revision, verdict)]);
            let orders = node.is_ordered(|it| it.stored.get(name) == Some(&revision)).await;
            assert_eq!(orders.rules.len(), usize::from((name, revision) == ("b", 2)));
        }
    }
    server.close().await;

    let server = start().await;
    assert_eq!(server.chat(json!({})).await.unwrap().status, 503, "the model is still known");
    let mut newcomer = Puppet::ready(&server, "c").await;
    newcomer.stand(Standing::Healthy, vec![]);
    let rule = newcomer.is_ordered(|_| true).await.rules.remove(0);
    assert_eq!((&*rule.kernel, rule.on, &*rule.model), ("k", false, "m"));
    assert_eq!(rule.reason, "blamed for its class in incidents a and b (drill)");
    let shown = server.operate(|client| client.incident("a").unwrap()).await;
    assert!(shown.off_for_class && shown.summary.verdict.as_deref() == Some("kernel"));

    let clear: Drill = serde_json::from_value(json!({ "kind": "clear" })).unwrap();
    server.operate(move |client| client.drill(&"c".parse().unwrap(), &clear).unwrap()).await;
    assert_eq!(newcomer.is_ordered(|orders| orders.rules.is_empty()).await.generation, 2);
}

#[tokio::test]
async fn an_incident_stops_showing_its_rule_once_the_blame_is_lifted() {
    let server = Server::with(|_| {}).await;
    let mut nodes = Vec::new();
    for name in ["a", "b"] {
        let mut node = Puppet::ready(&server, name).await;
        node.model.kernels.insert("k".into(), Kernel::default());
        node.stand(Standing::Healthy, vec![incident(name, 1, Verdict::Kernel)]);
        node.is_ordered(|it| it.stored.contains_key(name)).await;
        nodes.push(node);
    }
    let shows_rule = || server.operate(|client| client.incident("a").unwrap().off_for_class);
    assert!(shows_rule().await);

    let _command = crate::flags::set(&server, "k", true, None);
    nodes[0].is_ordered(|orders| !orders.pardons.is_empty()).await;
    assert!(!shows_rule().await);
}

#[tokio::test]
async fn history_is_bounded_in_the_store_too() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::with(|config| config.data = Data::In(folder.path().into())).await;
    let mut node = Puppet::ready(&server, "a").await;
    for batch in [0..300, 300..600] {
        let last = (batch.end - 1).to_string();
        let one = |n: u64| Incident {
            opened_unix_millis: n,
            ..incident(&n.to_string(), 1, Verdict::Node)
        };
        node.stand(Standing::Out, batch.map(one).collect());
        node.is_ordered(|orders| orders.stored.contains_key(&last)).await;
    }
    let listed = server.operate(|client| client.incidents().unwrap()).await;
    assert_eq!((listed.len(), &*listed[0].id, &*listed[499].id), (500, "599", "100"));
    server.close().await;
    let store = lazaret_store::Embedded::open(folder.path()).unwrap();
    let entries = lazaret_store::Store::read(&store, Default::default()).await.unwrap();
    assert_eq!(entries.iter().filter(|entry| entry.key.starts_with("incidents/")).count(), 500);
}

#[tokio::test]
async fn a_prompt_that_an_experiment_convicts_gets_422_and_others_are_served() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    node.stand(Standing::Suspect, vec![incident("1", 0, Verdict::Unspecified)]);
    server.shows("a", "/state", "suspect").await;
    let response = server.chat(json!({}));
    let mut request_id = String::new();
    for method in ["generate", "generate", "alone", "alone"] {
        let call = node.accept().await;
        assert_eq!(call.method, method);
        call.crash();
        request_id = call.request.request_id;
    }
    node.stand(
        Standing::Healthy,
        vec![Incident { request_id, ..incident("1", 1, Verdict::Request) }],
    );
    assert_eq!(response.await.unwrap().status, 422);
    assert_eq!(server.chat(json!({ "seed": 2 })).await.unwrap().status, 422);
    let other = server.chat(json!({ "messages": [{ "role": "user", "content": "Ho" }] }));
    node.accept().await.finish();
    assert_eq!(other.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_nodes_words_stay_text_and_a_bundle_lists_no_requests() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let odd = Incident {
        action: "\x1b[2J".into(),
        opened_unix_millis: u64::MAX,
        speed_cost: Some(f64::NAN),
        timeline: vec![Moment { unix_millis: 0, what: "x\n# Heading".into() }],
        requests_since_check: vec!["some-request".into()],
        ..incident("1", 1, Verdict::Node)
    };
    node.stand(Standing::Out, vec![incident("../2", 1, Verdict::Node), odd]);
    node.is_ordered(|orders| !orders.stored.is_empty()).await;
    let (all, one) =
        server.operate(|it| (it.incidents().unwrap(), it.incident("1").unwrap())).await;
    let texts = [incidents_table(&all), incident_text(&one), incident_bundle(&one)];
    assert!(texts.iter().all(|text| !text.contains('\x1b') && !text.contains("\n# Heading")));
    assert_eq!(texts.map(|text| text.contains("some-request")), [false, true, false]);
    assert_eq!(all.len(), 1);
}
