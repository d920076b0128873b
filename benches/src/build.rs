//! Build time and binary size of an app with 200 handlers, with and without the attribute.

use std::{fs, path::Path, process::Command, time::Instant};

use crate::{median, print_table_header};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Each handler takes a JSON type of its own, as in a real app. The first `guarded` have the attribute.
fn source(guarded: usize) -> String {
    let (mut items, mut services) = (String::new(), String::new());
    for n in 0..200 {
        let attribute = if n < guarded {
            "#[no_repeat_runtime::no_repeat_commit]"
        } else {
            ""
        };
        items += &format!(
            "#[derive(serde::Deserialize, serde::Serialize)]
            struct Order{n} {{ sku: String, quantity: u32, note{n}: Option<String> }}
            #[actix_web::post(\"/orders/{n}\")]
            {attribute}
            async fn order{n}(order: web::Json<Order{n}>) -> actix_web::Result<HttpResponse> {{
                if order.quantity == 0 {{ return Err(actix_web::error::ErrorBadRequest(\"none\")); }}
                actix_web::rt::task::yield_now().await;
                Ok(HttpResponse::Created().json(order))
            }}\n"
        );
        services += &format!(".service(order{n})");
    }
    format!(
        "use actix_web::{{App, HttpResponse, HttpServer, web}};
        use no_repeat_runtime::{{NoRepeat, Store}};
        {items}
        #[actix_web::main]
        async fn main() -> std::io::Result<()> {{
            let guard = NoRepeat::builder(Store::redis(\"redis://127.0.0.1\")?).build();
            HttpServer::new(move || App::new().app_data(guard.clone()){services})
                .bind(\"127.0.0.1:0\")?.run().await
        }}"
    )
}

pub fn run(rounds: usize) {
    let app = Path::new(HERE).join("target/app");
    fs::create_dir_all(app.join("src")).unwrap();
    let manifest = format!(
        "[workspace]
        [package]
        name = 'app'
        edition = '2024'
        [dependencies]
        actix-web = {{ version = '4', default-features = false, features = ['macros'] }}
        no-repeat-runtime = {{ path = '{HERE}/../no-repeat-runtime' }}
        serde = {{ version = '1', features = ['derive'] }}
        [profile.release]
        strip = true"
    );
    fs::write(app.join("Cargo.toml"), manifest).unwrap();

    print_table_header(
        "An app with 200 handlers, its dependencies built:",
        &["", "Unguarded", "Guarded", "More"],
    );
    let row = |name: &str, [plain, guarded]: [f64; 2]| {
        println!(
            "| {name} | {plain:.1} | {guarded:.1} | {:.0}% |",
            (guarded / plain - 1.0) * 100.0
        );
    };
    for (profile, folder) in [("dev", "debug"), ("release", "release")] {
        let build = |guarded| {
            fs::write(app.join("src/main.rs"), source(guarded)).unwrap();
            let (mut cargo, start) = (Command::new("cargo"), Instant::now());
            cargo.args([
                "build",
                "-q",
                "--profile",
                profile,
                "--target-dir",
                "target",
            ]);
            assert!(
                cargo
                    .current_dir(&app)
                    .env("CARGO_INCREMENTAL", "0")
                    .status()
                    .unwrap()
                    .success()
            );
            let size = fs::metadata(app.join("target").join(folder).join("app"))
                .unwrap()
                .len();
            (start.elapsed().as_secs_f64(), size as f64 / 1e6)
        };
        build(0);
        let both = |_| [0, 200].map(build);
        let builds: Vec<_> = (0..rounds.min(3)).map(both).collect();
        row(
            &format!("`{profile}` build, s"),
            [0, 1].map(|side| median(builds.iter().map(|pair| pair[side].0))),
        );
        if profile == "release" {
            row("stripped binary, MB", builds[0].map(|(_, size)| size));
            row("… with one handler guarded", [builds[0][0].1, build(1).1]);
        }
    }
}
