//! What Skep adds to any root image: a layer of files, and the environment of commands.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use skep_worker::launch::SCRATCH;

use crate::{
    disk::layers::{IMAGE, SYSTEM},
    error::{Context, Result},
};

pub const HOSTNAME: &str = "skep";

/// The paths of this layer that belong to a task, and so in no image.
pub const SYSTEM_FILES: [&str; 4] =
    ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/skep"];

const BASH: &str = "/bin/bash";
const AUTHORITY: &str = "/etc/skep/authority.pem";
/// The image's trusted roots, and the task's authority.
const BUNDLE: &str = "/etc/skep/roots.pem";
const IMAGE_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
];

/// Nobody is there to answer a question or to page through output.
const BASE_ENVIRONMENT: [(&str, &str); 11] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/root"),
    ("USER", "root"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PIP_ROOT_USER_ACTION", "ignore"),
];

pub fn prepare() -> Result<()> {
    let fill = || {
        for folder in ["/dev", "/proc", "/sys", "/etc/skep", SCRATCH] {
            fs::create_dir_all(format!("{SYSTEM}{folder}"))?;
        }
        if fs::symlink_metadata(format!("{IMAGE}/tmp")).is_err() {
            fs::create_dir(format!("{SYSTEM}/tmp"))?;
            fs::set_permissions(format!("{SYSTEM}/tmp"), fs::Permissions::from_mode(0o1777))?;
        }
        add("/etc/hostname", format!("{HOSTNAME}\n"))?;
        add("/etc/hosts", skep_net::HOSTS)?;
        add("/etc/resolv.conf", skep_net::RESOLV_CONF)
    };
    fill().context("make the cells' system files")
}

/// The whole environment of a turn's commands, which makes them trust `authority`.
pub fn environment(
    extra: &BTreeMap<String, String>,
    authority: Option<&str>,
) -> Result<BTreeMap<String, String>> {
    let mut variables = BASE_ENVIRONMENT.to_vec();
    // Without it, bash looks the user up each time that it starts.
    variables.extend(in_image(BASH).map(|_| ("SHELL", BASH)));
    if let Some(authority) = authority {
        trust(authority).context("install the task's certificate authority")?;
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, BUNDLE)));
        variables.push(("NODE_EXTRA_CA_CERTS", AUTHORITY));
    }
    let base = variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok(base.chain(skep_net::environment()).chain(extra.clone()).collect())
}

fn trust(authority: &str) -> io::Result<()> {
    let roots = IMAGE_BUNDLES.iter().find_map(|bundle| fs::read(in_image(bundle)?).ok());
    add(AUTHORITY, authority)?;
    add(BUNDLE, [authority.as_bytes(), b"\n", &roots.unwrap_or_default()].concat())
}

fn in_image(path: &str) -> Option<PathBuf> {
    super::mounts::resolve(Path::new(IMAGE), Path::new(path)).ok()
}

fn add(path: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
    fs::write(format!("{SYSTEM}{path}"), content)
}
