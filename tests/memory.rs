//! What the guard allocates. One test, alone in its process, since the allocator counts all threads.

use actix_multipart::form::{MultipartForm, MultipartFormConfig, tempfile::TempFile};
use actix_web::{App, dev::Payload, test, web};
use futures_util::{StreamExt, stream};
use no_repeat_runtime::{NoRepeat, Policy, Store, no_repeat_commit};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[derive(MultipartForm)]
struct Upload {
    file: TempFile,
}

async fn unguarded(form: MultipartForm<Upload>) -> String {
    form.file.size.to_string()
}

#[no_repeat_commit]
async fn guarded(form: MultipartForm<Upload>) -> String {
    unguarded(form).await
}

#[actix_web::test]
async fn upload_of_100_mb_passes_in_bounded_memory() {
    let guard = NoRepeat::builder(Store::memory()).build();
    let app = App::new()
        .app_data(guard.clone())
        .app_data(MultipartFormConfig::default().total_limit(usize::MAX));
    let app = app
        .route("/unguarded", web::to(unguarded))
        .route("/guarded", web::to(guarded))
        .service(
            web::resource("/middleware")
                .wrap(guard.enforce(Policy::window()))
                .to(unguarded),
        );
    let app = test::init_service(app).await;
    let upload = async |path, boundary| {
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n"
        );
        let content = (0..2000).map(|_| "x".repeat(50_000));
        let chunks = [head]
            .into_iter()
            .chain(content)
            .chain([format!("\r\n--{boundary}--\r\n")]);
        let payload: Payload = stream::iter(chunks)
            .map(|chunk| Ok(chunk.into()))
            .boxed_local()
            .into();
        let content_type = (
            "content-type",
            format!("multipart/form-data; boundary={boundary}"),
        );
        let request = test::TestRequest::post()
            .uri(path)
            .insert_header(content_type);
        HEAP.reset_peak_usage();
        let response =
            test::call_service(&app, request.to_request().replace_payload(payload).0).await;
        (response.status().as_u16(), HEAP.peak_usage())
    };
    let (_, without) = upload("/unguarded", "one").await;
    // The middleware buffers `max_body` bytes, and copies them once to hash a multipart prefix.
    for (path, allowance) in [("/guarded", 1_000_000), ("/middleware", 40_000_000)] {
        for (boundary, expected) in [("one", 200), ("other", 409)] {
            let (status, with) = upload(path, boundary).await;
            assert_eq!(status, expected, "{path}");
            assert!(
                with < without + allowance,
                "{path}: {with} against {without}"
            );
        }
    }
}
