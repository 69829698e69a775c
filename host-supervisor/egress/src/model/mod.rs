//! The model proxy. docs/models.md describes it for operators.
//!
//! ```text
//! body ─► guard ─► budget ─► model.started ─► endpoint or script ─► mask ─┬─► guest
//!                                                                         └─► decoder ─► model.finished ─► End
//! ```

mod budget;
mod call;
mod commands;
mod endpoint;
mod exchange;
mod guard;
mod proxy;
mod route;
mod settings;
mod transcript;

pub use self::{
    budget::Budget,
    proxy::{ModelProxy, Session},
    route::Route,
    settings::{ModelChoice, ModelSettings, Price},
};
use crate::ScriptError;

/// Why a model cannot be used as it is set up.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    /// The endpoint needs a key, and there is none.
    #[error("model {model} needs a key for {url}: set {variable} on the host{hint}")]
    NoKey {
        /// The model.
        model: String,
        /// Its endpoint.
        url: String,
        /// Where the key is looked for.
        variable: String,
        /// Another way out, if one seems likely.
        hint: &'static str,
    },
    /// A cost limit cannot be enforced.
    #[error(
        "--max-cost needs a price for model {0}: set price = {{ input = ..., output = ... }}, in \
         dollars per million tokens, under [models.{0:?}] in skep.toml"
    )]
    NoPrice(String),
    /// A script is malformed.
    #[error("{model}: {error}")]
    Script {
        /// The model, as `script:FILE`.
        model: String,
        /// What is wrong.
        error: ScriptError,
    },
    /// Another setting is wrong.
    #[error("{0}")]
    Invalid(String),
}
