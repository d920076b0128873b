//! The static files, which are built into the program.

use actix_web::{HttpResponse, web};

const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html", include_str!("../static/index.html")),
    ("/demo.js", SCRIPT, include_str!("../static/demo.js")),
    ("/guest.js", SCRIPT, include_str!("../static/guest.js")),
    ("/keys.js", SCRIPT, include_str!("../static/keys.js")),
    (
        "/style.css",
        "text/css",
        include_str!("../static/style.css"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("../static/icon.svg"),
    ),
];
const SCRIPT: &str = "text/javascript";

pub fn routes(config: &mut web::ServiceConfig) {
    for (path, media_type, text) in FILES {
        let file = move || async move {
            let content_type = format!("{media_type}; charset=utf-8");
            HttpResponse::Ok().content_type(content_type).body(text)
        };
        config.route(path, web::get().to(file));
    }
}
