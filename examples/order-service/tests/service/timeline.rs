//! The page at `/`, in a browser.

use no_repeat_tests::wait_until;
use serde_json::json;

use crate::{
    browser::{Browser, DOWN, ENTER, TAB},
    visit::{DESKTOP, FITS, ITEMS, MARKUP, PHONE, Setting, Visit, in_each_setting},
};

in_each_setting! {
    burst_shows_the_problem_and_each_cure,
    window_counts_down_and_ends,
    rows_stay_until_start_over_deletes_them,
    reload_does_not_get_past_the_window,
    order_that_a_stop_lets_finish_is_accepted,
    failures_are_counted_and_name_the_field,
    new_database_gets_one_new_guest,
    code_matches_the_guard_after_back,
    countdown_belongs_to_the_item,
    lost_answer_is_retried,
    spaces_make_no_new_item_and_a_long_one_is_not_cut,
    hung_service_gets_a_message_and_leaves_the_page_usable,
    transaction_orders_once_through_crashes,
    phone_shows_a_tap_in_its_first_screen,
    keyboard_works_and_markup_stays_text,
}

const HANDLERS: &str = concat!(
    include_str!("../../src/demo.rs"),
    include_str!("../../src/transactions.rs")
);
const ONE_ACCEPTED: &str = "1 accepted, 0 refused, 0 replayed";

async fn wait_for_outcome(browser: &Browser, summary: &str, rows: usize) {
    let holds = format!("summary.textContent == '{summary}' && orders.rows.length == {rows}");
    browser.wait_for(&holds).await;
}

async fn wait_for_key(browser: &Browser, text: &str) {
    let holds = format!("key.parentNode.textContent.startsWith('{text}')");
    browser.wait_for(&holds).await;
}

async fn choose(browser: &Browser, mode: &str) {
    browser.click(&format!("[value={mode}]"), 1).await;
}

async fn start_over(browser: &Browser) {
    browser.click("#reset", 1).await;
    browser.wait_for("!reset.disabled").await;
    wait_for_outcome(browser, "0 accepted, 0 refused, 0 replayed", 0).await;
}

async fn burst_shows_the_problem_and_each_cure(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    for (mode, summary, rows) in [
        ("none", "10 accepted, 0 refused, 0 replayed", 10),
        ("in_flight", "1 accepted, 9 refused, 0 replayed", 11),
        ("replay", "1 accepted, 0 refused, 9 replayed", 12),
        ("window", "1 accepted, 9 refused, 0 replayed", 13),
        ("transaction", "1 accepted, 0 refused, 9 replayed", 14),
    ] {
        choose(browser, mode).await;
        browser.click("#burst", 1).await;
        wait_for_outcome(browser, summary, rows).await;
        let shown = browser.text("#attribute").await;
        let route = format!("/{mode}/{{round}}\"");
        let mut lines = HANDLERS.lines().skip_while(|line| !line.contains(&route));
        assert!(mode == "none" || lines.nth(1).unwrap().trim() == shown);
    }
}

async fn window_counts_down_and_ends(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "window").await;
    browser.click("#place", 6).await;
    wait_for_outcome(browser, "1 accepted, 5 refused, 0 replayed", 1).await;
    browser.wait_for("key.value > 0 && key.value < 0.7").await;
    browser.screenshot("desktop").await;
    wait_for_key(browser, "The key is free").await;
    browser.click("#place", 1).await;
    wait_for_outcome(browser, "2 accepted, 5 refused, 0 replayed", 2).await;
}

async fn rows_stay_until_start_over_deletes_them(setting: Setting) {
    let mut visit = Visit::start(setting, "/", DESKTOP).await;
    visit.browser.click("#place", 1).await;
    wait_for_outcome(&visit.browser, ONE_ACCEPTED, 1).await;
    visit.service.restart().await;
    let browser = &visit.browser;
    browser.reload().await;
    browser.wait_for("orders.rows.length == 1").await;
    choose(browser, "replay").await;
    browser.click("#place", 1).await;
    wait_for_outcome(browser, ONE_ACCEPTED, 2).await;

    // The kept response names a deleted order, so it must not come back.
    start_over(browser).await;
    assert_eq!(visit.rows().await, 0);
    browser.click("#place", 1).await;
    wait_for_outcome(browser, ONE_ACCEPTED, 1).await;

    // An order that is still on its way goes too.
    choose(browser, "window").await;
    browser.click("#place", 1).await;
    start_over(browser).await;
    assert!(visit.service.has_counted("window", "accepted", 1).await);
    assert_eq!(visit.rows().await, 0);
}

async fn reload_does_not_get_past_the_window(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "window").await;
    browser.click("#place", 1).await;
    browser.reload().await;
    wait_for_key(browser, "The window ends in").await;
    browser.click("#place", 1).await;
    wait_for_outcome(browser, "0 accepted, 1 refused, 0 replayed", 1).await;
    assert_eq!(visit.rows().await, 1);
}

async fn order_that_a_stop_lets_finish_is_accepted(setting: Setting) {
    let mut visit = Visit::start(setting, "/", DESKTOP).await;
    let (browser, service) = (&visit.browser, &mut visit.service);
    choose(browser, "window").await;
    browser.evaluate("delay.value = 2000").await;
    browser.click("#place", 1).await;
    wait_until("it is accepted", async || {
        service.has_counted("window", "accepted", 1).await
    })
    .await;
    service.process.signal("TERM");
    assert!(service.process.wait_for_exit().await.success());
    browser
        .wait_for("stale.textContent.includes('out of date')")
        .await;
    assert_eq!(browser.text("#summary").await, ONE_ACCEPTED);
    assert_eq!(browser.text(".label").await, "accepted · order 1");

    service.restart().await;
    browser
        .wait_for("orders.rows.length == 1 && stale.textContent == ''")
        .await;
}

async fn failures_are_counted_and_name_the_field(setting: Setting) {
    let mut visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "window").await;
    browser.fill("sku", "   ").await;
    browser.click("#place", 1).await;
    wait_for_outcome(browser, "0 accepted, 0 refused, 0 replayed, 1 failed", 0).await;
    let problem = browser.text("#problem").await;
    assert_eq!(
        problem,
        "Item needs 1 to 80 printable characters, and not only spaces."
    );
    assert_eq!(browser.text("#key-text").await, "The key is free");

    browser.fill("sku", "tea").await;
    browser.click("#place", 1).await;
    wait_for_outcome(browser, "1 accepted, 0 refused, 0 replayed, 1 failed", 1).await;
    assert_eq!(browser.text("#problem").await, "");

    visit.service.process.kill();
    browser.click("#place", 1).await;
    wait_for_outcome(browser, "1 accepted, 0 refused, 0 replayed, 2 failed", 1).await;
    browser.screenshot("failures").await;
    browser.click("#reset", 1).await;
    browser
        .wait_for("problem.textContent.includes('could not be deleted')")
        .await;
    assert_eq!(browser.evaluate(ITEMS).await, json!(["tea"]));
}

async fn new_database_gets_one_new_guest(setting: Setting) {
    let mut visit = Visit::start(setting, "/", DESKTOP).await;
    visit.browser.click("#place", 2).await;
    wait_for_outcome(&visit.browser, "2 accepted, 0 refused, 0 replayed", 2).await;
    choose(&visit.browser, "window").await;
    visit.restart_on_a_new_database().await;
    visit.browser.click("#burst", 1).await;
    wait_for_outcome(&visit.browser, "1 accepted, 9 refused, 0 replayed", 1).await;
    assert_eq!(visit.rows().await, 1);
}

async fn code_matches_the_guard_after_back(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "replay").await;
    browser.follow("header a").await;
    assert_eq!(browser.back().await, setting.caches_pages);
    assert_eq!(browser.evaluate("controls.mode.value").await, "replay");
    assert!(browser.text("#attribute").await.contains("mode = replay"));
}

async fn countdown_belongs_to_the_item(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "replay").await;
    browser.click("#place", 1).await;
    wait_for_key(browser, "The response is kept for").await;
    browser.fill("sku", "rice").await;
    wait_for_key(browser, "The key is free").await;
    // Had the key been free only because its time ran out, no countdown would come back.
    browser.fill("sku", "tea").await;
    wait_for_key(browser, "The response is kept for").await;
}

async fn spaces_make_no_new_item_and_a_long_one_is_not_cut(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    choose(browser, "replay").await;
    for item in ["tea", "tea ", &"x".repeat(81)] {
        browser
            .evaluate(&format!("sku.value = '{item}', place.click()"))
            .await;
    }
    wait_for_outcome(browser, "1 accepted, 0 refused, 1 replayed, 1 failed", 1).await;
    assert_eq!(browser.evaluate("sku.maxLength").await, -1);
}

async fn hung_service_gets_a_message_and_leaves_the_page_usable(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    visit.service.process.signal("STOP");
    visit.browser.click("#reset", 1).await;
    let is_usable = "problem.textContent.includes('could not be deleted') && !controls.inert";
    visit.browser.wait_for(is_usable).await;
    visit.service.process.signal("CONT");
}

async fn lost_answer_is_retried(setting: Setting) {
    let visit = Visit::start(setting, "/", DESKTOP).await;
    let browser = &visit.browser;
    for (mode, summary, rows) in [
        ("none", "1 accepted, 0 refused, 0 replayed, 1 lost", 2),
        ("window", "0 accepted, 1 refused, 0 replayed, 1 lost", 1),
        ("replay", "0 accepted, 0 refused, 1 replayed, 1 lost", 1),
        (
            "transaction",
            "0 accepted, 0 refused, 1 replayed, 1 lost",
            1,
        ),
    ] {
        start_over(browser).await;
        choose(browser, mode).await;
        browser.click("#lose", 1).await;
        wait_for_outcome(browser, summary, rows).await;
    }
    let id = browser.text("#orders td").await;
    let retry = browser.text(".replayed .label").await;
    assert_eq!(retry, format!("replayed · order {id}"));
    assert_eq!(visit.rows().await, 1);
    browser.screenshot("lost").await;
}

async fn transaction_orders_once_through_crashes(setting: Setting) {
    let mut visit = Visit::start(setting, "/", DESKTOP).await;
    choose(&visit.browser, "transaction").await;
    visit.browser.evaluate("delay.value = 2000").await;
    visit.browser.click("#place", 1).await;
    wait_until("it runs", async || {
        visit.service.has_counted("order", "accepted", 1).await
    })
    .await;
    visit.restart_without_keys().await;
    wait_for_key(&visit.browser, "No answer yet").await;
    assert_eq!(visit.rows().await, 0);

    // The slider must not make the retry another request, which its key would refuse.
    visit.browser.evaluate("delay.value = 0").await;
    visit.browser.click("#place", 1).await;
    wait_for_outcome(
        &visit.browser,
        "1 accepted, 0 refused, 0 replayed, 1 failed",
        1,
    )
    .await;
    visit.restart_without_keys().await;
    visit.browser.click("#place", 1).await;
    wait_for_outcome(
        &visit.browser,
        "1 accepted, 0 refused, 1 replayed, 1 failed",
        1,
    )
    .await;

    wait_for_key(&visit.browser, "The key is free").await;
    visit.browser.click("#place", 1).await;
    wait_for_outcome(
        &visit.browser,
        "2 accepted, 0 refused, 1 replayed, 1 failed",
        2,
    )
    .await;
}

async fn phone_shows_a_tap_in_its_first_screen(setting: Setting) {
    let visit = Visit::start(setting, "/", PHONE).await;
    let browser = &visit.browser;
    choose(browser, "window").await;
    browser.click("#place", 2).await;
    wait_for_outcome(browser, "1 accepted, 1 refused, 0 replayed", 1).await;
    browser.screenshot("phone").await;
    let in_sight = "scrollY == 0 && timeline.getBoundingClientRect().bottom <= innerHeight";
    assert_eq!(browser.evaluate(in_sight).await, true);
    assert_eq!(browser.evaluate(FITS).await, true);
}

async fn keyboard_works_and_markup_stays_text(setting: Setting) {
    let visit = Visit::start(setting, "/", (320, 720)).await;
    let browser = &visit.browser;
    assert_eq!(browser.label("#delay").await, "The server takes 1.0 s");
    let keys = [
        TAB, TAB, DOWN, DOWN, DOWN, TAB, TAB, MARKUP, TAB, ENTER, ENTER,
    ];
    browser.press(&keys.concat()).await;
    wait_for_outcome(browser, "1 accepted, 0 refused, 1 replayed", 1).await;
    assert_eq!(browser.evaluate(ITEMS).await, json!([MARKUP]));
    assert_eq!(browser.evaluate(FITS).await, true);
}
