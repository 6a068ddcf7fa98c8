//! Turns the addresses that the probes copy from a socket into the forms that reports show.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::events::perf_data::cursor::until_nul;

/// Returns `None` unless `family` is IPv4 or IPv6. An IPv4 address takes the first four bytes.
pub fn internet_address(family: u16, bytes: [u8; 16], port: u16) -> Option<SocketAddr> {
    match family.into() {
        libc::AF_INET => Some(SocketAddr::new(IpAddr::from(*bytes.first_chunk::<4>()?), port)),
        libc::AF_INET6 => Some(SocketAddr::new(Ipv6Addr::from(bytes).to_canonical(), port)),
        _ => None,
    }
}

/// Returns the name in the first `bytes` of a `sun_path`, or `None` if the socket has no name.
pub fn unix_path(path: &[u8], bytes: u32) -> Option<Vec<u8>> {
    match path.get(..bytes as usize).unwrap_or(path) {
        [] => None,
        // An abstract socket's name is written as `ss` shows it.
        [0, name @ ..] => Some([b"@", until_nul(name)].concat()),
        path => Some(until_nul(path).into()),
    }
}
