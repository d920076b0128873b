//! Seeing and freeing a key, and repeats that take turns.

use no_repeat_runtime::{ForgetError, KeyState};

use crate::server::*;

/// The runbook's steps, with the key from a refusal, on another instance than the one that runs it.
pub async fn assert_runbook_works(store: Store) {
    for server in [
        TestServer::on(store.clone(), guarded!(expire = 20, group = "short")),
        TestServer::on(store.clone(), guarded!(expire = "24h", group = "long")),
        TestServer::on(store.clone(), guarded!(mode = replay)),
    ] {
        let support = NoRepeat::builder(store.clone()).build();
        let first = server.start_paused(&server.from("ann")).await;
        let refusal = server.from("ann").send().await.json();
        let key = refusal["key"].as_str().unwrap();
        assert!(matches!(
            support.inspect(key).await,
            Ok(KeyState::Running {
                remaining: Some(_),
                ..
            })
        ));
        assert_eq!(support.forget(key).await, Err(ForgetError::Running));
        assert_eq!(server.finish(first).await, RAN);

        // The second round's handler is quick, so a short window gets no note of its end.
        for runs in 2..4 {
            let state = support.inspect(key).await.unwrap();
            assert!(
                matches!(state, KeyState::Finished { remaining: Some(left), .. } if left > ms(5000)),
                "{state:?}"
            );
            support.forget(format!(" {key}\n")).await.unwrap();
            assert_eq!(support.inspect(key).await, Ok(KeyState::Free));
            expect!(server.from("ann") => RAN);
            assert_eq!(server.run_count(), runs);
        }
    }
}

#[actix_web::test]
async fn runbook_releases_a_stuck_key_in_memory_and_on_redis() {
    let redis = Redis::start().await;
    tokio::join!(
        assert_runbook_works(Store::memory()),
        assert_runbook_works(redis.store())
    );
}

#[actix_web::test]
async fn only_the_guards_own_keys_are_touched() {
    let redis = Redis::start().await;
    let other = TestServer::start(
        builder(redis.store()).prefix("other:"),
        guarded!(expire = "24h"),
    );
    expect!(other.from("ann") => RAN);
    let foreign = [
        redis.get_only_key().await,
        "session:1".into(),
        format!("no_repeat:{}", "A".repeat(22)),
    ];
    let guard = NoRepeat::builder(redis.store()).build();
    for key in &foreign {
        redis.run::<()>(&format!("SET {key} theirs NX")).await;
        assert!(guard.inspect(key).await.is_err());
        assert!(matches!(
            guard.forget(key).await,
            Err(ForgetError::Store(_))
        ));
    }
    assert_eq!(redis.keys().await.len(), 3);
}

#[actix_web::test]
async fn page_shows_the_key_and_a_way_on_that_stays_on_the_site() {
    let server = TestServer::in_memory(guarded!(mode = replay, key = user_id, wait = 0));
    let _first = server.start_paused(&server.from("ann")).await;
    let key = server.from("ann").send().await.json()["key"]
        .as_str()
        .unwrap()
        .to_owned();
    for (referer, link) in [
        (
            "https://shop.example/form?a=1&b=\"><b>",
            "/form?a=1&amp;b=&quot;>&lt;b>",
        ),
        ("https://other.example//other.example/", "/other.example/"),
        ("javascript:alert(1)", "/"),
    ] {
        let page = server
            .from("ann")
            .header("accept", "text/html")
            .header("referer", referer)
            .send()
            .await;
        for text in [
            &key,
            "Reload this page",
            &format!("<a href=\"{link}\">Go back"),
        ] {
            assert!(page.text().contains(text), "{}", page.text());
        }
    }
    assert_eq!(server.run_count(), 1);
}

#[actix_web::test]
async fn toggle_that_overlaps_another_waits_for_its_turn_and_runs() {
    let redis = Redis::start().await;
    let server = TestServer::on(
        redis.store(),
        guarded!(mode = in_flight, key = user_id, wait = 5),
    );
    let like = server.start_paused(&server.from("ann")).await;
    let mut later = Vec::new();
    for _ in 0..5 {
        later.push(server.from("ann").header("x-sleep", 20).start().await);
        sleep(ms(100)).await;
    }
    assert_eq!(server.run_count(), 1);
    assert_eq!(server.finish(like).await, RAN);
    for (index, mut connection) in later.into_iter().enumerate() {
        assert_eq!(
            connection.response().await.unwrap().text(),
            format!("run {}", index + 2)
        );
    }
}
