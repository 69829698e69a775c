//! The addresses that are not on the public internet.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;

/// IPv6 is public only inside 2000::/3, so the last three blocks also take in the forms that wrap
/// an IPv4 address, such as NAT64's.
const BLOCKS: [(&str, &str); 26] = [
    ("0.0.0.0/8", "unspecified"),
    ("10.0.0.0/8", "private"),
    ("100.64.0.0/10", "carrier-grade NAT"),
    ("127.0.0.0/8", "loopback"),
    ("168.63.129.16/32", "cloud metadata"),
    ("169.254.0.0/16", "link-local"),
    ("172.16.0.0/12", "private"),
    ("192.0.0.0/24", "reserved"),
    ("192.0.2.0/24", "documentation"),
    ("192.88.99.0/24", "reserved"),
    ("192.168.0.0/16", "private"),
    ("198.18.0.0/15", "benchmarking"),
    ("198.51.100.0/24", "documentation"),
    ("203.0.113.0/24", "documentation"),
    ("224.0.0.0/4", "multicast"),
    ("240.0.0.0/4", "reserved"),
    ("::1/128", "loopback"),
    ("64:ff9b::/32", "NAT64"),
    ("2001::/23", "reserved"),
    ("2001:db8::/32", "documentation"),
    ("2002::/16", "6to4"),
    ("fc00::/7", "private"),
    ("fe80::/10", "link-local"),
    ("::/3", "reserved"),
    ("4000::/2", "reserved"),
    ("8000::/1", "reserved"),
];

static RESERVED: LazyLock<Vec<(IpNet, &str)>> = LazyLock::new(|| {
    BLOCKS.iter().filter_map(|&(block, kind)| Some((block.parse().ok()?, kind))).collect()
});

/// What kind of address this is, unless it is a public one.
pub fn kind(address: IpAddr) -> Option<&'static str> {
    kind_of_range(address.to_canonical().into())
}

/// The same for a range that lies wholly in one reserved block.
pub fn kind_of_range(range: IpNet) -> Option<&'static str> {
    RESERVED.iter().find(|(block, _)| block.contains(&range)).map(|&(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_have_no_kind() {
        assert_eq!(RESERVED.len(), BLOCKS.len());
        let reserved = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.2 169.254.169.254 172.31.0.1 \
            192.168.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 \
            64:ff9b::a00:1 2001::1 2002:7f00:1:: fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in reserved.split_whitespace() {
            assert!(kind(address.parse().unwrap()).is_some(), "{address}");
        }
        for address in ["1.1.1.1", "172.32.0.1", "100.128.0.1", "::ffff:1.1.1.1", "2606:4700::1"] {
            assert_eq!(kind(address.parse().unwrap()), None, "{address}");
        }
    }
}
