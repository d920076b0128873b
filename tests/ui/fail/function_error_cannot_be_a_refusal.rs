use no_repeat_runtime::{NoRepeat, no_repeat_commit};

struct OutOfStock;

#[no_repeat_commit(guard = guard, expire = 60, group = "ship", key = id)]
async fn ship(guard: &NoRepeat, id: u64) -> Result<u64, OutOfStock> {
    Ok(id)
}

fn main() {}
