//! Tries every route without a key, and with each lesser one. The paths are read out of the router
//! itself, so a new route is tried without being named here.

use serde_json::json;
use ureq::Agent;
use ureq::http::Request;

use crate::{Config, Coordinator};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const KEYLESS: [&str; 3] = ["/health", "/ready", "/"];
const CLIENTS: [&str; 4] = ["/v1/", "/tokenize", "/detokenize", "/openapi.json"];

/// axum has no list of its routes, but its `Debug` quotes each path.
fn paths(router: &axum::Router) -> Vec<String> {
    let text = format!("{router:?}");
    let quoted = text.split('"').filter(|it| it.starts_with('/') && !it.contains("__private__"));
    let filled = |path: &str| {
        let parts = path.split('/').map(|part| if part.starts_with('{') { "x" } else { part });
        parts.collect::<Vec<_>>().join("/")
    };
    quoted.map(filled).collect()
}

#[tokio::test]
async fn every_route_turns_away_a_missing_key_a_wrong_one_and_one_of_another_role() {
    let mut config = Config::new("127.0.0.1:0");
    config.access.admin_key = "the-key-of-the-admin".parse().ok();
    config.access.metrics_key = "metrics".parse().ok();
    config.access.api_keys = vec!["client".parse().unwrap()];
    let coordinator = Coordinator::bind(config).await.unwrap();
    let (_dismiss, dismissed) = tokio::sync::watch::channel(());
    let (url, mut paths) = (coordinator.url(), paths(&coordinator.routes(dismissed)));
    paths.retain(|path| !path.starts_with("/lazaret.v1."));
    for known in ["/v1/chat/completions", "/admin/v1/keys/x/rotate", "/metrics", "/health"] {
        assert!(paths.iter().any(|path| path == known), "{known} is not among {paths:?}");
    }
    paths.extend(["/new", "/health/", "//admin/v1/nodes", "/%61dmin/v1/nodes"].map(String::from));
    tokio::spawn(coordinator.run(std::future::pending()));

    let check = move || {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent: Agent = config.build().into();
        let status = |method, path: &str, key: Option<&str>| {
            let mut request = Request::builder().method(method).uri(format!("{url}{path}"));
            if let Some(key) = key {
                request = request.header("authorization", format!("Bearer {key}"));
            }
            agent.run(request.body(()).unwrap()).unwrap().status().as_u16()
        };
        for (path, method) in paths.iter().flat_map(|path| METHODS.map(|method| (path, method))) {
            let keys = [None, Some("wrong"), Some("client"), Some("metrics")];
            let refusals = keys
                .map(|key| Some(status(method, path, key)).filter(|it| [401, 403].contains(it)));
            let expected = match path.as_str() {
                path if KEYLESS.contains(&path) || path.starts_with("/page/") => {
                    json!([null, null, null, null])
                }
                path if CLIENTS.iter().any(|it| path.starts_with(it)) => {
                    json!([401, 401, null, 403])
                }
                "/metrics" => json!([401, 401, 403, null]),
                _ => json!([401, 401, 403, 403]),
            };
            assert_eq!(json!(refusals), expected, "{method} {path}");
        }
        for path in ["/v1/../admin/v1/nodes", "/page/../admin/v1/nodes", "/lazaret.v1./../metrics"]
        {
            assert_eq!(status("GET", path, Some("client")), 404, "{path}");
        }
    };
    tokio::task::spawn_blocking(check).await.unwrap();
}
