use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(transaction = _tx, on_failure = keep)]
async fn handler(_tx: &mut sqlx::PgConnection) -> String {
    String::new()
}

fn main() {}
