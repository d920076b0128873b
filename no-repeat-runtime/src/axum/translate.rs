//! axum's requests and responses, as the rules see them.

use std::{
    borrow::Cow,
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use axum::{
    body::{Body, HttpBody},
    extract::{ConnectInfo, OriginalUri, connect_info::MockConnectInfo},
    response::Response,
};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, Uri, request, response};
use http_body::{Frame, SizeHint};

use crate::{
    engine::Epilogue,
    web::{
        DetachedRequest, Framework, Head, LastChunkDelay, ResponseBody, StreamItem, decode_path,
    },
};

const NO_PEER: &str = "the key needs the client's address, which axum does not tell: serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`";

/// The framework.
pub(super) struct Axum;

/// Marks the response of a handler that has returned an `Err`.
#[derive(Clone)]
pub(super) struct IsError;

/// Lets a request whose client has disconnected continue.
pub(super) fn spawn_detached<F: Future + Send + ?Sized + 'static>(request: DetachedRequest<F>) {
    tokio::spawn(request.run("make `guard.layer()` the router's last `layer`"));
}

/// A nested router has taken its prefix off the request's own URI.
fn get_original_uri(parts: &request::Parts) -> &Uri {
    parts
        .extensions
        .get::<OriginalUri>()
        .map_or(&parts.uri, |uri| &uri.0)
}

impl Head for request::Parts {
    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn authority(&self) -> Option<&str> {
        self.uri.host()
    }

    fn path(&self) -> Cow<'_, str> {
        decode_path(get_original_uri(self).path())
    }

    fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    fn all_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }

    fn peer(&self) -> Option<IpAddr> {
        let real = self
            .extensions
            .get::<ConnectInfo<SocketAddr>>()
            .map(|it| it.0);
        let peer = real.or_else(|| {
            self.extensions
                .get::<MockConnectInfo<SocketAddr>>()
                .map(|it| it.0)
        });
        #[cfg(feature = "tonic")]
        let peer = peer.or_else(|| {
            self.extensions
                .get::<tonic::transport::server::TcpConnectInfo>()?
                .remote_addr
        });
        peer.map(|peer| peer.ip())
    }

    fn missing_peer(&self) -> Option<&'static str> {
        // A request that came over a connection names a host. One in a unit test has no client.
        let is_real =
            self.headers.contains_key(http::header::HOST) || self.version != http::Version::HTTP_11;
        (is_real && self.peer().is_none()).then_some(NO_PEER)
    }
}

impl Framework for Axum {
    type Request = request::Parts;
    type Response = Response;
    type Parts = response::Parts;
    type Stream = Body;
    type StreamError = axum::Error;

    fn split_response(response: Response) -> (Self::Parts, ResponseBody<Body>) {
        let (parts, mut body) = response.into_parts();
        let Some(length) = body.size_hint().exact() else {
            return (parts, ResponseBody::Stream(body));
        };
        // A body cannot say that it is whole, but then its first frame is all of it.
        let first = Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
        let content = match first {
            Poll::Ready(None) => ResponseBody::Complete(Bytes::new()),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && body.is_end_stream() => {
                ResponseBody::Complete(frame.into_data().unwrap_or_default())
            }
            Poll::Pending => ResponseBody::Stream(body),
            Poll::Ready(first) => ResponseBody::Stream(prepend_frames(first, body, Some(length))),
        };
        (parts, content)
    }

    fn join_response(
        parts: Self::Parts,
        content: ResponseBody<Body>,
        epilogue: Option<Epilogue>,
    ) -> Response {
        let mut body = match content {
            ResponseBody::None => Body::empty(),
            ResponseBody::Complete(bytes) => bytes.into(),
            ResponseBody::WithTrailers(bytes, trailers) => {
                let frames = [Frame::data(bytes), Frame::trailers(trailers)];
                prepend_frames(frames.map(Ok), Body::empty(), None)
            }
            ResponseBody::Stream(stream) => stream,
        };
        if let Some(epilogue) = epilogue {
            let length = body.size_hint().exact();
            let last = Some(LastChunkDelay::new(epilogue, length));
            body = Body::new(ResumedBody {
                first: VecDeque::new(),
                body,
                length,
                last,
            });
        }
        Response::from_parts(parts, body)
    }

    fn get_stream_length(stream: &Body) -> Option<u64> {
        stream.size_hint().exact()
    }

    fn poll_stream(stream: &mut Body, context: &mut Context<'_>) -> Poll<StreamItem<axum::Error>> {
        Pin::new(stream).poll_frame(context).map(|frame| {
            match frame.map(|it| it.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => StreamItem::Data(data),
                Some(Ok(Err(frame))) => StreamItem::End(frame.into_trailers().ok()),
                Some(Err(error)) => StreamItem::Error(error),
                None => StreamItem::End(None),
            }
        })
    }

    fn resume_stream(
        prefix: Bytes,
        error: Option<axum::Error>,
        rest: Body,
        length: Option<u64>,
    ) -> Body {
        let frames = [Ok(Frame::data(prefix))].into_iter().chain(error.map(Err));
        prepend_frames(frames, rest, length)
    }

    fn create_parts(status: u16, _is_error: bool) -> Self::Parts {
        let mut parts = Response::new(()).into_parts().0;
        parts.status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        parts
    }

    fn append_header(parts: &mut Self::Parts, name: &[u8], value: Bytes) -> Option<()> {
        let (name, value) = (
            HeaderName::from_bytes(name),
            HeaderValue::from_maybe_shared(value),
        );
        parts
            .headers
            .try_append(name.ok()?, value.ok()?)
            .ok()
            .map(drop)
    }

    fn get_status(parts: &Self::Parts) -> (u16, bool) {
        (
            parts.status.as_u16(),
            parts.extensions.get::<IsError>().is_some(),
        )
    }

    fn get_headers(parts: &Self::Parts) -> impl Iterator<Item = (&str, &[u8])> {
        parts
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }
}

type Chunk = Option<Result<Frame<Bytes>, axum::Error>>;

/// The body of `frames` and then `body`, whose total is `length`.
fn prepend_frames(
    frames: impl IntoIterator<Item = Result<Frame<Bytes>, axum::Error>>,
    body: Body,
    length: Option<u64>,
) -> Body {
    Body::new(ResumedBody {
        first: frames.into_iter().collect(),
        body,
        length,
        last: None,
    })
}

/// A body whose first frames may have been read already, and whose last may wait for an epilogue.
struct ResumedBody {
    first: VecDeque<Result<Frame<Bytes>, axum::Error>>,
    body: Body,
    length: Option<u64>,
    last: Option<LastChunkDelay<Chunk>>,
}

impl HttpBody for ResumedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Chunk> {
        let Self {
            first, body, last, ..
        } = self.get_mut();
        let mut next = |context: &mut Context<'_>| match first.pop_front() {
            None => Pin::new(&mut *body).poll_frame(context),
            first => Poll::Ready(first),
        };
        match last {
            Some(last) => last.poll_chunk(context, next, |chunk| {
                Some(chunk.as_ref()?.as_ref().ok()?.data_ref()?.len())
            }),
            None => next(context),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
