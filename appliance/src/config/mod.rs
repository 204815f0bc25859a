//! The settings file, and the values that it shares with the command line. `appliance/packaging/gridtap.toml` documents
//! each key.

mod console;
mod hub;
mod syntax;
mod values;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parsers::Duration;
use serde::Deserialize;

pub use console::ConsoleSettings;
pub use hub::{HubKey, HubSettings, MAX_HUB_KEYS};
pub use syntax::parse_toml;
pub use values::*;

use crate::runtime::fs::read_text;

/// The size limit of a settings file: hundreds of times the size of the example.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// One week contains every daily and weekly traffic pattern.
const DEFAULT_LEARNING_PERIOD: ConfigDuration = ConfigDuration(Duration::from_days(7));

const DEFAULT_HEARTBEAT_INTERVAL: ConfigDuration = ConfigDuration(Duration::from_secs(30));

const DEFAULT_TRANSACTIONS_QUOTA: StoreQuota = StoreQuota(5 * bytesize::GB);

/// An example settings file that documents every key.
pub const EXAMPLE_SETTINGS: &str = include_str!("../../packaging/gridtap.toml");

/// The content of a settings file. The getters apply the defaults of optional keys.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub sensor: Option<SafeName>,
    pub interfaces: Vec<String>,
    pub profile: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    pub points: Option<PathBuf>,
    /// The encoding of the point list.
    pub encoding: Option<TextEncoding>,
    pub point_numbering: Option<PointNumbering>,
    /// The sheets that may contain the point list, if it is a workbook.
    pub sheets: Vec<String>,
    pub learn_for: Option<ConfigDuration>,
    pub no_flow_embeddings: bool,
    pub store: StoreSettings,
    pub mqtt: MqttSettings,
    pub hub: HubSettings,
    pub sparkplug: SparkplugSettings,
    pub syslog: SyslogSettings,
    pub eve: EveSettings,
    pub transactions: TransactionSettings,
    pub metrics: MetricsSettings,
    pub console: ConsoleSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    #[serde(rename = "budget")]
    pub quota: Option<StoreQuota>,
    pub max_age: Option<ConfigDuration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MqttSettings {
    pub url: Option<MqttUrl>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub allow_cleartext_password: bool,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub heartbeat: Option<ConfigDuration>,
    pub no_hub: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SparkplugSettings {
    pub group: Option<SafeName>,
    pub primary_host: Option<SafeName>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyslogSettings {
    pub url: Option<SyslogUrl>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EveSettings {
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TransactionSettings {
    pub file: Option<PathBuf>,
    #[serde(rename = "budget")]
    pub quota: Option<StoreQuota>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsSettings {
    pub listen: Option<SocketAddr>,
}

/// A setting without which another would have no effect.
struct Dependency {
    name: &'static str,
    is_met: bool,
}

impl Dependency {
    /// Fails if the setting `key` has a `value` and the dependency is not met.
    fn require_for<T>(&self, key: &str, value: &Option<T>) -> Result<()> {
        ensure!(value.is_none() || self.is_met, "{key} needs {}", self.name);
        Ok(())
    }
}

impl Settings {
    /// Reads the file at `path`. Relative paths in it are resolved against its directory.
    pub fn read(path: &Path) -> Result<Settings> {
        let parse_file = || parse_toml::<Settings>(&read_text(path, MAX_FILE_BYTES)?);
        let mut settings = parse_file().with_context(|| path.display().to_string())?;
        settings.resolve_paths(path.parent().unwrap_or(path));
        Ok(settings)
    }

    /// Joins each relative path in the settings to `base_directory`.
    fn resolve_paths(&mut self, base_directory: &Path) {
        let resolve_path = |path: &mut PathBuf| *path = base_directory.join(&path);
        let output_paths = [&mut self.store.directory, &mut self.eve.file, &mut self.transactions.file];
        output_paths.into_iter().flatten().for_each(resolve_path);
        self.iter_input_paths().for_each(resolve_path);
    }

    /// Returns the files that a sensor or a hub with these settings reads.
    pub fn list_input_paths(&self) -> Vec<PathBuf> {
        self.clone().iter_input_paths().map(|path| path.clone()).collect()
    }

    fn iter_input_paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let paths = [
            &mut self.profile,
            &mut self.policy,
            &mut self.points,
            &mut self.syslog.ca_file,
            &mut self.syslog.certificate_file,
            &mut self.syslog.key_file,
            &mut self.mqtt.password_file,
            &mut self.mqtt.ca_file,
            &mut self.mqtt.certificate_file,
            &mut self.mqtt.key_file,
            &mut self.console.certificate_file,
            &mut self.console.key_file,
        ];
        paths.into_iter().flatten()
    }

    pub fn read_or_default(path: Option<&Path>) -> Result<Settings> {
        path.map_or(Ok(Settings::default()), Settings::read)
    }

    /// Fails if a key is set that has no effect without another key.
    pub fn validate(&self) -> Result<()> {
        let Settings { store, mqtt, sparkplug, syslog, transactions, console, .. } = self;
        let store_directory = Dependency { name: "store.folder", is_met: store.directory.is_some() };
        let console_certificate =
            Dependency { name: "console.certificate_file", is_met: console.certificate_file.is_some() };
        let console_key = Dependency { name: "console.key_file", is_met: console.key_file.is_some() };
        let mqtt_url = Dependency { name: "mqtt.url", is_met: mqtt.url.is_some() };
        let mqtt_tls = Dependency { name: "an mqtts:// URL", is_met: mqtt.url.as_ref().is_some_and(|url| url.is_tls) };
        let mqtt_username = Dependency { name: "mqtt.username", is_met: mqtt.username.is_some() };
        let mqtt_certificate = Dependency { name: "mqtt.certificate_file", is_met: mqtt.certificate_file.is_some() };
        let mqtt_key = Dependency { name: "mqtt.key_file", is_met: mqtt.key_file.is_some() };
        let sparkplug_group = Dependency { name: "sparkplug.group", is_met: sparkplug.group.is_some() };
        let is_syslog_tls = syslog.url.as_ref().is_some_and(|url| url.scheme == SyslogScheme::Tls);
        let syslog_tls = Dependency { name: "a tls:// URL", is_met: is_syslog_tls };
        let syslog_certificate =
            Dependency { name: "syslog.certificate_file", is_met: syslog.certificate_file.is_some() };
        let syslog_key = Dependency { name: "syslog.key_file", is_met: syslog.key_file.is_some() };
        let transactions_file = Dependency { name: "transactions.file", is_met: transactions.file.is_some() };

        store_directory.require_for("store.budget", &store.quota)?;
        store_directory.require_for("store.max_age", &store.max_age)?;
        // "6m" is six minutes, and must not empty a store whose operator meant months.
        ensure!(
            store.max_age.is_none_or(|age| age.0 >= Duration::DAY),
            "store.max_age must be at least a day, such as \"1095d\""
        );
        store_directory.require_for("the console", &console.listen)?;
        console_key.require_for("console.certificate_file", &console.certificate_file)?;
        console_certificate.require_for("console.key_file", &console.key_file)?;
        mqtt_url.require_for("mqtt.username", &mqtt.username)?;
        mqtt_username.require_for("mqtt.password_file", &mqtt.password_file)?;
        mqtt_tls.require_for("mqtt.ca_file", &mqtt.ca_file)?;
        mqtt_tls.require_for("mqtt.certificate_file", &mqtt.certificate_file)?;
        mqtt_key.require_for("mqtt.certificate_file", &mqtt.certificate_file)?;
        mqtt_certificate.require_for("mqtt.key_file", &mqtt.key_file)?;
        self.hub.validate(store_directory.is_met && mqtt_url.is_met && !mqtt.no_hub)?;
        mqtt_url.require_for("sparkplug.group", &sparkplug.group)?;
        sparkplug_group.require_for("sparkplug.primary_host", &sparkplug.primary_host)?;
        syslog_tls.require_for("syslog.ca_file", &syslog.ca_file)?;
        syslog_tls.require_for("syslog.certificate_file", &syslog.certificate_file)?;
        syslog_key.require_for("syslog.certificate_file", &syslog.certificate_file)?;
        syslog_certificate.require_for("syslog.key_file", &syslog.key_file)?;
        transactions_file.require_for("transactions.budget", &transactions.quota)?;
        ensure!(
            transactions.file.is_none() || transactions.file != self.eve.file,
            "transactions.file must differ from the EVE file of the alerts, whose records it would rotate away"
        );
        Ok(())
    }

    /// Returns `sensor`, or the host name by default.
    pub fn get_sensor_name(&self) -> SafeName {
        self.sensor.clone().unwrap_or_else(SafeName::from_hostname)
    }

    /// Returns the path from which the profile is read, or to which it is saved when learning ends. `None` if neither
    /// `profile` nor a store is set.
    pub fn get_profile_path(&self) -> Option<PathBuf> {
        self.profile.clone().or_else(|| Some(self.store.directory.as_ref()?.join("site.profile")))
    }

    /// Returns `learn_for`, or its default.
    pub fn get_learning_period(&self) -> ConfigDuration {
        self.learn_for.unwrap_or(DEFAULT_LEARNING_PERIOD)
    }

    pub fn get_max_age_seconds(&self) -> Option<i64> {
        self.store.max_age.map(|age| age.0.as_secs())
    }

    pub fn get_transactions_quota(&self) -> StoreQuota {
        self.transactions.quota.unwrap_or(DEFAULT_TRANSACTIONS_QUOTA)
    }

    pub fn get_heartbeat_interval(&self) -> ConfigDuration {
        self.mqtt.heartbeat.unwrap_or(DEFAULT_HEARTBEAT_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_settings(text: &str) -> Result<Settings, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("site.toml");
        std::fs::write(&path, text).unwrap();
        let settings = Settings::read(&path).and_then(|settings| settings.validate().map(|()| settings));
        settings.map_err(|error| error.root_cause().to_string())
    }

    #[test]
    fn example_is_valid_and_shows_the_actual_defaults() {
        let uncommented_lines = EXAMPLE_SETTINGS
            .lines()
            .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
        let uncommented = parse_settings(&uncommented_lines.collect::<Vec<_>>().join("\n")).unwrap();
        let defaults = parse_settings(EXAMPLE_SETTINGS).unwrap();
        assert_eq!(uncommented.learn_for, Some(defaults.get_learning_period()));
        assert_eq!(uncommented.mqtt.heartbeat, Some(defaults.get_heartbeat_interval()));
        assert_eq!(uncommented.transactions.quota, Some(defaults.get_transactions_quota()));
        assert_eq!(uncommented.profile, defaults.get_profile_path());
        assert_eq!(uncommented.store.quota, Some(StoreQuota(DEFAULT_QUOTA_BYTES)));
    }

    #[test]
    fn errors_name_the_line_and_the_key_but_never_a_secret() {
        for (text, expected_prefix) in [
            ("sensor = \"a\"\n[store]\nbudget = \"lots\"", "line 3, store.budget: expected a size"),
            ("interfaces = [\n\"a\",\n5]", "line 3, interfaces: expected text in quotes"),
            ("interfaces = \"a\"", "line 1, interfaces: expected a list in brackets"),
            ("mqtt = \"mqtt://a:hunter2@b\"", "line 1, mqtt: expected a table"),
            ("[metrics]\nlisten = \"9464\"", "line 2, metrics.listen: expected an address and a port"),
            ("[mqtt]\npassword = \"hunter2\"", "line 2, mqtt.password: unknown key"),
            ("[mqtt]\nurl = \"mqtt://a:hunter2@b\"", "line 2, mqtt.url: the URL must not contain credentials"),
            ("[mqtt]\nurl = \"mqtt://a:hunter2@b", "line 2, mqtt.url: "),
            ("[mqqt]", "line 1, mqqt: unknown key"),
            ("[mqtt]\nurl = \"mqtt://b\"\nca_file = \"ca.pem\"", "mqtt.ca_file needs an mqtts:// URL"),
        ] {
            let error = parse_settings(text).unwrap_err();
            assert!(error.starts_with(expected_prefix) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn file_over_the_size_limit_is_rejected() {
        assert!(parse_settings(&"#".repeat(MAX_FILE_BYTES as usize)).is_ok());
        assert_eq!(
            parse_settings(&"#".repeat(MAX_FILE_BYTES as usize + 1)).unwrap_err(),
            "it is larger than the limit of 1024 KiB"
        );
    }

    #[test]
    fn byte_order_mark_and_crlf_are_ignored() {
        assert_eq!(
            parse_settings("\u{feff}interfaces = [\"eth1\"]\r\n\r\n"),
            parse_settings("interfaces = [\"eth1\"]")
        );
    }
}
