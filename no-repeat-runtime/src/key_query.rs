//! Derives a store key from its parts, for support tools.

use serde::Serialize;

#[cfg(feature = "_http")]
use crate::web::DescribedRequest;
use crate::{
    arguments::CallArguments,
    function::derive_function_key,
    key::{probe::Reading, value},
    no_repeat::NoRepeat,
    policy::{Policy, Target},
    refusal::Refusal,
};

/// The parts of one call's key, for [`NoRepeat::derive_key`].
///
/// Give it the call's mode, `key`, `group` and `prefix` as a [`Policy`], and a value for each part.
///
/// ```
/// # #[cfg(feature = "actix")] {
/// use no_repeat_runtime::{KeyQuery, NoRepeat, Policy, Store};
///
/// let guard = NoRepeat::builder(Store::memory()).build();
/// let query = KeyQuery::route(Policy::replay(), "POST", "https://api.example.com/orders");
/// let key = guard.derive_key(query.user_id(42).idempotency_key("abc")).unwrap();
/// # }
/// ```
#[must_use]
pub struct KeyQuery {
    policy: Policy,
    values: Vec<Reading>,
    /// `None` for a function.
    #[cfg(feature = "_http")]
    request: Option<DescribedRequest>,
}

impl KeyQuery {
    /// A call of a plain function. `policy` needs the function's `group`.
    pub fn function(policy: Policy) -> Self {
        Self {
            policy,
            values: Vec::new(),
            #[cfg(feature = "_http")]
            request: None,
        }
    }

    /// Adds the value of the next expression in `key`. It must have the expression's type.
    pub fn value(mut self, value: &(impl Serialize + ?Sized)) -> Self {
        self.values.push(Reading(value::canonical(value)));
        self
    }
}

#[cfg(feature = "_http")]
impl KeyQuery {
    /// A request with `method` to `url`, as its client wrote that: the host is part of most keys.
    /// If `policy` has a `group`, the path makes no difference.
    pub fn route(policy: Policy, method: &str, url: &str) -> Self {
        Self {
            request: Some(DescribedRequest::new(method, url)),
            ..Self::function(policy)
        }
    }

    /// Sets the signed-in user.
    pub fn user_id(self, id: impl ToString) -> Self {
        self.update_request(|request| request.user_id = Some(id.to_string()))
    }

    /// Sets the session.
    pub fn session(self, id: impl ToString) -> Self {
        self.update_request(|request| request.session = Some(id.to_string()))
    }

    /// Sets the tenant. It is needed if the guard has a `tenant` closure.
    pub fn tenant(self, id: impl ToString) -> Self {
        self.update_request(|request| request.tenant = Some(id.to_string()))
    }

    /// Sets the `Idempotency-Key` header.
    pub fn idempotency_key(self, key: impl ToString) -> Self {
        self.header("idempotency-key", key)
    }

    /// Adds a header, such as one that `key` names, the caller's credentials, or one that counts
    /// with the body, as `Content-Type` does.
    pub fn header(self, name: &str, value: impl ToString) -> Self {
        let line = (name.to_ascii_lowercase(), value.to_string());
        self.update_request(|request| request.headers.push(line))
    }

    /// Sets the body, for a key that contains it.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        self.update_request(|request| request.body = body.into().into())
    }

    fn update_request(mut self, update: impl FnOnce(&mut DescribedRequest)) -> Self {
        self.request.as_mut().map(update);
        self
    }
}

impl NoRepeat {
    /// Returns the store key of the call that `query` describes, for [`Self::inspect`] and
    /// [`Self::forget`]. It does not contact the store.
    ///
    /// # Errors
    /// The refusal that such a call would get, if a part of the key is missing.
    pub fn derive_key(&self, query: KeyQuery) -> Result<String, Refusal> {
        let create_arguments = |target| {
            let mut arguments = CallArguments::new(query.policy.resolve_at_run_time(target));
            for value in query.values {
                arguments.add_key_part(value, true);
            }
            arguments
        };
        let prefix = &self.0.engine.settings.prefix;
        #[cfg(feature = "_http")]
        if let Some(request) = &query.request {
            let arguments = create_arguments(Target::Middleware);
            let key = request.derive_key(&arguments, &self.0.http, prefix);
            return self.export_key(key, &arguments);
        }
        let arguments = create_arguments(Target::Function);
        self.export_key(derive_function_key(&arguments, prefix), &arguments)
    }

    fn export_key(
        &self,
        key: Result<crate::key::Key, crate::refusal::RefusalReason>,
        arguments: &CallArguments,
    ) -> Result<String, Refusal> {
        if let Some(prefix) = arguments.policy.prefix {
            self.0.engine.register_prefix(prefix);
        }
        let key = key.map_err(|reason| Refusal::new(reason, arguments.policy, None))?;
        Ok(String::from(&*key))
    }
}
