//! A service, with a browser on one of its pages.

use std::{any::Any, fs};

use no_repeat_tests::{redis::Redis, sql::Postgres};
use sqlx::{Connection, PgConnection, raw_sql};
use tempfile::{TempDir, tempdir};

use crate::{Service, browser::Browser, sqlite};

pub const DESKTOP: (u32, u32) = (1100, 720);
pub const PHONE: (u32, u32) = (390, 720);

pub const MARKUP: &str = "\"><img src=x><b>茶</b>";
pub const ITEMS: &str =
    "[...document.querySelectorAll('#orders td:nth-child(2)')].map(cell => cell.textContent)";
pub const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether the browser has its back/forward cache.
    pub caches_pages: bool,
    pub uses_redis: bool,
    pub uses_postgres: bool,
}

/// Makes three tests of each function that takes a `Setting`.
macro_rules! in_each_setting {
    ($($test:ident,)*) => {$(
        mod $test {
            use crate::visit::Setting;

            #[actix_web::test]
            async fn with_back_forward_cache_in_memory() {
                super::$test(Setting { caches_pages: true, uses_redis: false, uses_postgres: false }).await;
            }

            #[actix_web::test]
            async fn without_back_forward_cache_on_redis() {
                super::$test(Setting { caches_pages: false, uses_redis: true, uses_postgres: false }).await;
            }

            #[actix_web::test]
            async fn on_postgres() {
                super::$test(Setting { caches_pages: true, uses_redis: false, uses_postgres: true }).await;
            }
        }
    )*};
}
pub(crate) use in_each_setting;

pub struct Visit {
    pub browser: Browser,
    pub service: Service,
    pub redis: Option<Redis>,
    postgres: Option<Postgres>,
    pub data_directory: TempDir,
}

impl Visit {
    pub async fn start(setting: Setting, path: &str, size: (u32, u32)) -> Self {
        let redis = match setting.uses_redis {
            true => Some(Redis::start().await),
            false => None,
        };
        let data_directory = tempdir().unwrap();
        let postgres = match setting.uses_postgres {
            true => Some(Postgres::start().await),
            false => None,
        };
        let service = match &postgres {
            Some(postgres) => Service::on_postgres(&postgres.url()).await,
            None => Service::start(&data_directory, redis.as_ref().map(Redis::url)).await,
        };
        let browser = Browser::start(size, setting.caches_pages).await;
        browser.open(service.port, path).await;
        Self {
            browser,
            service,
            redis,
            postgres,
            data_directory,
        }
    }

    /// How many orders the database holds, of all guests.
    pub async fn rows(&self) -> i64 {
        if let Some(postgres) = &self.postgres {
            return postgres
                .run("SELECT count(*) FROM orders")
                .await
                .trim()
                .parse()
                .unwrap();
        }
        let count = sqlx::query_scalar("SELECT count(*) FROM orders");
        count
            .fetch_one(&mut sqlite(&self.data_directory).await)
            .await
            .unwrap()
    }

    /// Blocks every write of an order, until the returned connection is dropped.
    pub async fn block_writes(&self) -> Box<dyn Any> {
        if let Some(postgres) = &self.postgres {
            let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
            raw_sql("BEGIN; LOCK orders IN SHARE MODE")
                .execute(&mut connection)
                .await
                .unwrap();
            return Box::new(connection);
        }
        let mut connection = sqlite(&self.data_directory).await;
        raw_sql("BEGIN IMMEDIATE")
            .execute(&mut connection)
            .await
            .unwrap();
        Box::new(connection)
    }

    /// Crashes the service, and starts it again with none of the keys in its store.
    pub async fn restart_without_keys(&mut self) {
        if let Some(redis) = &self.redis {
            redis.run::<()>("FLUSHALL").await;
        }
        self.service.restart().await;
    }

    pub async fn restart_on_a_new_database(&mut self) {
        self.service.process.kill();
        if let Some(postgres) = &self.postgres {
            postgres
                .run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
                .await;
        }
        for file in fs::read_dir(&self.data_directory).unwrap() {
            fs::remove_file(file.unwrap().path()).unwrap();
        }
        self.service.restart().await;
    }
}
