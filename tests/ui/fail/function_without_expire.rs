use no_repeat_runtime::{NoRepeat, Refusal, no_repeat_commit};

#[no_repeat_commit(guard = guard, group = "ship", key = id)]
async fn ship(guard: &NoRepeat, id: u64) -> Result<(), Refusal> {
    Ok(())
}

fn main() {}
