//! What the body costs as part of the key, beside what the handler's own parse of it costs.
//!
//! Requests go through actix-web's test service, on the memory store, so that no socket blurs it.

use std::{io::Write, time::Instant};

use actix_multipart::form::{MultipartForm, MultipartFormConfig, bytes::Bytes as File};
use actix_web::{App, FromRequest, HttpResponse, dev::Payload, test, web};
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use serde_json::{Value, json};

use crate::{median, print_table_header};

#[derive(serde::Deserialize)]
#[expect(dead_code)]
struct Line {
    sku: String,
    quantity: u32,
    price: f64,
    gift: bool,
}

#[derive(MultipartForm)]
struct Upload {
    #[expect(dead_code)]
    file: File,
}

async fn nothing() -> HttpResponse {
    HttpResponse::Ok().finish()
}

async fn unguarded<T>(_body: T) -> HttpResponse {
    nothing().await
}

#[no_repeat_commit(mode = in_flight, key = (caller, query))]
async fn without_body<T>(_body: T) -> HttpResponse {
    nothing().await
}

#[no_repeat_commit(mode = in_flight)]
async fn with_body<T>(_body: T) -> HttpResponse {
    nothing().await
}

fn word(random: &mut Rng) -> String {
    (0..random.usize(3..12))
        .map(|_| random.lowercase())
        .collect()
}

/// Joins items until they fill about `size` bytes.
fn fill(
    size: usize,
    [open, between, close]: [&str; 3],
    mut item: impl FnMut() -> String,
) -> Vec<u8> {
    let mut text = format!("{open}{}", item());
    while text.len() + 40 < size {
        text.extend([between, &item()]);
    }
    (text + close).into()
}

pub async fn run(rounds: usize) {
    const JSON: &str = "application/json";
    const MULTIPART: &str = "multipart/form-data; boundary=b";
    const LIST: [&str; 3] = ["[", ",", "]"];
    print_table_header(
        "The body as part of the key:",
        &[
            "Body",
            "Bytes",
            "Parse µs",
            "Key µs",
            "Key / parse",
            "Key MB/s",
        ],
    );
    let random = &mut Rng::with_seed(7);
    for size in [100, 100_000, 10_000_000] {
        let line = || {
            format!(
                r#"{{"sku":"{}","quantity":{},"price":{}.5,"gift":false}}"#,
                word(random),
                random.u8(..),
                random.u16(..)
            )
        };
        row::<web::Json<Vec<Line>>>(
            "JSON records, into structs",
            JSON,
            fill(size, LIST, line),
            rounds,
        )
        .await;
        let line = || {
            format!(
                r#"{{"sku":"{}","quantity":{}}}"#,
                word(random),
                random.u8(..)
            )
        };
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&fill(size, LIST, line)).unwrap();
        row::<web::Json<Value>>(
            "JSON records, gzip",
            JSON,
            encoder.finish().unwrap(),
            rounds,
        )
        .await;
        let member = || format!(r#""{}":{}"#, word(random), random.u32(..));
        row::<web::Json<Value>>(
            "JSON wide",
            JSON,
            fill(size, ["{", ",", "}"], member),
            rounds,
        )
        .await;
        let nest = || {
            (0..(size / 20).min(60)).fold("0".into(), |inner, _| {
                format!(r#"{{"{}":{inner},"a":1}}"#, word(random))
            })
        };
        row::<web::Json<Value>>(
            "JSON deep",
            JSON,
            fill(size - size / 100, LIST, nest),
            rounds,
        )
        .await;
        let text: String = (0..size - 20).map(|_| random.alphanumeric()).collect();
        row::<web::Json<Value>>(
            "JSON long string",
            JSON,
            json!({ "text": text }).to_string().into(),
            rounds,
        )
        .await;
        let escaped = || format!("\\u{:04x}", random.u16(0x4e00..0x9000));
        row::<web::Json<Value>>(
            "JSON escaped string",
            JSON,
            fill(size, ["\"", "", "\""], escaped),
            rounds,
        )
        .await;
        let field = || format!("{}={}+{}%21", word(random), word(random), word(random));
        let form = fill(size, ["", "&", ""], field);
        row::<web::Form<Vec<(String, String)>>>(
            "form",
            "application/x-www-form-urlencoded",
            form,
            rounds,
        )
        .await;
        let mut file = vec![0; size];
        random.fill(&mut file);
        let head = b"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n";
        let upload = [&head[..], &file, b"\r\n--b--\r\n"].concat();
        row::<MultipartForm<Upload>>("upload", MULTIPART, upload, rounds).await;
        row::<web::Bytes>("other bytes", "image/png", file, rounds).await;
    }
    let empty_parts = fill(16_000_000, ["", "", "--b--\r\n"], || {
        "--b\r\n\r\n\r\n".into()
    });
    row::<web::Bytes>("empty multipart parts", MULTIPART, empty_parts, rounds).await;
}

async fn row<T: FromRequest + 'static>(
    name: &str,
    content_type: &'static str,
    body: Vec<u8>,
    rounds: usize,
) {
    let app = App::new()
        .app_data(NoRepeat::builder(Store::memory()).build())
        .app_data(web::FormConfig::default().limit(16 << 20))
        .app_data(web::JsonConfig::default().limit(16 << 20))
        .app_data(web::PayloadConfig::new(32 << 20))
        .app_data(MultipartFormConfig::default().memory_limit(100 << 20))
        .route("/0", web::to(nothing))
        .route("/1", web::to(unguarded::<T>))
        .route("/2", web::to(without_body::<T>))
        .route("/3", web::to(with_body::<T>));
    let (app, body) = (test::init_service(app).await, web::Bytes::from(body));
    let repeats = (1_000_000 / body.len()).clamp(1, 5000);
    let time = async |path| {
        let start = Instant::now();
        for _ in 0..repeats {
            // As a socket delivers it: in pieces of no round size.
            let pieces: Vec<_> = body
                .chunks(60_000)
                .map(|piece| Ok(body.slice_ref(piece)))
                .collect();
            let request = test::TestRequest::post()
                .uri(path)
                .insert_header(("content-type", content_type));
            let request = match name.ends_with("gzip") {
                true => request.insert_header(("content-encoding", "gzip")),
                false => request,
            };
            let payload: Payload = Payload::from(stream::iter(pieces).boxed_local());
            let (request, _) = request.to_request().replace_payload(payload);
            assert_eq!(test::call_service(&app, request).await.status(), 200);
        }
        start.elapsed().as_secs_f64() * 1e6 / repeats as f64
    };
    let (mut parses, mut keys) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        parses.push(time("/1").await - time("/0").await);
        keys.push(time("/3").await - time("/2").await);
    }
    let (bytes, parse, key) = (body.len(), median(parses), median(keys));
    println!(
        "| {name} | {bytes} | {parse:.1} | {key:.1} | {:.2} | {:.0} |",
        key / parse,
        bytes as f64 / key
    );
}
