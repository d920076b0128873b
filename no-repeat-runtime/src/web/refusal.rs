//! The response for a refusal: RFC 9457 problem details, or a page for a browser.

use bytes::Bytes;

use super::{
    framework::{Framework, ResponseBody},
    grpc,
    head::Head,
    hooks::Hooks,
};
use crate::{
    key::parameters,
    refusal::{Refusal, RefusalKind, RefusalReason},
};

const PROBLEM_JSON: &str = "application/problem+json";

/// RFC 9457 problem details, with three extension members.
#[derive(serde::Serialize)]
struct Problem<'a> {
    r#type: std::borrow::Cow<'static, str>,
    title: &'static str,
    status: u16,
    detail: &'a str,
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining_ms: Option<u128>,
}

/// The response to `request` for `refusal`: that of `on_reject`, or else the default one.
pub(super) fn build_response<F: Framework>(
    refusal: &Refusal,
    request: &F::Request,
    hooks: &Hooks<F>,
    type_prefix: Option<&str>,
) -> F::Response {
    if grpc::is_grpc(request) {
        let mut parts = F::create_parts(200, false);
        for (name, value) in grpc::format_refusal(refusal) {
            F::append_header(&mut parts, name.as_bytes(), value.into());
        }
        return F::join_response(parts, ResponseBody::None, None);
    }
    let (parts, body) = match &hooks.on_reject {
        Some(respond) => F::split_response(respond(request, refusal)),
        None if prefers_html(request) => create_parts::<F>(
            refusal,
            "text/html; charset=utf-8",
            format_page(refusal, request),
        ),
        None => create_parts::<F>(refusal, PROBLEM_JSON, format_problem(refusal, type_prefix)),
    };
    add_advice_headers::<F>(refusal, parts, body)
}

/// The problem details of a `refusal` that a handler returns as its error.
pub(crate) fn build_default_response<F: Framework>(refusal: &Refusal) -> F::Response {
    let (parts, body) = create_parts::<F>(refusal, PROBLEM_JSON, format_problem(refusal, None));
    add_advice_headers::<F>(refusal, parts, body)
}

fn create_parts<F: Framework>(
    refusal: &Refusal,
    content_type: &'static str,
    body: String,
) -> (F::Parts, ResponseBody<F::Stream>) {
    let mut parts = F::create_parts(refusal.status_code(), false);
    F::append_header(&mut parts, b"content-type", content_type.into());
    (parts, ResponseBody::Complete(body.into()))
}

/// Adds the headers that tell a client what to do next, unless the application has set them.
fn add_advice_headers<F: Framework>(
    refusal: &Refusal,
    mut parts: F::Parts,
    body: ResponseBody<F::Stream>,
) -> F::Response {
    let (status, allows_retry) = (F::get_status(&parts).0, refusal.allows_automatic_retry());
    let has_default_status = status == refusal.status_code();
    // Generated SDKs retry every 408, 409, 429 and 5xx unless one of these two is `false`.
    let forbids_retry = !allows_retry && matches!(status, 408 | 409 | 429 | 500..);
    for (applies, name, value) in [
        (
            has_default_status && status == 401,
            "www-authenticate",
            "Bearer",
        ),
        (has_default_status && allows_retry, "retry-after", "1"),
        (forbids_retry, "x-should-retry", "false"),
        (forbids_retry, "stripe-should-retry", "false"),
    ] {
        if applies && F::get_headers(&parts).all(|line| line.0 != name) {
            F::append_header(
                &mut parts,
                name.as_bytes(),
                Bytes::from_static(value.as_bytes()),
            );
        }
    }
    F::join_response(parts, body, None)
}

fn get_title(refusal: &Refusal) -> &'static str {
    let status = http::StatusCode::from_u16(refusal.status_code()).ok();
    status
        .and_then(|status| status.canonical_reason())
        .unwrap_or("Refused")
}

fn format_problem(refusal: &Refusal, type_prefix: Option<&str>) -> String {
    let problem = Problem {
        r#type: type_prefix.map_or("about:blank".into(), |prefix| {
            format!("{prefix}{}", refusal.code()).into()
        }),
        title: get_title(refusal),
        status: refusal.status_code(),
        detail: refusal.message(),
        code: refusal.code(),
        key: refusal.key(),
        remaining_ms: refusal
            .remaining()
            .map(|remaining| remaining.as_millis().max(1)),
    };
    serde_json::to_string(&problem).unwrap_or_default()
}

/// The HTML page. It has no script, which an application's content security policy might forbid.
fn format_page(refusal: &Refusal, http: &impl Head) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;");
    let advice = match (refusal.reason, refusal.kind()) {
        (RefusalReason::InProgress, _) if refusal.allows_automatic_retry() => {
            "Reload this page in a moment to see its result. It will not be done twice."
        }
        (_, RefusalKind::Done | RefusalKind::Running) => {
            "Go back, and look whether it has gone through before you send it again."
        }
        (_, RefusalKind::Unavailable) => "Reload this page in a moment to send it again.",
        _ => "Go back and try again.",
    };
    // Only the path is taken, so the link cannot lead to another site.
    let referer = String::from_utf8_lossy(http.header_lines("referer").next().unwrap_or_default());
    let path = referer.splitn(4, '/').nth(3).unwrap_or_default();
    let path = escape(path.trim_start_matches(|c: char| matches!(c, '/' | '\\') || c <= ' '))
        .replace('"', "&quot;");
    let (title, code, message) = (
        get_title(refusal),
        refusal.code(),
        escape(refusal.message()),
    );
    let key = refusal.key().map_or(String::new(), |key| {
        format!(" <code>{}</code>", escape(key))
    });
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <h1>{message}</h1>\n<p>{advice}</p>\n\
         <p><a href=\"/{path}\">Go back</a> or <a href=\"/\">to the start page</a></p>\n\
         <p><code>{code}</code>{key}</p>\n"
    )
}

/// Whether `Accept` names HTML with a higher quality than JSON, as a browser's form does.
fn prefers_html(http: &impl Head) -> bool {
    let accept = http.join_header("accept").to_ascii_lowercase();
    let accept = String::from_utf8_lossy(&accept);
    let quality = |endings: &[&str]| {
        let items = accept
            .split(',')
            .map(|item| item.split_once(';').unwrap_or((item, "")));
        let items = items.filter(|(name, _)| endings.iter().any(|end| name.trim().ends_with(end)));
        let qualities = items.map(|(_, list)| {
            let quality = parameters::parse_list(list, ';').find(|(name, _)| *name == "q");
            quality
                .and_then(|(_, value)| value.parse().ok())
                .unwrap_or(1.0)
        });
        qualities.fold(0.0, f32::max)
    };
    let html = quality(&["/html"]);
    html > quality(&["/json", "+json"]) && html >= quality(&["*/*"])
}
