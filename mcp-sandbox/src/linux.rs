//! Enforces a sandbox. Landlock confines files and signals, and a seccomp filter refuses the system calls
//! that Landlock does not look at. Neither needs root, and every descendant inherits both.

use std::{
    collections::BTreeMap,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::{Grants, modes::Handover};

/// The first that can keep a process from signalling others. It came with Linux 6.12.
const LANDLOCK: ABI = ABI::V6;

/// The folders of programs and libraries, each of which is looked for under these three.
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const PROGRAMS: [&str; 7] = ["bin", "sbin", "lib", "lib32", "lib64", "libexec", "share"];
/// What those need to run. The rest of `/etc` and `/proc` can hold secrets.
const SETTINGS: &str = "/nix/store /etc/alternatives /etc/ca-certificates /etc/fonts /etc/gai.conf \
    /etc/gitattributes /etc/gitconfig /etc/group /etc/host.conf /etc/hosts /etc/ld.so.cache /etc/localtime \
    /etc/mime.types /etc/nsswitch.conf /etc/os-release /etc/passwd /etc/pki/ca-trust /etc/pki/tls/certs \
    /etc/pki/tls/openssl.cnf /etc/protocols /etc/resolv.conf /etc/services /etc/ssl/cert.pem /etc/ssl/certs \
    /etc/ssl/openssl.cnf /etc/timezone /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu";
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

fn grant(
    rules: RulesetCreated,
    path: &Path,
    access: BitFlags<AccessFs>,
) -> Result<RulesetCreated, String> {
    let access = if path.is_dir() { access } else { access & AccessFs::from_file(LANDLOCK) };
    let file = PathFd::new(path).map_err(|error| error.to_string())?;
    rules
        .add_rule(PathBeneath::new(file, access))
        .map_err(|error| format!("{path:?} cannot be granted: {error}"))
}

fn file_rules(grants: &Grants, temporary: &Path) -> Result<RulesetCreated, String> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let rules = required
        .handle_access(AccessFs::from_all(LANDLOCK))
        .and_then(|it| it.scope(Scope::from_all(LANDLOCK))?.create());
    let mut rules = rules.map_err(|_| "it needs Linux 6.12 or newer, with Landlock turned on")?;
    let reading = AccessFs::from_read(LANDLOCK);
    let writing = AccessFs::from_all(LANDLOCK)
        & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev);
    let programs = PREFIXES.iter().flat_map(|prefix| PROGRAMS.map(|it| Path::new(prefix).join(it)));
    let system =
        programs.chain(SETTINGS.split_whitespace().map(Into::into)).map(|it| (it, reading));
    for (path, access) in
        system.chain(DEVICES.map(|it| (it.into(), writing))).filter(|(path, _)| path.exists())
    {
        rules = grant(rules, &path, access)?;
    }
    rules = grants.read.iter().try_fold(rules, |rules, path| grant(rules, path, reading))?;
    grants
        .write
        .iter()
        .map(AsRef::as_ref)
        .chain([temporary])
        .try_fold(rules, |rules, path| grant(rules, path, writing))
}

fn system_call_filter(grants: &Grants) -> Result<BpfProgram, seccompiler::BackendError> {
    use libc::*;
    /// These have one number everywhere.
    const SETXATTRAT: i64 = 463;
    const REMOVEXATTRAT: i64 = 466;
    const FILE_SETATTR: i64 = 469;
    #[cfg(target_arch = "x86_64")]
    const OLDER: [i64; 2] = [SYS_chown, SYS_lchown];
    #[cfg(not(target_arch = "x86_64"))]
    const OLDER: [i64; 0] = [];
    let refused: [&[i64]; 4] = [
        // Landlock lets a process change the group and attributes of any file of its user's.
        &[SYS_fchown, SYS_fchownat, FILE_SETATTR],
        &OLDER,
        // These reach other processes, and the user's keys.
        &[
            SYS_ptrace,
            SYS_process_vm_readv,
            SYS_process_vm_writev,
            SYS_pidfd_getfd,
            SYS_perf_event_open,
            SYS_add_key,
            SYS_keyctl,
            SYS_request_key,
            SYS_mq_open,
            SYS_mq_unlink,
            SYS_msgget,
            SYS_msgsnd,
            SYS_msgrcv,
            SYS_msgctl,
            SYS_semget,
            SYS_semop,
            SYS_semtimedop,
            SYS_semctl,
            SYS_shmget,
            SYS_shmat,
            SYS_shmctl,
        ],
        // These could do what the filter refuses without its seeing that.
        &[SYS_io_uring_setup, SYS_bpf, SYS_open_by_handle_at, SYS_setns],
    ];
    let mut rules: BTreeMap<_, _> =
        refused.concat().into_iter().map(|call| (call, Vec::new())).collect();
    let argument = |at, comparison, value: c_int| {
        SeccompCondition::new(at, SeccompCmpArgLen::Dword, comparison, value as u64)
    };
    let only_if = |condition| SeccompRule::new(vec![condition]);

    // A Unix socket may lead to Docker or systemd, which would run anything for the server.
    let families = [AF_INET, AF_INET6, AF_NETLINK].map(|it| argument(0, SeccompCmpOp::Ne, it));
    let other_family = SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?;
    rules.insert(SYS_socket, Vec::from_iter(grants.has_network.then_some(other_family)));
    // A pair of datagram sockets can still send to any address.
    let datagrams =
        [SOCK_DGRAM, SOCK_RAW].map(|it| only_if(argument(1, SeccompCmpOp::MaskedEq(0xf), it)?));
    rules.insert(SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?);
    // Lowering another process's limits would end it as a signal does.
    rules.insert(SYS_prlimit64, vec![only_if(argument(0, SeccompCmpOp::Ne, 0)?)?]);
    // With a listener of its own, it could let through the calls that are meant for the host.
    let listener = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    rules.insert(
        SYS_seccomp,
        vec![only_if(argument(1, SeccompCmpOp::MaskedEq(listener), listener as c_int)?)?],
    );
    rules.insert(SYS_ioctl, vec![only_if(argument(1, SeccompCmpOp::Eq, TIOCSTI as c_int)?)?]);

    let refusal = SeccompAction::Errno(EPERM as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    // x86-64 has a second number for each call, with this bit set, which the library does not look at.
    let step = |code: u32, jf, k| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    let second_numbers = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 1, 0x4000_0000),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    // Told that there are no extended attributes, `cp -p` and its like set the mode alone.
    let attributes = [
        SYS_setxattr,
        SYS_lsetxattr,
        SYS_fsetxattr,
        SETXATTRAT,
        SYS_removexattr,
        SYS_lremovexattr,
        SYS_fremovexattr,
        REMOVEXATTRAT,
    ];
    let unsupported = attributes.into_iter().flat_map(|call| {
        [
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
            step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EOPNOTSUPP as u32),
        ]
    });
    Ok(second_numbers.into_iter().chain(unsupported).chain(BpfProgram::try_from(filter)?).collect())
}

/// Has the child confine itself between its fork and its start.
#[allow(unsafe_code)]
fn confine_at_start(
    command: &mut Command,
    rules: RulesetCreated,
    filter: BpfProgram,
    mut modes: Handover,
) {
    let mut rules = Some(rules);
    let confine = move || {
        let refusal = || io::Error::from_raw_os_error(libc::ENOTSUP);
        // SAFETY: It takes only numbers. It keeps what the host has itself inherited from the server.
        if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        let status = rules.take().and_then(|rules| rules.restrict_self().ok());
        status
            .filter(|it| it.ruleset == RulesetStatus::FullyEnforced && it.no_new_privs)
            .ok_or_else(refusal)?;
        // A child of root gives up its privileges, and cannot regain them.
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        modes.install()?;
        seccompiler::apply_filter(&filter).map_err(|_| refusal())
    };
    // SAFETY: The closure only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(confine) };
}

/// Grants that are ready to be enforced. Keep it until the child has ended, since dropping it removes the
/// child's temporary folder.
pub struct Confinement {
    rules: RulesetCreated,
    filter: BpfProgram,
    writable: Vec<PathBuf>,
    temporary: tempfile::TempDir,
}

impl Confinement {
    /// Prepares it, or says why this system cannot enforce `grants`.
    pub fn new(grants: Grants) -> Result<Self, String> {
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let temporary =
            tempfile::Builder::new().prefix("mcplane-sandbox-").permissions(permissions).tempdir();
        let temporary =
            temporary.map_err(|error| format!("it has no temporary folder: {error}"))?;
        let rules = file_rules(&grants, temporary.path())?;
        let filter = system_call_filter(&grants).map_err(|error| error.to_string())?;
        let mut writable = grants.write;
        writable.push(temporary.path().canonicalize().map_err(|error| error.to_string())?);
        Ok(Self { rules, filter, writable, temporary })
    }

    /// The child's own temporary folder.
    pub fn temporary_folder(&self) -> &Path {
        self.temporary.path()
    }

    /// Has `command` confine itself as it starts.
    pub fn apply(&self, command: &mut Command) -> io::Result<()> {
        let modes = Handover::new(self.writable.clone())?;
        confine_at_start(command, self.rules.try_clone()?, self.filter.clone(), modes);
        Ok(())
    }
}
