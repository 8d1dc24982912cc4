//! Changes a file's mode on behalf of a confined server, if the server may write that file.
//!
//! Landlock does not look at `chmod`, and git cannot work without it. So the kernel hands each such call
//! to a thread of the host's. That opens the file once, and checks and changes what it has opened, so
//! nothing that the server does meanwhile can turn the change to another file.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, OsStr},
    fs::{File, Permissions},
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use libc::{SYS_fchmod, SYS_fchmodat, seccomp_notif, seccomp_notif_resp, sock_filter};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    io::{Errno, retry_on_intr},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};

/// It has one number everywhere.
const FCHMODAT2: i64 = 452;
#[cfg(target_arch = "x86_64")]
const CALLS: [i64; 4] = [SYS_fchmod, SYS_fchmodat, FCHMODAT2, libc::SYS_chmod];
#[cfg(not(target_arch = "x86_64"))]
const CALLS: [i64; 3] = [SYS_fchmod, SYS_fchmodat, FCHMODAT2];

/// What a child needs to hand its calls to the host.
pub(super) struct Handover {
    filter: Vec<sock_filter>,
    to_host: UnixStream,
}

impl Handover {
    /// Starts the thread. It ends with the last process of the sandbox, or if none starts.
    pub fn new(writable: Vec<PathBuf>) -> io::Result<Self> {
        use libc::*;
        let (to_host, from_child) = UnixStream::pair()?;
        std::thread::Builder::new().spawn(move || serve(from_child, &writable))?;
        let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
        for call in CALLS {
            filter.push(step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32));
            filter.push(step(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF));
        }
        filter.push(step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW));
        Ok(Self { filter, to_host })
    }

    /// Runs in the child before its start, and so does not allocate.
    pub fn install(&mut self) -> io::Result<()> {
        let program =
            libc::sock_fprog { len: self.filter.len() as u16, filter: self.filter.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            // SAFETY: `program` points at as many steps as it says, and the kernel only reads them.
            match unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            } {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(descriptor as i32),
            }
        };
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // A process can have one listener, and some containers have taken that. With none, each call fails.
        let Ok(listener) = install(flags) else { return install(0).map(drop) };
        // SAFETY: The kernel has just made this descriptor, so nothing else owns it.
        let listener = unsafe { OwnedFd::from_raw_fd(listener) };
        let (sent, mut space) =
            ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sent));
        rustix::net::sendmsg(
            &self.to_host,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }
}

fn serve(from_child: UnixStream, writable: &[PathBuf]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        rustix::net::recvmsg(
            &from_child,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    drop(from_child);
    let Some(RecvAncillaryMessage::ScmRights(mut received)) = control.drain().next() else {
        return Ok(());
    };
    let listener = received.next().ok_or(Errno::BADF)?;
    loop {
        let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, None))?;
        if waiting[0].revents().contains(PollFlags::HUP) {
            return Ok(());
        }
        // SAFETY: It holds only numbers, and the kernel wants them all zero.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: This request writes a `seccomp_notif`. It fails if the caller has gone meanwhile.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }
            == 0
        {
            let error = change(&call, writable)
                .err()
                .map_or(0, |it| -it.raw_os_error().unwrap_or(libc::EPERM));
            let answer = seccomp_notif_resp { id: call.id, val: 0, error, flags: 0 };
            // SAFETY: This request reads a `seccomp_notif_resp`.
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        }
    }
}

/// The path at `address` in the memory of `process`, as the host must write it.
fn path_at(process: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(process.join("mem"))?.read_at(&mut bytes, address)?;
    let text = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::NAMETOOLONG)?;
    let path = Path::new(OsStr::from_bytes(text.to_bytes()));
    Ok(path.strip_prefix("/proc/self").map_or(path.to_owned(), |rest| process.join(rest)))
}

fn change(call: &seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let (process, [first, second, third, fourth, ..]) =
        (PathBuf::from(format!("/proc/{}", call.pid)), call.data.args);
    let (start, address, mode, flags) = match i64::from(call.data.nr) {
        number if number == SYS_fchmod => (first as i32, None, second, 0),
        number if number == SYS_fchmodat => (first as i32, Some(second), third, 0),
        FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        _ => (libc::AT_FDCWD, Some(first), second, 0),
    };
    let start =
        process.join(if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") });
    let (path, flags) = match address.map(|it| path_at(&process, it)).transpose()? {
        Some(path) if !path.as_os_str().is_empty() => (start.join(path), flags),
        Some(_) if flags & libc::AT_EMPTY_PATH == 0 => return Err(Errno::NOENT.into()),
        _ => (start, 0),
    };
    let mut opening = OFlags::PATH | OFlags::CLOEXEC;
    opening.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
    let file = File::from(rustix::fs::open(path, opening, Mode::empty())?);
    let opened = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let (place, about) = (opened.read_link()?, file.metadata()?);
    // The host may be root, whose privileges the server must not borrow.
    if !writable.iter().any(|it| place.starts_with(it))
        || about.uid() != rustix::process::geteuid().as_raw()
    {
        return Err(Errno::PERM.into());
    }
    // No program is left behind that runs with its owner's rights.
    let allowed = if about.is_dir() { 0o3777 } else { 0o777 };
    std::fs::set_permissions(opened, Permissions::from_mode(mode as u32 & allowed))
}
