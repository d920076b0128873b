use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(key = header("x device"))]
async fn handler() -> String {
    String::new()
}

fn main() {}
