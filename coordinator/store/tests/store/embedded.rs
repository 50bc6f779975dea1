use lazaret_store::{Change, Embedded, Revision};

use crate::contract::{contents, keeps_the_contract, put};
use crate::*;

struct Place(Arc<Embedded>);

impl Place {
    async fn new() -> Self {
        Self(Arc::new(Embedded::in_memory().unwrap()))
    }

    fn connect(&self) -> Arc<dyn Store> {
        self.0.clone()
    }
}

keeps_the_contract!(Place::new);

#[tokio::test]
async fn entries_and_revisions_outlast_the_process_that_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    store.swap(vec![put("kept", None, "x")], None).await.unwrap();
    let expected = store.swap(vec![put("gone", None, "x")], None).await.ok();
    let last = store.swap(vec![Change { key: "gone".into(), expected, value: None }], None).await;
    assert!(matches!(Embedded::open(folder.path()), Err(StoreError::InUse(_))));
    drop(store);

    let store = Embedded::open(folder.path()).unwrap();
    assert_eq!(contents(&store, Revision(0)).await, ["kept=x"]);
    assert!(store.swap(vec![put("gone", None, "y")], None).await.unwrap() > last.unwrap());
}

#[test]
fn a_file_that_is_no_store_is_refused_and_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (path, page) = (folder.path().join("store.redb"), "<html>".repeat(1000));
    std::fs::write(&path, &page).unwrap();
    assert!(matches!(Embedded::open(folder.path()), Err(StoreError::Failed { .. })));
    assert_eq!(std::fs::read_to_string(path).unwrap(), page);
}
