//! Lets another protocol's handler call the API with its caller's token, and so with those rights.

use axum::{
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{header, request::Parts};

use super::{Server, access::Authenticated};
use crate::client::Client;

impl FromRequestParts<Server> for Client {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, server: &Server) -> Result<Self, Response> {
        let known = Authenticated::from_request_parts(request, server).await;
        known.map_err(IntoResponse::into_response)?;
        Ok(Self::delegated(server.clone(), request.headers.get(header::AUTHORIZATION).cloned()))
    }
}
