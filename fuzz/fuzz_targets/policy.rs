//! Arbitrary text as a policy, and arbitrary bytes as its watchlist. Every error names a line, and the detection engine
//! loads an accepted policy.
#![no_main]

use appliance::input::policy::{parse_policy, parse_watchlist};
use detector::asset::point_list::{PointAddress, PointInfo};
use detector::{DetectionEngine, Profile};
use parsers::PointType;

/// Random bytes would rarely form a valid table. Each of these but the first ends inside a string.
const PREFIXES: [&str; 11] = [
    "",
    "timezone = '",
    "[[host]]\nname = 'a'\nrole = 'b'\naddress = '",
    "[[zone]]\nname = 'a'\nnetworks = '",
    "[[watchlist]]\nname = 'a'\nfile = 'a'\n[[rule]]\nname = 'a'\nexcept_source = '",
    "[[rule]]\nname = 'a'\ntarget = '",
    "[[rule]]\nname = 'a'\noutside_hours = '",
    "[[rule]]\nname = 'a'\ntable = 'coil'\naddresses = '",
    "[[rule]]\nname = 'a'\nvalues = '",
    "[[rule]]\nname = 'a'\npoint = '",
    "[[override]]\nseverity = 'high'\nkind = '",
];

libfuzzer_sys::fuzz_target!(|input: (u8, &str, &[u8])| {
    let (selector, body, watchlist_bytes) = input;
    match parse_watchlist(watchlist_bytes) {
        Ok(watchlist) => {
            for range in watchlist.addresses.iter_ranges() {
                assert!(watchlist.addresses.contains(range.start) && watchlist.addresses.contains(range.last));
            }
        }
        Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
    }

    let mut profile = Profile::default();
    let point = PointAddress { ip: [10, 0, 0, 1].into(), unit: None, table: PointType::Coil, address: 0, bit: None };
    profile.points.0.insert(point, PointInfo::from_name("Feeder 1 breaker".into()));
    let prefix = PREFIXES[usize::from(selector) % PREFIXES.len()];
    let text = [prefix, body, if prefix.is_empty() { "" } else { "'" }].concat();
    match parse_policy(&text, &profile.points, |_| parse_watchlist(watchlist_bytes)) {
        Ok(loaded) => DetectionEngine::new(&profile, false).set_policy(&loaded.policy),
        Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
    }
});
