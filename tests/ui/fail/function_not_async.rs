use no_repeat_runtime::{NoRepeat, Refusal, no_repeat_commit};

#[no_repeat_commit(guard = _guard, expire = 60, group = "ship", key = id)]
fn ship(_guard: &NoRepeat, id: u64) -> Result<u64, Refusal> {
    Ok(id)
}

fn main() {}
