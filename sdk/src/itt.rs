//! ITT out, or nothing in a build without it.

#[cfg(not(all(feature = "itt", target_os = "linux")))]
pub(crate) use absent::{Task, is_active, mark};
#[cfg(all(feature = "itt", target_os = "linux"))]
pub(crate) use kernspan_itt::emit::{Task, is_active, mark};

use kernspan_probe::writer::Annotation;
use kernspan_probe::{Name, Value};

/// ITT has no error status, so a failure becomes metadata.
pub(crate) fn annotate<const OVERLAPPED: bool>(
    task: &Option<Task<OVERLAPPED>>,
    annotation: Annotation<'_>,
) {
    let Some(task) = task else { return };
    match annotation {
        Annotation::Fields(fields) => task.add_metadata(fields),
        Annotation::Event(name, _) => task.mark(name),
        Annotation::Failure(message) => {
            task.add_metadata(&[(Name::inline(b"error"), Value::Text(message))])
        }
    }
}

#[cfg(not(all(feature = "itt", target_os = "linux")))]
mod absent {
    use kernspan_probe::{Field, Name};

    #[derive(Debug)]
    pub(crate) enum Task<const OVERLAPPED: bool> {}

    impl<const OVERLAPPED: bool> Task<OVERLAPPED> {
        pub fn begin(_: Name<'_>, _: Name<'_>, _: &[Field<'_>]) -> Option<Self> {
            None
        }

        pub fn add_metadata(&self, _: &[Field<'_>]) {}

        pub fn mark(&self, _: Name<'_>) {}
    }

    #[inline(always)]
    pub(crate) fn is_active() -> bool {
        false
    }

    pub(crate) fn mark(_: Name<'_>, _: Name<'_>) {}
}
