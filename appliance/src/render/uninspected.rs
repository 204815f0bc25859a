//! The notice that traffic was recognized whose commands gridtap does not decode.

use std::collections::BTreeMap;

use detector::util::format::format_count;
use parsers::{AppProtocol, Protocol, ProtocolCategory, UninspectedCounts};

pub struct UninspectedNotice {
    /// Such as `MMS (3 flows), GOOSE (34 frames)`, industrial protocols first.
    pub protocol_list: String,
    /// One of the protocols can operate field devices, so that a result without alerts is incomplete.
    pub is_warning: bool,
}

impl UninspectedNotice {
    /// Returns `None` if `counts` is empty.
    pub fn from_counts(counts: &BTreeMap<AppProtocol, UninspectedCounts>) -> Option<UninspectedNotice> {
        let format_protocol = |(protocol, counts): (&AppProtocol, &UninspectedCounts)| {
            let amounts = [(counts.flow_count, "flow"), (counts.frame_count, "frame")];
            let amounts = amounts.into_iter().filter(|(count, _)| *count > 0);
            let amounts = Vec::from_iter(amounts.map(|(count, noun)| format_count(count, noun)));
            format!("{} ({})", protocol.get_label(), amounts.join(", "))
        };
        (!counts.is_empty()).then(|| UninspectedNotice {
            protocol_list: Vec::from_iter(counts.iter().map(format_protocol)).join(", "),
            is_warning: counts.keys().any(|protocol| protocol.get_category() == ProtocolCategory::Industrial),
        })
    }

    pub fn format_message(&self) -> String {
        let decoded_names = Protocol::format_names("and");
        format!("commands in {} are not inspected: gridtap decodes only {decoded_names}", self.protocol_list)
    }
}
