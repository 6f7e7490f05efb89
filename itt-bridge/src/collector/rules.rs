//! Rules for the ITT domains of particular libraries: OpenVINO, oneDNN and TBB. No other code names
//! a domain.

use kernspan_probe::domains;

/// What the tasks of a domain are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// Never recorded.
    Ignored,
    /// Its regions are stages of the inference that [`INFERENCE_ID`] names. One with no work in it
    /// starts no trace.
    Stage,
    /// The work of an inference, with or without a stage around it.
    Work,
    /// Recorded inside another span, but never as the root of a trace.
    Inner,
    /// An inner task that is named after an operator's type, with [`OPERATOR_SUFFIX`].
    Operator,
    /// An inner task that gives its name to the operator around it.
    Node,
    /// An inner task whose true name is the second field of its formatted metadata.
    Primitive,
}

/// The first rule that matches holds.
const RULES: [(&str, Role); 7] = [
    // TBB's tasks outlive their parents, and measure no work.
    ("tbb", Role::Ignored),
    // AUTO, HETERO and BATCH add empty regions with ids of their own, and HETERO leaves some open.
    ("ov::phases::inference", Role::Stage),
    // With one inference thread there is no region.
    ("ov::phases::*::inference", Role::Work),
    ("ov::op::cpu::exec", Role::Operator),
    ("ov::op::cpu::details", Role::Node),
    // While a model is compiled, another thread runs its constant operators one by one.
    ("ov::op", Role::Inner),
    // oneDNN repeats its task on each worker thread, and OpenVINO's build has the wrong names.
    ("dnnl", Role::Primitive),
];

pub(super) const INFERENCE_ID: &str = "InferenceID";
pub(super) const OPERATOR_SUFFIX: &[u8] = b"::execute";

impl Role {
    pub fn of(domain: &[u8]) -> Self {
        let rule = RULES.iter().find(|(pattern, _)| domains::matches(pattern.as_bytes(), domain));
        rule.map_or(Self::Plain, |(_, role)| *role)
    }

    /// The inverse of `as u32`.
    #[inline(always)]
    pub fn from_number(number: u32) -> Self {
        // This compiles to nothing, but a table would be built on the stack each time.
        match number % 8 {
            0 => Self::Plain,
            1 => Self::Ignored,
            2 => Self::Stage,
            3 => Self::Work,
            4 => Self::Inner,
            5 => Self::Operator,
            6 => Self::Node,
            _ => Self::Primitive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{RULES, Role};

    #[test]
    fn a_rule_matches_whole_parts_of_a_name() {
        assert_eq!(Role::of(b"tbb.algorithm"), Role::Ignored);
        assert_eq!(Role::of(b"tbbench::op"), Role::Plain);
        assert_eq!(Role::of(b"ov::phases"), Role::Plain);
        assert_eq!(Role::of(b"ov::phases::gpu::inference"), Role::Work);
        assert_eq!(Role::of(b"ov::op::gpu"), Role::Inner);
        assert!(RULES.iter().all(|(_, role)| Role::from_number(*role as u32) == *role));
    }
}
