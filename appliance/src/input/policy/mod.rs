//! Reads a policy file, and the watchlists that it names. `docs/policy.md` describes both formats.

mod addresses;
mod document;
mod hosts;
mod hours;
mod overrides;
mod rules;
mod watchlist;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use detector::asset::point_list::PointList;
use detector::detectors::policy::{Policy, Rule, RuleOrigin};
use detector::util::format::format_count;
use detector::util::range_set::RangeFilter;
use jiff::tz::TimeZone;
use tracing::warn;

use super::table::parse_time_zone;
use crate::runtime::fs::{get_parent_directory, read_text};
use document::{Table, parse_document};
use hosts::{AddressNames, NameKind};
use overrides::{OVERRIDE_KEYS, parse_override};
use rules::{RULE_KEYS, parse_rule, parse_severity};
pub use watchlist::{Watchlist, parse_watchlist};

const MAX_FILE_BYTES: u64 = 8 << 20;
/// The limit for the rules, and for the overrides. The detector's caches have one bit for each rule in each entry.
const MAX_RULES: usize = 10_000;
const MAX_WATCHLISTS: usize = 100;

const ROOT_KEYS: [&str; 6] = ["timezone", "host", "zone", "watchlist", "rule", "override"];
const WATCHLIST_KEYS: [&str; 4] = ["name", "file", "severity", "alert"];

/// The default is the empty policy.
#[derive(Clone, Default)]
pub struct LoadedPolicy {
    pub policy: Arc<Policy>,
    /// Phrases that list the content, such as `3 rules`.
    pub contents: Vec<String>,
    /// What is valid but probably not intended. Each names its line.
    pub warnings: Vec<String>,
}

/// Reads the policy at `path`, and logs its warnings. Without a `path`, the policy is empty. `point_list` supplies the
/// names of points and of their states.
pub fn read_policy(path: Option<&Path>, point_list: &PointList) -> Result<LoadedPolicy> {
    let Some(path) = path else { return Ok(LoadedPolicy::default()) };
    let text = read_text(path, MAX_FILE_BYTES).with_context(|| format!("cannot read {}", path.display()))?;
    let read_watchlist = |name: &Path| watchlist::read_watchlist(&get_parent_directory(path).join(name));
    let loaded = parse_policy(&text, point_list, read_watchlist).with_context(|| path.display().to_string())?;
    loaded.warnings.iter().for_each(|warning| warn!("{}: {warning}", path.display()));
    Ok(loaded)
}

/// Parses `text` as if it were the policy at `path`. It comes from a hub, so it may name only watchlists beside `path`.
pub fn parse_offered_policy(text: &str, path: &Path, point_list: &PointList) -> Result<LoadedPolicy> {
    parse_policy(text, point_list, |name| {
        anyhow::ensure!(name.file_name() == Some(name.as_os_str()), "expected a file name without a directory");
        watchlist::read_watchlist(&get_parent_directory(path).join(name))
    })
}

/// Fails unless `text` is TOML with the top-level keys of a policy. The rest depends on a sensor's files.
pub fn check_policy_syntax(text: &str) -> Result<()> {
    Table::from_root(text, &parse_document(text)?, &ROOT_KEYS).map(drop)
}

/// Returns true if the file at `path` is TOML with a top-level key of a policy, or with an array of tables. A settings
/// file has neither.
pub fn is_policy_file(path: &Path) -> bool {
    let Ok(text) = read_text(path, MAX_FILE_BYTES) else { return false };
    parse_document(&text).is_ok_and(|entries| {
        entries.iter().any(|(key, value)| {
            ROOT_KEYS.contains(&key.get_ref().as_ref())
                || value.get_ref().get(0).is_some_and(|first| first.get_ref().is_table())
        })
    })
}

/// Returns the watchlist files that the policy at `path` names.
pub fn list_watchlist_paths(path: &Path) -> Result<Vec<PathBuf>> {
    let list_paths = || {
        let text = read_text(path, MAX_FILE_BYTES)?;
        let entries = parse_document(&text)?;
        let tables = Table::from_root(&text, &entries, &ROOT_KEYS)?.list_tables("watchlist", &WATCHLIST_KEYS)?;
        let get_path = |table: &Table| Ok(get_parent_directory(path).join(table.require_item("file")?.text.as_ref()));
        tables.iter().map(get_path).collect::<Result<_>>()
    };
    list_paths().with_context(|| path.display().to_string())
}

/// `read_watchlist` receives each file name as `text` has it. An error names the line, and not the policy's file.
pub fn parse_policy(
    text: &str,
    point_list: &PointList,
    read_watchlist: impl Fn(&Path) -> Result<Watchlist>,
) -> Result<LoadedPolicy> {
    let entries = parse_document(text)?;
    let root = Table::from_root(text, &entries, &ROOT_KEYS)?;
    let zone_item = root.get_item("timezone")?;
    let time_zone = zone_item.as_ref().map_or(Ok(TimeZone::UTC), |item| item.parse_with(parse_time_zone))?;
    let mut names = AddressNames::from_root(root)?;
    let mut loaded = LoadedPolicy::default();
    let mut rules = Vec::new();
    for table in list_limited_tables(root, "watchlist", &WATCHLIST_KEYS, MAX_WATCHLISTS)? {
        rules.extend(load_watchlist(table, &read_watchlist, &mut names, &mut loaded)?);
    }
    let rule_tables = list_limited_tables(root, "rule", &RULE_KEYS, MAX_RULES)?;
    for table in &rule_tables {
        rules.push(parse_rule(*table, &names, point_list)?);
    }
    let override_tables = list_limited_tables(root, "override", &OVERRIDE_KEYS, MAX_RULES)?;
    let overrides = override_tables.iter().map(|table| parse_override(*table, &names)).collect::<Result<Vec<_>>>()?;

    let format_missing_zone = |table: &Table| {
        let key = ["hours", "outside_hours"].into_iter().find(|key| table.has_key(key))?;
        Some(table.format_message(key, "the policy has no `timezone`, so its hours are UTC"))
    };
    loaded.warnings.extend(rule_tables.iter().filter(|_| zone_item.is_none()).find_map(format_missing_zone));
    let zone_name = zone_item.as_ref().map_or("UTC", |item| &item.text);
    let mut contents = vec![
        format!("{}, with hours in {zone_name}", format_count(rule_tables.len(), "rule")),
        format_count(names.iter_names(NameKind::Host).count(), "named host"),
    ];
    for kind in [NameKind::Role, NameKind::Zone] {
        let list = Vec::from_iter(names.iter_names(kind));
        contents.extend(
            (!list.is_empty()).then(|| format!("{}: {}", format_count(list.len(), &kind.to_string()), list.join(", "))),
        );
    }
    contents.append(&mut loaded.contents);
    let stopping_count = overrides.iter().filter(|entry| entry.stops_paging).count();
    contents.extend(
        (!overrides.is_empty()).then(|| {
            format!("{}, {stopping_count} with stop_paging", format_count(overrides.len(), "severity override"))
        }),
    );
    let policy = Arc::new(Policy::new(time_zone, names.directory, rules, overrides));
    Ok(LoadedPolicy { policy, contents, warnings: loaded.warnings })
}

fn list_limited_tables<'a>(root: Table<'a>, name: &'a str, keys: &[&str], max_count: usize) -> Result<Vec<Table<'a>>> {
    let tables = root.list_tables(name, keys)?;
    match tables.get(max_count) {
        Some(table) => Err(table.build_error("", format!("a policy has at most {max_count} of these tables"))),
        None => Ok(tables),
    }
}

/// Reads the watchlist of `table`, adds it to `names` and describes it in `loaded`. Returns the rules that report its
/// traffic.
fn load_watchlist(
    table: Table,
    read_watchlist: impl Fn(&Path) -> Result<Watchlist>,
    names: &mut AddressNames,
    loaded: &mut LoadedPolicy,
) -> Result<Vec<Rule>> {
    let name = table.require_item("name")?.parse_name()?;
    let severity = parse_severity(table)?;
    let raises_alerts = table.get_boolean("alert")?.unwrap_or(true);
    let file_item = table.require_item("file")?;
    let path = PathBuf::from(file_item.text.as_ref());
    let Watchlist { addresses, entry_count, skipped_lines } =
        read_watchlist(&path).map_err(|error| file_item.build_error(format!("{}: {error:#}", path.display())))?;
    if let Some(line_number) = skipped_lines.first() {
        let skipped = format_count(skipped_lines.len(), "line");
        let message =
            format!("{}: skipped {skipped} without an IP address, starting at line {line_number}", path.display());
        loaded.warnings.push(file_item.format_message(message));
    } else if entry_count == 0 {
        loaded.warnings.push(file_item.format_message(format!("{} lists no address", path.display())));
    }
    loaded.contents.push(format!("the watchlist \"{name}\", with {}", format_count(entry_count, "item")));
    let addresses = Arc::new(addresses);
    if !names.insert_watchlist(&name, addresses.clone()) {
        return Err(table.build_error("name", format!("there is a watchlist `{name}` already")));
    }
    if !raises_alerts {
        return Ok(Vec::new());
    }
    let listed = RangeFilter { included: vec![addresses.clone()], excluded: Vec::new() };
    let unlisted = RangeFilter { included: Vec::new(), excluded: vec![addresses] };
    let create_rule = |origin| Rule::new(name.as_str().into(), origin, severity);
    Ok(vec![
        Rule { source: listed.clone(), ..create_rule(RuleOrigin::WatchedSource) },
        Rule { source: unlisted, target: listed, ..create_rule(RuleOrigin::WatchedTarget) },
    ])
}
