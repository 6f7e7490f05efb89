//! What is known of the domains of particular libraries.

/// How the tasks of a domain are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Record,
    Ignore,
    /// Recorded inside another span, but never as the root of a trace.
    NestedOnly,
}

const RULES: [(&str, Rule); 2] = [
    // TBB's tasks outlive their parents, and measure no work.
    ("tbb", Rule::Ignore),
    // oneDNN repeats its task on each worker thread, where it would be a trace of its own.
    ("dnnl", Rule::NestedOnly),
];

impl Rule {
    pub const ALL: [Self; 3] = [Self::Record, Self::Ignore, Self::NestedOnly];

    /// Goes by the first part of the domain's name.
    pub fn of(domain: &[u8]) -> Self {
        let library = domain.split(|byte| b":.".contains(byte)).next().unwrap_or_default();
        RULES
            .iter()
            .find(|(name, _)| name.as_bytes() == library)
            .map_or(Self::Record, |(_, rule)| *rule)
    }
}

#[cfg(test)]
mod tests {
    use super::Rule;

    #[test]
    fn a_rule_needs_the_whole_library_name() {
        assert_eq!(Rule::of(b"tbb.algorithm"), Rule::Ignore);
        assert_eq!(Rule::of(b"dnnl::primitive::execute"), Rule::NestedOnly);
        assert_eq!(Rule::of(b"tbbench::op"), Rule::Record);
    }
}
