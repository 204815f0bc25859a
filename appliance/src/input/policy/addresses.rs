//! Parses IP addresses, networks and ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use detector::asset::address_range::AddressRange;
use detector::util::range_set::{KeyRange, RangeSet};

const EXPECTED_ADDRESS: &str =
    "expected an IP address, a network such as 10.0.0.0/24, or a range such as 10.0.0.1-10.0.0.9";

/// What to do with a network such as `10.0.0.66/24`, whose address has bits beyond its prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostBits {
    Ignore,
    Reject,
}

/// An IPv4 octet with leading zeros is decimal, as in lists that are padded for sorting.
fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    let parse_padded = || {
        let parse_octet = |octet: &str| octet.parse().ok().filter(|_| octet.len() <= 3 && !octet.starts_with('+'));
        let mut octets = text.split('.').map(parse_octet);
        let address: [u8; 4] = [octets.next()??, octets.next()??, octets.next()??, octets.next()??];
        octets.next().is_none().then(|| IpAddr::from(address))
    };
    text.parse().ok().or_else(parse_padded).ok_or(EXPECTED_ADDRESS)
}

/// Parses `ADDRESS`, `ADDRESS/PREFIX`, `ADDRESS/NETMASK` or `FIRST-LAST`. IPv4-mapped addresses become IPv4.
pub fn parse_address_range(text: &str, host_bits: HostBits) -> Result<AddressRange, &'static str> {
    let range = match text.bytes().position(|byte| matches!(byte, b'/' | b'-')) {
        None => parse_address(text)?.into(),
        Some(index) => {
            let first = parse_address(text[..index].trim_end())?;
            let suffix = text[index + 1..].trim_start();
            if text[index..].starts_with('/') {
                parse_network(first, suffix, host_bits)?
            } else {
                parse_range(first, suffix)?
            }
        }
    };
    let canonical = AddressRange { first: range.first.to_canonical(), last: range.last.to_canonical() };
    Ok(if canonical.first.is_ipv4() == canonical.last.is_ipv4() { canonical } else { range })
}

fn parse_range(first: IpAddr, last_text: &str) -> Result<AddressRange, &'static str> {
    let last = parse_address(last_text)?;
    let is_valid = first.is_ipv4() == last.is_ipv4() && first <= last;
    is_valid.then_some(AddressRange { first, last }).ok_or("a range must ascend within one address family")
}

fn parse_network(address: IpAddr, prefix_text: &str, host_bits: HostBits) -> Result<AddressRange, &'static str> {
    let parse_netmask = || {
        let mask = prefix_text.parse::<Ipv4Addr>().ok().filter(|_| address.is_ipv4())?.to_bits();
        (mask.leading_ones() == mask.count_ones()).then_some(mask.count_ones())
    };
    let max_length = if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
    let prefix_length = (prefix_text.parse().ok().or_else(parse_netmask).filter(|length| *length <= max_length))
        .ok_or("expected a prefix length of at most 32 for IPv4 or 128 for IPv6, or a netmask")?;
    let range = match address {
        IpAddr::V4(ip) => {
            let host_mask = Ipv4Addr::from_bits(u32::MAX.unbounded_shr(prefix_length));
            AddressRange { first: (ip & !host_mask).into(), last: (ip | host_mask).into() }
        }
        IpAddr::V6(ip) => {
            let host_mask = Ipv6Addr::from_bits(u128::MAX.unbounded_shr(prefix_length));
            AddressRange { first: (ip & !host_mask).into(), last: (ip | host_mask).into() }
        }
    };
    if host_bits == HostBits::Reject && range.first != address {
        return Err("it has host bits set; give the network's first address, or a host without a prefix length");
    }
    Ok(range)
}

pub fn to_address_keys(ranges: impl IntoIterator<Item = AddressRange>) -> Vec<KeyRange> {
    let mut keys = Vec::new();
    ranges.into_iter().for_each(|range| range.append_keys(&mut keys));
    keys
}

pub fn to_address_set(ranges: impl IntoIterator<Item = AddressRange>) -> RangeSet {
    RangeSet::new(to_address_keys(ranges))
}

/// Returns true if `text` consists of the characters of an address, so that it is a mistyped one and not a name.
pub fn resembles_address(text: &str) -> bool {
    let is_ipv4 = text.starts_with(|character: char| character.is_ascii_digit())
        && text.matches('.').count() >= 2
        && text.bytes().all(|byte| byte.is_ascii_digit() || b"./-*".contains(&byte));
    // A time of day and a MAC address have colons too.
    let is_ipv6 = (text.contains("::") || text.matches(':').count() >= 6)
        && text.bytes().all(|byte| byte.is_ascii_hexdigit() || b":./-".contains(&byte));
    is_ipv4 || is_ipv6
}
