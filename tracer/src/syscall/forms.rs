//! How system call arguments are formatted, including the names of flags and constants.
//!
//! The constants are written out, not taken from `libc`, because a recording may be read on a
//! different architecture.

/// How to show a system call argument. Like the kernel, we ignore a 32-bit argument's upper half.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Signed {
        wide: bool,
    },
    Unsigned {
        wide: bool,
    },
    Hex {
        wide: bool,
    },
    Octal,
    /// A pointer to text, which some back ends can read.
    Text,
    Named(&'static Names),
}

/// Names for a 32-bit argument: its `mask` bits hold one of `choices`, and the rest hold `flags`.
#[derive(Debug)]
pub(crate) struct Names {
    mask: u32,
    choices: &'static [(u32, &'static str)],
    /// The flags and their names. A flag that includes another flag's bits must be listed first.
    flags: &'static [(u32, &'static str)],
}

impl Form {
    /// Whether `bits` is a zero that has no symbolic name. Such arguments are hidden by default.
    pub(super) fn is_blank(self, bits: u64) -> bool {
        self.cut(bits) == 0 && !matches!(self, Self::Named(names) if names.choice(0).is_some())
    }

    /// The argument's value as the kernel sees it, after truncation and sign extension.
    pub(crate) fn number(self, bits: u64) -> i128 {
        match self {
            Self::Signed { wide: true } => bits.cast_signed().into(),
            Self::Signed { .. } | Self::Named(Names { mask: u32::MAX, .. }) => (bits as i32).into(),
            _ => self.cut(bits).into(),
        }
    }

    pub(super) fn write(self, line: &mut String, bits: u64) {
        match (self, self.cut(bits)) {
            (Self::Named(names), bits) => names.write(line, bits as u32),
            (_, 0) => line.push('0'),
            (Self::Signed { .. }, _) => line.push_str(&(self.number(bits) as i64).to_string()),
            (Self::Unsigned { .. }, bits) => line.push_str(&bits.to_string()),
            (Self::Octal, bits) => line.push_str(&format!("0{bits:o}")),
            (Self::Hex { .. } | Self::Text, bits) => line.push_str(&format!("{bits:#x}")),
        }
    }

    fn cut(self, bits: u64) -> u64 {
        match self {
            Self::Signed { wide: true }
            | Self::Unsigned { wide: true }
            | Self::Hex { wide: true }
            | Self::Text => bits,
            _ => u64::from(bits as u32),
        }
    }
}

impl Names {
    fn choice(&self, bits: u32) -> Option<&'static str> {
        self.choices.iter().find(|&&(value, _)| value == bits & self.mask).map(|&(_, name)| name)
    }

    fn write(&self, line: &mut String, bits: u32) {
        let mut rest = bits;
        let mut separator = "";
        match self.choice(bits) {
            Some(name) => {
                line.push_str(name);
                rest = bits & !self.mask;
                separator = "|";
            }
            None if bits == 0 || self.mask == u32::MAX => {
                return line.push_str(&bits.cast_signed().to_string());
            }
            None => {}
        }
        for &(flag, name) in self.flags {
            if rest & flag == flag {
                line.extend([separator, name]);
                rest &= !flag;
                separator = "|";
            }
        }
        if rest != 0 {
            line.push_str(separator);
            line.push_str(&format!("{rest:#x}"));
        }
    }
}

pub(super) const INT: Form = Form::Signed { wide: false };
pub(super) const LONG: Form = Form::Signed { wide: true };
pub(super) const UINT: Form = Form::Unsigned { wide: false };
pub(super) const SIZE: Form = Form::Unsigned { wide: true };
pub(super) const BITS: Form = Form::Hex { wide: false };
pub(super) const HEX: Form = Form::Hex { wide: true };
pub(super) const OCTAL: Form = Form::Octal;
pub(super) const TEXT: Form = Form::Text;

/// Defines `Form::Named` constants. Each entry is `FORM: mask { choices } { flags }`.
macro_rules! names {
    ($($form:ident: $mask:tt { $($choice:ident $value:expr),* } { $($flag:ident $bits:expr),* })*) => {
        $(pub(super) const $form: Form = Form::Named(&Names {
            mask: $mask,
            choices: &[$(($value, stringify!($choice))),*],
            flags: &[$(($bits, stringify!($flag))),*],
        });)*
    };
}

const ALL: u32 = u32::MAX;

names! {
    ACCESS: ALL { F 0, X 1, W 2, WX 3, R 4, RX 5, RW 6, RWX 7 } {}
    ADVICE: ALL {
        NORMAL 0, RANDOM 1, SEQUENTIAL 2, WILLNEED 3, DONTNEED 4, FREE 8, REMOVE 9, DONTFORK 10,
        DOFORK 11, MERGEABLE 12, UNMERGEABLE 13, HUGEPAGE 14, NOHUGEPAGE 15, DONTDUMP 16, DODUMP 17,
        WIPEONFORK 18, KEEPONFORK 19, COLD 20, PAGEOUT 21, POPULATE_READ 22, POPULATE_WRITE 23
    } {}
    AT: 0 {} { SYMLINK_NOFOLLOW 0x100, SYMLINK_FOLLOW 0x400, NO_AUTOMOUNT 0x800, EMPTY_PATH 0x1000 }
    CLOCK: ALL {
        REALTIME 0, MONOTONIC 1, PROCESS_CPUTIME_ID 2, THREAD_CPUTIME_ID 3, MONOTONIC_RAW 4,
        REALTIME_COARSE 5, MONOTONIC_COARSE 6, BOOTTIME 7, REALTIME_ALARM 8, BOOTTIME_ALARM 9,
        TAI 11
    } {}
    CLOEXEC: 0 {} { CLOEXEC 0x80000 }
    CLONE: 0xff { SIGCHLD 17 } {
        VM 0x100, FS 0x200, FILES 0x400, SIGHAND 0x800, PIDFD 0x1000, PTRACE 0x2000, VFORK 0x4000,
        PARENT 0x8000, THREAD 0x10000, NEWNS 0x20000, SYSVSEM 0x40000, SETTLS 0x80000,
        PARENT_SETTID 0x100000, CHILD_CLEARTID 0x200000, UNTRACED 0x800000, CHILD_SETTID 0x1000000,
        NEWCGROUP 0x2000000, NEWUTS 0x4000000, NEWIPC 0x8000000, NEWUSER 0x10000000,
        NEWPID 0x20000000, NEWNET 0x40000000, IO 0x80000000
    }
    DESCRIPTOR: 0 {} { CLOEXEC 0x80000, NONBLOCK 0x800 }
    DIRFD: ALL { CWD (-100_i32).cast_unsigned() } {}
    EPOLL_OP: ALL { ADD 1, DEL 2, MOD 3 } {}
    EVENTFD: 0 {} { SEMAPHORE 1, CLOEXEC 0x80000, NONBLOCK 0x800 }
    FAMILY: ALL {
        UNSPEC 0, UNIX 1, INET 2, AX25 3, IPX 4, APPLETALK 5, NETROM 6, BRIDGE 7, ATMPVC 8, X25 9,
        INET6 10, KEY 15, NETLINK 16, PACKET 17, RDS 21, PPPOX 24, LLC 26, IB 27, MPLS 28, CAN 29,
        TIPC 30, BLUETOOTH 31, RXRPC 33, IEEE802154 36, ALG 38, NFC 39, VSOCK 40, KCM 41, SMC 43,
        XDP 44, MCTP 45
    } {}
    FCNTL: ALL {
        DUPFD 0, GETFD 1, SETFD 2, GETFL 3, SETFL 4, GETLK 5, SETLK 6, SETLKW 7, SETOWN 8, GETOWN 9,
        SETSIG 10, GETSIG 11, SETOWN_EX 15, GETOWN_EX 16, OFD_GETLK 36, OFD_SETLK 37, OFD_SETLKW 38,
        SETLEASE 1024, GETLEASE 1025, NOTIFY 1026, DUPFD_CLOEXEC 1030, SETPIPE_SZ 1031,
        GETPIPE_SZ 1032, ADD_SEALS 1033, GET_SEALS 1034
    } {}
    FLOCK: 0 {} { SH 1, EX 2, UN 8, NB 4 }
    FUTEX: 0x7f {
        WAIT 0, WAKE 1, FD 2, REQUEUE 3, CMP_REQUEUE 4, WAKE_OP 5, LOCK_PI 6, UNLOCK_PI 7,
        TRYLOCK_PI 8, WAIT_BITSET 9, WAKE_BITSET 10, WAIT_REQUEUE_PI 11, CMP_REQUEUE_PI 12,
        LOCK_PI2 13
    } { PRIVATE_FLAG 0x80, CLOCK_REALTIME 0x100 }
    ITIMER: ALL { REAL 0, VIRTUAL 1, PROF 2 } {}
    MAP: 0xf { SHARED 1, PRIVATE 2, SHARED_VALIDATE 3 } {
        FIXED 0x10, ANONYMOUS 0x20, GROWSDOWN 0x100, DENYWRITE 0x800, EXECUTABLE 0x1000,
        LOCKED 0x2000, NORESERVE 0x4000, POPULATE 0x8000, NONBLOCK 0x10000, STACK 0x20000,
        HUGETLB 0x40000, SYNC 0x80000, FIXED_NOREPLACE 0x100000
    }
    MASK_HOW: ALL { BLOCK 0, UNBLOCK 1, SETMASK 2 } {}
    MESSAGE: 0 {} {
        OOB 1, PEEK 2, DONTROUTE 4, CTRUNC 8, TRUNC 0x20, DONTWAIT 0x40, EOR 0x80, WAITALL 0x100,
        CONFIRM 0x800, ERRQUEUE 0x2000, NOSIGNAL 0x4000, MORE 0x8000, WAITFORONE 0x10000,
        ZEROCOPY 0x4000000, FASTOPEN 0x20000000, CMSG_CLOEXEC 0x40000000
    }
    MREMAP: 0 {} { MAYMOVE 1, FIXED 2, DONTUNMAP 4 }
    OPEN: 3 { RDONLY 0, WRONLY 1, RDWR 2 } {
        CREAT 0x40, EXCL 0x80, NOCTTY 0x100, TRUNC 0x200, APPEND 0x400, NONBLOCK 0x800,
        SYNC 0x101000, DSYNC 0x1000, ASYNC 0x2000, DIRECT 0x4000, LARGEFILE 0x8000,
        TMPFILE 0x410000, DIRECTORY 0x10000, NOFOLLOW 0x20000, NOATIME 0x40000, CLOEXEC 0x80000,
        PATH 0x200000
    }
    OPEN_AARCH64: 3 { RDONLY 0, WRONLY 1, RDWR 2 } {
        CREAT 0x40, EXCL 0x80, NOCTTY 0x100, TRUNC 0x200, APPEND 0x400, NONBLOCK 0x800,
        SYNC 0x101000, DSYNC 0x1000, ASYNC 0x2000, DIRECT 0x10000, LARGEFILE 0x20000,
        TMPFILE 0x404000, DIRECTORY 0x4000, NOFOLLOW 0x8000, NOATIME 0x40000, CLOEXEC 0x80000,
        PATH 0x200000
    }
    PROT: 7 { NONE 0 } { READ 1, WRITE 2, EXEC 4, SEM 8, GROWSDOWN 0x1000000, GROWSUP 0x2000000 }
    RANDOM: 0 {} { NONBLOCK 1, RANDOM 2, INSECURE 4 }
    RESOURCE: ALL {
        CPU 0, FSIZE 1, DATA 2, STACK 3, CORE 4, RSS 5, NPROC 6, NOFILE 7, MEMLOCK 8, AS 9,
        LOCKS 10, SIGPENDING 11, MSGQUEUE 12, NICE 13, RTPRIO 14, RTTIME 15
    } {}
    SHUTDOWN: ALL { RD 0, WR 1, RDWR 2 } {}
    SIGNAL: ALL {
        HUP 1, INT 2, QUIT 3, ILL 4, TRAP 5, ABRT 6, BUS 7, FPE 8, KILL 9, USR1 10, SEGV 11,
        USR2 12, PIPE 13, ALRM 14, TERM 15, STKFLT 16, CHLD 17, CONT 18, STOP 19, TSTP 20, TTIN 21,
        TTOU 22, URG 23, XCPU 24, XFSZ 25, VTALRM 26, PROF 27, WINCH 28, IO 29, PWR 30, SYS 31
    } {}
    SOCKET: 0xf { STREAM 1, DGRAM 2, RAW 3, RDM 4, SEQPACKET 5, DCCP 6, PACKET 10 } {
        CLOEXEC 0x80000, NONBLOCK 0x800
    }
    UNLINK: 0 {} { REMOVEDIR 0x200 }
    WAIT: 0 {} { NOHANG 1, UNTRACED 2, CONTINUED 8, NOTHREAD 0x20000000, ALL 0x40000000 }
    WHENCE: ALL { SET 0, CUR 1, END 2, DATA 3, HOLE 4 } {}
}
