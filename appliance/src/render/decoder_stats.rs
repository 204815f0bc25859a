//! Describes the decoder's statistics: packet and message counts, and each cause of undecoded traffic.

use detector::util::format::format_count;
use parsers::{DecodeError, DecoderStats, Protocol};

use super::uninspected::UninspectedNotice;

/// Returns a line that breaks down the packets and a line that breaks down the messages.
pub fn format_decoder_stats(stats: &DecoderStats) -> [String; 2] {
    let DecoderStats { packets, decoded_packets, other_packets, duplicate_packets, messages, flows, .. } = stats;
    let protocol_names = Protocol::format_names("or");
    let error_count: u64 = stats.decode_errors.values().sum();
    let message_counts =
        Protocol::ALL.map(|protocol| format!("{} {}", stats.get_message_count(protocol), protocol.get_name()));
    [
        format!(
            "Packets: {packets} ({decoded_packets} {protocol_names}, {other_packets} other traffic, \
             {duplicate_packets} duplicate, {error_count} undecodable)"
        ),
        format!("Messages: {messages} ({}); flows: {flows}", message_counts.join(", ")),
    ]
}

/// Returns the warning of [`check_for_messages`], followed by those of [`list_loss_warnings`].
pub fn list_decoder_warnings(stats: &DecoderStats) -> impl Iterator<Item = String> {
    check_for_messages(stats).into_iter().chain(list_loss_warnings(stats))
}

/// Returns a warning for each cause of loss that occurred, unless a detector reports it, and one if an industrial
/// protocol was not inspected.
pub fn list_loss_warnings(stats: &DecoderStats) -> impl Iterator<Item = String> {
    list_decoder_losses(stats)
        .into_iter()
        .filter(|loss| loss.count > 0 && !matches!(loss.alert_policy, LossAlertPolicy::CoveredByDetector))
        .map(|loss| loss.format_message())
        .chain(
            UninspectedNotice::from_counts(&stats.uninspected)
                .filter(|notice| notice.is_warning)
                .map(|notice| notice.format_message()),
        )
}

/// Returns a warning if no message of any supported protocol was decoded.
pub fn check_for_messages(stats: &DecoderStats) -> Option<String> {
    (stats.messages == 0).then(|| {
        format!(
            "no {} message in {}: check the interface, the mirror port and any capture filter",
            Protocol::format_names("or"),
            format_count(stats.packets, "packet")
        )
    })
}

/// When a live sensor raises a low-severity alert for a cause of loss.
#[derive(Clone, Copy)]
pub enum LossAlertPolicy {
    Always,
    /// For a loss that a healthy tap also has, at a low rate. The recent count must reach both `min_count` and 1% of
    /// the recent increase of the counter that `get_total` returns.
    IfFrequent {
        min_count: u64,
        get_total: fn(&DecoderStats) -> u64,
    },
    /// For a loss that is normal at some sites.
    Never,
    /// For a protocol violation, which a detector reports.
    CoveredByDetector,
}

/// The counter for one cause of undecoded traffic.
pub struct DecoderLoss {
    /// A documented key of the status, and a label value of the metrics.
    pub name: &'static str,
    pub count: u64,
    pub alert_policy: LossAlertPolicy,
    /// The singular noun that `count` counts.
    unit: &'static str,
    /// Follows the count and the unit in a message.
    description: String,
}

impl DecoderLoss {
    pub fn format_message(&self) -> String {
        format!("{} {}", format_count(self.count, self.unit), self.description)
    }
}

/// Sums the decode errors that satisfy `predicate`.
fn sum_decode_errors(
    stats: &DecoderStats,
    name: &'static str,
    alert_policy: LossAlertPolicy,
    predicate: fn(&DecodeError) -> bool,
) -> DecoderLoss {
    let errors = stats.decode_errors.iter().filter(|(error, _)| predicate(error));
    let causes = Vec::from_iter(errors.clone().map(|(error, _)| error.to_string()));
    let count = errors.map(|(_, count)| count).sum();
    DecoderLoss {
        name,
        count,
        alert_policy,
        unit: "packet",
        description: format!("not decoded: {}", causes.join(", ")),
    }
}

/// Returns every cause of loss, including those with a count of 0, always in the same order.
pub fn list_decoder_losses(stats: &DecoderStats) -> [DecoderLoss; 16] {
    use LossAlertPolicy::*;
    let protocol_names = Protocol::format_names("or");
    let tls_ports = Protocol::ALL.map(|protocol| protocol.get_metadata().tls_port.to_string()).join(" or ");
    let evictions = &stats.evictions;
    let build_eviction = |name, count, unit, description: &str| DecoderLoss {
        name,
        count,
        alert_policy: Always,
        unit,
        description: description.into(),
    };
    [
        DecoderLoss {
            name: "gaps",
            count: stats.gaps,
            alert_policy: IfFrequent { min_count: 10, get_total: |stats| stats.messages },
            unit: "gap",
            description: format!(
                "in {protocol_names} streams ({} lost): the tap may be overloaded",
                format_count(stats.lost_bytes, "byte")
            ),
        },
        DecoderLoss {
            name: "one-sided",
            count: stats.one_sided_flows,
            alert_policy: IfFrequent { min_count: 1, get_total: |stats| stats.flows },
            unit: "connection",
            description: "seen in one direction only: mirror both transmit and receive".into(),
        },
        DecoderLoss {
            name: "cut-frames",
            count: stats.truncated_packets,
            alert_policy: Always,
            unit: "packet",
            description: "truncated by the capture: raise its snap length".into(),
        },
        sum_decode_errors(
            stats,
            "not-understood",
            IfFrequent { min_count: 10, get_total: |stats| stats.packets },
            |error| !matches!(error, DecodeError::Ethertype(_)),
        ),
        sum_decode_errors(stats, "unknown-ethertypes", Never, |error| matches!(error, DecodeError::Ethertype(_))),
        DecoderLoss {
            name: "encrypted-sessions",
            count: stats.encrypted_flows,
            alert_policy: Never,
            unit: "encrypted session",
            description: format!("on port {tls_ports}: the content is opaque"),
        },
        DecoderLoss {
            name: "foreign-sessions",
            count: stats.unrecognized_flows,
            alert_policy: Never,
            unit: "flow",
            description: format!(
                "on port {} with neither {}",
                Protocol::format_ports("or"),
                Protocol::format_names("nor")
            ),
        },
        DecoderLoss {
            name: "skipped-bytes",
            count: stats.skipped_bytes,
            alert_policy: CoveredByDetector,
            unit: "byte",
            description: format!("of {protocol_names} streams outside any valid frame"),
        },
        DecoderLoss {
            name: "bad-crcs",
            count: stats.bad_crcs,
            alert_policy: CoveredByDetector,
            unit: "frame",
            description: "with an invalid CRC".into(),
        },
        DecoderLoss {
            name: "clock-steps",
            count: stats.clock_steps,
            alert_policy: Never,
            unit: "backward step",
            description: "of the capture's clock".into(),
        },
        build_eviction("conversations", evictions.flows, "flow", "evicted: the flow table is full"),
        build_eviction(
            "held-segments",
            evictions.out_of_order_segments,
            "TCP segment",
            "decoded out of order: the reassembly buffer is full",
        ),
        build_eviction(
            "ip-fragments",
            evictions.ip_fragments,
            "fragmented IP packet",
            "dropped: the reassembly limit was reached",
        ),
        build_eviction(
            "dnp3-fragments",
            evictions.dnp3_fragments,
            "DNP3 fragment",
            "dropped: the reassembly limit was reached",
        ),
        build_eviction(
            "pending-requests",
            evictions.pending_requests,
            "request",
            "not paired with a response: the limit on pending requests was reached",
        ),
        build_eviction(
            "tls-hellos",
            evictions.tls_hellos,
            "TLS hello",
            "not parsed: the size or memory limit was reached",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_cover_only_nonzero_counters_and_name_the_cause() {
        let mut stats = DecoderStats { packets: 1200, messages: 1, bad_crcs: 3, ..DecoderStats::default() };
        assert_eq!(list_decoder_warnings(&stats).count(), 0);

        stats.messages = 0;
        stats.evictions.ip_fragments = 1;
        stats.decode_errors = [(DecodeError::LinkType(147), 1100), (DecodeError::BadHeader, 1)].into();
        let warnings = Vec::from_iter(list_decoder_warnings(&stats));
        let [no_messages, decode_errors, eviction] = &warnings[..] else { panic!("expected three: {warnings:?}") };
        assert!(no_messages.starts_with("no Modbus, DNP3 or IEC 104 message in 1,200 packets: check"));
        assert_eq!(decode_errors, "1,101 packets not decoded: unknown link type 147, damaged or cut header");
        assert_eq!(eviction, "1 fragmented IP packet dropped: the reassembly limit was reached");
    }
}
