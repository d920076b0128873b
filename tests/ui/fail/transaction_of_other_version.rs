use no_repeat_runtime::no_repeat_commit;

/// To the compiler, another version of sqlx is another crate with the same type names.
mod old_sqlx {
    pub struct PgConnection;
}

#[no_repeat_commit(transaction = _tx)]
async fn handler(_tx: &mut old_sqlx::PgConnection) -> String {
    String::new()
}

fn main() {}
