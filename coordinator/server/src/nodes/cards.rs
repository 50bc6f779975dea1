//! Model cards, fetched once for each content hash however many nodes have the model.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_api::TextModel;
use lazaret_fleet::ContentHash;
use lazaret_proto::ModelCardRequest;
use lazaret_proto::node_client::NodeClient;
use tokio::sync::OnceCell;
use tonic::transport::Channel;
use tonic::{Code, Status};

/// A card is kept for as long as anyone holds its lease.
pub(super) type Lease = Arc<OnceCell<Arc<TextModel>>>;

#[derive(Default)]
pub(super) struct Cards(Mutex<BTreeMap<ContentHash, Lease>>);

impl Cards {
    pub fn get(&self, content: &ContentHash) -> Option<Arc<TextModel>> {
        self.lock().get(content)?.get().cloned()
    }

    /// The error is what the node should be told.
    pub async fn fetch(
        &self,
        model: &str,
        content: &ContentHash,
        node: &mut NodeClient<Channel>,
    ) -> Result<Lease, Status> {
        let lease = self.lock().entry(content.clone()).or_default().clone();
        let load = async || {
            let request = ModelCardRequest { content_hash: content.0.to_string() };
            let card = node.get_model_card(request).await.map_err(|error| {
                let why = format!("no card for {model:?} came: {}", error.message());
                match error.code() {
                    Code::NotFound => Status::not_found(why),
                    _ => Status::unavailable(why),
                }
            })?;
            let built = tokio::task::spawn_blocking(|| TextModel::new(card.into_inner())).await;
            let why = match built {
                Ok(Ok(text_model)) => return Ok(Arc::new(text_model)),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "its tokenizer cannot be read".into(),
            };
            Err(Status::failed_precondition(format!("{model:?} cannot be served: {why}")))
        };
        lease.get_or_try_init(load).await?;
        Ok(lease)
    }

    /// Drops the cards that are neither leased nor `wanted`.
    pub fn retain(&self, wanted: impl Fn(&ContentHash) -> bool) {
        self.lock().retain(|content, lease| Arc::strong_count(lease) > 1 || wanted(content));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ContentHash, Lease>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
