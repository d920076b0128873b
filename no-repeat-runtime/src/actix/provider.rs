//! `App::wrap(guard)`: gives the app its guard, and lets a whole request continue after a disconnect.
//!
//! A handler that is detached alone loses the task-local values that middleware had set around it.

use std::{
    future::{Ready, ready},
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    HttpMessage,
    dev::{Extensions, Service, ServiceRequest, Transform},
};
use futures_util::future::LocalBoxFuture;

use super::translate::spawn_detached;
use crate::{
    no_repeat::NoRepeat,
    web::{DetachHandle, DetachOnDrop},
};

/// The service that `App::wrap(guard)` makes.
pub struct GuardProvider<S> {
    pub(super) service: S,
    data: Rc<Extensions>,
}

impl<S: Service<ServiceRequest, Future: 'static>> Transform<S, ServiceRequest> for NoRepeat {
    type Response = S::Response;
    type Error = S::Error;
    type Transform = GuardProvider<S>;
    type InitError = ();
    type Future = Ready<Result<GuardProvider<S>, ()>>;

    fn new_transform(&self, service: S) -> Self::Future {
        ready(Ok(provide_guard(self, service)))
    }
}

/// Wraps `service`, whose handlers then find `guard` in their application data.
pub(super) fn provide_guard<S>(guard: &NoRepeat, service: S) -> GuardProvider<S> {
    let mut data = Extensions::new();
    data.insert(guard.clone());
    GuardProvider {
        service,
        data: Rc::new(data),
    }
}

impl<S> GuardProvider<S> {
    /// Gives `request` the guard, and lets the future from `call` continue after a disconnect.
    pub(super) fn wrap_call<F: Future + 'static>(
        &self,
        mut request: ServiceRequest,
        call: impl FnOnce(ServiceRequest, DetachHandle) -> F,
    ) -> LocalBoxFuture<'static, F::Output> {
        request.add_data_container(Rc::clone(&self.data));
        let detach = (request
            .extensions_mut()
            .get_or_insert_with(DetachHandle::default))
        .clone();
        let future = Box::pin(call(request, detach.clone()));
        Box::pin(DetachOnDrop::new(future, detach, spawn_detached))
    }
}

impl<S: Service<ServiceRequest, Future: 'static>> Service<ServiceRequest> for GuardProvider<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = LocalBoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        self.wrap_call(request, |request, _| self.service.call(request))
    }
}
