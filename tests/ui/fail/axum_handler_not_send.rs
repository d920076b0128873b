use no_repeat_runtime::axum::no_repeat_commit;

#[no_repeat_commit]
async fn handler(order: String) -> String {
    let order = std::rc::Rc::new(order);
    tokio::task::yield_now().await;
    order.to_string()
}

fn main() {}
