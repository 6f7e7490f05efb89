//! Head sampling. It is decided in the probe, so that a `traceparent` has the right flag at once.

use crate::SpanContext;

/// One of OpenTelemetry's built-in samplers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampler {
    /// Traces are kept whose id has a low half that, halved, lies below this. OpenTelemetry's SDKs
    /// for Rust and Go decide alike.
    pub(crate) threshold: u64,
    pub(crate) follows_parent: bool,
}

const ALL: u64 = 1 << 63;

impl Sampler {
    /// `parentbased_always_on`.
    pub const DEFAULT: Self = Self { threshold: ALL, follows_parent: true };

    /// Reads the values of `OTEL_TRACES_SAMPLER` and `OTEL_TRACES_SAMPLER_ARG`. The error says what
    /// is wrong, beside the sampler that the specification then asks for.
    pub fn parse(name: &str, argument: Option<&str>) -> Result<Self, (Self, String)> {
        let bare = name.to_ascii_lowercase().replace(['_', '-', ' '], "");
        let root = bare.strip_prefix("parentbased");
        let with = |threshold| Self { threshold, follows_parent: root.is_some() };
        match root.unwrap_or(&bare) {
            "alwayson" => Ok(with(ALL)),
            "alwaysoff" => Ok(with(0)),
            "traceidratio" => match argument.unwrap_or("1").parse::<f64>() {
                Ok(ratio @ 0.0..=1.0) => Ok(with((ratio * ALL as f64) as u64)),
                _ => Err((
                    with(ALL),
                    format!(
                        "OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not \"{}\"; using 1",
                        argument.unwrap_or_default()
                    ),
                )),
            },
            _ => Err((
                Self::DEFAULT,
                format!(
                    "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or \
                     without parentbased_ before it, not \"{name}\"; using parentbased_always_on"
                ),
            )),
        }
    }

    #[inline(always)]
    pub(crate) fn keeps(self, [_, low]: [u64; 2]) -> bool {
        low >> 1 < self.threshold
    }

    /// `parent`, with the flag that its children are to inherit.
    #[inline]
    pub(crate) fn adopt(self, parent: SpanContext) -> SpanContext {
        if self.follows_parent || parent.span == 0 {
            return parent;
        }
        SpanContext { sampled: self.keeps(parent.trace), ..parent }
    }
}
