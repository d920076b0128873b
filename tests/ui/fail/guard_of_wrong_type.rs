use no_repeat_runtime::{NoRepeat, no_repeat_commit};

#[no_repeat_commit(guard = id, expire = 60, group = "ship", key = id)]
async fn ship(guard: &NoRepeat, id: u64) -> anyhow::Result<u64> {
    guard.check().await?;
    Ok(id)
}

fn main() {}
