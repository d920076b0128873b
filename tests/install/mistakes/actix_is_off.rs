// error: this is the attribute for actix-web, whose feature `actix` is off
use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit]
pub async fn order(sku: String) -> String {
    sku
}

fn main() {}
