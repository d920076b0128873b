//! The stages of an HTTP request, which the attribute and the middleware share.

use super::{
    body::HashedContent,
    buffering::decode_unless_accepted,
    detach::DetachHandle,
    framework::Framework,
    head::Head,
    hooks::Hooks,
    identify::{KeySource, PartialKey},
    refusal,
    response::{RedirectOrigin, SplitResponse},
    settings::HttpSettings,
};
use crate::{
    arguments::CallArguments,
    engine::{ActiveCall, Admission, Call, Engine, KeyResolution},
    policy::Target,
    refusal::{Refusal, RefusalReason},
};

/// The guard and the closures that apply to a request.
pub(crate) struct AppContext<'a, F: Framework> {
    pub engine: &'a Engine,
    pub settings: &'a HttpSettings,
    pub hooks: &'a Hooks<F>,
}

impl<'a, F: Framework> AppContext<'a, F> {
    fn create_source<'b>(
        &'b self,
        request: &'b F::Request,
        arguments: &'b CallArguments,
    ) -> KeySource<'b, F::Request> {
        KeySource {
            request,
            arguments,
            hooks: &self.hooks.identity,
            proxies: &self.settings.proxies,
        }
    }

    /// Reads every part of the key but the body. `Err` is the resolution of a request with no key.
    pub(super) fn start_key(
        &self,
        request: &F::Request,
        arguments: &CallArguments,
    ) -> Result<PartialKey, KeyResolution> {
        if let Some(resolution) = arguments.resolve_early() {
            return Err(resolution);
        }
        let policy = arguments.policy;
        let omits_optional_key =
            policy.key.is_idempotency_key_optional() && !request.has_idempotency_key();
        // A preflight asks about a request, and is not that request.
        if omits_optional_key || request.method() == "OPTIONS" {
            return Err(KeyResolution::Unguarded);
        }
        let partial_key = self.create_source(request, arguments).start_key();
        partial_key.map_err(|reason| KeyResolution::from_error(reason, policy))
    }

    /// Completes the key with `body`, which is `None` if the body does not count.
    pub(super) fn finish_key(
        &self,
        request: &F::Request,
        arguments: &CallArguments,
        partial_key: PartialKey,
        body: Result<Option<HashedContent>, RefusalReason>,
    ) -> KeyResolution {
        let (source, prefix) = (
            self.create_source(request, arguments),
            &self.engine.settings.prefix,
        );
        match body {
            Ok(body) => {
                KeyResolution::Guarded(source.finish_key(partial_key, body.as_ref(), prefix))
            }
            Err(reason) => KeyResolution::Refused(reason),
        }
    }

    /// Acquires the key of `call`. `Err` is the replay or the refusal for `request`.
    pub async fn admit(
        &self,
        call: &'a Call,
        request: &F::Request,
        detach: &DetachHandle,
    ) -> Result<ActiveCall<'a>, F::Response> {
        if call.key_request().is_some() {
            // From here on other requests may be refused because of this one, so it must finish.
            detach.arm(
                call.policy.handler,
                self.engine.settings.get_max_hold_or_default(),
            );
        }
        let refusal = match self.engine.admit(call).await {
            Ok(Admission::Run(active)) => return Ok(active),
            Ok(Admission::Replay(mut stored)) => {
                // Only a middleware stores a response after compression.
                if call.policy.target == Target::Middleware {
                    decode_unless_accepted(&mut stored, request);
                }
                match SplitResponse::<F>::from_stored(stored) {
                    Some(response) => {
                        call.report_replay();
                        return Err(F::join_response(response.parts, response.body, None));
                    }
                    None => call.refuse(self.engine.report_damaged_record()),
                }
            }
            Err(refusal) => refusal,
        };
        Err(self.build_refusal(refusal, request))
    }

    /// Finalizes the key of `active` as its `response` requires, and returns that response.
    pub(super) async fn finalize(
        &self,
        active: ActiveCall<'_>,
        mut response: SplitResponse<F>,
        origin: Option<RedirectOrigin>,
    ) -> Result<F::Response, Refusal> {
        let mut outcome = response.classify(active.policy(), origin.as_ref(), self.hooks);
        if let Some(request) = active.get_replay_request() {
            response.encode_record(request, self.engine.settings.max_response, &mut outcome);
        }
        let epilogue = active.finalize(outcome).await?;
        Ok(F::join_response(response.parts, response.body, epilogue))
    }

    /// The response to `request` for its own `refusal`.
    pub fn build_refusal(&self, refusal: Refusal, request: &F::Request) -> F::Response {
        refusal::build_response::<F>(
            &refusal.into_top_level(),
            request,
            self.hooks,
            self.settings.problem_type_prefix.as_deref(),
        )
    }
}
