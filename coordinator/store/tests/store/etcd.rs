//! Against a real etcd, which must be on the PATH. TLS and passwords are tested end to end.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use futures_util::FutureExt;
use lazaret_store::{Company, Etcd, EtcdSettings, Revision};
use tokio::sync::oneshot;

use crate::contract::{keeps_the_contract, put};
use crate::*;

struct Server {
    process: Child,
    urls: [String; 2],
    folder: tempfile::TempDir,
}

impl Server {
    async fn new() -> Self {
        loop {
            let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let urls = listeners.map(|it| format!("http://{}", it.local_addr().unwrap()));
            let folder = tempfile::tempdir().unwrap();
            let mut server = Self { process: spawn(&urls, &folder), urls, folder };
            // Another test may have taken one of the ports since.
            while server.process.try_wait().unwrap().is_none() {
                if server.connect().read(Revision(1)).await.is_ok() {
                    return server;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }

    fn connect(&self) -> Arc<dyn Store> {
        store(&self.urls[..1], "/lazaret")
    }

    async fn client(&self) -> etcd_client::Client {
        etcd_client::Client::connect(&self.urls[..1], None).await.unwrap()
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn start() -> Server {
    soon(Server::new()).await
}

fn spawn([clients, peers]: &[String; 2], folder: &tempfile::TempDir) -> Child {
    Command::new("etcd")
        .arg("--data-dir")
        .arg(folder.path().join("etcd"))
        .args(["--listen-client-urls", clients, "--advertise-client-urls", clients])
        .args(["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers])
        .args(["--initial-cluster", &format!("default={peers}")])
        .stderr(Stdio::null())
        .spawn()
        .expect("these tests need etcd: source tests/environment.sh")
}

fn store(urls: &[String], prefix: &str) -> Arc<dyn Store> {
    let settings = EtcdSettings { urls: urls.into(), prefix: prefix.into(), ..Default::default() };
    Arc::new(Etcd::new(settings).unwrap())
}

/// It leaves when the sender is dropped.
async fn attending(server: &Server, address: &str) -> (Arc<Ledger>, oneshot::Sender<()>) {
    let (ledger, (leave, left)) = (ledger(server.connect()).await, oneshot::channel());
    tokio::spawn(ledger.attend(address.into(), left.map(drop).boxed()));
    company(&ledger, |it| it.addresses.iter().any(|known| known == address)).await;
    (ledger, leave)
}

async fn company(ledger: &Ledger, wanted: impl FnMut(&Company) -> bool) -> Company {
    soon(ledger.company().wait_for(wanted)).await.unwrap().clone()
}

keeps_the_contract!(start);

#[tokio::test]
async fn the_oldest_leads_and_a_leader_that_has_lost_its_lease_can_write_nothing() {
    let server = start().await;
    let (first, _stays) = attending(&server, "a").await;
    let term = company(&first, |it| it.term.is_some()).await.term.unwrap();
    let (second, leave) = attending(&server, "b").await;
    assert!(!second.is_leader());

    server.client().await.lease_revoke(term.0).await.unwrap();
    let late = server.connect().swap(vec![put("k", None, "x")], Some(term)).await;
    assert_eq!(late, Err(StoreError::NotLeader));
    company(&second, |it| it.term.is_some()).await;
    company(&first, |it| it.term.is_none() && it.addresses == ["b", "a"]).await;
    drop(leave);
    assert_ne!(company(&first, |it| it.term.is_some()).await.term, Some(term));
}

#[tokio::test]
async fn changes_are_refused_while_it_is_away_and_a_follower_misses_nothing_to_compaction() {
    let mut server = start().await;
    let hasty = Ledger::open(server.connect(), Duration::from_secs(3)).await.unwrap();
    let (writer, follower) = (ledger(server.connect()).await, ledger(server.connect()).await);
    count_up(&writer).await.unwrap();
    server.kill();
    let refused = count_up(&hasty).await.unwrap_err();
    assert!(refused.to_string().contains("so nothing was changed"), "{refused}");

    server.process = spawn(&server.urls, &server.folder);
    assert_eq!((count_up(&writer).await, count_up(&writer).await), (Ok(2), Ok(3)));
    let newest = writer.view().revision("count").unwrap();
    server.client().await.compact(newest.0 as i64, None).await.unwrap();
    let mut views = follower.views();
    tokio::spawn(async move { follower.follow().await });
    soon(views.wait_for(|view| *view == writer.view())).await.unwrap();
}

#[tokio::test]
async fn a_member_that_accepts_and_never_answers_is_passed_over() {
    let (server, silent) = (start().await, TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = [silent.local_addr().unwrap().to_string(), server.urls[0].clone()];
    assert_eq!(count_up(&*ledger(store(&urls, "/lazaret")).await).await, Ok(1));
}

#[tokio::test]
async fn fleets_with_different_prefixes_share_nothing() {
    let server = start().await;
    for (prefix, count) in [("/a", 1), ("/ab", 1), ("/a/b", 1), ("/a/", 2)] {
        assert_eq!(count_up(&*ledger(store(&server.urls[..1], prefix)).await).await, Ok(count));
    }
}
