//! Less than any guard can do: plain commands, pipelined on a bare socket. It has no Redis client,
//! hash, token, owner check or timeout. It shows what the round trips themselves cost.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io,
    rc::Rc,
    task::{Poll, Waker},
};

use actix_web::{HttpRequest, HttpResponse, rt::spawn, web};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::yield_now,
};

use crate::server::{BODY, bare, get_key};

/// One worker's connection.
#[derive(Clone, Default)]
pub struct Socket(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    unsent: Vec<u8>,
    writer: Option<Waker>,
    /// A waker for each command without an answer.
    waiting: VecDeque<Waker>,
    answered: usize,
}

impl Socket {
    pub async fn open(url: String) -> io::Result<Self> {
        let stream = TcpStream::connect(url.trim_start_matches("redis://")).await?;
        stream.set_nodelay(true)?;
        let (socket, (reader, writer)) = (Self::default(), stream.into_split());
        spawn(socket.clone().read(reader));
        spawn(socket.clone().write(writer));
        Ok(socket)
    }

    async fn read(self, mut reader: OwnedReadHalf) {
        let mut buffer = vec![0; 16_384];
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            let mut state = self.0.borrow_mut();
            for byte in &buffer[..length] {
                assert_ne!(*byte, b'-', "void run: Redis refused a command");
                if *byte == b'\n' {
                    state.answered += 1;
                    state.waiting.pop_front().unwrap().wake();
                }
            }
        }
    }

    /// Gathers commands as the guard does: a busy worker first serves the requests that are there.
    async fn write(self, mut writer: OwnedWriteHalf) {
        let (mut bytes, mut sent, mut is_busy) = (Vec::new(), 0, false);
        let made = || self.0.borrow().answered + self.0.borrow().waiting.len();
        loop {
            poll_fn(|context| {
                self.0.borrow_mut().writer = Some(context.waker().clone());
                if made() > sent {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            for _ in 0..if is_busy || made() > sent + 1 { 4 } else { 0 } {
                let before = made();
                yield_now().await;
                if made() == before {
                    break;
                }
            }
            (is_busy, sent) = (made() > sent + 1, made());
            std::mem::swap(&mut bytes, &mut self.0.borrow_mut().unsent);
            writer.write_all(&bytes).await.unwrap();
            bytes.clear();
        }
    }

    async fn call(&self, command: &[&str]) {
        let mut place = None;
        poll_fn(|context| {
            let state = &mut *self.0.borrow_mut();
            let place = *place.get_or_insert_with(|| {
                command
                    .iter()
                    .for_each(|part| state.unsent.extend(part.as_bytes()));
                state.waiting.push_back(context.waker().clone());
                state.writer.take().into_iter().for_each(Waker::wake);
                state.answered + state.waiting.len()
            });
            if state.answered >= place {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

pub fn routes(config: &mut web::ServiceConfig) {
    config
        .route("/window/floor", web::post().to(route::<'w'>))
        .route("/in_flight/floor", web::post().to(route::<'i'>))
        .route("/replay/floor", web::post().to(route::<'r'>));
}

async fn route<const MODE: char>(request: HttpRequest, socket: web::Data<Socket>) -> HttpResponse {
    const TTL: &str = "\r\n$2\r\nPX\r\n$5\r\n10000\r\n";
    // As long as the guard's keys.
    let key = &get_key(&request)[..32];
    let claim = [
        "*6\r\n$3\r\nSET\r\n$32\r\n",
        key,
        "\r\n$1\r\nx\r\n$2\r\nNX",
        TTL,
    ];
    socket.call(&claim).await;
    let response = bare().await;
    let record = ["*5\r\n$3\r\nSET\r\n$32\r\n", key, "\r\n$33\r\n", BODY, TTL];
    match MODE {
        'i' => {
            socket
                .call(&["*2\r\n$3\r\nDEL\r\n$32\r\n", key, "\r\n"])
                .await
        }
        'r' => socket.call(&record).await,
        _ => {}
    }
    response
}
