use no_repeat_runtime::no_repeat_commit;

struct Cart;

#[no_repeat_commit(key = (user_id, cart))]
async fn handler(cart: actix_web::web::Data<Cart>) -> String {
    String::new()
}

fn main() {}
