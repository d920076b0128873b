use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(mode = "replay")]
async fn handler() -> String {
    String::new()
}

fn main() {}
