// error: `transaction` needs the feature `postgres`, `mysql` or `sqlite`
use no_repeat_runtime::axum::no_repeat_commit;

pub struct PgConnection;

#[no_repeat_commit(transaction = _tx)]
pub async fn order(_tx: &mut PgConnection) {}

fn main() {}
