use no_repeat_runtime::{NoRepeat, Refusal, no_repeat_commit};

#[no_repeat_commit(guard = guard, group = "ship", key = id, mode = replay, submission = steps)]
pub async fn ship(guard: &NoRepeat, id: u64) -> Result<(), Refusal> {
    let _ = (guard, id);
    Ok(())
}

fn main() {}
