//! The settings of `--keep slow`.

use kernspan_exporter::SettingsError;
use kernspan_model::request::SizeFields;
use kernspan_probe::setting;
use kernspan_processors::SamplingPolicy;

use super::tuning::{mebibytes, positive};
use super::variables::{Variables, one_of};

const BASELINE: f64 = 0.001;
const MEMORY_MIB: usize = 128;

/// `None` for `--keep all`.
pub(crate) fn read(
    variables: Variables<'_>,
    detail_rate: Option<usize>,
) -> Result<Option<SamplingPolicy>, SettingsError> {
    let is_slow = one_of(&[("all", false), ("slow", true)]);
    if variables.get("KERNSPAN_KEEP").map(|mode| mode.parse(is_slow)).transpose()? != Some(true) {
        return Ok(None);
    }
    Ok(Some(SamplingPolicy {
        slow_over: variables
            .get("KERNSPAN_SLOW_OVER")
            .map(|time| time.parse(setting::duration))
            .transpose()?,
        size_fields: variables
            .get("KERNSPAN_SIZE_FIELD")
            .map(|list| list.parse(SizeFields::parse))
            .transpose()?
            .unwrap_or_default(),
        baseline: variables.tuning("KERNSPAN_KEEP_BASELINE", share).unwrap_or(BASELINE),
        detail_rate,
        memory_bytes: mebibytes(
            variables.tuning("KERNSPAN_KEEP_MIB", positive).unwrap_or(MEMORY_MIB),
        ),
    }))
}

pub(crate) fn share(text: &str) -> Result<f64, String> {
    let (number, unit) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / unit);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "from 0 to 1, or a percentage".to_owned())
}

/// The mode, for the line at the start.
pub(crate) fn describe(keep: &SamplingPolicy) -> String {
    let fields = keep.size_fields.names();
    match (keep.slow_over, fields.is_empty()) {
        (Some(time), true) => format!("keep slow (over {time:?})"),
        (Some(time), false) => {
            format!("keep slow (over {time:?} per unit of {})", fields.join(" + "))
        }
        (None, true) => "keep slow (against recent requests of its kind)".to_owned(),
        (None, false) => {
            format!("keep slow (against recent requests of its kind, by {})", fields.join(" and "))
        }
    }
}
