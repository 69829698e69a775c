//! Which secrets a task has, where each may go, and how its value is fetched.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use secrecy::SecretString;
use skep_shared::text::{decode, printable, shorten};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{NetworkError, Requester, SecretSettings, host::Pattern, policy::Permit};
use crate::{Env, variable};

const MAX_SECRETS: usize = 64;
const MAX_VALUE: usize = 16 * 1024;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_TTL: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Secret {
    pub name: String,
    pub hosts: Vec<Pattern>,
    pub ttl: Duration,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Fixed(SecretString),
    File(PathBuf),
    Command(String),
}

/// The secrets that `wishes` name, each `VAR[@HOST[:PORT]]`.
pub fn resolve(
    wishes: &[String],
    requester: &Requester,
    settings: &BTreeMap<String, SecretSettings>,
    env: Env<'_>,
) -> Result<Vec<Secret>, NetworkError> {
    if wishes.len() > MAX_SECRETS {
        return Err(NetworkError::Invalid(format!("a task has at most {MAX_SECRETS} secrets")));
    }
    let mut secrets: Vec<Secret> = Vec::new();
    for wish in wishes {
        let secret = Secret::resolve(wish, requester, settings, env)?;
        match secrets.iter_mut().find(|known| known.name == secret.name) {
            Some(known) => known.hosts.extend(secret.hosts),
            None => secrets.push(secret),
        }
    }
    Ok(secrets)
}

impl Secret {
    fn resolve(
        wish: &str,
        requester: &Requester,
        settings: &BTreeMap<String, SecretSettings>,
        env: Env<'_>,
    ) -> Result<Self, NetworkError> {
        let (name, host) = wish.split_once('@').map_or((wish, None), |(it, host)| (it, Some(host)));
        if !is_variable(name) {
            // Not shown: someone may have written the value in place of the name.
            let message = "a secret is written VAR@HOST[:PORT], where VAR is a variable's name";
            return Err(NetworkError::Invalid(message.to_owned()));
        }
        let failed = |cause| NetworkError::Secret { name: name.to_owned(), cause };
        let defined = settings.get(name);
        if let Requester::Client(grants) = requester
            && (defined.is_none() || !grants.secrets.iter().any(|it| it == name || it == "*"))
        {
            return Err(NetworkError::Forbidden(format!(
                "the secret {name} is not granted to this token: the operator defines it in \
                 [secrets.{name}] and lists it in the token's secrets"
            )));
        }
        let settings = defined.cloned().unwrap_or_default();
        let own: Result<Vec<Pattern>, _> = settings.hosts.iter().map(|it| it.parse()).collect();
        let own = own.map_err(failed)?;
        let hosts = match (host.map(str::parse).transpose().map_err(failed)?, requester) {
            (None, _) => own,
            (Some(host), Requester::Operator) => vec![host],
            (Some(host), Requester::Client(_)) => narrow(&own, &host).ok_or_else(|| {
                NetworkError::Forbidden(format!("the secret {name} is not meant for {host}"))
            })?,
        };
        if hosts.is_empty() {
            return Err(failed(format!("it has no host: write {name}@HOST, or set its hosts")));
        }
        let ttl = settings.ttl.unwrap_or(DEFAULT_TTL);
        let source = Source::new(name, settings, env).map_err(failed)?;
        Ok(Self { name: name.to_owned(), hosts, ttl, source })
    }

    /// Whether it may go to this destination. A host with no port stands for every allowed one.
    pub fn is_for(&self, permit: &Permit) -> bool {
        let on_port = |host: &Pattern| host.port.is_none_or(|port| port == permit.port());
        self.hosts.iter().any(|host| host.hosts.contains(permit.host()) && on_port(host))
    }

    /// Its value now.
    pub async fn fetch(&self) -> Result<SecretString, NetworkError> {
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.source.fetch()).await;
        fetched
            .unwrap_or_else(|_| Err(format!("no value came within {FETCH_TIMEOUT:?}")))
            .map_err(|cause| NetworkError::Secret { name: self.name.clone(), cause })
    }
}

fn is_variable(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    starts_well && name.len() <= 128 && name.bytes().all(legal)
}

/// `wanted`, on the ports where `own` covers it.
fn narrow(own: &[Pattern], wanted: &Pattern) -> Option<Vec<Pattern>> {
    let agrees = |own: &&Pattern| own.port.zip(wanted.port).is_none_or(|(a, b)| a == b);
    let covering = own.iter().filter(|own| own.hosts.covers(&wanted.hosts)).filter(agrees);
    let hosts = covering.map(|own| Pattern { port: own.port.or(wanted.port), ..wanted.clone() });
    Some(hosts.collect::<Vec<_>>()).filter(|hosts| !hosts.is_empty())
}

impl Source {
    fn new(name: &str, settings: SecretSettings, env: Env<'_>) -> Result<Self, String> {
        match (settings.env, settings.file, settings.command) {
            (var, None, None) => {
                let var = var.as_deref().unwrap_or(name);
                let unset = || format!("{var} is not set on the host: export it first");
                checked(&variable(env, var).ok_or_else(unset)?).map(Self::Fixed)
            }
            (None, Some(file), None) => Ok(Self::File(file)),
            (None, None, Some(command)) => Ok(Self::Command(command)),
            _ => Err("give only one of env, file and command".to_owned()),
        }
    }

    async fn fetch(&self) -> Result<SecretString, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::File(path) => {
                let text = async { read(Some(tokio::fs::File::open(path).await?)).await }.await;
                checked(&text.map_err(|error| format!("cannot read {}: {error}", path.display()))?)
            }
            Self::Command(command) => {
                let ran = run(command).await;
                checked(&ran.map_err(|error| format!("its command failed: {error}"))?)
            }
        }
    }
}

async fn run(command: &str) -> std::io::Result<String> {
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (value, complaint) =
        tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    let status = child.wait().await?;
    if status.success() {
        return Ok(value);
    }
    // Only the operator's log gets this: a failing command may well print what it holds.
    tracing::warn!("a secret's command failed: {}", printable(&shorten(complaint.trim(), 500)));
    Err(std::io::Error::other(format!("{status}; run it by hand to see why")))
}

async fn read(source: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(source) = source {
        // Enough to see that a value is too long, even in UTF-16.
        source.take(4 * MAX_VALUE as u64).read_to_end(&mut bytes).await?;
    }
    Ok(decode(&bytes))
}

fn checked(text: &str) -> Result<SecretString, String> {
    match text.trim() {
        "" => Err("its value is empty".to_owned()),
        value if value.len() > MAX_VALUE => Err(format!("its value is over {MAX_VALUE} bytes")),
        value if value.contains(char::is_control) => {
            Err("its value is more than one line of text, so no header can carry it".to_owned())
        }
        value => Ok(value.into()),
    }
}
