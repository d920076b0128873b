use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit]
struct Handler;

fn main() {}
