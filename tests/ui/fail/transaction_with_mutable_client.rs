use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(transaction = _tx)]
async fn handler(_tx: &mut deadpool_postgres::Client) -> String {
    String::new()
}

fn main() {}
