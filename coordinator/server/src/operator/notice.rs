//! What `lazaret serve` says once it can answer.

use serde_json::json;

use super::table::printable;

/// Names the address and the models, and gives a command that can be pasted into a shell.
pub fn ready_notice(url: &str, models: &[String], needs_key: bool) -> String {
    let question = json!([{ "role": "user", "content": "Why is the sky blue?" }]);
    let body = json!({ "model": models.first(), "messages": question }).to_string();
    let (models, body) = (printable(&models.join(", ")), printable(&body).replace('\'', r"'\''"));
    let (key, advice) = match needs_key {
        true => {
            (r#" -H "Authorization: Bearer $KEY""#, "\n\n`lazaret keys create NAME` makes a KEY.")
        }
        false => ("", ""),
    };
    let curl = format!("curl {url}/v1/chat/completions{key} -d '{body}'{advice}");
    format!("Ready: {models} at {url}/v1\n\n  {curl}\n\nThe status page is at {url}/\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_name_stays_text_in_the_shell_and_the_terminal() {
        let notice = ready_notice("http://127.0.0.1:1", &["a'; ls '\x1b[2J".into()], false);
        assert!(notice.contains(r#"-d '{"model":"a'\''; ls '\''\u001b[2J","#), "{notice}");
        assert!(!notice.contains('\x1b'));
    }
}
