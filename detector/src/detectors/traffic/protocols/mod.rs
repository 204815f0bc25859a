//! The per-protocol feature tables. To add a protocol, add a file with its table, and an arm to [`get_feature_table`].

mod dnp3;
mod iec104;
mod modbus;

use parsers::{Message, Protocol};

/// Stands in for the function code of a frame that has only a link layer.
pub const LINK_ONLY: u8 = 255;

/// The most function slots of any protocol: one for each code in its table, and one that all other codes share.
pub const FUNCTION_SLOT_COUNT: usize = {
    let mut max_count = 0;
    let mut index = 0;
    while index < Protocol::COUNT {
        let count = get_feature_table(Protocol::ALL[index]).functions.len() + 1;
        max_count = if count > max_count { count } else { max_count };
        index += 1;
    }
    max_count
};

/// The most status features of any protocol.
pub const MAX_STATUS_FEATURE_COUNT: usize = {
    let mut max_count = 0;
    let mut index = 0;
    while index < Protocol::COUNT {
        let count = get_feature_table(Protocol::ALL[index]).status_features.len();
        max_count = if count > max_count { count } else { max_count };
        index += 1;
    }
    max_count
};

/// The features of one protocol, other than those that all protocols have.
pub struct FeatureTable {
    /// The function codes that each have a count of their own, in the order of those features.
    pub functions: &'static [u8],
    /// The subset of `functions` whose rate follows the physical process and its operators, not the polling schedule.
    pub process_functions: &'static [u8],
    /// The subset that a master can begin to send every minute in normal operation, such as time synchronisation.
    pub housekeeping_functions: &'static [u8],
    /// The subset that a master sends after it reconnects.
    pub startup_functions: &'static [u8],
    /// The code of `functions` under which every unsolicited response is counted.
    pub unsolicited_function: Option<u8>,
    pub status_features: &'static [StatusFeature],
    /// The first version of the traffic sections that holds this protocol. A new protocol takes their current version
    /// plus one, which raises the version that is written.
    pub first_section_version: u16,
    /// The whitespace-separated ids of the protocol's features in a version 1 section.
    pub v1_feature_ids: &'static str,
}

/// The percentage of responses that have the most frequent of `bits` set in their status.
pub struct StatusFeature {
    /// The stable id, by which saved models refer to the feature.
    pub id: &'static str,
    pub description: &'static str,
    /// A mask for [`Message::get_status_bits`](parsers::Message::get_status_bits).
    pub bits: u16,
}

pub const fn get_feature_table(protocol: Protocol) -> &'static FeatureTable {
    match protocol {
        Protocol::Modbus => &modbus::FEATURE_TABLE,
        Protocol::Dnp3 => &dnp3::FEATURE_TABLE,
        Protocol::Iec104 => &iec104::FEATURE_TABLE,
    }
}

/// Returns the index, below [`FUNCTION_SLOT_COUNT`], at which `function` is counted. `None` is a link-only frame.
#[inline]
fn get_function_slot(protocol: Protocol, function: Option<u8>) -> usize {
    static SLOTS: [[u8; 256]; Protocol::COUNT] = {
        let mut slots = [[0; 256]; Protocol::COUNT];
        let mut index = 0;
        while index < Protocol::COUNT {
            slots[index] = build_slot_table(get_feature_table(Protocol::ALL[index]).functions);
            index += 1;
        }
        slots
    };
    usize::from(SLOTS[protocol as usize][usize::from(function.unwrap_or(LINK_ONLY))])
}

/// Returns the slot at which `message`, a request or an unsolicited response, is counted.
#[inline(always)]
pub fn get_message_slot(message: &Message) -> usize {
    let protocol = message.get_protocol();
    let function =
        if message.is_request() { message.function } else { get_feature_table(protocol).unsolicited_function };
    get_function_slot(protocol, function)
}

/// Maps each function code to its index in `functions`, or to `functions.len()` if it is absent.
const fn build_slot_table(functions: &[u8]) -> [u8; 256] {
    let mut slots = [functions.len() as u8; 256];
    let mut slot = 0;
    while slot < functions.len() {
        slots[functions[slot] as usize] = slot as u8;
        slot += 1;
    }
    slots
}
