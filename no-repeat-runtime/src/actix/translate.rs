//! actix-web's requests and responses, as the rules see them.

use std::{
    borrow::Cow,
    error::Error,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
};

use actix_web::{
    HttpRequest, HttpResponse,
    body::{self, BodySize, BodyStream, BoxBody, MessageBody, SizedStream},
    error::InternalError,
    http::{
        StatusCode,
        header::{HeaderName, HeaderValue},
    },
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::{
    engine::Epilogue,
    web::{DetachedRequest, Framework, Head, LastChunkDelay, ResponseBody, StreamItem},
};

const ADVICE: &str = "write `.wrap(guard.clone())` as the `App`'s last `wrap`, in place of `.app_data(guard.clone())`: \
    `App::wrap(guard)` lets the whole request continue";

/// The framework.
pub(super) struct Actix;

/// Lets a request whose client has disconnected continue on this worker.
pub(super) fn spawn_detached<F: Future + ?Sized + 'static>(request: DetachedRequest<F>) {
    tokio::task::spawn_local(request.run(ADVICE));
}

impl Head for HttpRequest {
    fn method(&self) -> &str {
        self.head().method.as_str()
    }

    fn authority(&self) -> Option<&str> {
        self.uri().host()
    }

    fn path(&self) -> Cow<'_, str> {
        self.match_info().as_str().into()
    }

    fn query(&self) -> &str {
        self.query_string()
    }

    fn all_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers()
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }

    fn peer(&self) -> Option<IpAddr> {
        self.peer_addr().map(|peer| peer.ip())
    }
}

impl Framework for Actix {
    type Request = HttpRequest;
    type Response = HttpResponse;
    type Parts = HttpResponse<()>;
    type Stream = BoxBody;
    type StreamError = Box<dyn Error>;

    fn split_response(response: HttpResponse) -> (Self::Parts, ResponseBody<BoxBody>) {
        // `into_parts` would drop the response's error.
        let mut body = BoxBody::new(());
        let parts = response.map_body(|_, own| body = own);
        let content = match body.size() {
            BodySize::None => ResponseBody::None,
            _ => body
                .try_into_bytes()
                .map_or_else(ResponseBody::Stream, ResponseBody::Complete),
        };
        (parts, content)
    }

    fn join_response(
        parts: Self::Parts,
        content: ResponseBody<BoxBody>,
        epilogue: Option<Epilogue>,
    ) -> HttpResponse {
        let body = match content {
            ResponseBody::None => BoxBody::new(body::None::new()),
            // actix-web cannot send trailers.
            ResponseBody::Complete(bytes) | ResponseBody::WithTrailers(bytes, _) => {
                BoxBody::new(bytes)
            }
            ResponseBody::Stream(stream) => stream,
        };
        let Some(epilogue) = epilogue else {
            return parts.set_body(body);
        };
        let (size, last) = (
            body.size(),
            LastChunkDelay::new(epilogue, Self::get_stream_length(&body)),
        );
        parts.set_body(BoxBody::new(WithEpilogue { body, size, last }))
    }

    fn get_stream_length(stream: &BoxBody) -> Option<u64> {
        match stream.size() {
            BodySize::Sized(length) => Some(length),
            _ => None,
        }
    }

    fn poll_stream(
        stream: &mut BoxBody,
        context: &mut Context<'_>,
    ) -> Poll<StreamItem<Self::StreamError>> {
        stream
            .as_pin_mut()
            .poll_next(context)
            .map(|chunk| match chunk {
                Some(chunk) => chunk.map_or_else(StreamItem::Error, StreamItem::Data),
                None => StreamItem::End(None),
            })
    }

    fn resume_stream(
        prefix: Bytes,
        error: Option<Self::StreamError>,
        mut rest: BoxBody,
        length: Option<u64>,
    ) -> BoxBody {
        let rest = stream::poll_fn(move |context| rest.as_pin_mut().poll_next(context));
        let chunks = stream::iter([Ok(prefix)].into_iter().chain(error.map(Err))).chain(rest);
        match length {
            Some(length) => BoxBody::new(SizedStream::new(length, chunks)),
            None => BoxBody::new(BodyStream::new(chunks)),
        }
    }

    fn create_parts(status: u16, is_error: bool) -> Self::Parts {
        let response = HttpResponse::new(
            StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
        );
        match is_error {
            true => {
                HttpResponse::from_error(InternalError::from_response("a replayed error", response))
                    .drop_body()
            }
            false => response.drop_body(),
        }
    }

    fn append_header(parts: &mut Self::Parts, name: &[u8], value: Bytes) -> Option<()> {
        let (name, value) = (
            HeaderName::from_bytes(name),
            HeaderValue::from_maybe_shared(value),
        );
        parts.headers_mut().append(name.ok()?, value.ok()?);
        Some(())
    }

    fn get_status(parts: &Self::Parts) -> (u16, bool) {
        (parts.status().as_u16(), parts.error().is_some())
    }

    fn get_headers(parts: &Self::Parts) -> impl Iterator<Item = (&str, &[u8])> {
        parts
            .headers()
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }
}

type Chunk = Option<Result<Bytes, Box<dyn Error>>>;

struct WithEpilogue {
    body: BoxBody,
    size: BodySize,
    last: LastChunkDelay<Chunk>,
}

impl MessageBody for WithEpilogue {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        self.size
    }

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Chunk> {
        let Self { body, last, .. } = self.get_mut();
        let length = |chunk: &Chunk| Some(chunk.as_ref()?.as_ref().ok()?.len());
        last.poll_chunk(
            context,
            |context| body.as_pin_mut().poll_next(context),
            length,
        )
    }
}
