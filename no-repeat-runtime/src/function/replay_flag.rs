//! Tells a caller whether a guarded function was replayed.

use std::cell::Cell;

tokio::task_local! {
    static IS_REPLAYED: Cell<bool>;
}

/// Awaits `call`, and also returns whether it was a replay: whether the last guarded function that
/// finished in it returned a stored value without running.
///
/// ```
/// use no_repeat_runtime::{NoRepeat, Refusal, Store, detect_replay, no_repeat_commit};
///
/// #[no_repeat_commit(guard = guard, group = "ship", key = id, mode = replay)]
/// async fn ship(guard: &NoRepeat, id: u64) -> Result<String, Refusal> {
///     Ok(format!("parcel {id}"))
/// }
///
/// # actix_web::rt::System::new().block_on(async {
/// let guard = NoRepeat::builder(Store::memory()).build();
/// for expected in [false, true] {
///     let (parcel, is_replayed) = detect_replay(ship(&guard, 7)).await;
///     assert_eq!((&*parcel.unwrap(), is_replayed), ("parcel 7", expected));
/// }
/// # });
/// ```
///
/// # Cancel safety
/// The same as that of `call`.
pub async fn detect_replay<T>(call: impl Future<Output = T>) -> (T, bool) {
    let detect = async { (call.await, IS_REPLAYED.with(Cell::get)) };
    IS_REPLAYED.scope(Cell::new(false), detect).await
}

/// Records how a guarded function has finished, for an enclosing [`detect_replay`].
pub(super) fn set_replayed(is_replayed: bool) {
    let _ = IS_REPLAYED.try_with(|flag| flag.set(is_replayed));
}
