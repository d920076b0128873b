use no_repeat_runtime::{NoRepeat, no_repeat_commit};

#[no_repeat_commit(guard = guard, expire = 60, group = "ship", key = id)]
async fn ship(guard: &NoRepeat, id: u64) -> u64 {
    id
}

fn main() {}
