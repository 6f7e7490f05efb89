//! What is known of the domains of particular libraries.

/// How the tasks of a domain are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Record,
    Ignore,
    /// Recorded inside another span, but never as the root of a trace.
    NestedOnly,
}

const RULES: [(&str, Rule); 3] = [
    // TBB's tasks outlive their parents, and measure no work.
    ("tbb", Rule::Ignore),
    // oneDNN repeats its task on each worker thread, where it would be a trace of its own.
    ("dnnl", Rule::NestedOnly),
    // While OpenVINO compiles a model, another thread runs its constant operators one by one.
    ("ov::op::cpu", Rule::NestedOnly),
];

impl Rule {
    pub const ALL: [Self; 3] = [Self::Record, Self::Ignore, Self::NestedOnly];

    /// A rule holds for its domain and for those beneath it.
    pub fn of(domain: &[u8]) -> Self {
        let applies = |name: &str| {
            matches!(domain.strip_prefix(name.as_bytes()), Some([] | [b':' | b'.', ..]))
        };
        RULES.iter().find(|(name, _)| applies(name)).map_or(Self::Record, |(_, rule)| *rule)
    }
}

#[cfg(test)]
mod tests {
    use super::Rule;

    #[test]
    fn a_rule_matches_whole_parts_of_a_name() {
        assert_eq!(Rule::of(b"tbb.algorithm"), Rule::Ignore);
        assert_eq!(Rule::of(b"dnnl::primitive::execute"), Rule::NestedOnly);
        assert_eq!(Rule::of(b"tbbench::op"), Rule::Record);
    }
}
