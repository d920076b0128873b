use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(key = ip, user_id = 7)]
async fn handler() -> String {
    String::new()
}

fn main() {}
