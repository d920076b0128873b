//! Parses a Redis URL, and reads the certificate files that it names.

use redis::{ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, io::tcp::TcpSettings};

use super::error::{convert_error, create_configuration_error};
use crate::store::error::StoreError;

/// Returns the address and the settings in `url`.
pub(super) fn parse_url(url: &str) -> Result<ConnectionInfo, StoreError> {
    let url = url.trim();
    if cfg!(not(feature = "tls")) && url.to_ascii_lowercase().starts_with("rediss:") {
        let message = "a `rediss://` URL needs the `tls` feature of no-repeat-runtime";
        return Err(create_configuration_error(message));
    }
    let info = url.into_connection_info().map_err(|error| {
        convert_error(error).with_context("not a Redis URL such as redis://127.0.0.1:6379")
    })?;
    let settings = apply_query_parameters(info.redis_settings().clone(), url)?;
    // twemproxy closes the connection on `CLIENT SETINFO`.
    let info = info.set_redis_settings(settings.set_skip_set_lib_name());
    let info = info.set_tcp_settings(create_tcp_settings());
    #[cfg(feature = "tls")]
    if let Some(certificates) = read_certificates(url)? {
        let client = redis::Client::build_with_tls(info, certificates);
        return Ok(client.map_err(convert_error)?.get_connection_info().clone());
    }
    Ok(info)
}

/// Parses each of `urls`. Fails if there is none.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) fn parse_urls(
    urls: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<ConnectionInfo>, StoreError> {
    let mut urls = urls.into_iter().peekable();
    if urls.peek().is_none() {
        return Err(create_configuration_error(
            "at least one Redis URL is required",
        ));
    }
    urls.map(|url| parse_url(url.as_ref())).collect()
}

/// Joins the hosts and ports of `servers`, without credentials.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) fn format_addresses(servers: &[ConnectionInfo]) -> String {
    let addresses = servers.iter().map(|info| info.addr().to_string());
    addresses.collect::<Vec<_>>().join(", ")
}

/// Applies the query parameters that other clients accept and redis-rs ignores. Rejects unknown ones.
fn apply_query_parameters(
    mut settings: RedisConnectionInfo,
    url: &str,
) -> Result<RedisConnectionInfo, StoreError> {
    let Some(url) = redis::parse_redis_url(url) else {
        return Ok(settings);
    };
    for (name, value) in url.query_pairs() {
        settings = match (&*name, value.parse()) {
            ("db" | "database", Ok(db)) if [0, db].contains(&settings.db()) => settings.set_db(db),
            ("db" | "database", _) => {
                return Err(create_configuration_error(
                    "a Redis URL must name one database, by its number",
                ));
            }
            ("user" | "username", _) => settings.set_username(value),
            ("pass" | "password", _) => settings.set_password(value),
            ("protocol", _) => settings,
            ("ssl_ca_certs" | "ssl_certfile" | "ssl_keyfile", _)
                if url.scheme().ends_with("ss") || url.scheme() == "valkeys" =>
            {
                settings
            }
            _ => {
                return Err(create_configuration_error(format_args!(
                    "the Redis URL's parameter `{name}` would have no effect: remove it (for TLS, \
                     write rediss://)"
                )));
            }
        };
    }
    Ok(settings)
}

/// Sets `TCP_NODELAY`, because each write is a complete batch.
pub(super) fn create_tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// Reads the files named by `ssl_ca_certs`, `ssl_certfile` and `ssl_keyfile`, as in redis-py's URLs.
#[cfg(feature = "tls")]
pub(super) fn read_certificates(url: &str) -> Result<Option<redis::TlsCertificates>, StoreError> {
    let url = redis::parse_redis_url(url.trim());
    let read_file = |parameter: &str| {
        let (_, path) = url
            .as_ref()?
            .query_pairs()
            .find(|pair| pair.0 == parameter)?;
        let describe_error =
            |error| create_configuration_error(format_args!("{parameter}: {path}: {error}"));
        Some(std::fs::read(&*path).map_err(describe_error))
    };
    let root_cert = read_file("ssl_ca_certs").transpose()?;
    let client_tls = match (read_file("ssl_certfile"), read_file("ssl_keyfile")) {
        (Some(cert), Some(key)) => Some(redis::ClientTlsConfig {
            client_cert: cert?,
            client_key: key?,
        }),
        (None, None) => None,
        _ => {
            return Err(create_configuration_error(
                "ssl_certfile and ssl_keyfile must be set together",
            ));
        }
    };
    let has_certificates = root_cert.is_some() || client_tls.is_some();
    Ok(has_certificates.then_some(redis::TlsCertificates {
        client_tls,
        root_cert,
    }))
}
