//! When nodes are given the fleet's rules, and what they are sent until they have them.

use lazaret_proto::{Device, Kernel, ModelState, Orders};
use lazaret_server::operator::{Action, Amendment, Author, Engine, Limits, Proposal, Selector};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::client::{Server, soon};
use crate::puppet::Puppet;

const KERNEL: &str = "decode_split";

/// It waits for nodes that the test has yet to move, so it runs beside the test.
pub fn set(server: &Server, kernel: &str, on: bool, engine: Option<Engine>) -> JoinHandle<()> {
    let selector = Selector { engine, ..Selector::default() };
    let action = Action::Set { kernel: kernel.into(), on, selector };
    let amendment = Amendment { action, author: Author::default(), dry_run: false };
    let client = lazaret_server::operator::Client::new(&server.url);
    tokio::task::spawn_blocking(move || drop(client.amend_flags(&amendment).unwrap()))
}

async fn joined(server: &Server, name: &str, engine: &str) -> Puppet {
    let mut node = Puppet::new(name).await;
    let device = Device { class: "class".into(), engine: engine.into(), ..Device::default() };
    node.model.device = Some(device);
    node.model.kernels.insert(KERNEL.into(), Kernel { on: true, ..Kernel::default() });
    node.join(server).await.unwrap();
    node.report(ModelState::Ready);
    node
}

fn obey(node: &mut Puppet, orders: &Orders) {
    for rule in &orders.rules {
        node.model.kernels.entry(rule.kernel.clone()).or_default().on = rule.on;
    }
    node.model.health.get_or_insert_default().generation = orders.generation;
    node.report(ModelState::Ready);
}

#[tokio::test]
async fn a_new_node_gets_no_request_until_it_has_the_fleets_flags() {
    let server = Server::start().await;
    set(&server, KERNEL, false, None).await.unwrap();
    let mut node = joined(&server, "a", "native").await;
    let orders = node.is_ordered(|orders| !orders.rules.is_empty()).await;
    assert_eq!(server.chat(json!({})).await.unwrap().status, 503);
    let flags = server.operate(|client| client.flags(&Selector::default())).await.unwrap();
    assert!(flags.iter().find(|flag| flag.kernel == KERNEL).unwrap().nodes[0].pending);
    obey(&mut node, &orders);
    server.shows("a", "/state", "healthy").await;
}

#[tokio::test]
async fn a_model_that_is_loaded_again_waits_for_the_fleets_flags_again() {
    let server = Server::start().await;
    set(&server, KERNEL, false, None).await.unwrap();
    let mut node = joined(&server, "a", "native").await;
    let (unbriefed, orders) = (node.model.clone(), node.is_ordered(|it| it.generation > 0).await);
    obey(&mut node, &orders);
    server.shows("a", "/state", "healthy").await;
    node.model = unbriefed;
    node.report(ModelState::Loading);
    node.model.context = 99;
    node.report(ModelState::Ready);
    server.shows("a", "/models/0/context", 99).await;
    assert_eq!(server.chat(json!({})).await.unwrap().status, 503);
}

#[tokio::test]
async fn nodes_that_a_change_restarts_get_it_one_at_a_time() {
    let server = Server::start().await;
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        nodes.push(joined(&server, name, "llama-server").await);
        server.shows(name, "/state", "healthy").await;
    }
    let [a, b, c] = &mut nodes[..] else { unreachable!() };
    let first = set(&server, "any_substring", false, Some(Engine::LlamaServer));
    a.is_ordered(|orders| orders.generation == 1).await;
    let second = set(&server, "another", false, Some(Engine::LlamaServer));
    let orders = a.is_ordered(|orders| orders.generation == 2).await;
    obey(a, &orders);

    // Had they been sent anything before their turns, it would have been the first change alone.
    assert_eq!(b.is_ordered(|orders| orders.generation > 0).await, orders);
    b.leave(&server).await;
    assert_eq!(c.is_ordered(|orders| orders.generation > 0).await, orders);
    obey(c, &orders);
    first.await.and(second.await).unwrap();
}

#[tokio::test]
async fn a_rollout_on_a_node_that_cannot_qualify_is_paused_at_once() {
    let server = Server::start().await;
    let _node = joined(&server, "a", "").await;
    server.shows("a", "/state", "healthy").await;
    let (selector, limits, author) = (Selector::default(), Limits::default(), Author::default());
    let proposal = Proposal { kernel: KERNEL.into(), on: false, selector, limits, author };
    let followed = server
        .operate(move |client| client.follow_rollout(client.start_rollout(&proposal)?.id, |_| ()));
    let rollout = soon(followed).await.unwrap();
    assert_eq!(rollout.state, "paused");
    assert_eq!(rollout.tracks[0].reason, "a cannot try it: its build is too old");
}
