//! Threads to look at. It joins the engine at the first argument, if any, prints the id of the thread
//! that the second names, and stays until stdin closes.

mod work;

use std::io::Read;

fn main() {
    let [_, engine, job] = std::env::args().collect::<Vec<_>>().try_into().unwrap();
    if !engine.is_empty() {
        kernspan_probe::process::attach(&engine).unwrap();
    }
    let wait = || std::io::stdin().read(&mut [0]).unwrap();
    let body: fn() = match job.as_str() {
        "sleep" => work::sleep,
        "wait" => work::stand_by,
        "spin" => work::spin,
        "calls" => work::calls,
        "clock" => work::read_clock,
        "blocked" => || kernspan_probe::os::with_signals_blocked(work::spin),
        "handler" => {
            extern "C" fn handle(_: libc::c_int) {
                std::process::abort();
            }
            // SAFETY: the handler is safe in a signal.
            unsafe { libc::signal(libc::SIGURG, handle as *const () as usize) };
            work::spin
        }
        "detach" => {
            println!("0");
            wait();
            kernspan_probe::process::detach();
            wait();
            return;
        }
        "leave" => {
            println!("0");
            wait();
            // SAFETY: this ends only the calling thread, as `pthread_exit` does, without unwinding.
            unsafe { libc::syscall(libc::SYS_exit, 0) };
            return;
        }
        _ => panic!("no job {job}"),
    };
    println!("{}", work::start(body));
    wait();
}
