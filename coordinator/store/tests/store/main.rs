//! What any store must do, and then what is the embedded store's own.

#![cfg(test)]

use lazaret_store::{Change, Embedded, Entry, Revision, Store, StoreError, decode, encode};

fn put(key: &str, expected: Option<Revision>, value: &str) -> Change {
    Change { key: key.into(), expected, value: Some(value.into()) }
}

async fn contents(store: &dyn Store, prefix: &str) -> Vec<String> {
    let show = |entry: Entry| format!("{}={}", entry.key, String::from_utf8(entry.value).unwrap());
    store.list(prefix).await.unwrap().into_iter().map(show).collect()
}

#[tokio::test]
async fn a_swap_that_finds_one_entry_changed_changes_none() {
    let store: &dyn Store = &Embedded::in_memory().unwrap();
    let first = store.swap(vec![put("a/1", None, "x"), put("b/1", None, "x")]).await.unwrap();
    store.swap(vec![put("b/1", Some(first), "y")]).await.unwrap();
    for stale in [Some(first), None] {
        let refused = store.swap(vec![put("a/1", Some(first), "z"), put("b/1", stale, "z")]).await;
        assert!(matches!(refused, Err(StoreError::Conflict(key)) if key == "b/1"));
    }
    assert_eq!(contents(store, "").await, ["a/1=x", "b/1=y"]);
    assert_eq!(contents(store, "a/").await, ["a/1=x"]);
}

#[tokio::test]
async fn of_writers_that_race_one_wins_and_a_watcher_hears_of_it() {
    let store: &dyn Store = &Embedded::in_memory().unwrap();
    let mut watcher = store.watch();
    let racers: Vec<_> =
        (0..8).map(|_| tokio::spawn(store.swap(vec![put("lease", None, "mine")]))).collect();
    let mut won = Vec::new();
    for racer in racers {
        won.extend(racer.await.unwrap());
    }
    watcher.changed().await.unwrap();
    assert_eq!(won, [*watcher.borrow()]);
}

#[tokio::test]
async fn entries_and_revisions_outlast_the_process_that_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    store.swap(vec![put("kept", None, "x")]).await.unwrap();
    let expected = store.swap(vec![put("gone", None, "x")]).await.ok();
    let last = store.swap(vec![Change { key: "gone".into(), expected, value: None }]).await;
    assert!(matches!(Embedded::open(folder.path()), Err(StoreError::InUse(_))));
    drop(store);

    let store = Embedded::open(folder.path()).unwrap();
    assert_eq!(contents(&store, "").await, ["kept=x"]);
    assert!(store.swap(vec![put("gone", None, "y")]).await.unwrap() > last.unwrap());
}

#[test]
fn a_file_that_is_no_store_is_refused_and_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (path, page) = (folder.path().join("store.redb"), "<html>".repeat(1000));
    std::fs::write(&path, &page).unwrap();
    assert!(matches!(Embedded::open(folder.path()), Err(StoreError::Failed { .. })));
    assert_eq!(std::fs::read_to_string(path).unwrap(), page);
}

#[test]
fn a_record_of_a_newer_format_is_refused_and_not_misread() {
    let entry =
        |value: &[u8]| Entry { key: "k".into(), revision: Revision(1), value: value.into() };
    assert_eq!(decode::<u8>(&entry(&encode("k", &7).unwrap())).unwrap(), 7);
    let newer = decode::<u8>(&entry(br#"{"format": 2, "record": 7}"#));
    assert!(matches!(newer, Err(StoreError::TooNew { format: 2, .. })));
    assert!(matches!(decode::<u8>(&entry(b"7")), Err(StoreError::Damaged { .. })));
}
