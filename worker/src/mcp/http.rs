//! Streamable HTTP: each message is a POST, and a request's answer is JSON or a stream of events.

use std::{collections::BTreeMap, error::Error as _};

use bytes::{Buf, Bytes};
use reqwest::{
    Client, Method, Proxy, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue, LOCATION},
    redirect::Policy,
};
use serde_json::Value;
use skep_shared::text::shorten;
use skep_wire::Events;

use super::{Error, MAX_MESSAGE, link::Headers};

const SESSION: &str = "mcp-session-id";

/// Characters that are shown of the body of a refusal.
const CAUSE: usize = 500;

pub struct Http {
    client: Client,
    url: String,
    headers: BTreeMap<String, String>,
    session: Option<HeaderValue>,
    /// The response to the last request, until its end.
    answer: Option<Answer>,
}

struct Answer {
    response: Response,
    events: Events,
    unread: Bytes,
}

impl Http {
    pub fn new(
        url: &str,
        headers: BTreeMap<String, String>,
        proxy: Option<&String>,
    ) -> Result<Self, Error> {
        // The proxy carries one request on each connection.
        let mut client =
            Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
        if let Some(proxy) = proxy {
            client = client.proxy(Proxy::http(proxy)?);
        }
        let (client, url) = (client.build()?, url.to_owned());
        Ok(Self { client, url, headers, session: None, answer: None })
    }

    pub async fn send(&mut self, message: &Value, headers: Headers) -> Result<(), Error> {
        let response = self.request(Method::POST, headers).json(message).send().await?;
        match response.status() {
            StatusCode::NOT_FOUND if self.session.is_some() => return Err(Error::Forgotten),
            status if !status.is_success() => {
                return Err(Error::Status(status, cause(response).await));
            }
            _ => {}
        }
        self.session = self.session.take().or_else(|| response.headers().get(SESSION).cloned());
        if message.get("method").and(message.get("id")).is_some() {
            self.answer =
                Some(Answer { response, events: Events::default(), unread: Bytes::new() });
        }
        Ok(())
    }

    pub async fn receive(&mut self) -> Result<Value, Error> {
        let message = match &mut self.answer {
            Some(answer) if answer.is_stream() => answer.next_event().await?,
            Some(answer) => Some(body(&mut answer.response).await?).filter(|it| !it.is_empty()),
            None => None,
        };
        let unanswered = || Error::Other("its response ended without an answer".to_owned());
        Ok(serde_json::from_slice(&message.ok_or_else(unanswered)?)?)
    }

    /// Closes the connection of the last request.
    pub fn hang_up(&mut self) {
        self.answer = None;
    }

    pub async fn close(&self, headers: Headers) {
        if self.session.is_some() {
            self.request(Method::DELETE, headers).send().await.ok();
        }
    }

    fn request(&self, method: Method, headers: Headers) -> RequestBuilder {
        let mut request = self.client.request(method, &self.url);
        if let Some(session) = &self.session {
            request = request.header(SESSION, session);
        }
        let headers = self.headers.clone().into_iter().chain(headers);
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        request.header(ACCEPT, "application/json, text/event-stream")
    }
}

impl Answer {
    fn is_stream(&self) -> bool {
        let kind = self.response.headers().get(CONTENT_TYPE);
        kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
    }

    async fn next_event(&mut self) -> Result<Option<Vec<u8>>, Error> {
        loop {
            let mut rest = &self.unread[..];
            let event = self.events.next(&mut rest);
            self.unread.advance(self.unread.len() - rest.len());
            if event.is_some() {
                return Ok(event);
            } else if self.events.held() > MAX_MESSAGE {
                return Err(Error::TooLarge);
            }
            match self.response.chunk().await? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(self.events.rest()),
            }
        }
    }
}

async fn body(response: &mut Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(&chunk);
        if body.len() > MAX_MESSAGE {
            return Err(Error::TooLarge);
        }
    }
    Ok(body)
}

async fn cause(mut refusal: Response) -> String {
    if let Some(place) = refusal.headers().get(LOCATION) {
        return format!("it has moved to {place:?}, and redirects are not followed");
    }
    let body = body(&mut refusal).await.unwrap_or_default();
    shorten(String::from_utf8_lossy(&body).trim(), CAUSE).into_owned()
}

impl From<reqwest::Error> for Error {
    /// Only the innermost cause says what happened.
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Other(innermost.map_or_else(|| error.to_string(), |it| format!("{error}: {it}")))
    }
}
