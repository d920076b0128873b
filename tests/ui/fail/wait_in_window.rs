use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(wait = 1)]
async fn handler() -> String {
    String::new()
}

fn main() {}
