//! Formats the result of `learn` for review: the baseline's size, diagnostics, writers and suspected attacks.

use std::io::{self, Write};

use detector::TrainingResult;
use detector::baseline::{Baseline, BaselineEntry};
use detector::detectors::baseline_training::TrainingReview;
use detector::profile::ProfileDifference;
use detector::util::format::format_count;

use super::profile_difference::write_abridged_difference;
use crate::pipeline::PageList;
use crate::runtime::escape::escape_control_characters;

/// The maximum number of lines in a section, and of writers. `gridtap baseline show` prints the whole baseline.
const MAX_LISTED_LINES: usize = 15;

pub fn write_training_report(output: &mut impl Write, result: &TrainingResult) -> io::Result<()> {
    let TrainingResult { profile, diagnostics, review } = result;
    if let Some(baseline) = &profile.baseline {
        writeln!(output, "{}", format_baseline_overview(baseline))?;
    }
    for diagnostic in diagnostics {
        writeln!(output, "{}", escape_control_characters(diagnostic))?;
    }
    if profile.baseline.is_none() {
        return Ok(());
    }
    if review.writers.is_empty() {
        writeln!(output, "\nThe baseline allows no writes or controls, so any write will page.")?;
    }
    for (source, lines) in review.writers.iter().take(MAX_LISTED_LINES) {
        write_section(output, &format!("Review: the baseline allows these writes and controls by {source}:"), lines)?;
    }
    let omitted_count = review.writers.len().saturating_sub(MAX_LISTED_LINES);
    if omitted_count > 0 {
        writeln!(output, "\n{} also wrote.", format_count(omitted_count as u64, "more source"))?;
    }
    write_alert_sections(output, review)
}

/// What `learn --extend` reports beside the result of training.
pub struct ExtensionReport {
    /// The diagnostics of the merge.
    pub diagnostics: Vec<String>,
    pub difference: ProfileDifference,
    /// The pages that the old profile raises on the input.
    pub page_list: PageList,
}

pub fn write_extension_report(
    output: &mut impl Write,
    result: &TrainingResult,
    report: &ExtensionReport,
) -> io::Result<()> {
    let ExtensionReport { diagnostics, difference, page_list } = report;
    writeln!(output, "The new input alone (known devices and hosts keep their earlier training):")?;
    result.diagnostics.iter().try_for_each(|line| writeln!(output, "  {}", escape_control_characters(line)))?;
    diagnostics.iter().try_for_each(|line| writeln!(output, "{}", escape_control_characters(line)))?;
    writeln!(output)?;
    write_abridged_difference(output, difference)?;
    if !page_list.pages.is_empty() {
        writeln!(
            output,
            "\nReview: the old profile pages on the input. Exclude any attack with --labels, or it may be learned:"
        )?;
    }
    for alert in &page_list.pages {
        writeln!(output, "  {:.0}  {}", alert.first_seen.to_jiff(), escape_control_characters(&alert.summary))?;
    }
    if page_list.omitted_count > 0 {
        writeln!(output, "  and {} more", page_list.omitted_count)?;
    }
    write_alert_sections(output, &result.review)
}

fn write_alert_sections(output: &mut impl Write, review: &TrainingReview) -> io::Result<()> {
    let list_alerts = |is_learned: bool| -> Vec<String> {
        let alerts = review.alerts.iter().filter(|alert| alert.is_learned == is_learned);
        alerts.map(|alert| format!("{:.0}  {}", alert.first_seen.to_jiff(), alert.summary)).collect()
    };
    write_section(output, "Review: suspected attacks, which were kept out of the baseline:", &list_alerts(false))?;
    write_section(
        output,
        "Review: protocol deviations and recurring findings, which were learned as normal:",
        &list_alerts(true),
    )?;
    writeln!(output)
}

fn format_baseline_overview(baseline: &Baseline) -> String {
    let count_entries =
        |predicate: fn(&BaselineEntry) -> bool| baseline.entries.iter().filter(|entry| predicate(entry)).count() as u64;
    format!(
        "The baseline holds {}, {} and {}.",
        format_count(count_entries(BaselineEntry::is_device), "device"),
        format_count(count_entries(|entry| matches!(entry, BaselineEntry::Service(_))), "service"),
        format_count(count_entries(|entry| matches!(entry, BaselineEntry::Allow { .. })), "allowed request"),
    )
}

/// Writes nothing if `lines` is empty.
fn write_section(output: &mut impl Write, heading: &str, lines: &[String]) -> io::Result<()> {
    if !lines.is_empty() {
        writeln!(output, "\n{heading}")?;
    }
    for line in lines.iter().take(MAX_LISTED_LINES) {
        writeln!(output, "  {}", escape_control_characters(line))?;
    }
    match lines.len().saturating_sub(MAX_LISTED_LINES) {
        0 => Ok(()),
        omitted_count => writeln!(output, "  and {omitted_count} more"),
    }
}
