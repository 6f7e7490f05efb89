//! What the program inherits through the launcher is the program's alone, and systemd finds it there.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Stdio;

use kernspan_tests::Program;

use super::{FILE, TO_FILE, launch, start_until_ready, wait_until};

#[test]
fn a_pipe_that_the_program_closes_is_closed() {
    let program = Program::external(["sh", "-c", "exec 0<&- 1>&- 5>&-; read line <&4"]);
    let mut command = program.launcher(&["sh", "-c", r#"exec "$@" 5>&1 4<go"#, "sh"], &TO_FILE);
    let go = program.folder().join("go");
    assert!(std::process::Command::new("mkfifo").arg(&go).status().unwrap().success());
    let mut go = std::fs::File::options().read(true).write(true).open(go).unwrap();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut launcher = command.spawn().unwrap();

    assert_eq!(launcher.stdout.take().unwrap().read(&mut [0]).unwrap(), 0);
    let input = launcher.stdin.take().unwrap();
    wait_until("its input has no reader", || (&input).write(b"x").is_err());
    assert!(launcher.try_wait().unwrap().is_none());
    writeln!(go).unwrap();
    assert!(launcher.wait().unwrap().success());
}

#[test]
fn socket_activation_names_the_program_and_its_socket_closes_with_it() {
    let script = r#"test -S /dev/fd/3 && exec 3<&-; echo ready; read line <go
                    echo "pids=$$ $LISTEN_PID $WATCHDOG_PID"; echo "other=$SYSTEMD_EXEC_PID""#;
    let program = Program::external(["sh", "-c", script]).env("SYSTEMD_EXEC_PID", "1");
    let manager = r#"mkfifo go; LISTEN_PID=$$ WATCHDOG_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 0<&-"#;
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let launcher = start_until_ready(
        program.launcher(&["sh", "-c", manager, "sh"], &TO_FILE).stdin(OwnedFd::from(socket)),
    );
    // Another test's fork may hold a copy for a moment.
    wait_until("nobody listens", || TcpStream::connect(address).is_err());
    std::fs::write(program.folder().join("go"), "\n").unwrap();
    let outcome = program.outcome(launcher.wait_with_output().unwrap(), FILE);
    let pids: Vec<_> = outcome.succeeded().printed("pids").split(' ').collect();
    assert_eq!((&pids[..], outcome.printed("other")), (&[pids[0]; 3][..], "1"));
}

#[test]
fn systemd_hears_the_programs_notifications_from_the_process_that_it_started() {
    let program = r#"
import os, socket, sys
line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
line.connect(os.environ["NOTIFY_SOCKET"].replace("@", "\0"))
print(os.environ["NOTIFY_SOCKET"], flush=True)
sys.stdin.read()
line.send(b"STATUS=" + b"too long " * 500)
line.send(b"READY=1\nMAINPID=%d" % os.getpid())
socket.send_fds(line, [b"FDSTORE=1"], [0])"#;
    let manager = r#"
import os, socket, struct, subprocess, sys
line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
line.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
line.bind("notify")
os.environ["NOTIFY_SOCKET"] = os.path.abspath("notify")
service = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
line.sendto(b"STATUS=from a stranger", service.stdout.readline().strip().replace(b"@", b"\0"))
service.communicate()
for _ in range(2):
    text, parts, *_ = line.recvmsg(99, 999, socket.MSG_DONTWAIT)
    print(text.decode(), struct.unpack_from("i", parts[0][2])[0] == service.pid, len(parts) - 1)"#;
    let outcome =
        launch(&Program::external(["python3", "-c", program]), &["python3", "-c", manager]);
    assert_eq!(outcome.succeeded().stdout, "READY=1 True 0\nFDSTORE=1 True 1\n");
}

#[test]
fn the_program_gets_the_same_descriptors_as_without_the_launcher() {
    let list = r#"for it in 0 1 2 3 4 5 6 7 8 9; do test -e /dev/fd/$it && printf %s $it; done; :"#;
    let closing = r#"exec "$@" 0<&- 3<&- 4<&- 5<&- 6<&- 7</dev/null 8<&- 9<&-"#;
    let outcome = launch(&Program::external(["sh", "-c", list]), &["sh", "-c", closing, "sh"]);
    assert_eq!(outcome.succeeded().stdout, "127");
}
