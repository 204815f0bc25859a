//! Address watchlists: the formats of their files, and their alerts.

use detector::alert::Severity;
use detector::behaviour::Behaviour;
use detector::util::range_set::{KeyRange, RangeSet};

use super::*;
use crate::support::traffic::write_coil;

fn list_ranges(addresses: &RangeSet) -> Vec<KeyRange> {
    RangeSet::new(addresses.iter_ranges().collect()).iter_ranges().collect()
}

#[test]
fn common_formats_list_the_same_addresses() {
    let plain = "192.0.2.1\n198.51.100.0/24\n2001:db8::1\n";
    let expected = parse_watchlist(plain.as_bytes()).unwrap();
    assert_eq!((expected.entry_count, list_ranges(&expected.addresses).len()), (3, 3));
    let utf16 = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    let formats: [&[u8]; _] = [
        &utf16,
        b"\xEF\xBB\xBF192.0.2.1\r\n\r\n  198.51.100.0/24  \r\n2001:DB8:0::1",
        b"192.0.2.1\r198.51.100.7/24\r2001:db8::1\r",
        b"# M\xFCller, 10.0.0.1\n192.0.2.1 # seen at 10.0.0.2\n; header\n198.51.100.0/24 ; SBL1\n// note\n2001:db8::1\n",
        b"IP address\n192.0.2.1\n198.51.100.0 - 198.51.100.255\n::ffff:192.0.2.1\n2001:db8::1\n",
        b"date,ip,note\n01.02.2025,192.0.2.1,scans 10.0.0.1\n2025-02-01 10:00:00,\"198.51.100.0/24\",\"a #1\"\n,2001:db8::1,\n",
        b"Name;Adresse\nScanner;192.0.2.1\nNetz;198.51.100.0 255.255.255.0\nServer;2001:db8::1\n",
        b"192.0.2.1, 198.51.100.0/24 2001:db8::1",
        b"192.0.2[.]1\n198[.]51[.]100[.]0/24\n2001[:]db8[:][:]1\n",
        b"http://192.0.2.1:8080/a\n192.000.002.001\n192.0.2.1:443\n198.51.100.0/24\n[2001:db8::1]:443\n2001:db8::1%eth0\n",
        b"[{\"ip\":\"192.0.2.1\"},{\"cidr\":\"198.51.100.0/24\"},\n{\"ip\":\"2001:db8::1\"}\n]",
        b"deny 192.0.2.1;\nadd blocked 198.51.100.0/24\n- 2001:db8::1\n",
    ];
    for bytes in formats {
        let watchlist = parse_watchlist(bytes).unwrap();
        assert_eq!(
            (list_ranges(&watchlist.addresses), watchlist.skipped_lines),
            (list_ranges(&expected.addresses), vec![]),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn a_line_without_an_address_is_reported_and_a_malformed_address_is_an_error() {
    let watchlist = parse_watchlist(b"192.0.2.1\nmalware.example\n0.0.0.0 tracker.example\n").unwrap();
    assert_eq!((watchlist.entry_count, watchlist.skipped_lines), (1, vec![2, 3]));
    for (text, expected_prefix) in [
        ("192.0.2.1\n\n192.0.2.256\n", "line 3: invalid address `192.0.2.256`"),
        ("192.0.2.1\n192.0.2\n", "line 2: invalid address `192.0.2`"),
        ("ip,note\n192.0.2.0/33,a\n", "line 2: invalid address `192.0.2.0/33`: expected a prefix length"),
        ("2001:db8:::1\n", "line 1: invalid address"),
        ("192.0.2.9-192.0.2.1\n", "line 1: invalid address `192.0.2.9-192.0.2.1`: a range must ascend"),
        ("<html>\n<h1>Not Found</h1>\n", "line 1: expected an IP address"),
    ] {
        let error = parse_watchlist(text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
}

#[test]
fn traffic_from_and_to_a_listed_address_raises_one_alert() {
    let scattered =
        String::from_iter((0..5000_u32).map(|index| format!("{},", Ipv4Addr::from_bits(0xC612_0000 + 2 * index))));
    let policy =
        format!("[[watchlist]]\nname = 'feed'\nseverity = 'critical'\nfile = '{scattered} 2001:db8::a00:42'\n");
    for (capture, expected) in [
        (build_connection("198.18.0.2", RELAY, 22), Some((Behaviour::WatchlistMatch, "The source is listed."))),
        (build_connection(RELAY, "198.18.39.14", 443), Some((Behaviour::WatchlistMatch, "The target is listed."))),
        (build_connection("198.18.0.2", "198.18.0.4", 22), Some((Behaviour::WatchlistMatch, "The source is listed."))),
        (convert_to_ipv6(build_session(LAPTOP, [write_coil(0, true)])), Some((Behaviour::PolicyWrite, "Accepted."))),
        (build_connection("198.18.0.3", "198.18.39.16", 22), None),
    ] {
        let alerts = detect_violations(&policy, &Profile::default(), &capture);
        assert_eq!(alerts.len(), usize::from(expected.is_some()), "{alerts:#?}");
        for (alert, (behaviour, ending)) in alerts.iter().zip(expected) {
            assert_eq!((alert.behaviour, alert.severity), (behaviour, Severity::Critical));
            assert!(
                alert.summary.starts_with("Watchlist \"feed\": ") && alert.summary.ends_with(ending),
                "{}",
                alert.summary
            );
        }
    }
}

#[test]
fn a_list_without_alerts_serves_as_a_set_for_rules() {
    let policy = "[[watchlist]]\nname = 'approved'\nalert = false\nfile = '10.0.0.1'\n".to_owned()
        + &format_rule("rule", "except_source = 'watchlist:approved'");
    let count_violations = |client| list_violated_rules(&policy, &build_connection(client, RELAY, 22)).len();
    assert_eq!([MASTER, LAPTOP].map(count_violations), [0, 1]);
}
