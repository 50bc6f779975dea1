//! What `lazaret serve` says once it can answer.

use serde_json::json;

use super::table::printable;

/// Names the address and the models, and gives a command that can be pasted into a shell.
pub fn ready_notice(url: &str, models: &[String]) -> String {
    let question = json!([{ "role": "user", "content": "Why is the sky blue?" }]);
    let body = json!({ "model": models.first(), "messages": question }).to_string();
    let (models, body) = (printable(&models.join(", ")), printable(&body).replace('\'', r"'\''"));
    format!("Ready: {models} at {url}/v1\n\n  curl {url}/v1/chat/completions -d '{body}'\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_name_stays_text_in_the_shell_and_the_terminal() {
        let notice = ready_notice("http://127.0.0.1:1", &["a'; ls '\x1b[2J".into()]);
        assert!(notice.contains(r#"-d '{"model":"a'\''; ls '\''\u001b[2J","#), "{notice}");
        assert!(!notice.contains('\x1b'));
    }
}
