//! Opens single-server connections, with the application's credentials provider and address map.

use std::{collections::HashMap, error::Error, fmt, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use redis::{
    ConnectionAddr, ConnectionInfo, ErrorKind, RedisError, RedisResult, aio::MultiplexedConnection,
};
use tokio::time::timeout;

use super::{connection::connect_to_server, info::Address};
use crate::background;

/// The limit on one call of the provider. It may outlast several attempts to connect.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30);

/// A Redis user name and password, as [`RedisStoreBuilder::credentials_provider`] returns them.
///
/// [`RedisStoreBuilder::credentials_provider`]: crate::RedisStoreBuilder::credentials_provider
#[derive(Clone)]
pub struct RedisCredentials {
    username: String,
    password: String,
}

impl RedisCredentials {
    /// For a server with only `requirepass`, `username` is `"default"`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            username: username.into(),
            password: password.into(),
        }
    }

    /// Replaces the user name and the password in `info`.
    pub(super) fn apply_to(&self, info: ConnectionInfo) -> ConnectionInfo {
        let settings = info.redis_settings().clone().set_username(&self.username);
        info.set_redis_settings(settings.set_password(&self.password))
    }
}

/// Omits the password.
impl fmt::Debug for RedisCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCredentials")
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}

pub(super) type ProviderResult = Result<RedisCredentials, Box<dyn Error + Send + Sync>>;
type CredentialsProvider = Arc<dyn Fn() -> BoxFuture<'static, ProviderResult> + Send + Sync>;
type ProviderCall = Shared<BoxFuture<'static, RedisResult<RedisCredentials>>>;

/// The connection settings that a URL cannot express.
#[derive(Default)]
pub(super) struct Dialer {
    pub credentials_provider: Option<CredentialsProvider>,
    /// From the address that a server announces to the address to connect to.
    pub address_map: HashMap<Address, Address>,
    /// The provider call in progress, which concurrent attempts to connect share.
    pending_call: Arc<Mutex<Option<ProviderCall>>>,
}

impl Dialer {
    /// Connects to the server in `info`.
    pub async fn connect(&self, info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        match self.fetch_credentials().await? {
            Some(credentials) => connect_to_server(credentials.apply_to(info)).await,
            None => connect_to_server(info).await,
        }
    }

    /// Connects to the server that announces `address`, with the other settings of `template`.
    pub async fn connect_to_announced(
        &self,
        template: &ConnectionInfo,
        address: Address,
    ) -> RedisResult<MultiplexedConnection> {
        let address = self.address_map.get(&address).cloned().unwrap_or(address);
        let mut target = template.addr().clone();
        match &mut target {
            ConnectionAddr::TcpTls { host, port, .. } => {
                (*host, *port) = (address.host, address.port);
            }
            other => *other = ConnectionAddr::Tcp(address.host, address.port),
        }
        self.connect(template.clone().set_addr(target)).await
    }

    /// Calls the provider, if there is one. The call runs on the background thread, so cancelling
    /// an attempt to connect does not cancel it, and its panic does not end a dispatcher.
    pub async fn fetch_credentials(&self) -> RedisResult<Option<RedisCredentials>> {
        let Some(provider) = &self.credentials_provider else {
            return Ok(None);
        };
        let runtime = background::get_handle()?;
        let start_call = || {
            let (provider, pending_call) = (Arc::clone(provider), Arc::clone(&self.pending_call));
            let call = async move { timeout(PROVIDER_TIMEOUT, provider()).await? };
            let call = runtime.spawn(call.boxed());
            let call = async move {
                let result = call.await.unwrap_or_else(|panic| Err(panic.into()));
                *pending_call.lock() = None;
                result.map_err(|error| {
                    let message = "the credentials provider failed";
                    RedisError::from((ErrorKind::Client, message, error.to_string()))
                })
            };
            let call = call.boxed().shared();
            runtime.spawn(call.clone().map(drop).boxed());
            call
        };
        let call = (self.pending_call.lock())
            .get_or_insert_with(start_call)
            .clone();
        call.await.map(Some)
    }
}
