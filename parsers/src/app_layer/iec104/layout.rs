//! The information elements of each type (IEC 60870-5-101, 7.3, and IEC 60870-5-104, 8).

use super::codes::type_id::*;
use crate::event::PointType;

/// How an element encodes its value. Most encodings end with a descriptor: a quality or a qualifier octet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// SIQ or SCO: the lowest bit of the descriptor.
    Bit,
    /// DIQ, DCO or RCO: the lowest two bits of the descriptor.
    DoubleBit,
    /// VTI and QDS.
    Step,
    /// BSI and QDS.
    Bitstring,
    /// BSI alone.
    BareBitstring,
    /// NVA and a descriptor.
    Normalized,
    /// NVA alone.
    BareNormalized,
    /// SVA and a descriptor.
    Scaled,
    /// An IEEE 754 single and a descriptor.
    Float,
    /// BCR.
    Total,
    /// SCD and QDS. The value is the 16 states, without their change detection bits.
    PackedStates,
    /// SEP and an elapsed time.
    ProtectionEvent,
    /// SPE or OCI, QDP and a duration.
    PackedProtection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeTag {
    Absent = 0,
    /// CP24Time2a.
    Short = 3,
    /// CP56Time2a.
    Full = 7,
}

#[derive(Clone, Copy)]
pub enum Content {
    Point {
        encoding: Encoding,
        point_type: PointType,
    },
    /// Fields of this total length that are not the value of a point.
    Fields(u8),
    /// A file segment or a security message, whose length depends on its content.
    Variable,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub content: Content,
    pub time_tag: TimeTag,
    /// The length of one object without its address. The minimum for [`Content::Variable`].
    pub element_length: u8,
}

impl Encoding {
    const fn get_length(self) -> u8 {
        use Encoding::*;
        match self {
            Bit | DoubleBit => 1,
            Step | BareNormalized => 2,
            Normalized | Scaled | ProtectionEvent => 3,
            BareBitstring | PackedProtection => 4,
            Bitstring | Float | Total | PackedStates => 5,
        }
    }
}

/// Returns `None` for a private or reserved type.
#[inline]
pub fn get_layout(type_id: u8) -> Option<Layout> {
    static LAYOUTS: [Option<Layout>; 256] = {
        let mut layouts = [None; 256];
        let mut index = 0;
        while index < layouts.len() {
            layouts[index] = build_layout(index as u8);
            index += 1;
        }
        layouts
    };
    LAYOUTS[usize::from(type_id)]
}

/// Returns the table of the values that `type_id` carries, or `None` if it carries none.
pub fn get_point_type(type_id: u8) -> Option<PointType> {
    if let Content::Point { point_type, .. } = get_layout(type_id)?.content { Some(point_type) } else { None }
}

const fn build_layout(type_id: u8) -> Option<Layout> {
    let Some(content) = get_content(type_id) else { return None };
    let time_tag = match type_id {
        M_SP_TA_1 | M_DP_TA_1 | M_ST_TA_1 | M_BO_TA_1 | M_ME_TA_1 | M_ME_TB_1 | M_ME_TC_1 => TimeTag::Short,
        M_IT_TA_1..=M_EP_TC_1 => TimeTag::Short,
        M_SP_TB_1..=M_EP_TF_1 | C_SC_TA_1..=C_BO_TA_1 | C_CS_NA_1 | C_TS_TA_1 | F_DR_TA_1 => TimeTag::Full,
        _ => TimeTag::Absent,
    };
    let content_length = match content {
        Content::Point { encoding, .. } => encoding.get_length(),
        Content::Fields(length) => length,
        Content::Variable => 0,
    };
    Some(Layout { content, time_tag, element_length: content_length + time_tag as u8 })
}

const fn get_content(type_id: u8) -> Option<Content> {
    use Encoding::*;
    use PointType::*;
    let (encoding, point_type) = match type_id {
        M_SP_NA_1 | M_SP_TA_1 | M_SP_TB_1 => (Bit, BinaryInput),
        M_DP_NA_1 | M_DP_TA_1 | M_DP_TB_1 => (DoubleBit, DoubleBitInput),
        M_ST_NA_1 | M_ST_TA_1 | M_ST_TB_1 => (Step, AnalogInput),
        M_BO_NA_1 | M_BO_TA_1 | M_BO_TB_1 => (Bitstring, AnalogInput),
        M_ME_NA_1 | M_ME_TA_1 | M_ME_TD_1 => (Normalized, AnalogInput),
        M_ME_NB_1 | M_ME_TB_1 | M_ME_TE_1 => (Scaled, AnalogInput),
        M_ME_NC_1 | M_ME_TC_1 | M_ME_TF_1 => (Float, AnalogInput),
        M_IT_NA_1 | M_IT_TA_1 | M_IT_TB_1 => (Total, Counter),
        M_EP_TA_1 | M_EP_TD_1 => (ProtectionEvent, DoubleBitInput),
        M_EP_TB_1 | M_EP_TC_1 | M_EP_TE_1 | M_EP_TF_1 => (PackedProtection, AnalogInput),
        M_PS_NA_1 => (PackedStates, AnalogInput),
        M_ME_ND_1 => (BareNormalized, AnalogInput),
        C_SC_NA_1 | C_SC_TA_1 => (Bit, BinaryOutput),
        C_DC_NA_1 | C_DC_TA_1 | C_RC_NA_1 | C_RC_TA_1 => (DoubleBit, BinaryOutput),
        C_SE_NA_1 | C_SE_TA_1 => (Normalized, AnalogOutput),
        C_SE_NB_1 | C_SE_TB_1 => (Scaled, AnalogOutput),
        C_SE_NC_1 | C_SE_TC_1 => (Float, AnalogOutput),
        C_BO_NA_1 | C_BO_TA_1 => (BareBitstring, AnalogOutput),
        P_ME_NA_1 => (Normalized, Deadband),
        P_ME_NB_1 => (Scaled, Deadband),
        P_ME_NC_1 => (Float, Deadband),
        C_RD_NA_1 | C_CS_NA_1 => return Some(Content::Fields(0)),
        M_EI_NA_1 | C_IC_NA_1 | C_CI_NA_1 | C_RP_NA_1 | P_AC_NA_1 => return Some(Content::Fields(1)),
        C_TS_NA_1 | C_CD_NA_1 | C_TS_TA_1 => return Some(Content::Fields(2)),
        F_SC_NA_1 | F_AF_NA_1 => return Some(Content::Fields(4)),
        F_LS_NA_1 => return Some(Content::Fields(5)),
        F_FR_NA_1 | F_DR_TA_1 => return Some(Content::Fields(6)),
        F_SR_NA_1 => return Some(Content::Fields(7)),
        F_SC_NB_1 => return Some(Content::Fields(16)),
        F_SG_NA_1 | S_IT_TC_1 | S_CH_NA_1..=S_ER_NA_1 | S_US_NA_1..=S_UC_NA_1 => return Some(Content::Variable),
        _ => return None,
    };
    Some(Content::Point { encoding, point_type })
}
