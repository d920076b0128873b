use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(on_missing = skip)]
async fn handler() -> String {
    String::new()
}

fn main() {}
