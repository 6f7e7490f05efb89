//! Profiles files during the first pass of another analysis, which saves reading them once more.

use kernspan_analysis::{Profiler, Reader, Visitor, Window};

use crate::read::Input;

/// Runs `analysis`, which must read at least once. The profiler and `see` get all spans of that pass.
pub fn with_profile<T>(
    input: &mut Input,
    see: &mut Visitor<'_>,
    analysis: impl FnOnce(&mut Reader<'_>) -> Result<T, String>,
) -> Result<(T, Profiler), String> {
    let (mut profiler, mut is_first) = (Profiler::new(Window::FILE), true);
    let found = analysis(&mut |visit| {
        if !std::mem::take(&mut is_first) {
            return Ok(input.read(visit).map(drop)?);
        }
        let counts = input.read(&mut |resource, spans| {
            visit(resource, spans);
            see(resource, spans);
            profiler.add(resource, spans.iter().map(|span| &**span));
        })?;
        profiler.set_counts(&counts);
        Ok(())
    })?;
    Ok((found, profiler))
}
