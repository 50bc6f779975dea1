//! A ledger on a store that loses calls and answers.

use std::collections::VecDeque;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending, ready};
use lazaret_store::{Change, Company, Embedded, Entry, Pending, Revision, Term};
use tokio::sync::watch;

use crate::contract::put;
use crate::*;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    CallLost,
    AnswerLost,
    /// The swap arrives just before the next one does.
    Late,
    Hang,
}

#[derive(Debug)]
struct Unreliable {
    real: Mutex<Arc<Embedded>>,
    mishaps: Mutex<VecDeque<Mishap>>,
    late: Mutex<Option<Vec<Change>>>,
}

fn unreliable(mishaps: &[Mishap]) -> Arc<Unreliable> {
    let real = Mutex::new(Arc::new(Embedded::in_memory().unwrap()));
    Arc::new(Unreliable { real, mishaps: Mutex::new(mishaps.to_vec().into()), late: None.into() })
}

impl Store for Unreliable {
    fn place(&self) -> &str {
        "nowhere"
    }

    fn read(&self, known: Revision) -> Pending<Vec<Entry>> {
        self.real.lock().unwrap().read(known)
    }

    fn swap(&self, changes: Vec<Change>, term: Option<Term>) -> Pending<Revision> {
        let lost = Err(StoreError::Unreachable { place: "nowhere".into(), cause: "lost".into() });
        let real = self.real.lock().unwrap();
        let (swap, mut late) = (real.swap(changes.clone(), term), self.late.lock().unwrap());
        match (self.mishaps.lock().unwrap().pop_front(), late.take()) {
            (Some(Mishap::CallLost), _) => ready(lost).boxed(),
            (Some(Mishap::AnswerLost), _) => swap.map(|_| lost).boxed(),
            (Some(Mishap::Late), _) => {
                *late = Some(changes);
                ready(lost).boxed()
            }
            (Some(Mishap::Hang), _) => pending().boxed(),
            (None, Some(earlier)) => real.swap(earlier, None).then(|_| swap).boxed(),
            (None, None) => swap,
        }
    }

    fn watch(&self) -> watch::Receiver<()> {
        self.real.lock().unwrap().watch()
    }

    fn attend(
        &self,
        _: String,
        _: watch::Sender<Company>,
        leave: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()> {
        leave
    }
}

#[tokio::test]
async fn an_update_is_made_once_whatever_becomes_of_its_first_swap() {
    for mishap in [Mishap::CallLost, Mishap::AnswerLost, Mishap::Late] {
        let store = unreliable(&[mishap]);
        assert_eq!(count_up(&*ledger(store.clone()).await).await, Ok(1), "{mishap:?}");
        assert_eq!(ledger(store).await.view().get("count"), Ok(Some(1)), "{mishap:?}");
    }
}

#[tokio::test]
async fn an_update_that_gets_no_answer_ends_and_says_that_it_may_have_been_made() {
    let ledger = Ledger::open(unreliable(&[Mishap::Hang]), Duration::from_secs(2)).await.unwrap();
    assert!(matches!(count_up(&ledger).await, Err(StoreError::Uncertain { .. })));
    assert_eq!(count_up(&ledger).await, Ok(1));
}

#[tokio::test]
async fn a_store_that_is_restored_to_an_earlier_revision_is_read_afresh() {
    let store = unreliable(&[]);
    let ledger = ledger(store.clone()).await;
    for _ in 0..3 {
        count_up(&ledger).await.unwrap();
    }
    let restored = Arc::new(Embedded::in_memory().unwrap());
    restored.swap(vec![put("count", None, r#"{"format":1,"record":40}"#)], None).await.unwrap();
    *store.real.lock().unwrap() = restored;
    assert_eq!(count_up(&ledger).await, Ok(41));
}
