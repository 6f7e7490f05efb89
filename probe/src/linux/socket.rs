//! The greeting: the one message from a probe to an engine, which passes it the segment.
//!
//! The socket is in the abstract namespace, so it needs no writable folder and leaves nothing
//! behind. Each end checks who the other is.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, mem};

use super::peer::{is_same_user, trusted_engine};
use crate::sys::checked;

const ADMISSION_TIMEOUT: Duration = Duration::from_millis(500);

/// Comes with the segment's descriptor and, where the kernel has them, a pidfd.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Hello {
    pub version: u32,
    pub chunks: u32,
    /// Where the sender mapped the segment, for an engine in the same process.
    pub address: u64,
    /// The program's name, padded with NULs.
    pub program: [u8; 128],
}

/// Room for the control message of two descriptors, aligned as it must be.
type Control = [u64; 3];

/// Whether a socket has something to give, or the process of a pidfd has ended.
pub(crate) fn is_readable(source: &impl AsRawFd) -> bool {
    becomes_readable(source, Duration::ZERO)
}

pub(super) fn becomes_readable(source: &impl AsRawFd, within: Duration) -> bool {
    let mut wanted = libc::pollfd { fd: source.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    unsafe { libc::poll(&mut wanted, 1, within.as_millis() as libc::c_int) == 1 }
}

/// An engine of another user lets us in by our ancestry, which it can see only while we live. So
/// this waits for its one byte, though not for an engine that is stopped.
pub(super) fn await_admission(mut socket: &UnixStream) -> io::Result<()> {
    if is_same_user(socket) || !becomes_readable(socket, ADMISSION_TIMEOUT) {
        return Ok(());
    }
    socket.read_exact(&mut [0]).map_err(|_| io::Error::from_raw_os_error(libc::EACCES))
}

/// Never blocks, even if the engine is stopped; `UnixStream::connect` could.
pub(crate) fn connect(address: &[u8]) -> io::Result<UnixStream> {
    let mut target = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let path = target.sun_path.get_mut(1..=address.len());
    let path = path.ok_or(io::Error::from_raw_os_error(libc::ENAMETOOLONG))?;
    path.iter_mut().zip(address).for_each(|(to, from)| *to = *from as _);
    let len = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + address.len();
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: nothing else owns the new descriptor.
    let socket = unsafe { UnixStream::from_raw_fd(checked(libc::socket(libc::AF_UNIX, kind, 0))?) };
    // SAFETY: `len` bytes lie inside `target`.
    checked(unsafe { libc::connect(socket.as_raw_fd(), (&raw const target).cast(), len as _) })?;
    trusted_engine(&socket)?;
    Ok(socket)
}

/// Calls `transfer` with a message header that points at `hello` and at an empty control buffer.
fn with_message<R>(hello: &mut Hello, transfer: impl FnOnce(&mut libc::msghdr) -> R) -> R {
    let mut body =
        libc::iovec { iov_base: std::ptr::from_mut(hello).cast(), iov_len: size_of::<Hello>() };
    let mut control = Control::default();
    // SAFETY: zero is valid for all its fields.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    message.msg_iov = &mut body;
    message.msg_iovlen = 1;
    message.msg_control = control.as_mut_ptr().cast();
    message.msg_controllen = size_of::<Control>() as _;
    transfer(&mut message)
}

pub(super) fn send(
    socket: &UnixStream,
    mut hello: Hello,
    segment: &File,
    pidfd: Option<&File>,
) -> io::Result<()> {
    let fds: Vec<RawFd> = [segment].into_iter().chain(pidfd).map(File::as_raw_fd).collect();
    let fd_bytes = size_of_val(&fds[..]);
    // SAFETY: the control buffer has room for a header and the two descriptors at most.
    with_message(&mut hello, |message| unsafe {
        let header = libc::CMSG_FIRSTHDR(message);
        (*header).cmsg_level = libc::SOL_SOCKET;
        (*header).cmsg_type = libc::SCM_RIGHTS;
        (*header).cmsg_len = libc::CMSG_LEN(fd_bytes as u32) as _;
        libc::CMSG_DATA(header).copy_from(fds.as_ptr().cast(), fd_bytes);
        message.msg_controllen = libc::CMSG_SPACE(fd_bytes as u32) as _;
        checked(libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL)).map(drop)
    })
}

/// Returns `None` if the peer hung up without a word, and `WouldBlock` until it has spoken.
pub(crate) fn receive(socket: &UnixStream) -> io::Result<Option<(Hello, Vec<File>)>> {
    let mut hello = Hello { version: 0, chunks: 0, address: 0, program: [0; 128] };
    let mut files = Vec::new();
    // SAFETY: any bytes are a valid `Hello`. The kernel fills the control buffer with a well-formed
    // message, whose descriptors are new and ours.
    let (len, was_cut) = with_message(&mut hello, |message| unsafe {
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        let len = checked(libc::recvmsg(socket.as_raw_fd(), message, flags))?;
        let header = libc::CMSG_FIRSTHDR(message);
        if !header.is_null() && (*header).cmsg_type == libc::SCM_RIGHTS {
            let bytes = (*header).cmsg_len as usize - libc::CMSG_LEN(0) as usize;
            let fds = libc::CMSG_DATA(header).cast::<RawFd>();
            files.extend((0..bytes / size_of::<RawFd>()).map(|n| File::from_raw_fd(*fds.add(n))));
        }
        io::Result::Ok((len as usize, message.msg_flags & libc::MSG_CTRUNC != 0))
    })?;
    match len {
        0 => Ok(None),
        // The kernel leaves out descriptors that there is no room for.
        _ if len == size_of::<Hello>() && files.is_empty() && was_cut => {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        }
        _ if len == size_of::<Hello>() => Ok(Some((hello, files))),
        _ => Err(io::Error::other("it sent something other than a kernspan greeting")),
    }
}
