//! The two TCP segments that the catcher writes: a held SYN sent on, and the reset that refuses it.

use std::net::{Ipv4Addr, SocketAddrV4};

/// An IPv4 header and a TCP header, each with the most options.
pub const MAX_SYN: usize = 120;

const MIN_HEADER: usize = 20;
const TCP: u8 = 6;
const RESET_AND_ACKNOWLEDGE: u8 = 0x14;

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub client: SocketAddrV4,
    pub server: SocketAddrV4,
}

/// The segment that opens a connection.
#[derive(Debug)]
pub struct Syn {
    pub flow: Flow,
    sequence: u32,
    header: Vec<u8>,
}

impl Syn {
    /// Reads an IPv4 packet. Data on the SYN is left out, and the client sends it again.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (ip, tcp) = packet.split_at_checked(usize::from(packet.first()? & 0xf) * 4)?;
        let header = tcp.get(..usize::from(tcp.get(12)? >> 4) * 4)?;
        let end = |address, port| {
            let address = Ipv4Addr::from(bytes_at::<4>(ip, address)?);
            Some(SocketAddrV4::new(address, u16::from_be_bytes(bytes_at(header, port)?)))
        };
        let flow = Flow { client: end(12, 0)?, server: end(16, 2)? };
        let sequence = u32::from_be_bytes(bytes_at(header, 4)?);
        (header.len() >= MIN_HEADER).then(|| Self { flow, sequence, header: header.into() })
    }

    /// The same SYN, with the checksum that loopback never bothered to finish.
    pub fn replay(&self) -> Vec<u8> {
        packet(*self.flow.client.ip(), *self.flow.server.ip(), self.header.clone())
    }

    /// What makes the client's `connect` fail with "connection refused".
    pub fn reset(&self) -> Vec<u8> {
        let Flow { client, server } = self.flow;
        let mut header = [server.port().to_be_bytes(), client.port().to_be_bytes()].concat();
        header.extend([0; 4]);
        header.extend(self.sequence.wrapping_add(1).to_be_bytes());
        header.extend([(MIN_HEADER as u8 / 4) << 4, RESET_AND_ACKNOWLEDGE]);
        header.resize(MIN_HEADER, 0);
        packet(*server.ip(), *client.ip(), header)
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Wraps a TCP header. The kernel fills in the IP header's length and checksum.
fn packet(from: Ipv4Addr, to: Ipv4Addr, mut tcp: Vec<u8>) -> Vec<u8> {
    let addresses = [from.octets(), to.octets()].concat();
    tcp[16..18].fill(0);
    let sum = checksum(&[&addresses[..], &[0, TCP, 0, tcp.len() as u8], &tcp].concat());
    tcp[16..18].copy_from_slice(&sum.to_be_bytes());
    [&[0x45, 0, 0, 0, 0, 0, 0, 0, 64, TCP, 0, 0][..], &addresses, &tcp].concat()
}

/// The Internet checksum of an even number of bytes.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From 127.0.0.1:40000 to 198.18.0.1:443, with the last sequence number.
    const SYN: [u8; 44] = [
        0x45, 0, 0, 44, 0, 0, 0x40, 0, 64, 6, 0, 0, 127, 0, 0, 1, 198, 18, 0, 1, 0x9c, 0x40, 1,
        0xbb, 255, 255, 255, 255, 0, 0, 0, 0, 0x60, 2, 255, 255, 0xab, 0xcd, 0, 0, 2, 4, 255, 215,
    ];

    #[test]
    fn the_checksum_is_that_of_rfc_1071() {
        assert_eq!(checksum(&[0, 1, 0xf2, 3, 0xf4, 0xf5, 0xf6, 0xf7]), !0xddf2);
    }

    #[test]
    fn a_replay_keeps_the_options_and_sums_to_zero() {
        let replay = Syn::parse(&SYN).unwrap().replay();
        assert_eq!((&replay[12..36], &replay[38..]), (&SYN[12..36], &SYN[38..]));
        assert_eq!(checksum(&[&replay[12..], &[0, TCP, 0, 24]].concat()), 0);
    }

    #[test]
    fn a_reset_goes_back_and_acknowledges_the_syn() {
        let reset = Syn::parse(&SYN).unwrap().reset();
        let flow = Syn::parse(&reset).unwrap().flow;
        assert_eq!(format!("{} {}", flow.client, flow.server), "198.18.0.1:443 127.0.0.1:40000");
        assert_eq!(reset[28..34], [0, 0, 0, 0, 0x50, RESET_AND_ACKNOWLEDGE]);
    }

    #[test]
    fn a_cut_packet_is_no_syn() {
        assert!((0..SYN.len()).all(|length| Syn::parse(&SYN[..length]).is_none()));
    }
}
