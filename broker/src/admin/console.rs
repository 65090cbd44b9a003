//! The web console's files. It gets its data from the same routes as everyone else.

use axum::http::header;
use axum::routing::get;

use super::routes::Routes;

/// Nothing from elsewhere, no inline script, and no page around it that could trick a click.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: [(&str, &str); 32] = files![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "vendor/preact.js",
    "vendor/hooks.js",
    "vendor/LICENSE.txt",
    "kit/address.js",
    "kit/api.js",
    "kit/chart.js",
    "kit/dialog.js",
    "kit/format.js",
    "kit/live.js",
    "kit/parts.js",
    "kit/table.js",
    "kit/units.js",
    "cards/backlog.js",
    "cards/clearing.js",
    "cards/letters.js",
    "cards/message.js",
    "cards/scheduled.js",
    "cards/storage.js",
    "cards/subscriptions.js",
    "cards/topics.js",
    "policies/card.js",
    "policies/fields.js",
    "policies/form.js",
    "policies/kinds.js",
    "pages/cluster.js",
    "pages/overview.js",
    "pages/subscription.js",
    "pages/topic.js"
];

pub fn routes() -> Routes {
    FILES.into_iter().fold(Routes::new(), |routes, (name, text)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("txt") => (format!("/console/{name}"), "text/plain; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(&path, get((headers, text)))
    })
}
