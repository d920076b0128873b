use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(mode = in_flight, compare = false)]
async fn handler() -> String {
    String::new()
}

fn main() {}
