//! The list of supported ICS protocols.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumString, IntoStaticStr};

/// Stored formats hold the variant's index, so a new protocol is added at the end.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Protocol {
    Modbus,
    Dnp3,
    Iec104,
}

impl Protocol {
    pub const COUNT: usize = <Protocol as EnumCount>::COUNT;
    /// In declaration order, so `protocol as usize` is the index of `protocol`.
    pub const ALL: [Protocol; Protocol::COUNT] = [Protocol::Modbus, Protocol::Dnp3, Protocol::Iec104];
}
