//! Coordinators that share a store, and a store that fails.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lazaret_proto::{Incident, Standing, Verdict};
use lazaret_server::operator::Hold;
use lazaret_server::{Backup, Data};
use lazaret_store::{Change, Company, Embedded, Entry, Pending, Revision, Store, StoreError, Term};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::client::{Server, soon, streamed_text};
use crate::incidents::incident;
use crate::puppet::Puppet;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Condition {
    Well,
    Failing,
    Hanging,
}

#[derive(Debug)]
struct Ailing {
    real: Embedded,
    condition: watch::Sender<Condition>,
    /// Calls that were made while it was not well.
    troubled_calls: watch::Sender<u32>,
}

impl Ailing {
    fn new() -> Arc<Self> {
        let (real, condition) =
            (Embedded::in_memory().unwrap(), watch::Sender::new(Condition::Well));
        Arc::new(Self { real, condition, troubled_calls: watch::Sender::new(0) })
    }

    fn pass<T: 'static>(&self, call: Pending<T>) -> Pending<T> {
        let mut condition = self.condition.subscribe();
        self.troubled_calls
            .send_modify(|it| *it += u32::from(*condition.borrow() != Condition::Well));
        async move {
            if *condition.wait_for(|it| *it != Condition::Hanging).await.unwrap() == Condition::Well
            {
                return call.await;
            }
            Err(StoreError::Failed { place: "here".into(), cause: "the disk is full".into() })
        }
        .boxed()
    }
}

impl Store for Ailing {
    fn place(&self) -> &str {
        "here"
    }

    fn read(&self, known: Revision) -> Pending<Vec<Entry>> {
        self.pass(self.real.read(known))
    }

    fn swap(&self, changes: Vec<Change>, term: Option<Term>) -> Pending<Revision> {
        self.pass(self.real.swap(changes, term))
    }

    fn watch(&self) -> watch::Receiver<()> {
        self.real.watch()
    }

    fn attend(
        &self,
        address: String,
        company: watch::Sender<Company>,
        leave: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()> {
        self.real.attend(address, company, leave)
    }
}

async fn on(store: &Arc<Ailing>, time_limit: Duration) -> Server {
    Server::with(|it| (it.data, it.store_time_limit) = (Data::Shared(store.clone()), time_limit))
        .await
}

const FOR_EVER: Duration = Duration::from_secs(3600);

async fn export(server: &Server) -> Backup {
    server.operate(|client| client.export().unwrap()).await
}

async fn drain(server: &Server, name: &'static str) -> Result<(), String> {
    let held = server.operate(move |client| client.hold(&name.parse().unwrap(), Some(Hold::Drain)));
    held.await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn joining_routing_and_failover_never_wait_for_a_store_that_fails_or_hangs() {
    for condition in [Condition::Failing, Condition::Hanging] {
        let store = Ailing::new();
        let server = on(&store, FOR_EVER).await;
        store.condition.send_replace(condition);
        let (mut a, mut b) = (Puppet::ready(&server, "a").await, Puppet::ready(&server, "b").await);
        let response = server.chat(json!({ "stream": true }));
        let call = a.accept().await;
        a.stand(Standing::Suspect, vec![incident("1", 1, Verdict::Unspecified)]);
        server.shows("a", "/state", "quarantined").await;
        soon(store.troubled_calls.subscribe().wait_for(|calls| *calls > 0)).await.unwrap();
        call.say("one").crash();
        b.accept().await.say(" two").finish();
        assert_eq!(streamed_text(&response.await.unwrap().chunks().await, 0), "one two");
        let next = server.chat(json!({}));
        b.accept().await.finish();
        assert_eq!(next.await.unwrap().status, 200);
        assert!(a.is_ordered(|_| true).await.stored.is_empty(), "the node must keep its incident");

        store.condition.send_replace(Condition::Well);
        a.is_ordered(|orders| orders.stored.contains_key("1")).await;
    }
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_is_refused_and_not_in_force() {
    let store = Ailing::new();
    let server = on(&store, Duration::from_secs(2)).await;
    let _node = Puppet::ready(&server, "a").await;
    for (condition, why) in
        [(Condition::Hanging, "nothing was changed"), (Condition::Failing, "disk is full")]
    {
        store.condition.send_replace(condition);
        let refusal = drain(&server, "a").await.unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
        assert_eq!(server.nodes().await[0]["state"], "healthy");
    }
}

#[tokio::test]
async fn a_convicted_prompt_is_refused_by_every_coordinator_and_is_not_in_the_store() {
    let store = Ailing::new();
    let (first, second) = (on(&store, FOR_EVER).await, on(&store, FOR_EVER).await);
    let poison = || json!({ "messages": [{ "role": "user", "content": "poison" }] });
    let mut node = Puppet::ready(&first, "a").await;
    node.stand(Standing::Suspect, vec![incident("1", 0, Verdict::Unspecified)]);
    first.shows("a", "/state", "suspect").await;
    let (response, mut request_id) = (first.chat(poison()), String::new());
    for _ in 0..4 {
        let call = node.accept().await;
        call.crash();
        request_id = call.request.request_id;
    }
    // Only the first has seen the prompt, and only the second hears the verdict from the node.
    let mut same_node = Puppet::ready(&second, "a").await;
    let verdict = Incident { request_id, ..incident("1", 1, Verdict::Request) };
    same_node.stand(Standing::Healthy, vec![verdict]);
    assert_eq!(response.await.unwrap().status, 422);
    first.close().await;

    let Value::Array(refusals) = &export(&second).await.records["refusals"] else { panic!() };
    let fields: Vec<_> = refusals.iter().flat_map(|it| it.as_object().unwrap().keys()).collect();
    assert_eq!(fields, ["until_unix_seconds", "salt", "seal"]);
    let restarted = on(&store, FOR_EVER).await;
    for (server, node) in
        [(&second, &mut same_node), (&restarted, &mut Puppet::ready(&restarted, "b").await)]
    {
        assert_eq!(server.chat(poison()).await.unwrap().status, 422);
        let other = server.chat(json!({}));
        node.accept().await.finish();
        assert_eq!(other.await.unwrap().status, 200);
    }
    let everything = json!(export(&second).await).to_string();
    assert!(!everything.contains("poison") && !everything.contains("112,111,105"));
}

#[tokio::test]
async fn what_two_coordinators_both_hear_counts_once_and_what_one_is_told_binds_both() {
    let store = Ailing::new();
    let servers = [on(&store, FOR_EVER).await, on(&store, FOR_EVER).await];
    let mut links = Vec::new();
    for name in ["a", "b"] {
        for server in &servers {
            links.push(Puppet::ready(server, name).await);
        }
    }
    for link in &mut links {
        let verdict = incident(&link.hello.name, 1, Verdict::Kernel);
        link.stand(Standing::Healthy, vec![verdict]);
    }
    for link in &mut links {
        assert_eq!(link.is_ordered(|orders| orders.rules.len() == 1).await.generation, 1);
    }
    assert_eq!(servers[1].operate(|client| client.incidents().unwrap()).await.len(), 2);

    drain(&servers[0], "a").await.unwrap();
    servers[1].shows("a", "/state", "drained").await;
    for (link, server) in links.iter_mut().zip(&servers) {
        link.leave(server).await;
    }
    servers[0].operate(|client| client.forget(&"a".parse().unwrap()).unwrap()).await;
    links[3].is_ordered(|orders| orders.rules.is_empty()).await;
    assert_eq!(servers[1].nodes().await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_import_is_checked_first_and_destroys_nothing_unless_told_to() {
    let (source, target) = (Server::start().await, Server::start().await);
    let mut node = Puppet::ready(&source, "a").await;
    let many = (0..150).map(|number: u32| incident(&number.to_string(), 1, Verdict::Node));
    node.stand(Standing::Out, many.collect());
    node.is_ordered(|orders| orders.stored.len() == 150).await;
    drain(&source, "a").await.unwrap();
    let (backup, _other) = (export(&source).await, Puppet::ready(&target, "b").await);
    drain(&target, "b").await.unwrap();
    let before = export(&target).await;

    let import = async |backup: Backup, may_replace| {
        let imported = target.operate(move |client| client.import(&backup, may_replace)).await;
        imported.map_err(|error| error.to_string())
    };
    let with = |key: &str, record| {
        let mut changed = backup.clone();
        changed.records.insert(key.into(), record);
        changed
    };
    for (bad, may_replace, why) in [
        (backup.clone(), false, "such as \"holds/b\""),
        (with("holds/c", json!("sleep")), true, "\"holds/c\" is damaged"),
        (with("head", json!(1)), true, "is not valid"),
        (with("large", json!("x".repeat(2 << 20))), true, "more than the store takes"),
        (Backup { format: 2, ..backup.clone() }, true, "upgrade"),
    ] {
        let refusal = import(bad, may_replace).await.unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert_eq!(export(&target).await, before);

    import(backup.clone(), true).await.unwrap();
    import(backup.clone(), false).await.expect("a repeat adds nothing and loses nothing");
    assert_eq!(export(&target).await, backup);
    let nodes = target.nodes().await;
    assert_eq!((&nodes[0]["hold"], &nodes[1]["hold"]), (&json!("drain"), &Value::Null));
}
