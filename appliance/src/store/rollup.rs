//! The site-wide maximum score of each detector in each minute.
//!
//! It is stored in addition to each subject's scores, because reading a thousand series for one plot takes seconds.

use std::collections::BTreeMap;

use anyhow::Result;
use detector::records::WindowScore;
use parsers::{Duration, Timestamp};

use super::blocks::{BlockAppender, HistoryStream};
use super::history::SINGLE_SERIES;
use super::rows::MaxScoreRow;
use super::{Store, TimeRange};

/// Appends the highest ratio of score to threshold among `scores`, for each minute and detector.
pub(super) fn append_max_scores(appender: &mut BlockAppender, scores: &[WindowScore]) -> Result<()> {
    let mut max_ratios = BTreeMap::<_, f32>::new();
    for window in scores {
        let ratio = window.score / window.threshold.max(f32::MIN_POSITIVE);
        let max_ratio = max_ratios.entry((window.start.floor(Duration::MINUTE), &*window.detector)).or_default();
        *max_ratio = max_ratio.max(ratio).min(f32::MAX);
    }
    for ((minute, detector), max_ratio) in max_ratios {
        appender.append_row(
            HistoryStream::MaxScores,
            SINGLE_SERIES,
            minute,
            &MaxScoreRow { detector: detector.into(), max_ratio },
        )?;
    }
    Ok(())
}

impl Store {
    /// Calls `visit` in time order with the start of a minute, a detector's name, and its highest ratio of score to
    /// threshold over all subjects. The same minute and detector may occur more than once.
    pub fn for_each_max_score(&self, period: TimeRange, mut visit: impl FnMut(Timestamp, String, f32)) -> Result<()> {
        self.for_each_row(
            HistoryStream::MaxScores,
            SINGLE_SERIES,
            period,
            |minute, MaxScoreRow { detector, max_ratio }| {
                visit(minute, detector, max_ratio);
                Ok(())
            },
        )
    }
}
