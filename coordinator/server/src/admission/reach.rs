//! The names and addresses by which other machines can reach this one.

use std::net::{IpAddr, SocketAddr};

/// For the coordinator's own certificate.
pub(super) fn hosts(advertise: Option<&str>) -> Vec<String> {
    let advertised = advertise.and_then(|url| {
        Some(lazaret_trust::endpoint(url).ok()?.uri().host()?.trim_matches(['[', ']']).to_owned())
    });
    let addresses = interfaces().map(|(_, address)| address.to_string());
    ["localhost".into(), host_name()].into_iter().chain(advertised).chain(addresses).collect()
}

/// For the join command. A host's own name is often unknown to the others, so it comes last.
pub(super) fn join_address(listening: SocketAddr, advertise: Option<&str>) -> String {
    if let Some(url) = advertise {
        return url.trim_end_matches('/').into();
    }
    if !listening.ip().is_unspecified() {
        return listening.to_string();
    }
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    match outward(interfaces(), &routes, listening.is_ipv6()) {
        Some(address) => SocketAddr::new(address, listening.port()).to_string(),
        None => format!("{}:{}", host_name(), listening.port()),
    }
}

/// That of the default route's interface, if it has one: the others may be containers' bridges.
fn outward(
    interfaces: impl Iterator<Item = (String, IpAddr)>,
    routes: &str,
    takes_ipv6: bool,
) -> Option<IpAddr> {
    let is_default = |name: &str| {
        routes.lines().any(|route| route.split_whitespace().take(2).eq([name, "00000000"]))
    };
    let usable = interfaces.filter(|(_, ip)| !ip.is_loopback() && (ip.is_ipv4() || takes_ipv6));
    usable.min_by_key(|(name, ip)| (!is_default(name), ip.is_ipv6())).map(|(_, ip)| ip)
}

fn interfaces() -> impl Iterator<Item = (String, IpAddr)> {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    all.filter(|it| !it.is_link_local()).map(|it| (it.name, it.addr.ip()))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_join_address_is_the_default_routes_and_not_a_bridges() {
        let interfaces = [("lo", "127.0.0.1"), ("docker0", "172.17.0.1"), ("eth0", "10.0.0.5")]
            .map(|(name, address)| (name.to_owned(), address.parse().unwrap()));
        let routes = "Iface\tDestination\ndocker0\t000011AC\t0\neth0\t00000000\t0100000A\n";
        assert_eq!(outward(interfaces.into_iter(), routes, false), "10.0.0.5".parse().ok());
    }
}
