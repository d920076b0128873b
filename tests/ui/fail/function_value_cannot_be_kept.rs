use no_repeat_runtime::{NoRepeat, Refusal, no_repeat_commit};

struct Shipment;

#[no_repeat_commit(guard = guard, group = "ship", key = id, mode = replay)]
async fn ship(guard: &NoRepeat, id: u64) -> Result<Shipment, Refusal> {
    Ok(Shipment)
}

fn main() {}
