//! The actions on the profile, as they are requested and as the audit log records them.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;

use parsers::Mac;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

/// `candidate` is a candidate's id. `period` has the syntax of `learn_for`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ProfileAction {
    /// Starts a candidate that needs an approval: for `host`, or for the whole site.
    Learn {
        #[serde(default, deserialize_with = "parse_optional_field")]
        host: Option<IpAddr>,
        #[serde(default, deserialize_with = "parse_optional_field")]
        period: Option<String>,
    },
    AcceptDevice(DeviceRequest),
    ReplaceDevice(DeviceRequest),
    /// Ends the learning period now.
    Finish {
        #[serde(deserialize_with = "parse_field")]
        candidate: u32,
    },
    /// Replaces the list of the hosts whose new baseline entries the candidate withholds.
    Exclude {
        #[serde(deserialize_with = "parse_field")]
        candidate: u32,
        hosts: Vec<IpAddr>,
    },
    /// `digest` is that of the review that the operator read.
    Approve {
        #[serde(deserialize_with = "parse_field")]
        candidate: u32,
        digest: String,
    },
    Reject {
        #[serde(deserialize_with = "parse_field")]
        candidate: u32,
    },
    /// Restores `version`, by default the one that the version in force replaced. It is refused unless `current`, if
    /// given, is the version in force.
    Rollback {
        #[serde(default, deserialize_with = "parse_optional_field")]
        version: Option<u32>,
        #[serde(default, deserialize_with = "parse_optional_field")]
        current: Option<u32>,
    },
    /// Puts in force the policy that a hub has offered, if it has `digest`.
    ApprovePolicy {
        digest: String,
    },
    RejectPolicy {
        digest: String,
    },
}

/// Starts a restricted candidate for the device at `host`, which is adopted without an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceRequest {
    #[serde(deserialize_with = "parse_field")]
    pub host: IpAddr,
    /// The MAC address that the device must have.
    #[serde(default, deserialize_with = "parse_optional_field")]
    pub mac: Option<Mac>,
    #[serde(default, deserialize_with = "parse_optional_field")]
    pub period: Option<String>,
    /// The id of the alert to close on adoption.
    #[serde(default, deserialize_with = "parse_optional_field")]
    pub alert: Option<String>,
}

impl ProfileAction {
    /// Returns the ids of the alerts that the action names.
    pub fn get_alert_ids(&self) -> &[String] {
        match self {
            ProfileAction::AcceptDevice(request) | ProfileAction::ReplaceDevice(request) => request.alert.as_slice(),
            _ => &[],
        }
    }

    pub fn get_alert_ids_mut(&mut self) -> &mut [String] {
        match self {
            ProfileAction::AcceptDevice(request) | ProfileAction::ReplaceDevice(request) => {
                request.alert.as_mut_slice()
            }
            _ => &mut [],
        }
    }
}

/// Parses a JSON string or number, because a form sends every field as a string. Null and "" are `None`.
fn parse_optional_field<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => text.trim().to_owned(),
        value => value.to_string(),
    };
    let parse_text = || text.parse().map_err(|error| de::Error::custom(format!("invalid value `{text}`: {error}")));
    (!text.is_empty()).then(parse_text).transpose()
}

fn parse_field<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    parse_optional_field(deserializer)?.ok_or_else(|| de::Error::custom("a required field is empty"))
}
