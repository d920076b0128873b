//! Finds the guard of an actix-web request, and starts hashing its body.

use actix_web::{HttpRequest, dev::Payload, http::Method, web};

use super::translate::Actix;
use crate::{
    no_repeat::NoRepeat,
    web::{AppContext, Hooks, RequestBody},
    worker_shared,
};

/// The guard in the application data of `request`.
pub(super) fn find_guard(request: &HttpRequest) -> Option<&NoRepeat> {
    let find_in_data = || Some(request.app_data::<web::Data<NoRepeat>>()?.get_ref());
    request.app_data::<NoRepeat>().or_else(find_in_data)
}

/// The context of `request` under `guard`. It only borrows, because a clone would write to memory
/// that all workers share.
pub(super) fn create_context<'a>(
    NoRepeat(guard): &'a NoRepeat,
    request: &HttpRequest,
) -> AppContext<'a, Actix> {
    static NO_HOOKS: Hooks<Actix> = Hooks::NONE;
    worker_shared::set_server_address(|| request.app_config().local_addr());
    let hooks = guard.hooks.as_ref().and_then(|hooks| hooks.downcast_ref());
    AppContext {
        engine: &guard.engine,
        settings: &guard.http,
        hooks: hooks.unwrap_or(&NO_HOOKS),
    }
}

/// Replaces `payload` with a stream that hashes it.
pub(super) fn hash_payload(
    request: &HttpRequest,
    payload: &mut Payload,
    max_body: usize,
) -> RequestBody<Payload> {
    // A WebSocket's payload is its frames, which start only after the response.
    let is_websocket = request.method() == Method::GET && request.head().upgrade();
    let source = (!matches!(payload, Payload::None) && !is_websocket).then(|| payload.take());
    let body = RequestBody::new(request, source, max_body);
    if let Some(stream) = body.create_handler_stream() {
        *payload = Payload::Stream {
            payload: Box::pin(stream),
        };
    }
    body
}
