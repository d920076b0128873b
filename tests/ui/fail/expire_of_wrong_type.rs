use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(expire = 2 * 60_u64)]
async fn handler() -> String {
    String::new()
}

fn main() {}
