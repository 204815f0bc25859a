//! Detects switch commands to one information object address after another, as Industroyer sent them.

use std::cmp::Ordering;

use parsers::{Duration, Message, Timestamp};

use crate::alert::{FindingHeader, Metric};
use crate::baseline::{ProtocolException, for_each_access};
use crate::behaviour::Behaviour;
use crate::detectors::rules::context::{FindingDetails, RuleContext, make_header};
use crate::detectors::rules::peer_state::PeerState;
use crate::detectors::rules::session_findings::is_recent;
use crate::handler::MessageContext;
use crate::util::format::format_duration;

/// The addresses outside the baseline that make a walk.
const MIN_ADDRESS_COUNT: u32 = 8;
/// The largest distance between two successive addresses of a walk.
const MAX_ADDRESS_STEP: u32 = 16;
/// The longest pause between two commands of a walk.
const MAX_PAUSE: Duration = Duration::from_mins(2);
/// An operator needs longer than this for each switch.
const MAX_AUTOMATED_INTERVAL: Duration = Duration::from_secs(5);

/// The latest commands of one master to one device, as far as their addresses ascend or descend.
pub struct CommandWalk {
    first_address: u32,
    last_address: u32,
    first_seen: Timestamp,
    last_seen: Timestamp,
    address_count: u32,
    /// The addresses that the baseline does not allow.
    unauthorized_count: u32,
    /// The station has rejected an address.
    has_rejection: bool,
}

impl CommandWalk {
    fn new(address: u32, time: Timestamp, is_allowed: bool) -> CommandWalk {
        CommandWalk {
            first_address: address,
            last_address: address,
            first_seen: time,
            last_seen: time,
            address_count: 1,
            unauthorized_count: u32::from(!is_allowed),
            has_rejection: false,
        }
    }

    /// Returns true if `address` extends the walk. A repeated address does not, and any other starts a new walk.
    fn add_command(&mut self, address: u32, time: Timestamp, is_allowed: bool) -> bool {
        let step_direction = address.cmp(&self.last_address);
        let is_continued = is_recent(Some(self.last_seen), MAX_PAUSE, time)
            && address.abs_diff(self.last_address) <= MAX_ADDRESS_STEP
            && (step_direction == Ordering::Equal
                || step_direction.reverse() != self.last_address.cmp(&self.first_address));
        if !is_continued {
            *self = CommandWalk::new(address, time, is_allowed);
            return false;
        }
        self.last_seen = time;
        if step_direction == Ordering::Equal {
            return false;
        }
        self.last_address = address;
        self.address_count += 1;
        self.unauthorized_count += u32::from(!is_allowed);
        true
    }

    pub fn on_response(&mut self, response: &Message) {
        self.has_rejection |= response.is_address_rejected();
    }
}

/// Call it for each select and each execute.
pub fn check_command(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext) {
    let request = context.message;
    let mut is_extended = false;
    for_each_access(request, context.batch, |access| {
        let is_switch = access.action.table.is_some_and(|table| table.is_binary_control());
        let Some(address) = access.addresses.filter(|_| is_switch).map(|addresses| addresses.first) else { return };
        let is_allowed = peer.baseline.allows_access(&access);
        let walk =
            peer.command_walk.get_or_insert_with(|| Box::new(CommandWalk::new(address, request.time, is_allowed)));
        is_extended |= walk.add_command(address, request.time, is_allowed);
    });
    let PeerState { master, device, .. } = *peer;
    let exception = ProtocolException::WalksAddresses;
    let Some(walk) = peer.command_walk.as_deref() else { return };
    if !is_extended || walk.unauthorized_count < MIN_ADDRESS_COUNT || rules.check_exception(master, exception) {
        return;
    }
    let CommandWalk { first_address, last_address, address_count, .. } = *walk;
    let elapsed = walk.last_seen - walk.first_seen;
    // Without a baseline, a switching order for a whole bus can look the same.
    let is_paging =
        rules.index.has_baseline || walk.has_rejection || elapsed < MAX_AUTOMATED_INTERVAL * i64::from(address_count);
    let header = FindingHeader {
        first_seen: walk.first_seen,
        values_hash: last_address.into(),
        ..make_header(Behaviour::CommandWalk, request).with_paging(is_paging)
    };
    rules.report_finding(header, Some(context), |formatter| {
        let summary = format!(
            "{} sent switch commands to one address of {device} after another: {address_count} addresses from \
             {first_address} to {last_address} within {}.",
            formatter.format_source(master),
            format_duration(elapsed.max(Duration::SECOND))
        );
        let metric = Metric::with_threshold("addresses commanded", address_count.into(), MIN_ADDRESS_COUNT.into());
        FindingDetails::from_exception(summary, master, exception).with_metric(metric)
    });
}
