use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(max_body = "1MB")]
async fn handler() -> String {
    String::new()
}

fn main() {}
