//! What no process of a cell can do. The agent binds itself, and its commands inherit that.

use std::{collections::BTreeMap, io};

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior},
    thread::{self, CapabilitySet, CapabilitySets},
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::error::{Context, Result};

/// What package managers need of root: to own any file, and to become other users.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::AUDIT_WRITE);

const REFUSED: [libc::c_long; 22] = [
    // Mounts and namespaces.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_move_mount,
    libc::SYS_open_tree,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // A ring opens sockets without a system call that a filter could see.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Root's keyrings are shared by all cells.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Much kernel surface, and little use to a build or a test.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
];

/// Calls of the x32 ABI have this bit in their number, and so would match no rule.
const X32: u32 = 0x4000_0000;

pub fn confine() -> Result<()> {
    drop_capabilities().context("drop capabilities")?;
    // Commands share the agent's user, so only this keeps them from its memory and descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context("forbid tracing")?;
    let filter = filter().map_err(io::Error::other).context("build the system call filter")?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other).context("filter system calls")
}

fn drop_capabilities() -> rustix::io::Result<()> {
    // By number, to take in those that are newer than this program.
    let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in all.filter(|capability| !KEPT.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: KEPT, permitted: KEPT, inheritable })
}

/// Answers the refused calls with `EPERM`, and kills a process that uses a 32-bit ABI.
fn filter() -> Result<BpfProgram, BackendError> {
    let first_argument = |test, value: libc::c_int| {
        let value = value.cast_unsigned().into();
        SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value)?])
    };
    let new_user = SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER.cast_unsigned().into());
    let mut rules = BTreeMap::from(REFUSED.map(|call| (call, Vec::new())));
    rules.extend([
        (libc::SYS_socket, vec![first_argument(SeccompCmpOp::Eq, libc::AF_VSOCK)?]),
        (libc::SYS_clone, vec![first_argument(new_user.clone(), libc::CLONE_NEWUSER)?]),
        (libc::SYS_unshare, vec![first_argument(new_user, libc::CLONE_NEWUSER)?]),
        // Lowering the agent's resource limits would be a way to end it.
        (libc::SYS_prlimit64, vec![first_argument(SeccompCmpOp::Eq, 1)?]),
    ]);
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into()?;
    let rest = SeccompFilter::new(rules, SeccompAction::Allow, refuse.clone(), architecture)?;

    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, refuse.into()),
    ];
    program.extend(BpfProgram::try_from(rest)?);
    Ok(program)
}
