//! A worker with no web framework, in the 2021 edition. It prints what two calls have got.

use std::sync::Mutex;

use no_repeat_runtime::{NoRepeat, Refusal, Store, no_repeat_commit};

// In this edition the last expression's temporaries outlive a block's variables, but not arguments.
#[no_repeat_commit(guard = guard, group = "ship", key = id, expire = 60)]
async fn ship(guard: &NoRepeat, id: u64, status: Mutex<u16>) -> Result<u16, Refusal> {
    Ok(*status.lock().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let guard = NoRepeat::builder(Store::memory()).build();
    let call = async || {
        let result = ship(&guard, 1, Mutex::new(201)).await;
        result.unwrap_or_else(|refusal| refusal.status_code())
    };
    println!("{} {}", call().await, call().await);
}
