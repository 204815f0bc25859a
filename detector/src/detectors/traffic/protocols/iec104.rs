//! The traffic features of IEC 104. S and U frames belong to no station, and are not counted.

use parsers::iec104::ReportStatus;
use parsers::iec104::codes::type_id::*;

use super::{FeatureTable, StatusFeature};

/// Stands in for the type of a periodic or spontaneous ASDU. The standard reserves it.
const UNSOLICITED: u8 = 119;

#[rustfmt::skip]
const FUNCTIONS: &[u8] = &[
    // Up to `PROCESS_FUNCTION_COUNT`: reports, process commands, and the records that a master fetches after a fault.
    UNSOLICITED,
    C_SC_NA_1, C_DC_NA_1, C_RC_NA_1, C_SE_NA_1, C_SE_NB_1, C_SE_NC_1, C_BO_NA_1,
    C_SC_TA_1, C_DC_TA_1, C_RC_TA_1, C_SE_TA_1, C_SE_TB_1, C_SE_TC_1, C_BO_TA_1,
    F_SC_NA_1, F_AF_NA_1,
    C_IC_NA_1, C_CI_NA_1, C_RD_NA_1, C_CS_NA_1, C_TS_NA_1, C_RP_NA_1, C_CD_NA_1, C_TS_TA_1,
    P_ME_NA_1, P_ME_NB_1, P_ME_NC_1, P_AC_NA_1,
    F_FR_NA_1, F_SG_NA_1,
];
const PROCESS_FUNCTION_COUNT: usize = 17;

pub const FEATURE_TABLE: FeatureTable = FeatureTable {
    functions: FUNCTIONS,
    process_functions: FUNCTIONS.split_at(PROCESS_FUNCTION_COUNT).0,
    housekeeping_functions: &[C_CS_NA_1, C_TS_NA_1, C_CD_NA_1, C_TS_TA_1],
    startup_functions: &[],
    unsolicited_function: Some(UNSOLICITED),
    status_features: &STATUS_FEATURES,
    first_section_version: 4,
    v1_feature_ids: "",
};

const STATUS_FEATURES: [StatusFeature; 6] = [
    StatusFeature { id: "cause.periodic", description: "periodic transmission", bits: ReportStatus::PERIODIC.bits() },
    StatusFeature { id: "cause.spontaneous", description: "a change", bits: ReportStatus::SPONTANEOUS.bits() },
    StatusFeature { id: "cause.interrogated", description: "interrogation", bits: ReportStatus::INTERROGATED.bits() },
    StatusFeature { id: "cause.initialized", description: "restart", bits: ReportStatus::INITIALIZED.bits() },
    StatusFeature { id: "quality.invalid", description: "an invalid value", bits: ReportStatus::INVALID_VALUE.bits() },
    StatusFeature { id: "test", description: "test mode", bits: ReportStatus::TEST.bits() },
];
