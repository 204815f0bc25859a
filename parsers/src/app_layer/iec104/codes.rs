//! Type identifications and causes of transmission (IEC 60870-5-101, 7.2.1 and 7.2.3), with their names.

macro_rules! define_types {
    ($($mnemonic:ident = $code:literal, $name:literal;)*) => {
        pub mod type_id {
            $(pub const $mnemonic: u8 = $code;)*
        }

        /// Returns `None` for a private or reserved type.
        pub fn get_type_name(type_id: u8) -> Option<&'static str> {
            match type_id {
                $($code => Some($name),)*
                _ => None,
            }
        }

        /// Returns the standard's abbreviation, such as `C_SC_NA_1`, or `None` for a private or reserved type.
        pub fn get_type_mnemonic(type_id: u8) -> Option<&'static str> {
            match type_id {
                $($code => Some(stringify!($mnemonic)),)*
                _ => None,
            }
        }
    };
}

// The types whose mnemonic starts with `S_` are those of secure authentication (IEC 60870-5-7).
define_types! {
    M_SP_NA_1 = 1, "single point";
    M_SP_TA_1 = 2, "single point with short time tag";
    M_DP_NA_1 = 3, "double point";
    M_DP_TA_1 = 4, "double point with short time tag";
    M_ST_NA_1 = 5, "step position";
    M_ST_TA_1 = 6, "step position with short time tag";
    M_BO_NA_1 = 7, "bitstring";
    M_BO_TA_1 = 8, "bitstring with short time tag";
    M_ME_NA_1 = 9, "normalized value";
    M_ME_TA_1 = 10, "normalized value with short time tag";
    M_ME_NB_1 = 11, "scaled value";
    M_ME_TB_1 = 12, "scaled value with short time tag";
    M_ME_NC_1 = 13, "floating-point value";
    M_ME_TC_1 = 14, "floating-point value with short time tag";
    M_IT_NA_1 = 15, "integrated totals";
    M_IT_TA_1 = 16, "integrated totals with short time tag";
    M_EP_TA_1 = 17, "protection event with short time tag";
    M_EP_TB_1 = 18, "protection start events with short time tag";
    M_EP_TC_1 = 19, "protection output circuits with short time tag";
    M_PS_NA_1 = 20, "packed single points";
    M_ME_ND_1 = 21, "normalized value without quality";
    M_SP_TB_1 = 30, "single point with time tag";
    M_DP_TB_1 = 31, "double point with time tag";
    M_ST_TB_1 = 32, "step position with time tag";
    M_BO_TB_1 = 33, "bitstring with time tag";
    M_ME_TD_1 = 34, "normalized value with time tag";
    M_ME_TE_1 = 35, "scaled value with time tag";
    M_ME_TF_1 = 36, "floating-point value with time tag";
    M_IT_TB_1 = 37, "integrated totals with time tag";
    M_EP_TD_1 = 38, "protection event with time tag";
    M_EP_TE_1 = 39, "protection start events with time tag";
    M_EP_TF_1 = 40, "protection output circuits with time tag";
    S_IT_TC_1 = 41, "security statistics";
    C_SC_NA_1 = 45, "single command";
    C_DC_NA_1 = 46, "double command";
    C_RC_NA_1 = 47, "regulating step command";
    C_SE_NA_1 = 48, "normalized setpoint";
    C_SE_NB_1 = 49, "scaled setpoint";
    C_SE_NC_1 = 50, "floating-point setpoint";
    C_BO_NA_1 = 51, "bitstring command";
    C_SC_TA_1 = 58, "single command with time tag";
    C_DC_TA_1 = 59, "double command with time tag";
    C_RC_TA_1 = 60, "regulating step command with time tag";
    C_SE_TA_1 = 61, "normalized setpoint with time tag";
    C_SE_TB_1 = 62, "scaled setpoint with time tag";
    C_SE_TC_1 = 63, "floating-point setpoint with time tag";
    C_BO_TA_1 = 64, "bitstring command with time tag";
    M_EI_NA_1 = 70, "end of initialization";
    S_CH_NA_1 = 81, "authentication challenge";
    S_RP_NA_1 = 82, "authentication reply";
    S_AR_NA_1 = 83, "aggressive mode request";
    S_KR_NA_1 = 84, "session key status request";
    S_KS_NA_1 = 85, "session key status";
    S_KC_NA_1 = 86, "session key change";
    S_ER_NA_1 = 87, "authentication error";
    S_US_NA_1 = 90, "user status change";
    S_UQ_NA_1 = 91, "update key change request";
    S_UR_NA_1 = 92, "update key change reply";
    S_UK_NA_1 = 93, "symmetric update key change";
    S_UA_NA_1 = 94, "asymmetric update key change";
    S_UC_NA_1 = 95, "update key change confirmation";
    C_IC_NA_1 = 100, "interrogation";
    C_CI_NA_1 = 101, "counter interrogation";
    C_RD_NA_1 = 102, "read";
    C_CS_NA_1 = 103, "clock synchronization";
    C_TS_NA_1 = 104, "test command";
    C_RP_NA_1 = 105, "reset process";
    C_CD_NA_1 = 106, "delay acquisition";
    C_TS_TA_1 = 107, "test command with time tag";
    P_ME_NA_1 = 110, "normalized parameter";
    P_ME_NB_1 = 111, "scaled parameter";
    P_ME_NC_1 = 112, "floating-point parameter";
    P_AC_NA_1 = 113, "parameter activation";
    F_FR_NA_1 = 120, "file ready";
    F_SR_NA_1 = 121, "section ready";
    F_SC_NA_1 = 122, "call file or directory";
    F_LS_NA_1 = 123, "last section or segment";
    F_AF_NA_1 = 124, "acknowledge file or section";
    F_SG_NA_1 = 125, "file segment";
    F_DR_TA_1 = 126, "directory";
    F_SC_NB_1 = 127, "query log";
}

use type_id::*;

use crate::app_layer::INVALID_STATE;

/// Returns true for a type that operates an output or changes a setpoint.
#[inline]
pub fn is_process_command(type_id: u8) -> bool {
    matches!(type_id, C_SC_NA_1..=C_BO_NA_1 | C_SC_TA_1..=C_BO_TA_1)
}

/// Returns true for a process command, a system command or a parameter.
#[inline]
pub fn is_control_type(type_id: u8) -> bool {
    is_process_command(type_id) || matches!(type_id, C_IC_NA_1..=C_TS_TA_1 | P_ME_NA_1..=P_AC_NA_1)
}

#[inline]
pub fn is_file_type(type_id: u8) -> bool {
    matches!(type_id, F_FR_NA_1..=F_SC_NB_1)
}

/// Returns the name of the state that a command of `type_id` sets with `value`, or `None` if it sets no state.
pub(super) fn get_state_name(type_id: u8, value: f64) -> Option<&'static str> {
    Some(match (type_id, value as u8) {
        (C_SC_NA_1 | C_SC_TA_1, 0) | (C_DC_NA_1 | C_DC_TA_1, 1) => "off",
        (C_SC_NA_1 | C_SC_TA_1, 1) | (C_DC_NA_1 | C_DC_TA_1, 2) => "on",
        (C_RC_NA_1 | C_RC_TA_1, 1) => "lower",
        (C_RC_NA_1 | C_RC_TA_1, 2) => "higher",
        (C_DC_NA_1 | C_DC_TA_1 | C_RC_NA_1 | C_RC_TA_1, _) => INVALID_STATE,
        _ => return None,
    })
}

pub mod cause {
    pub const PERIODIC: u8 = 1;
    pub const BACKGROUND_SCAN: u8 = 2;
    pub const SPONTANEOUS: u8 = 3;
    pub const INITIALIZED: u8 = 4;
    pub const REQUEST: u8 = 5;
    pub const ACTIVATION: u8 = 6;
    pub const ACTIVATION_CONFIRMATION: u8 = 7;
    pub const DEACTIVATION: u8 = 8;
    pub const DEACTIVATION_CONFIRMATION: u8 = 9;
    pub const ACTIVATION_TERMINATION: u8 = 10;
    pub const REMOTE_COMMAND: u8 = 11;
    pub const LOCAL_COMMAND: u8 = 12;
    pub const FILE_TRANSFER: u8 = 13;
    /// The causes up to [`LAST_GROUP_INTERROGATION`] are those of the 16 groups.
    pub const STATION_INTERROGATION: u8 = 20;
    pub const LAST_GROUP_INTERROGATION: u8 = 36;
    /// The causes up to [`LAST_COUNTER_GROUP`] are those of the 4 groups.
    pub const COUNTER_INTERROGATION: u8 = 37;
    pub const LAST_COUNTER_GROUP: u8 = 41;
    pub const UNKNOWN_TYPE: u8 = 44;
    pub const UNKNOWN_CAUSE: u8 = 45;
    pub const UNKNOWN_COMMON_ADDRESS: u8 = 46;
    pub const UNKNOWN_OBJECT_ADDRESS: u8 = 47;
}

/// Returns `None` for a private or reserved cause.
pub fn get_cause_name(code: u8) -> Option<&'static str> {
    use cause::*;
    Some(match code {
        PERIODIC => "periodic",
        BACKGROUND_SCAN => "background scan",
        SPONTANEOUS => "spontaneous",
        INITIALIZED => "initialized",
        REQUEST => "request",
        ACTIVATION => "activation",
        ACTIVATION_CONFIRMATION => "activation confirmation",
        DEACTIVATION => "deactivation",
        DEACTIVATION_CONFIRMATION => "deactivation confirmation",
        ACTIVATION_TERMINATION => "activation termination",
        REMOTE_COMMAND => "caused by a remote command",
        LOCAL_COMMAND => "caused by a local command",
        FILE_TRANSFER => "file transfer",
        STATION_INTERROGATION..=LAST_GROUP_INTERROGATION => "interrogated",
        COUNTER_INTERROGATION..=LAST_COUNTER_GROUP => "requested by counter interrogation",
        UNKNOWN_TYPE => "unknown type",
        UNKNOWN_CAUSE => "unknown cause of transmission",
        UNKNOWN_COMMON_ADDRESS => "unknown common address",
        UNKNOWN_OBJECT_ADDRESS => "unknown information object address",
        _ => return None,
    })
}
