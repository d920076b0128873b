use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(expire)]
async fn handler() -> String {
    String::new()
}

fn main() {}
