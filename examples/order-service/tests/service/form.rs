//! The plain form, in a browser.

use no_repeat_tests::{
    client::{Request, get, post},
    ms,
    redis::Redis,
    sleep, wait_until,
};
use serde_json::json;
use tempfile::tempdir;

use crate::{
    Service,
    browser::Browser,
    sqlite,
    visit::{FITS, ITEMS, MARKUP, PHONE, Setting, Visit, in_each_setting},
};

in_each_setting! {
    double_click_ends_on_one_confirmation,
    back_and_send_again_orders_nothing,
    form_orders_once_however_late_it_is_sent_again,
    quantities_that_the_browser_accepts_are_ordered,
    mistake_is_named_at_its_field_and_can_be_corrected,
    lost_session_has_a_recovery_link,
    one_browser_is_one_guest_on_both_pages,
    second_click_on_a_slow_handler_has_a_recovery_link,
}

const SENT: &str = "This form was already sent";

async fn wait_for_heading(browser: &Browser, heading: &str) {
    let holds = format!(
        "document.readyState == 'complete' && document.querySelector('h1')?.textContent == '{heading}'"
    );
    browser.wait_for(&holds).await;
}

/// Sends the form, and returns the next page's heading.
async fn send(browser: &Browser) -> String {
    browser.follow("#place").await;
    browser.text("h1").await
}

async fn double_click_ends_on_one_confirmation(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let browser = &visit.browser;
    assert_eq!(browser.evaluate("document.scripts.length").await, 0);
    assert!(include_str!("../../src/form/mod.rs").contains(&browser.text("mark").await));
    browser.fill("sku", MARKUP).await;
    browser.screenshot("form").await;
    browser.click("#place", 2).await;
    wait_for_heading(browser, "Order 1 is placed").await;
    assert!(visit.service.has_counted("submit", "replayed", 1).await);
    assert_eq!(browser.evaluate(ITEMS).await, json!([MARKUP]));
    assert_eq!(browser.evaluate(FITS).await, true);
    browser.screenshot("confirmation").await;

    browser.follow("#again").await;
    browser.fill("sku", MARKUP).await;
    assert_eq!(send(browser).await, "Order 2 is placed");
}

async fn back_and_send_again_orders_nothing(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let browser = &visit.browser;
    assert_eq!(send(browser).await, "Order 1 is placed");
    assert_eq!(browser.back().await, setting.caches_pages);
    // Only the back/forward cache still has the form. Without it the page is fetched again.
    if setting.caches_pages {
        assert_eq!(send(browser).await, "Order 1 is placed");
        browser.back().await;
        // A change makes another key for the guard, but it is the same form.
        browser.fill("sku", "rice").await;
        browser.follow("#place").await;
        assert_eq!(
            browser.text("#problem").await,
            "Your change was not ordered: 1 × rice"
        );
    }
    assert_eq!(browser.text("h1").await, SENT);
    assert_eq!(browser.text("#placed").await, "Order 1: 1 × tea");
    assert_eq!(visit.rows().await, 1);
    browser.screenshot("sent").await;

    browser.follow("#again").await;
    // On PostgreSQL the refused insert has used up an id.
    assert!(send(browser).await.ends_with("is placed"));
    assert_eq!(visit.rows().await, 2);
}

async fn form_orders_once_however_late_it_is_sent_again(setting: Setting) {
    let mut visit = Visit::start(setting, "/form", PHONE).await;
    // The form stays on the screen, as it does when the first answer is lost.
    let send_unseen = "fetch(location, {method: 'POST', \
        body: new URLSearchParams(new FormData(document.forms[0]))}).then(page => page.status)";
    assert_eq!(visit.browser.evaluate(send_unseen).await, 200);
    assert_eq!(visit.rows().await, 1);

    // Without its key the guard is where it would be any time later.
    visit.restart_without_keys().await;
    assert_eq!(send(&visit.browser).await, SENT);
    assert_eq!(
        visit
            .browser
            .evaluate("document.querySelector('#problem')")
            .await,
        json!(null)
    );
    assert_eq!(visit.rows().await, 1);
}

async fn quantities_that_the_browser_accepts_are_ordered(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let browser = &visit.browser;
    for (typed, ordered) in [("1.0", "1"), ("2.00", "2"), ("1e2", "100")] {
        browser.fill("quantity", typed).await;
        browser.follow("#place").await;
        let last = browser.text("#orders tr:last-child td:last-child").await;
        assert_eq!(last, ordered);
        browser.follow("#again").await;
    }
}

async fn mistake_is_named_at_its_field_and_can_be_corrected(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let browser = &visit.browser;
    for (sku, quantity, field, name) in [
        ("   ", "3", "sku", "Item"),
        (&"x".repeat(81), "3", "sku", "Item"),
        (MARKUP, "1.5", "quantity", "Quantity"),
        (MARKUP, "1000", "quantity", "Quantity"),
    ] {
        // Not every browser checks a form before it sends it.
        browser
            .evaluate("document.forms[0].noValidate = true")
            .await;
        browser.fill("sku", sku).await;
        browser.fill("quantity", quantity).await;
        browser.follow("#place").await;
        assert!(browser.text("#problem").await.starts_with(name));
        let shown = "[sku.value, quantity.value, document.querySelector('[aria-invalid]').id]";
        assert_eq!(browser.evaluate(shown).await, json!([sku, quantity, field]));
    }
    browser.screenshot("mistake").await;
    browser.fill("quantity", "2").await;
    assert_eq!(send(browser).await, "Order 1 is placed");
}

async fn lost_session_has_a_recovery_link(setting: Setting) {
    const CAUSE: &str = "Your session cookie is missing or out of date";
    let mut visit = Visit::start(setting, "/form", PHONE).await;
    visit.browser.command("Network.clearBrowserCookies").await;
    visit.browser.fill("sku", MARKUP).await;
    assert_eq!(send(&visit.browser).await, CAUSE);
    visit.browser.screenshot("error").await;
    visit.browser.follow("#onward").await;

    visit.restart_on_a_new_database().await;
    assert_eq!(send(&visit.browser).await, CAUSE);
    visit.browser.follow("#onward").await;
    assert_eq!(send(&visit.browser).await, "Order 1 is placed");
    assert_eq!(visit.browser.evaluate(ITEMS).await, json!([MARKUP]));
}

async fn one_browser_is_one_guest_on_both_pages(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let (browser, port) = (&visit.browser, visit.service.port);
    send(browser).await;
    browser.open(port, "/").await;
    browser.wait_for("orders.rows.length == 1").await;
    browser.fill("sku", "rice").await;
    browser.click("#place", 1).await;
    browser.wait_for("orders.rows.length == 2").await;
    browser.open(port, "/form").await;
    send(browser).await;
    assert_eq!(browser.evaluate(ITEMS).await, json!(["tea", "rice", "tea"]));
}

async fn second_click_on_a_slow_handler_has_a_recovery_link(setting: Setting) {
    let visit = Visit::start(setting, "/form", PHONE).await;
    let browser = &visit.browser;
    let writer = visit.block_writes().await;
    let release = async {
        sleep(ms(6500)).await;
        drop(writer);
    };
    tokio::join!(browser.click("#place", 2), release);
    wait_for_heading(browser, "Order 1 is placed").await;

    // This time the handler outlasts the second click's `wait`.
    browser.follow("#again").await;
    let writer = visit.block_writes().await;
    browser.click("#place", 2).await;
    wait_for_heading(browser, "Your order is still being placed").await;
    drop(writer);
    wait_until("it is placed", async || visit.rows().await == 2).await;
    browser.follow("#onward").await;
    assert_eq!(browser.text("#placed").await, "Order 2: 1 × tea");
}

#[actix_web::test]
async fn every_error_is_a_page_with_its_cause_and_a_link() {
    let (mut redis, data_directory) = (Redis::start().await, tempdir().unwrap());
    let service = Service::start(&data_directory, Some(redis.url())).await;
    let (port, token) = (service.port, service.guest().await);
    let redirect = get(port, "/form").send().await;
    let form = post(port, redirect.header("location").unwrap());
    let cookie = format!("guest={token}");
    let (form, tea) = (form.header("cookie", &cookie), "sku=tea&quantity=1");

    let expect = async |request: Request, status, cause| {
        let page = request.send().await;
        assert_eq!(page.status, status, "{cause}");
        assert_eq!(
            page.header("content-type"),
            Some("text/html; charset=utf-8")
        );
        let has_recovery_link = ["id=\"onward\"", "<form"]
            .iter()
            .any(|way| page.text().contains(way));
        assert!(
            page.text().contains(cause) && has_recovery_link,
            "{}",
            page.text()
        );
    };
    for (request, status, cause) in [
        (form.form("quantity=1"), 422, "Item needs"),
        (form.form("sku=a%00b&quantity=1"), 422, "Item needs"),
        (form.form("sku=tea"), 422, "Quantity needs"),
        (form.form("sku=tea&quantity=NaN"), 422, "Quantity needs"),
        (form.form("sku=tea&quantity=1e99"), 422, "Quantity needs"),
        (form.form("sku=a&sku=b"), 400, "could not be read"),
        (form.json("{}"), 415, "could not be read"),
        (form.form("x".repeat(40_000)), 413, "too large"),
        (get(port, "/form/cut-short"), 404, "no such form"),
        (post(port, "/form").form(tea), 405, "no such form"),
        (get(port, "/form/orders/1"), 401, "session cookie"),
        (
            get(port, "/form/orders/1").header("cookie", &cookie),
            404,
            "no such form or order",
        ),
    ] {
        expect(request, status, cause).await;
    }

    let broken = sqlx::raw_sql("DROP TABLE orders");
    broken
        .execute(&mut sqlite(&data_directory).await)
        .await
        .unwrap();
    expect(form.form(tea), 500, "database failed").await;
    redis.process.kill();
    expect(form.form(tea), 503, "cannot take orders now").await;
}
