use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit(transaction = tx)]
async fn handler(_db: &mut sqlx::PgConnection) -> String {
    String::new()
}

fn main() {}
