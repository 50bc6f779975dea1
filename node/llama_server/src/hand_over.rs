//! `--prefill-device`: one server reads a prompt and saves its slot, and the other restores that.

use std::path::PathBuf;

use lazaret_backend::TokenId;
use lazaret_engine::Request;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::completion::{Completion, Timings};
use crate::http::{CallError, Client};
use crate::lexicon::Lexicon;
use crate::{Cause, Failure};

const PROOF_TOKENS: usize = 8;

#[derive(Clone)]
pub(crate) struct HandOver {
    pub prefill: Client,
    pub folder: PathBuf,
}

impl HandOver {
    /// Leaves all of `tokens` but the last in the decoding server's slot, since that server must
    /// run one to have logits. `progress` is given the tokens that the prompt's server had cached.
    pub async fn run(
        &self,
        decode: &Client,
        tokens: &[TokenId],
        (slot, may_reuse): (usize, bool),
        mut progress: impl FnMut(usize),
    ) -> Result<(), CallError> {
        let most = tokens[..tokens.len() - 1].to_vec();
        let request = Request { ignores_logprobs: true, ..Request::new(most, 1) };
        let mut stream = Completion::new(&request, slot, may_reuse).stream(&self.prefill).await?;
        loop {
            let said = stream.next().await?;
            said.prompt_progress.iter().for_each(|prompt| progress(prompt.cache));
            if said.stop {
                break;
            }
        }
        let name = format!("slot-{slot}");
        let (file, path) =
            (json!({ "filename": name }), |verb| format!("/slots/{slot}?action={verb}"));
        let moved = async {
            self.prefill.call::<IgnoredAny>(&path("save"), Some(&file)).await?;
            decode.call::<IgnoredAny>(&path("restore"), Some(&file)).await.map(drop)
        };
        let moved = moved.await;
        let _ = std::fs::remove_file(self.folder.join(name));
        moved
    }

    /// A server that cannot use what it restored reads the prompt again, and says so only here.
    pub fn is_proven(tokens: usize, timings: Timings) -> bool {
        timings.cache_n + 1 == tokens as i64
    }

    /// A pair that cannot hand over would serve with one half idle, so it does not start.
    pub async fn prove(&self, decode: &Client, lexicon: &Lexicon) -> Result<(), Failure> {
        let request = lexicon.control(PROOF_TOKENS);
        let attempt = async {
            self.run(decode, &request.prompt, (0, false), drop).await?;
            Completion::new(&request, 0, true).one_token(decode).await
        };
        let why = match attempt.await.map(|said| said.timings.unwrap_or_default()) {
            Ok(timings) if Self::is_proven(PROOF_TOKENS, timings) => return Ok(()),
            Ok(Timings { cache_n, .. }) => {
                format!("the decoding server kept {cache_n} of {} tokens", PROOF_TOKENS - 1)
            }
            Err(error) => error.to_string(),
        };
        Err(Cause::Unusable.with(format!(
            "the two llama-servers cannot hand this model's cache over ({why}): go without \
             --prefill-device"
        )))
    }
}
