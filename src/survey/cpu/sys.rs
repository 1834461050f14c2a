//! Two questions that only a raw system call answers.

/// Whether the kernel lets a process use AMX tiles (Linux 5.16 and later).
pub fn request_amx() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes two integers, and only widens what this process may execute.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

pub fn numa_calls_blocked() -> bool {
    // SAFETY: with null pointers and no flags, get_mempolicy writes nothing.
    let result =
        unsafe { libc::syscall(libc::SYS_get_mempolicy, 0usize, 0usize, 0usize, 0usize, 0usize) };
    result != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}
