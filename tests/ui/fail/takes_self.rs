use no_repeat_runtime::no_repeat_commit;

struct Shop;

impl Shop {
    #[no_repeat_commit]
    async fn handler(&self) {}
}

fn main() {}
