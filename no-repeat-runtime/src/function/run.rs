//! Derives a function call's key, and passes the call through the engine.

use std::pin::Pin;

use super::{codec::Codec, replay_flag::set_replayed};
use crate::{
    arguments::{ArgumentReceiver, CallArguments, get_bytes},
    call_scope::CallScope,
    engine::{Admission, Call, ConnectionRequest, Engine, KeyResolution, Outcome, Submission},
    key::{FieldTag, HashInput, Key},
    key_request::KeyRequest,
    no_repeat::NoRepeat,
    policy::Mode,
    record,
    refusal::{Refusal, RefusalReason},
};

/// Takes the value of the `guard` expression, through any references.
#[must_use]
pub fn clone_guard(guard: &NoRepeat) -> NoRepeat {
    guard.clone()
}

/// Runs `function`, or returns its stored value or a refusal.
pub async fn run_function<F: Future<Output = R>, R>(
    receiver: ArgumentReceiver<NoRepeat>,
    connection: ConnectionRequest,
    submission: Option<Submission>,
    mut function: Pin<&mut F>,
    codec: Codec<R>,
) -> R {
    let (arguments, guard) = match receiver.receive(function.as_mut()).await {
        Ok(received) => received,
        Err(result) => return result,
    };
    let engine = &guard.0.engine;
    let resolution =
        arguments
            .resolve_early()
            .unwrap_or_else(|| match create_request(&arguments, engine) {
                Ok(request) => KeyResolution::Guarded(request),
                Err(reason) => KeyResolution::from_error(reason, arguments.policy),
            });
    let call = Call::new(arguments.policy, resolution, connection, submission);
    let result = run_call(engine, &call, function, &codec).await;
    set_replayed(matches!(result, Ok((_, true))));
    match result {
        Ok((result, _)) => result,
        // An error type that keeps only the kind must not see `Done`: it may leave an outer call.
        Err(refusal) => CallScope::run_outside(|| (codec.from_refusal)(refusal)),
    }
}

/// Returns the result, and whether it is a replay.
async fn run_call<F: Future<Output = R>, R>(
    engine: &Engine,
    call: &Call,
    function: Pin<&mut F>,
    codec: &Codec<R>,
) -> Result<(R, bool), Refusal> {
    let active = match engine.admit(call).await? {
        Admission::Run(active) => active,
        Admission::Replay(stored) => {
            let result = (codec.decode)(&stored, call.policy.handler);
            let result = result.ok_or_else(|| call.refuse(RefusalReason::StoredValueUnreadable))?;
            call.report_replay();
            return Ok((result, true));
        }
    };
    let result = active.run(function).await?;
    let (is_failure, max_length) = ((codec.is_err)(&result), engine.settings.max_response);
    let record = active
        .get_replay_request()
        .and_then(|request| (codec.encode)(&result, request, max_length));
    let outcome = Outcome {
        is_failure,
        is_resumable: is_failure,
        record,
        ..Outcome::default()
    };
    active.finalize(outcome).await?;
    Ok((result, false))
}

/// The key of the call with `arguments`, on a guard with `prefix`.
pub(crate) fn derive_function_key(
    arguments: &CallArguments,
    prefix: &str,
) -> Result<Key, RefusalReason> {
    let (policy, mut input) = (arguments.policy, HashInput::start());
    input.push(FieldTag::Mode, [policy.mode as u8]);
    input.push(FieldTag::Group, policy.group.unwrap_or_default());
    arguments.push_key_parts(&mut input, false, true)?;
    Ok(input.key(policy.prefix.unwrap_or(prefix), policy.group))
}

fn create_request(arguments: &CallArguments, engine: &Engine) -> Result<KeyRequest, RefusalReason> {
    let key = derive_function_key(arguments, &engine.settings.prefix)?;
    let mut request = KeyRequest::new(key, arguments.policy, arguments.expire, arguments.wait);
    request.fingerprint = (request.mode() == Mode::Replay).then_some(record::NOT_COMPARED);
    if let Some(compared) = &arguments.compared {
        let mut input = HashInput::start();
        input.push(FieldTag::Value, get_bytes(compared)?.unwrap_or_default());
        request.fingerprint = Some(input.digest());
    }
    Ok(request)
}
