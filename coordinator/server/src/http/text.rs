//! The routes that a model's card is enough to answer: they ask nothing of a node.

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Extension, Path, State};
use axum::response::{IntoResponse, Response};
use lazaret_api::anthropic::{self, TokenCount};
use lazaret_api::openai::{ModelEntry, ModelList};
use lazaret_api::tokenize::{self, Detokenized};
use lazaret_api::{ApiError, Circumstances, TextModel};
use serde::Serialize;

use super::refusal::{AnthropicError, OpenAiError};
use super::respond::collect;
use super::{By, Context};
use crate::answer::off_thread;
use crate::coordinator::unix_seconds;

pub(super) async fn models(shared: Context, caller: By) -> Json<ModelList> {
    let models = caller.models(&shared.roster).into_iter();
    Json(models.map(|(name, it)| ModelEntry::new(&name, it.context, shared.started)).collect())
}

pub(super) async fn model(
    shared: Context,
    caller: By,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelEntry>, OpenAiError> {
    let Path(name) =
        name.map_err(|_| OpenAiError(ApiError::invalid("model", "it is not UTF-8")))?;
    let (model, _) = caller.look_up(&shared.roster, &name).map_err(OpenAiError)?;
    Ok(Json(ModelEntry::new(&name, model.context, shared.started)))
}

pub(super) async fn tokenize(
    shared: Context,
    caller: By,
    body: Body,
) -> Result<Response, OpenAiError> {
    with_card(shared, caller, body, tokenize::read_text, tokenize::Text::tokenize)
        .await
        .map_err(OpenAiError)
}

pub(super) async fn detokenize(
    shared: Context,
    caller: By,
    body: Body,
) -> Result<Response, OpenAiError> {
    let reply = with_card(shared, caller, body, tokenize::read_tokens, |tokens, model, _| {
        Ok(Detokenized { prompt: model.detokenize(&tokens)? })
    });
    reply.await.map_err(OpenAiError)
}

pub(super) async fn count_tokens(
    shared: Context,
    caller: By,
    body: Body,
) -> Result<Response, AnthropicError> {
    let reply = with_card(shared, caller, body, anthropic::read_count, |chat, model, given| {
        Ok(TokenCount { input_tokens: model.tokenize_chat(&chat, given.unix_seconds)?.len() })
    });
    reply.await.map_err(AnthropicError)
}

async fn with_card<T, R: Serialize>(
    State(shared): Context,
    Extension(caller): By,
    body: Body,
    read: impl FnOnce(&[u8]) -> Result<(String, T), ApiError> + Send + 'static,
    work: impl FnOnce(T, &TextModel, Circumstances) -> Result<R, ApiError> + Send + 'static,
) -> Result<Response, ApiError> {
    let body = collect(body).await?;
    off_thread(move || {
        let (name, asked) = read(&body)?;
        let (model, text_model) = caller.look_up(&shared.roster, &name)?;
        let given = Circumstances { context: model.context, seed: 0, unix_seconds: unix_seconds() };
        Ok(Json(work(asked, &text_model, given)?).into_response())
    })
    .await
}
