use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(expire = 1, expire = 2)]
async fn handler() -> String {
    String::new()
}

fn main() {}
