//! The tests that both stores pass. Each is given a way to connect to one empty store.

use futures_util::FutureExt;
use futures_util::future::{join_all, pending};
use lazaret_store::{Change, Entry, MOST_BYTES, MOST_CHANGES, Revision};

use crate::*;

pub type Connect<'a> = &'a dyn Fn() -> Arc<dyn Store>;

/// Makes a test of each, from a function that sets up a place with a `connect` method.
macro_rules! keeps_the_contract {
    ($place:path) => {
        keeps_the_contract!(
            $place: a_swap_that_finds_one_entry_changed_changes_none,
            a_read_leaves_out_the_values_that_the_reader_has,
            writers_that_race_lose_no_update,
            a_follower_sees_what_another_writes_and_deletes,
            an_edit_reads_its_own_changes_and_one_that_fails_stores_none,
            the_largest_edit_is_taken_and_a_larger_one_is_refused,
            a_record_of_a_newer_format_is_refused_and_not_misread,
            a_lone_coordinator_leads
        );
    };
    ($place:path: $($name:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            let place = $place().await;
            crate::contract::$name(&|| place.connect()).await;
        }
    )*};
}
pub(crate) use keeps_the_contract;

pub fn put(key: &str, expected: Option<Revision>, value: &str) -> Change {
    Change { key: key.into(), expected, value: Some(value.into()) }
}

pub async fn contents(store: &dyn Store, known: Revision) -> Vec<String> {
    let show = |Entry { key, value, .. }| match value {
        Some(value) => format!("{key}={}", String::from_utf8(value).unwrap()),
        None => key,
    };
    store.read(known).await.unwrap().into_iter().map(show).collect()
}

pub async fn a_swap_that_finds_one_entry_changed_changes_none(connect: Connect<'_>) {
    let store = connect();
    let first = store.swap(vec![put("a", None, "x"), put("b", None, "x")], None).await.unwrap();
    store.swap(vec![put("b", Some(first), "y")], None).await.unwrap();
    for stale in [Some(first), None] {
        let refused = store.swap(vec![put("a", Some(first), "z"), put("b", stale, "z")], None);
        assert_eq!(refused.await, Err(StoreError::Conflict));
    }
    assert_eq!(contents(&*store, Revision(0)).await, ["a=x", "b=y"]);
}

pub async fn a_read_leaves_out_the_values_that_the_reader_has(connect: Connect<'_>) {
    let store = connect();
    let old = store.swap(vec![put("old", None, "x"), put("gone", None, "x")], None).await.unwrap();
    let delete = Change { key: "gone".into(), expected: Some(old), value: None };
    store.swap(vec![delete, put("new/é \"", None, "y")], None).await.unwrap();
    assert_eq!(contents(&*store, old).await, ["new/é \"=y", "old"]);
}

pub async fn writers_that_race_lose_no_update(connect: Connect<'_>) {
    let writer = async |_| {
        let ledger = ledger(connect()).await;
        join_all((0..5).map(|_| count_up(&ledger).map(Result::unwrap))).await
    };
    let mut counts = join_all((0..4).map(writer)).await.concat();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=20));
}

pub async fn a_follower_sees_what_another_writes_and_deletes(connect: Connect<'_>) {
    let (writer, follower) = (ledger(connect()).await, ledger(connect()).await);
    let (mut views, empty) = (follower.views(), follower.view());
    tokio::spawn(async move { follower.follow().await });
    for count in 1..=3 {
        count_up(&writer).await.unwrap();
        assert_eq!(writer.view().get("count"), Ok(Some(count)), "a writer sees its own at once");
        soon(views.wait_for(|view| view.get("count") == Ok(Some(count)))).await.unwrap();
    }
    assert!(views.borrow().differs(&empty, "co") && !views.borrow().differs(&empty, "other"));
    let deleted = writer.update(|edit| {
        edit.delete("count");
        Ok::<_, StoreError>(())
    });
    deleted.await.unwrap();
    soon(views.wait_for(|view| view.revision("count").is_none())).await.unwrap();
}

pub async fn an_edit_reads_its_own_changes_and_one_that_fails_stores_none(connect: Connect<'_>) {
    let ledger = ledger(connect()).await;
    let fill = ledger.update(|edit| ["a/1", "a/2", "b"].iter().try_for_each(|it| edit.put(it, &1)));
    fill.await.unwrap();
    let before = ledger.view();
    let failed = ledger.update(|edit| {
        edit.delete("a/1");
        edit.put("a/3", &3)?;
        assert_eq!(edit.list("a/")?, [("2".into(), 1), ("3".into(), 3)]);
        edit.get::<String>("b")
    });
    assert!(matches!(failed.await, Err(StoreError::Damaged { key, .. }) if key == "b"));
    ledger.update(|edit| edit.put("b", &1)).await.unwrap();
    assert_eq!(crate::ledger(connect()).await.view(), before);
}

pub async fn the_largest_edit_is_taken_and_a_larger_one_is_refused(connect: Connect<'_>) {
    let ledger = ledger(connect()).await;
    let fill = async |batch: usize, records: usize, bytes: usize| {
        let value = "x".repeat(bytes / records - 32);
        let keys = (0..records).map(|number| format!("{batch}/{number}"));
        ledger.update(|edit| keys.clone().try_for_each(|key| edit.put(&key, &value))).await
    };
    for (records, bytes) in [(MOST_CHANGES + 1, 10_000), (2, MOST_BYTES + 100)] {
        assert!(matches!(fill(0, records, bytes).await, Err(StoreError::TooLarge { .. })));
    }
    // Together they are more than gRPC lets through by default.
    for batch in 0..5 {
        fill(batch, MOST_CHANGES, MOST_BYTES).await.unwrap();
    }
    assert_eq!(crate::ledger(connect()).await.view(), ledger.view());
}

pub async fn a_record_of_a_newer_format_is_refused_and_not_misread(connect: Connect<'_>) {
    let newer = put("newer", None, r#"{"format": 2, "record": 7}"#);
    connect().swap(vec![newer, put("bare", None, "7")], None).await.unwrap();
    let view = ledger(connect()).await.view();
    assert!(matches!(view.get::<u8>("newer"), Err(StoreError::TooNew { format: 2, .. })));
    assert!(matches!(view.get::<u8>("bare"), Err(StoreError::Damaged { .. })));
}

pub async fn a_lone_coordinator_leads(connect: Connect<'_>) {
    let ledger = ledger(connect()).await;
    let as_leader = || ledger.update(|edit| edit.as_leader().and_then(|()| edit.put("k", &1)));
    assert_eq!(as_leader().await, Err(StoreError::NotLeader));
    tokio::spawn(ledger.attend("http://a".into(), pending().boxed()));
    soon(ledger.company().wait_for(|it| it.term.is_some())).await.unwrap();
    as_leader().await.unwrap();
}
