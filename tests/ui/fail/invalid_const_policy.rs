use std::time::Duration;

use no_repeat_runtime::Policy;

pub const API: Policy = Policy::window().wait(Duration::from_secs(30));

fn main() {}
