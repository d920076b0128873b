use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(key = user_id, body)]
async fn handler() -> String {
    String::new()
}

fn main() {}
