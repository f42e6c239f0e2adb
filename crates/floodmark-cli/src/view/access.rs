//! Who may read the viewer: its owner, and whoever has its token.
//!
//! The token is the first part of the path. A cookie would also be sent to every other port of
//! localhost, and so to other users' servers.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow};

use crate::http::Request;

const TOKEN_DIGITS: usize = 32;

pub struct Access {
    token: String,
    /// The user that owns the listening socket, where the system tells that.
    owner: Option<u32>,
}

impl Access {
    pub fn new(listening: SocketAddr) -> Result<Self> {
        let nobody = SocketAddr::from(([0, 0, 0, 0], 0));
        Ok(Self { token: random_text()?, owner: user_of_socket(listening, nobody) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Whether the owner is let in without the token.
    pub fn knows_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The path without its token, if the request is allowed. The owner may bring any token, as an
    /// open page does after a restart.
    pub fn admit<'a>(&self, request: &'a Request) -> Option<&'a str> {
        let parts = request.path.get(1..).and_then(|path| path.split_at_checked(TOKEN_DIGITS));
        let is_token = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (token, path) = parts.filter(|it| is_token(it.0)).unwrap_or(("", &request.path));
        let is_owner =
            || self.knows_owner() && user_of_socket(request.peer, request.local) == self.owner;
        (self.is_own_token(token) || is_owner()).then_some(path)
    }

    /// Takes the same time however much of it is right.
    fn is_own_token(&self, token: &str) -> bool {
        let differences =
            token.bytes().zip(self.token.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
        token.len() == TOKEN_DIGITS && differences == 0
    }
}

/// 128 random bits.
pub fn random_text() -> Result<String> {
    let mut bytes = [0; TOKEN_DIGITS / 2];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// The user that made this machine's TCP socket with these two ends, from Linux's table of sockets.
fn user_of_socket(own: SocketAddr, other: SocketAddr) -> Option<u32> {
    let find = |table: &str, octets: fn(std::net::Ipv4Addr) -> Vec<u8>| {
        let [own, other] = [own, other].map(|end| {
            let IpAddr::V4(ip) = end.ip() else { return String::new() };
            let word = |bytes: &[u8; 4]| format!("{:08X}", u32::from_ne_bytes(*bytes));
            format!(
                "{}:{:04X}",
                String::from_iter(octets(ip).as_chunks().0.iter().map(word)),
                end.port()
            )
        });
        let rows = BufReader::new(File::open(table).ok()?).lines().map_while(Result::ok);
        rows.into_iter().find_map(|row| match Vec::from_iter(row.split_whitespace())[..] {
            // A socket that has been closed has no inode, and is listed as root's.
            [_, a, b, _, _, _, _, user, _, inode, ..] if a == own && b == other && inode != "0" => {
                user.parse().ok()
            }
            _ => None,
        })
    };
    find("/proc/net/tcp", |ip| ip.octets().into())
        .or_else(|| find("/proc/net/tcp6", |ip| ip.to_ipv6_mapped().octets().into()))
}
