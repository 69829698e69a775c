//! Hosts, and the patterns that match them.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use skep_shared::text::shorten;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// The ports of a destination that names none.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A name or an address in its one canonical spelling, which is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{:?} is not a host name or address", shorten(text, 80));
        if text.len() > MAX_NAME + 1 || text.contains('%') {
            return Err(invalid());
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        // As a URL's host, so that `2130706433` is seen for the address that a resolver makes of it.
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::Address(address.to_canonical())),
            url::Host::Domain(name) if name.split('.').all(is_label) => Ok(Self::Name(name)),
            url::Host::Domain(_) => Err(invalid()),
        }
    }
}

fn is_label(label: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(legal)
}

impl Host {
    /// With a port, as in a URL.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A set of hosts.
#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    One(Host),
    /// The names that end in this suffix, which starts with a dot.
    Under(String),
    Range(IpNet),
    Any,
}

impl Hosts {
    pub fn contains(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::One(one), _) => one == host,
            (Self::Under(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    /// Whether every host of `other` is one of these.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (_, Self::One(host)) => self.contains(host),
            (Self::Under(suffix), Self::Under(longer)) => longer.ends_with(suffix),
            (Self::Range(range), Self::Range(inner)) => range.contains(inner),
            _ => false,
        }
    }
}

impl FromStr for Hosts {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Ok(range) = text.parse::<IpNet>() {
            return Ok(Self::Range(range.trunc()));
        }
        match text.strip_prefix("*.").map(str::parse) {
            Some(Ok(Host::Name(name))) => Ok(Self::Under(format!(".{name}"))),
            _ => text.parse().map(Self::One),
        }
    }
}

/// `HOST[:PORT]`, where the host may be a wildcard or a range.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub hosts: Hosts,
    pub port: Option<u16>,
}

impl Pattern {
    /// Whether this, as an allowed destination, includes `port`.
    pub fn allows_port(&self, port: u16) -> bool {
        self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }

    /// Whether this allows every host of `other`, on one of its ports at least.
    pub fn admits(&self, other: &Self) -> bool {
        let ports = other.port.as_ref().map_or(&WEB_PORTS[..], std::slice::from_ref);
        self.hosts.covers(&other.hosts) && ports.iter().any(|&port| self.allows_port(port))
    }
}

impl FromStr for Pattern {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let bare_v6 = !text.starts_with('[') && text.matches(':').count() > 1;
            let (hosts, port) = match text.rsplit_once(':') {
                Some((hosts, port)) if !bare_v6 && !text.ends_with(']') => {
                    (hosts, Some(port.parse().ok().filter(|&port: &u16| port != 0)?))
                }
                _ => (text, None),
            };
            let bracketed = hosts.strip_prefix('[').and_then(|hosts| hosts.strip_suffix(']'));
            Some(Self { hosts: bracketed.unwrap_or(hosts).parse().ok()?, port })
        };
        parse().ok_or_else(|| {
            format!(
                "{:?} is not a destination: write HOST or HOST:PORT with no scheme or path, such \
                 as example.org, *.example.org:8443 or 10.1.0.0/16:5432",
                shorten(text, 80)
            )
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::One(host) => host.to_string(),
            Hosts::Under(suffix) => format!("*{suffix}"),
            Hosts::Range(range) => range.to_string(),
            Hosts::Any => "*".to_owned(),
        };
        match self.port {
            None => f.write_str(&hosts),
            Some(port) if hosts.contains(':') => write!(f, "[{hosts}]:{port}"),
            Some(port) => write!(f, "{hosts}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let spellings = [
            ("Example.ORG.", "example.org"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("2130706433", "127.0.0.1"),
            ("0x7f.1", "127.0.0.1"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[::1]", "::1"),
        ];
        for (text, canonical) in spellings {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn other_text_is_no_host() {
        let long = "a.".repeat(200);
        for text in ["", "a..b", "a b", "a/b", "a@b", "a\0.b", "\x1b[2J", "%61.org", "*.a", &long] {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn patterns_round_trip() {
        for text in ["a.org", "*.a.org:8443", "*", "10.0.0.0/8:22", "fd00::/8", "[fd00::/8]:22"] {
            assert_eq!(text.parse::<Pattern>().unwrap().to_string(), text);
        }
        for text in ["https://a.org", "a.org/x", "a.org:0", "a.org:65536", "*a.org", "a.*", ":80"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
