use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use kernspan_host::{Frame, Interpreter, StackReader, Symbolizer};

pub fn example(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
    assert!(path.exists(), "run `cargo build -p kernspan-host --examples` first");
    path
}

/// A process group that ends with the test.
pub struct Subject {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Subject {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn numbers<const N: usize>(&mut self) -> [u64; N] {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        let numbers: Vec<_> = line.split_whitespace().map(|it| it.parse().unwrap()).collect();
        numbers.try_into().unwrap()
    }

    pub fn go_on(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            // SAFETY: the call takes no pointers, and the group is that of our live child.
            unsafe { libc::killpg(self.child.id() as i32, libc::SIGKILL) };
            self.child.wait().unwrap();
        }
    }
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "it did not happen");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The first stack that is inside `function`.
#[track_caller]
pub fn stack_in(
    reader: &mut StackReader,
    tid: u32,
    python: Option<&Interpreter>,
    function: &str,
) -> Vec<Frame> {
    let mut symbolizer = Symbolizer::default();
    eventually(|| {
        let frames = symbolizer.frames(reader.capture(tid, python)?);
        println!("{frames:#?}");
        frames.iter().any(|frame| frame.function.ends_with(function)).then_some(frames)
    })
}

/// The frame at the line of `subjects/FILE` that ends with `comment`.
#[track_caller]
pub fn frame_at<'a>(frames: &'a [Frame], file: &str, comment: &str) -> &'a Frame {
    let source = std::fs::read_to_string(format!("tests/subjects/{file}")).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with(comment)).unwrap() as u32;
    frames.iter().find(|it| it.file.ends_with(file) && it.line == line).expect(comment)
}

pub const ERRNO: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
pub const KILL: u32 = libc::SECCOMP_RET_KILL_PROCESS;

/// Runs `work` on a thread that, like its children, gets `action` for `perf_event_open`.
pub fn without_perf(action: u32, work: impl FnOnce() + Send) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_perf_event_open as u32),
        step(libc::BPF_RET, 0, action),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filtered = || {
        let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
        // SAFETY: the program is live, and of the stated length.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, 2u64, &program), 0);
        }
        work();
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap());
}
