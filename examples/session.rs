//! An HTML form, guarded by its cookie session.
//!
//! `cargo run -p no-repeat-examples --example session`, then double-click on the page.

use std::time::Duration;

use actix_session::{Session, SessionExt, SessionMiddleware, storage::CookieSessionStore};
use actix_web::{App, HttpServer, Responder, cookie::Key, get, post, rt::time::sleep, web};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use uuid::Uuid;

/// actix-session shows no id, so the page puts one into the session before the first click.
#[get("/")]
async fn page(session: Session) -> actix_web::Result<impl Responder> {
    if !session.contains_key("id") {
        session.insert("id", Uuid::new_v4().to_string())?;
    }
    // The hidden field is part of the body, and so of the key. One form, as it was served, orders
    // once, even if it is sent again hours later. A newly served one can order the same again.
    let form_id = Uuid::new_v4();
    Ok(web::Html::new(format!(
        "<form method=post><input type=hidden name=form_id value={form_id}>\
         <input name=sku value=tea><button>Order</button></form>"
    )))
}

#[post("/")]
#[no_repeat_commit(mode = replay, key = (session, body))]
async fn submit() -> String {
    sleep(Duration::from_secs(1)).await;
    format!("order {}\n", Uuid::new_v4())
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let guard = NoRepeat::builder(Store::memory())
        .session(|request| request.get_session().get::<String>("id").ok()?)
        .build();
    let key = Key::generate();
    let shutdown = guard.shutdown_signal();
    let app = move || {
        let sessions = SessionMiddleware::builder(CookieSessionStore::default(), key.clone());
        // Only because this example has no TLS.
        let sessions = sessions.cookie_secure(false).build();
        App::new()
            .app_data(guard.clone())
            .wrap(sessions)
            .service((page, submit))
    };
    println!("http://127.0.0.1:8080");
    let server = HttpServer::new(app).shutdown_signal(shutdown);
    server.bind("127.0.0.1:8080")?.run().await
}
