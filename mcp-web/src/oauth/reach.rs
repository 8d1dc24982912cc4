//! Keeps a server from steering requests to addresses that are closer to us than it is.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::is_loopback;

/// How close to this process an address is. Closer ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// On the internet.
    Public,
    /// On a private network.
    Private,
    /// On this machine, or on its link, where clouds keep their metadata.
    Local,
}

impl Reach {
    fn of(address: IpAddr) -> Self {
        let carried = |high: u16, low: u16| {
            Self::of(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
        };
        match address.to_canonical() {
            IpAddr::V4(address) => match address.octets() {
                [0 | 127, ..] | [169, 254, ..] => Self::Local,
                [10 | 224.., ..] | [172, 16..32, ..] | [192, 168, ..] | [192, 0, 0, _] => {
                    Self::Private
                }
                [100, 64..128, ..] | [198, 18..20, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                [0, 0, 0, 0, 0, 0, ..] | [0xfe80..0xfec0, ..] => Self::Local,
                // NAT64 and 6to4 lead to the IPv4 address that they carry.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    carried(high, low)
                }
                [0x2000..0x4000, ..] => Self::Public,
                _ => Self::Private,
            },
        }
    }

    /// What the URL alone shows.
    fn of_literal(url: &Url) -> Self {
        match url.host() {
            Some(Host::Ipv4(address)) => Self::of(address.into()),
            Some(Host::Ipv6(address)) => Self::of(address.into()),
            _ if is_loopback(url) => Self::Local,
            _ => Self::Public,
        }
    }

    /// The reach of the server at `url`, which answered from `peer`. Looking its name up again
    /// would let its owner give another address.
    pub fn of_server(url: &Url, peer: Option<SocketAddr>) -> Self {
        // A peer on another port is a proxy.
        let peer = peer.filter(|peer| Some(peer.port()) == url.port_or_known_default());
        Self::of_literal(url).max(peer.map_or(Self::Public, |peer| Self::of(peer.ip())))
    }

    /// Refuses a URL that a server of this reach must not name.
    pub fn admit(self, url: &Url) -> Result<(), String> {
        let origin = url.origin().ascii_serialization();
        match url.scheme() {
            "https" | "http" if Self::of_literal(url) > self => Err(closer(&origin)),
            "https" | "http" if !url.username().is_empty() || url.password().is_some() => {
                Err(format!("an address at {origin} has a user name in it"))
            }
            "https" => Ok(()),
            "http" if is_loopback(url) => Ok(()),
            "http" => Err(format!("{origin} is not HTTPS")),
            _ => Err("an address is not HTTPS".into()),
        }
    }
}

fn closer(what: &str) -> String {
    format!("{what} is a private or local address, and the server that named it is not on one")
}

/// Resolves names, and refuses the addresses of `host` that are too close. Other names are proxies.
pub(super) struct Guard {
    pub host: String,
    pub reach: Reach,
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = if name.as_str() == self.host { self.reach } else { Reach::Local };
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|it| Reach::of(it.ip()) <= reach).collect();
            if allowed.is_empty() {
                return Err(closer(name.as_str()).into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(reach: Reach, url: &str) -> bool {
        reach.admit(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn a_public_server_names_only_public_https() {
        assert!(admits(Reach::Public, "https://id.example.com/tenant"));
        assert!(admits(Reach::Public, "https://[2606:4700::1]/"));
        for url in [
            "http://id.example.com",
            "javascript:alert(1)",
            "file:///etc/passwd",
            "https://user@id.example.com",
            "http://localhost:1",
            "https://127.1",
            "https://2130706433",
            "https://0.0.0.0",
            "https://10.1.2.3",
            "https://172.31.0.1",
            "https://192.168.0.1",
            "https://100.64.0.1",
            "https://169.254.0.1",
            "https://[::1]",
            "https://[::ffff:10.0.0.1]",
            "https://[fd00::1]",
            "https://[fe80::1]",
            "https://[64:ff9b::a00:1]",
            "https://[2002:7f00:1::]",
        ] {
            assert!(!admits(Reach::Public, url), "{url}");
        }
    }

    #[test]
    fn closer_servers_may_name_their_own_kind() {
        assert!(
            admits(Reach::Private, "https://10.1.2.3")
                && !admits(Reach::Private, "https://127.0.0.1")
        );
        assert!(
            admits(Reach::Local, "http://localhost:1") && !admits(Reach::Local, "http://10.1.2.3")
        );
    }

    #[test]
    fn a_server_is_as_close_as_the_address_that_answered() {
        let reach = |peer: &str| {
            Reach::of_server(&"https://tools.example.com/mcp".parse().unwrap(), peer.parse().ok())
        };
        assert_eq!(
            ["10.0.0.1:443", "10.0.0.1:3128", "8.8.8.8:443"].map(reach),
            [Reach::Private, Reach::Public, Reach::Public]
        );
    }

    #[tokio::test]
    async fn a_name_that_resolves_too_close_is_refused() {
        let resolve =
            |reach| Guard { host: "localhost".into(), reach }.resolve("localhost".parse().unwrap());
        assert!(resolve(Reach::Private).await.is_err() && resolve(Reach::Local).await.is_ok());
    }
}
