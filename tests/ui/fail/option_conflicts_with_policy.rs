use no_repeat_runtime::{Policy, no_repeat_commit};

const API: Policy = Policy::window();

#[no_repeat_commit(policy = API, wait = 30)]
async fn order() -> &'static str {
    "created"
}

fn main() {}
