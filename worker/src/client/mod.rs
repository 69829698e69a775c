//! The model client. The host's proxy holds the address, the key and the idle timer.

mod exchange;
mod retry;

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_openai::config::OpenAIConfig;
use skep_shared::{
    event::Purpose,
    link::ModelRequest,
    spec::{Api, ModelSpec},
};
use skep_wire::{Prefix, Transcript};

use self::{exchange::Exchange, retry::Setback};
use crate::{
    ports::{Completion, Model, ModelError},
    program::host::HostLink,
};

/// A model behind the host's proxy.
pub struct Client {
    openai: async_openai::Client<OpenAIConfig>,
    host: HostLink,
    name: String,
    api: Api,
    requests: Cell<u32>,
    /// What the host holds, if the last request was a step's and got its reply.
    held: Cell<Option<Prefix>>,
    proven: Arc<AtomicBool>,
}

impl Client {
    /// `proven` says whether the endpoint is known to have answered before.
    pub fn new(model: &ModelSpec, host: HostLink, proven: bool) -> reqwest::Result<Self> {
        // This client only builds requests: `Exchange` carries them, and nothing is ever dialled.
        let builder = reqwest::Client::builder().no_proxy().build()?;
        let config = OpenAIConfig::new().with_api_base("http://host.invalid").with_api_key("");
        Ok(Self {
            openai: async_openai::Client::build(builder, config),
            host,
            name: model.name.clone(),
            api: model.api,
            requests: Cell::new(0),
            held: Cell::new(None),
            proven: Arc::new(proven.into()),
        })
    }

    async fn try_once(
        &self,
        transcript: &Transcript,
        step: u32,
        purpose: Purpose,
    ) -> Result<Completion, Setback> {
        self.requests.update(|id| id + 1);
        // A summary is asked for with a transcript of its own.
        let (mut request, is_step) = (transcript.request(), purpose == Purpose::Step);
        let (kept, prefix) = request.continue_from(self.held.take().filter(|_| is_step));
        let exchange = Exchange {
            host: self.host.clone(),
            api: self.api,
            envelope: ModelRequest {
                id: self.requests.get(),
                model: self.name.clone(),
                step,
                purpose,
                kept,
            },
            input_tokens: transcript.tokens(),
            proven: Arc::clone(&self.proven),
        };
        let openai = |exchange: Exchange| self.openai.clone().with_http_service(exchange);
        let completion = match self.api {
            Api::Chat => openai(exchange).chat().create_byot(request).await?,
            Api::Responses => openai(exchange).responses().create_byot(request).await?,
            Api::Anthropic => {
                exchange.run(serde_json::to_vec(&request).map_err(Setback::failed)?.into()).await?
            }
        };
        self.held.set(is_step.then_some(prefix));
        Ok(completion)
    }
}

impl Model for Client {
    async fn ask(
        &self,
        transcript: &Transcript,
        step: u32,
        purpose: Purpose,
    ) -> Result<Completion, ModelError> {
        let mut tries = 0;
        loop {
            tries += 1;
            let setback = match self.try_once(transcript, step, purpose).await {
                Ok(completion) => return Ok(completion),
                Err(setback) => setback,
            };
            let proven = self.proven.load(Ordering::Relaxed);
            tokio::time::sleep(setback.wait(tries, proven, fastrand::f64())?).await;
        }
    }
}
