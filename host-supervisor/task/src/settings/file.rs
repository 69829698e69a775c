//! `skep.toml`: a task's options at the top level, then the operator's tables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use skep_egress::{ModelChoice, ModelSettings, NetworkSettings, SecretSettings};
use skep_trace::TraceSettings;
use toml::{
    Spanned,
    de::{DeTable, Deserializer},
};

use super::{mcp::McpSettings, tokens::TokenSettings};
use crate::{Code, Error, Options, Size, Span, webhook::WebhookSettings};

const TABLES: [&str; 13] = [
    "images",
    "snapshots",
    "vmm",
    "models",
    "mcp",
    "network",
    "secrets",
    "limits",
    "retention",
    "serve",
    "webhook",
    "tokens",
    "traces",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Tables {
    pub images: ImageSettings,
    pub snapshots: Option<bool>,
    pub vmm: skep_vm::VmmChoice,
    pub models: BTreeMap<String, ModelSettings>,
    pub mcp: McpSettings,
    pub network: NetworkSettings,
    pub secrets: BTreeMap<String, SecretSettings>,
    pub limits: HostLimits,
    pub retention: Retention,
    pub serve: ServeSettings,
    pub webhook: Option<WebhookSettings>,
    pub tokens: BTreeMap<String, TokenSettings>,
    pub traces: BTreeMap<String, TraceSettings>,
}

impl Tables {
    fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        let of_tokens = self.tokens.values_mut().flat_map(|token| {
            token.webhook.iter_mut().map(|hook| &mut hook.file).chain([&mut token.file])
        });
        [&mut self.serve.tls_cert, &mut self.serve.tls_key]
            .into_iter()
            .chain(self.webhook.iter_mut().map(|hook| &mut hook.file))
            .chain(self.secrets.values_mut().map(|secret| &mut secret.file))
            .chain(of_tokens)
    }
}

/// The `[images]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageSettings {
    /// Images that stand in for base names. In a name, `*` matches any text.
    pub map: BTreeMap<String, String>,
    /// Registries that speak HTTP without TLS, as `HOST[:PORT]`. Those on loopback always may.
    pub plain_http: Vec<String>,
}

/// The `[serve]` table.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeSettings {
    /// As `--listen`.
    pub listen: Option<String>,
    /// A PEM certificate chain, which turns TLS on.
    pub tls_cert: Option<PathBuf>,
    /// Its PEM key.
    pub tls_key: Option<PathBuf>,
    /// How long a VM stays up after a turn, in case another follows.
    pub(crate) idle: Span,
    /// The most VMs at once.
    pub(crate) max_running: usize,
    /// VMs that are kept ready for new tasks.
    pub(crate) pool: usize,
    /// The most tasks of one team that wait.
    pub(crate) max_queued: usize,
    /// How often in a row a turn is resumed without saving a step.
    pub(crate) max_resumes: u32,
}

impl Default for ServeSettings {
    fn default() -> Self {
        Self {
            listen: None,
            tls_cert: None,
            tls_key: None,
            idle: Span::seconds(60),
            max_running: 2 * std::thread::available_parallelism().map_or(1, usize::from),
            pool: 1,
            max_queued: 256,
            max_resumes: 5,
        }
    }
}

/// The `[limits]` table: what protects the host, and no request can change.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HostLimits {
    pub boot_timeout: Span,
    /// Frames and connections from one guest, on average.
    pub events_per_second: u32,
    pub upload: Size,
}

impl Default for HostLimits {
    fn default() -> Self {
        Self { boot_timeout: Span::seconds(60), events_per_second: 1000, upload: Size(4 << 30) }
    }
}

/// The `[retention]` table. Without it, only `skep rm` removes a task.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    pub max_age: Option<Span>,
    pub max_size: Option<Size>,
}

pub(super) fn read(path: &Path) -> Result<(Options, Tables), Error> {
    let bytes = std::fs::read(path).map_err(|error| {
        Code::Invalid.because(format!("cannot read {}: {error}", path.display()))
    })?;
    let text = skep_shared::text::decode(&bytes);
    let (mut options, mut tables) = parse(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        Code::Invalid.because(format!("{}, line {line}: {}", path.display(), error.message()))
    })?;
    // Paths are relative to the file that names them.
    let folder = path.with_file_name("");
    if let Some(script) = options.model.as_deref().and_then(ModelChoice::script_path) {
        options.model = Some(format!("script:{}", folder.join(script).display()));
    }
    for file in tables.paths().flatten() {
        *file = folder.join(&*file);
    }
    Ok((options, tables))
}

/// Splits the document in two by hand: with `#[serde(flatten)]`, errors would lose their lines.
fn parse(text: &str) -> Result<(Options, Tables), toml::de::Error> {
    let mut top = DeTable::parse(text)?;
    let tables = TABLES.iter().filter_map(|&name| top.get_mut().remove_entry(name)).collect();
    let tables = Spanned::new(top.span(), tables);
    Ok((
        Options::deserialize(Deserializer::from(top))?,
        Tables::deserialize(Deserializer::from(tables))?,
    ))
}
