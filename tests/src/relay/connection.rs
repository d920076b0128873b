//! One connection through a relay, and what each kind of link does to its bytes.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpSocket, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::traffic::{Direction, Traffic};

/// How many of a client's first bytes are searched for a marker.
const HANDSHAKE_LENGTH: usize = 256;
/// The maximum size of one read.
const CHUNK_SIZE: usize = 64 << 10;
/// The same on a limited link, so that its connections alternate.
const LIMITED_CHUNK_SIZE: usize = 8 << 10;

/// What the link does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Link {
    /// Passes everything.
    #[default]
    Healthy,
    /// Closes connections, new ones too.
    Cut,
    /// Passes everything this much later, each way.
    Slow(Duration),
    /// Passes this many megabits a second each way, shared by all connections. A sender that is
    /// faster has to wait, as on a real link.
    Limited(u32),
    /// Holds what either side sends until the link changes, as when packets are dropped.
    Silent,
    /// Holds what the client sends until the link changes.
    HoldsRequests,
    /// Passes requests. A connection that gets a reply never delivers one again.
    LosesReplies,
    /// Passes requests, and closes a connection in place of its next reply.
    CutsAtReply,
}

/// A link state, and the connections to which it applies.
#[derive(Clone, Default)]
pub struct LinkSetting {
    pub link: Link,
    /// Only connections whose first bytes hold one of these are affected.
    pub markers: Vec<String>,
    /// Only connections with a lower number are affected.
    pub before: usize,
}

/// One connection's view of the setting.
#[derive(Clone)]
pub struct ConnectionState {
    settings: watch::Receiver<LinkSetting>,
    number: usize,
    handshake: Arc<Mutex<String>>,
}

impl ConnectionState {
    pub fn new(settings: watch::Receiver<LinkSetting>, number: usize) -> Self {
        Self {
            settings,
            number,
            handshake: Arc::default(),
        }
    }

    /// Stores a client's first bytes. A replica identifies itself only in its second request.
    fn record_handshake(&self, bytes: &[u8]) {
        let mut handshake = self.handshake.lock().unwrap();
        let prefix = bytes.iter().take(HANDSHAKE_LENGTH - handshake.len());
        handshake.extend(prefix.map(|byte| char::from(byte & 0x7f)));
    }

    fn get_link(&self) -> Link {
        let setting = self.settings.borrow();
        if setting.link == Link::Healthy || self.number >= setting.before {
            return Link::Healthy;
        }
        let handshake = self.handshake.lock().unwrap();
        let is_marked = setting.markers.iter().any(|text| handshake.contains(text));
        if is_marked {
            setting.link
        } else {
            Link::Healthy
        }
    }

    async fn wait_until(&mut self, predicate: impl Fn(Link) -> bool) {
        while !predicate(self.get_link()) && self.settings.changed().await.is_ok() {}
    }
}

/// A socket with small buffers. The kernel's own grow to megabytes, and would hide a limit.
pub fn create_socket() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(2 * CHUNK_SIZE as u32).unwrap();
    socket.set_send_buffer_size(2 * CHUNK_SIZE as u32).unwrap();
    socket
}

/// Relays between `client` and the loopback port `target`, until either closes or the link is cut.
pub async fn relay_connection(
    client: TcpStream,
    target: u16,
    mut view: ConnectionState,
    traffic: Arc<Traffic>,
) {
    let Ok(server) = create_socket()
        .connect((Ipv4Addr::LOCALHOST, target).into())
        .await
    else {
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let requests = forward_bytes(
        from_client,
        to_server,
        view.clone(),
        &traffic.requests,
        false,
    );
    let replies = forward_bytes(from_server, to_client, view.clone(), &traffic.replies, true);
    tokio::select! {
        biased;
        () = view.wait_until(|link| link == Link::Cut) => {}
        () = requests => {}
        () = replies => {}
    }
}

/// Passes bytes one way, until their sender has closed and the last are delivered.
async fn forward_bytes(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut view: ConnectionState,
    direction: &Direction,
    is_reply_direction: bool,
) {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let reader_state = view.clone();
    let read = async move {
        let (mut buffer, mut drops_replies) = (vec![0; CHUNK_SIZE], false);
        loop {
            let is_limited = matches!(reader_state.get_link(), Link::Limited(_));
            let read_size = if is_limited {
                LIMITED_CHUNK_SIZE
            } else {
                CHUNK_SIZE
            };
            let Ok(length @ 1..) = from.read(&mut buffer[..read_size]).await else {
                return;
            };
            if !is_reply_direction {
                reader_state.record_handshake(&buffer[..length]);
            }
            let mut due = None;
            match reader_state.get_link() {
                Link::Cut => return,
                Link::Slow(delay) => due = Some(Instant::now() + delay),
                Link::Limited(rate) => due = Some(direction.reserve_bandwidth(length, rate)),
                Link::LosesReplies if is_reply_direction => drops_replies = true,
                Link::CutsAtReply if is_reply_direction => return,
                _ => {}
            }
            let (delivery_sender, delivered) = oneshot::channel::<()>();
            if !drops_replies {
                let _ = queue.send((due, direction.rewrite(&buffer[..length]), delivery_sender));
                if is_limited {
                    let _ = delivered.await;
                }
            }
        }
    };
    let is_open =
        |link| link != Link::Silent && (is_reply_direction || link != Link::HoldsRequests);
    let write = async {
        while let Some((due, bytes, _delivery_sender)) = queued.recv().await {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            view.wait_until(is_open).await;
            direction.record_write(bytes.len());
            let _ = to.write_all(&bytes).await;
        }
        // A silent link does not pass on that the sender has closed, either.
        view.wait_until(|link| link != Link::Silent).await;
    };
    tokio::join!(read, write);
}
