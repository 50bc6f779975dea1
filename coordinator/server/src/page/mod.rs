//! The status page. Its files are in the binary and hold no data: the page asks the operator's
//! routes for that, with the operator's key.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::coordinator::Shared;

/// Nothing from elsewhere, nothing inline, no framing, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($name:literal)*) => {
        [$((concat!("/page/", $name), include_str!(concat!("assets/", $name)))),*]
    };
}

pub(crate) fn routes() -> Router<Arc<Shared>> {
    let assets = assets!(
        "icon.svg" "theme.css" "layout.css" "fleet.css" "history.css" "chat.css"
        "main.js" "api.js" "dom.js" "format.js" "widgets.js" "actions.js" "summary.js" "chart.js"
        "traffic.js" "nodes.js" "models.js" "kernels.js" "rollouts.js" "incidents.js" "chat.js"
    );
    let files = [("/", include_str!("assets/index.html"))].into_iter().chain(assets);
    files.fold(Router::new(), |routes, (path, text)| {
        let headers = [
            (header::CONTENT_TYPE, content_type(path)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // An upgrade must not leave a browser with modules of two builds.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(async move || (headers, text)))
    })
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
