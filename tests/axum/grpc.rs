//! The middleware on a tonic server, with a tonic client.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream};
use no_repeat_runtime::Policy;
use tokio::sync::mpsc;
use tonic::{
    Code, Request as Call, Response, Status, Streaming,
    body::Body,
    client::Grpc,
    server::NamedService,
    transport::{Channel, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::server::*;

type Codec = ProstCodec<String, String>;

/// What `tonic-prost-build` would generate for the unary `Create` and the bidirectional `Echo`.
#[derive(Clone)]
struct Orders(Arc<InvocationCounter>);

impl NamedService for Orders {
    const NAME: &str = "shop.Orders";
}

impl tower::Service<http::Request<Body>> for Orders {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (counter, mut server) = (self.0.clone(), tonic::server::Grpc::new(Codec::default()));
        let create = service_fn(move |call| create_order(counter.clone(), call));
        let echo = service_fn(async |call: Call<Streaming<String>>| {
            Ok::<_, Status>(Response::new(call.into_inner()))
        });
        Box::pin(async move {
            Ok(match request.uri().path() {
                "/shop.Orders/Create" => server.unary(create, request).await,
                _ => server.streaming(echo, request).await,
            })
        })
    }
}

/// Metadata controls it, as headers do [`InvocationCounter::run`]. `x-code` is an error's code.
async fn create_order(
    counter: Arc<InvocationCounter>,
    call: Call<String>,
) -> Result<Response<String>, Status> {
    let read = |name: &str| call.metadata().get(name)?.to_str().ok()?.parse().ok();
    let submission = call.extensions().get::<Submission>();
    assert!(submission.is_some_and(|it| it.key().is_some()));
    let text = counter.run(read).await.1;
    match read("x-code") {
        Some(code) => Err(Status::new(Code::from_i32(code as i32), text)),
        None => Ok(Response::new(text)),
    }
}

struct GrpcServer {
    client: Grpc<Channel>,
    counter: Arc<InvocationCounter>,
}

impl GrpcServer {
    async fn start(policy: Policy) -> Self {
        let (guard, counter) = (
            NoRepeat::builder(Store::memory()).build(),
            Arc::<InvocationCounter>::default(),
        );
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint =
            Channel::from_shared(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
        let middleware = guard
            .layer()
            .enforce(policy)
            .grpc_methods(["shop.Orders/Create"]);
        let mut server = tonic::transport::Server::builder().layer(middleware);
        tokio::spawn(
            server
                .add_service(Orders(counter.clone()))
                .serve_with_incoming(incoming),
        );
        let client = Grpc::new(endpoint.connect().await.unwrap());
        Self { client, counter }
    }

    async fn call(
        &self,
        message: &str,
        metadata: &[(&'static str, &str)],
    ) -> Result<Response<String>, Status> {
        let (mut client, mut call) = (self.client.clone(), Call::new(message.to_owned()));
        for (name, value) in metadata {
            call.metadata_mut().insert(*name, value.parse().unwrap());
        }
        client.ready().await.unwrap();
        client
            .unary(
                call,
                "/shop.Orders/Create".parse().unwrap(),
                Codec::default(),
            )
            .await
    }

    /// The response's text, or the error's code with the refusal's code or the message.
    async fn summarize(&self, message: &str, metadata: &[(&'static str, &str)]) -> String {
        self.call(message, metadata).await.map_or_else(
            |status| {
                let code = status.metadata().get("no-repeat-code");
                format!(
                    "{:?} {}",
                    status.code(),
                    code.map_or(status.message(), |it| it.to_str().unwrap())
                )
            },
            Response::into_inner,
        )
    }
}

const KEY: (&str, &str) = ("idempotency-key", "1");

#[tokio::test]
async fn unary_call_is_replayed_with_its_trailers_and_refused_with_grpc_codes() {
    let server = GrpcServer::start(Policy::replay()).await;
    let concurrent = async {
        server.counter.wait_for_runs(1).await;
        assert_eq!(
            server.summarize("tea", &[KEY]).await,
            "Unavailable request_in_progress"
        );
        server.counter.resume_handlers();
    };
    assert_eq!(
        tokio::join!(
            server.summarize("tea", &[KEY, ("x-pause", "1")]),
            concurrent
        )
        .0,
        "run 1"
    );

    let replay = server.call("tea", &[KEY]).await.unwrap();
    assert!(replay.metadata().contains_key("idempotent-replayed"));
    assert_eq!(replay.into_inner(), "run 1");
    assert_eq!(
        server.summarize("rye", &[KEY]).await,
        "InvalidArgument key_reused"
    );
    assert_eq!(
        server.summarize("tea", &[]).await,
        "InvalidArgument missing_key"
    );
    assert_eq!(
        server
            .summarize("tea", &[KEY, ("authorization", "Bearer bob")])
            .await,
        "run 2"
    );
}

#[tokio::test]
async fn error_status_releases_or_keeps_the_key_as_a_failure_does() {
    let server = GrpcServer::start(Policy::replay()).await;
    for (code, expected) in [
        ("3", "InvalidArgument run 1"),
        ("14", "Unavailable run 2"),
        ("13", "Internal run 3"),
        ("3", "Internal run 3"),
    ] {
        assert_eq!(
            server.summarize("tea", &[KEY, ("x-code", code)]).await,
            expected
        );
    }
    let server = GrpcServer::start(Policy::window()).await;
    assert_eq!(
        server.summarize("tea", &[("x-code", "13")]).await,
        "Internal run 1"
    );
    for expected in ["run 2", "AlreadyExists duplicate_request"] {
        assert_eq!(server.summarize("tea", &[]).await, expected);
    }
}

#[tokio::test]
async fn deadline_does_not_cancel_accepted_work() {
    let server = GrpcServer::start(Policy::replay().wait(Duration::from_secs(20))).await;
    let expired = server
        .call("tea", &[KEY, ("x-pause", "1"), ("grpc-timeout", "500m")])
        .await;
    assert!(matches!(
        expired.unwrap_err().code(),
        Code::Cancelled | Code::DeadlineExceeded
    ));
    sleep(ms(200)).await;
    server.counter.resume_handlers();
    assert_eq!(server.summarize("tea", &[KEY]).await, "run 1");
}

#[tokio::test]
async fn bidirectional_stream_passes_untouched() {
    let mut client = GrpcServer::start(Policy::replay()).await.client;
    for _ in 0..2 {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut call = Call::new(stream::poll_fn(move |context| receiver.poll_recv(context)));
        call.metadata_mut().insert(KEY.0, KEY.1.parse().unwrap());
        client.ready().await.unwrap();
        let path = "/shop.Orders/Echo".parse().unwrap();
        let mut replies = client
            .streaming(call, path, Codec::default())
            .await
            .unwrap()
            .into_inner();
        for text in ["one", "two"] {
            sender.send(text.to_owned()).unwrap();
            assert_eq!(replies.next().await.unwrap().unwrap(), text);
        }
    }
}

#[tokio::test]
async fn guarded_function_refuses_with_a_status() {
    #[no_repeat_runtime::no_repeat_commit(guard = guard, group = "create", key = call.get_ref(), expire = 10)]
    async fn create(guard: &NoRepeat, call: Call<String>) -> Result<Response<String>, Status> {
        Ok(Response::new(call.into_inner()))
    }
    let guard = NoRepeat::builder(Store::memory()).build();
    create(&guard, Call::new("tea".into())).await.unwrap();
    assert_eq!(
        create(&guard, Call::new("tea".into()))
            .await
            .unwrap_err()
            .code(),
        Code::AlreadyExists
    );
}
