//! A request that a support tool describes, so that its key can be derived without a server.

use std::{borrow::Cow, net::IpAddr};

use bytes::Bytes;

use super::{
    body::HashedContent,
    content::detect_format,
    head::{Head, decode_path},
    hooks::{IdentityHooks, create_identity_hook},
    identify::KeySource,
    settings::HttpSettings,
};
use crate::{
    arguments::CallArguments,
    key::{Key, body::BodyHasher},
    refusal::RefusalReason,
};

/// See the module.
#[derive(Default)]
pub(crate) struct DescribedRequest {
    method: String,
    /// `None` if it is malformed.
    uri: Option<http::Uri>,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    pub user_id: Option<String>,
    pub session: Option<String>,
    pub tenant: Option<String>,
}

impl DescribedRequest {
    /// A request with no headers and no identity.
    pub fn new(method: &str, url: &str) -> Self {
        Self {
            method: method.to_ascii_uppercase(),
            uri: url.parse().ok(),
            ..Self::default()
        }
    }

    /// The key that a served request with these parts has.
    pub fn derive_key(
        &self,
        arguments: &CallArguments,
        settings: &HttpSettings,
        prefix: &str,
    ) -> Result<Key, RefusalReason> {
        (self.uri.is_some()).ok_or(RefusalReason::InvalidKey("The URL is malformed."))?;
        let tenant = create_identity_hook(|it: &Self| it.tenant.clone());
        let source = KeySource {
            request: self,
            arguments,
            hooks: &IdentityHooks {
                user_id: create_identity_hook(|it: &Self| it.user_id.clone()),
                session: create_identity_hook(|it: &Self| it.session.clone()),
                tenant: tenant.filter(|_| self.tenant.is_some()),
            },
            proxies: &settings.proxies,
        };
        let max_body = arguments.policy.max_body.unwrap_or(settings.max_body);
        let mut hasher = BodyHasher::new(detect_format(self), max_body);
        hasher.update(&self.body);
        let body = HashedContent {
            digest: hasher.finish(),
            is_empty: self.body.is_empty(),
        };
        Ok(source
            .finish_key(source.start_key()?, Some(&body), prefix)
            .key)
    }
}

impl Head for DescribedRequest {
    fn method(&self) -> &str {
        &self.method
    }

    fn authority(&self) -> Option<&str> {
        self.uri.as_ref()?.host()
    }

    fn path(&self) -> Cow<'_, str> {
        decode_path(self.uri.as_ref().map_or("", http::Uri::path))
    }

    fn query(&self) -> &str {
        self.uri
            .as_ref()
            .and_then(http::Uri::query)
            .unwrap_or_default()
    }

    fn all_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        (self.headers.iter()).map(|(name, value)| (&**name, value.as_bytes()))
    }

    fn peer(&self) -> Option<IpAddr> {
        None
    }
}
