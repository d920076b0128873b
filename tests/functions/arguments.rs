//! A guarded function treats its arguments as the unguarded one does.

use std::sync::Mutex;

use no_repeat_runtime::{NoRepeat, Refusal, Store, no_repeat_commit};

type Events = Mutex<Vec<&'static str>>;

/// Tells when it is dropped.
struct Noisy<'a>(&'static str, &'a Events);

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0);
    }
}

struct Pair<'a> {
    bound: Noisy<'a>,
    _unbound: Noisy<'a>,
}

macro_rules! method {
    ($name:ident $(, $guard:meta)?) => {
        impl<'a> Noisy<'a> {
            $(#[$guard])?
            #[allow(clippy::toplevel_ref_arg)]
            async fn $name(
                self,
                (_, _second, _): (Self, Self, Self),
                Pair { bound, .. }: Pair<'a>,
                _: Self,
                ref borrowed: Self,
                (ref mut changed, _): (Self, Self),
            ) -> Result<(), Refusal> {
                let _local = Noisy("local", borrowed.1);
                changed.0 = "changed";
                tokio::task::yield_now().await;
                bound.1.lock().unwrap().push("body");
                Ok(())
            }
        }
    };
}

method!(unguarded);
method!(
    guarded,
    no_repeat_commit(guard = guard(), group = "drop", key = 1 + 1, expire = 60)
);

fn guard() -> &'static NoRepeat {
    static GUARD: std::sync::OnceLock<NoRepeat> = std::sync::OnceLock::new();
    GUARD.get_or_init(|| NoRepeat::builder(Store::memory()).build())
}

#[tokio::test]
async fn every_part_of_every_argument_drops_after_the_body_in_the_unguarded_order() {
    macro_rules! events {
        ($method:ident) => {{
            let events = Events::default();
            let it = |name| Noisy(name, &events);
            let pair = Pair {
                bound: it("bound"),
                _unbound: it("unbound"),
            };
            let (triple, last) = ((it("0"), it("1"), it("2")), (it("a"), it("b")));
            let result = it("self")
                .$method(triple, pair, it("_"), it("ref"), last)
                .await;
            (result.is_ok(), events.into_inner().unwrap())
        }};
    }
    let unguarded = events!(unguarded);
    assert_eq!((unguarded.1[0], unguarded.1.len()), ("body", 12));
    assert_eq!(events!(guarded), unguarded);

    let (has_run, dropped) = events!(guarded);
    assert_eq!(
        (has_run, dropped.len()),
        (false, 10),
        "a refusal drops them too"
    );
}
