//! Picks the frame of a stack that a reader would look at first.

use kernspan_model::stall::Frame;

/// Parts of the paths of languages' own libraries.
const STANDARD: [&str; 5] = ["/rustc/", "/rustlib/", "/usr/include/", "/sysdeps/", "<frozen "];

/// The innermost frame that has a line and is not in a standard library, or else the nearest to that.
pub(super) fn telling(stack: &str) -> Option<Frame<'_>> {
    let frames = || stack.lines().map(Frame::parse);
    let own = || frames().filter(|frame| !is_standard(frame));
    // Beneath Python's frames, even those with lines are the interpreter's or a library's.
    let is_python = |frame: &Frame<'_>| frame.file.ends_with(".py");
    let with_line = own().find(is_python).or_else(|| own().find(|frame| frame.line > 0));
    with_line.or_else(|| own().next()).or_else(|| frames().next())
}

fn is_standard(Frame { function, file, .. }: &Frame<'_>) -> bool {
    let is_pythons = file.contains("/lib/python3") && !file.contains("-packages/");
    let function = function.trim_start_matches('<');
    is_pythons
        || STANDARD.iter().any(|part| file.contains(part))
        || ["libc.so", "libstdc++", "libpthread", "[vdso]", "./"]
            .iter()
            .any(|it| file.starts_with(it))
        || ["std::", "core::", "alloc::", "__"]
            .iter()
            .any(|it| function.starts_with(it) && !file.ends_with(".py"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_programs_own_innermost_line() {
        let function = |stack: &[&str]| telling(&stack.join("\n")).map(|it| it.function.to_owned());
        let python = [
            "recv at libc.so.6",
            "sock_recv at /build/Modules/socketmodule.c:3700",
            "SocketIO.readinto at /usr/lib/python3.12/socket.py:707",
            "fetch at /srv/app.py:12",
            "handle at /srv/app.py:30",
        ];
        assert_eq!(function(&python).unwrap(), "fetch");
        let stripped = ["read at libc.so.6", "std::io::read at server", "server::load at server"];
        assert_eq!(function(&stripped).unwrap(), "server::load");
        assert_eq!(function(&stripped[..1]).unwrap(), "read");
        assert_eq!(function(&[]), None);
    }
}
