//! Everything that is tied to x86-64.

use whyoom_track::unwind;

/// A call's integer arguments and return address, as the trampoline saved them.
#[repr(C)]
pub struct Entry {
    pub arguments: [usize; 6],
    pub return_address: usize,
    /// The next two arguments, if there are that many, and otherwise words of the caller's frame.
    pub on_stack: [usize; 2],
}

/// The trampoline calls `_choose` with the address of `_data`, which the compiler cannot see.
pub const fn check_types<T>(_choose: extern "C" fn(&'static T, &Entry) -> usize, _data: &T) {}

/// Exports `$name` as a trampoline: it asks `$choose` for a function, and jumps there with the registers and the stack
/// as they came. The callee sees the original caller, and no frame of ours is left for an exception to cross.
/// Floating-point arguments are not saved; nothing that is hooked has any.
/// Each export has its own copy, so that the processor can predict the jump.
macro_rules! export {
    ($name:ident, $choose:path, $data:path) => {
        const _: () = $crate::base::arch::check_types($choose, &$data);

        // SAFETY: the argument registers are restored, r11 is free for scratch use, and seven words keep the stack aligned
        // to 16 at the call. Taking over the name is the aim.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, r9, r8, rcx, rdx, rsi, rdi",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "lea rdi, [rip + {data}]",
                "mov rsi, rsp",
                "push rax",
                ".cfi_adjust_cfa_offset 8",
                "call {choose}",
                "mov r11, rax",
                ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
                ".cfi_endproc",
                data = sym $data,
                choose = sym $choose,
            )
        }
    };
}

/// Exports `$name`, which jumps to `$run` with the return address as one more argument, in `$register`. Once `$bypass` holds
/// a function, it jumps there instead.
macro_rules! with_caller {
    ($name:ident, $register:literal, $run:path, $bypass:path) => {
        // SAFETY: the register is free for scratch use. Taking over the name is the aim.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "mov r11, [rip + {bypass}]",
                "test r11, r11",
                "jnz 2f",
                concat!("mov ", $register, ", [rsp]"),
                "jmp {run}",
                "2: jmp r11",
                run = sym $run,
                bypass = sym $bypass,
            )
        }
    };
}

/// Defines a function for a `counting!` hook to call. It takes the hook's frame off the stack and jumps through `$next`, which
/// then sees the job's own call.
macro_rules! leaving_no_frame {
    ($name:ident, $next:path) => {
        // SAFETY: the hook's frame is its return address and the one word that it pushed.
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!("add rsp, 16", "jmp [rip + {next}]", next = sym $next)
        }
    };
}

/// Defines a function like `malloc`, with the size first. It calls through `$next`, and takes the size off the thread's count.
/// If that cannot be done or the result is null, it ends in `$rest(size, result, return address)`.
macro_rules! counting {
    ($(#[$attribute:meta])* $name:ident, $next:path, $thread:path, $rest:path) => {
        const _: extern "C" fn(usize, usize, usize) -> usize = $rest;

        // SAFETY: the one word that is pushed aligns the stack, and is described for an exception that passes.
        #[unsafe(naked)]
        $(#[$attribute])*
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rdi",
                ".cfi_adjust_cfa_offset 8",
                "call [rip + {next}]",
                "pop rdi",
                ".cfi_adjust_cfa_offset -8",
                "test rax, rax",
                "jz 3f",
                "mov rcx, [rip + {thread}@gottpoff]",
                "sub fs:[rcx], rdi",
                "jb 2f",
                "ret",
                "2: add fs:[rcx], rdi",
                "3: mov rsi, rax",
                "mov rdx, [rsp]",
                "jmp {rest}",
                ".cfi_endproc",
                next = sym $next,
                thread = sym $thread,
                rest = sym $rest,
            )
        }
    };
}

/// Defines a function like CPython's `malloc`, with a context and a size. It takes the size off the thread's count of
/// objects and jumps through `$next`. If that cannot be done, it jumps to `$rest`.
macro_rules! counting_objects {
    ($name:ident, $next:path, $thread:path, $count:expr, $rest:expr) => {
        const _: extern "C" fn(usize, usize) -> usize = $rest;

        // SAFETY: it changes only the count and a scratch register.
        #[unsafe(naked)]
        extern "C" fn $name(_: usize, _: usize) -> usize {
            static REST: extern "C" fn(usize, usize) -> usize = $rest;
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rcx, [rip + {thread}@gottpoff]",
                "sub fs:[rcx + {count}], rsi",
                "jb 2f",
                "jmp [rip + {next}]",
                "2: add fs:[rcx + {count}], rsi",
                "jmp [rip + {rest}]",
                ".cfi_endproc",
                count = const $count,
                thread = sym $thread,
                next = sym $next,
                rest = sym REST,
            )
        }
    };
}

/// Defines a function like `free`, with three arguments at most. The address is the first, unless `second` is said. It
/// jumps through `$next`, after a call of `$before(address)` if the filter may hold the address.
macro_rules! filtering {
    (second, $($rest:tt)+) => { filtering!(@ "esi", "rsi", $($rest)+); };
    ($(#[$attribute:meta])* $name:ident, $($rest:tt)+) => { filtering!(@ "edi", "rdi", $(#[$attribute])* $name, $($rest)+); };
    (@ $low:literal, $whole:literal, $(#[$attribute:meta])* $name:ident, $next:path, $filter:path, $before:path) => {
        const _: extern "C" fn(usize) = $before;

        // SAFETY: the hash is the filter's own and stays within it. The arguments are restored, and align the stack.
        #[unsafe(naked)]
        $(#[$attribute])*
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                concat!("imul eax, ", $low, ", {multiplier}"),
                "shr eax, 16",
                "mov ecx, eax",
                "shr ecx, 6",
                "lea r10, [rip + {filter}]",
                "mov r10, [r10 + 8 * rcx]",
                "bt r10, rax",
                "jc 2f",
                "jmp [rip + {next}]",
                "2:",
                ".irp register, rdi, rsi, rdx",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                concat!("mov rdi, ", $whole),
                "call {before}",
                ".irp register, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp [rip + {next}]",
                ".cfi_endproc",
                multiplier = const whyoom_track::sampling::heap::Filter::MULTIPLIER,
                filter = sym $filter,
                next = sym $next,
                before = sym $before,
            )
        }
    };
}

/// The relocations that put a symbol's address in a word: `R_X86_64_64`, `_GLOB_DAT` and `_JUMP_SLOT`.
pub const BINDINGS: [u32; 3] = [1, 6, 7];

pub fn ticks() -> u64 {
    // SAFETY: every x86-64 has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The address of the calling thread's copy of a static in `.tdata`, by the initial-exec model. It reads only the thread's
/// own pointer and an offset, which never change.
macro_rules! own_copy_of {
    ($image:path) => {{
        let address: *const u8;
        core::arch::asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + {image}@gottpoff]",
            out(reg) address,
            image = sym $image,
            options(pure, nomem, nostack),
        );
        address
    }};
}

/// Asks for the cache line of any address, valid or not.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: the instruction never faults.
    unsafe { core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address as *const i8) }
}

/// The registers of the function that this is inlined into. They describe its frame for as long as that lasts.
#[inline(always)]
pub fn registers() -> unwind::Registers {
    let (return_address, rsp, rbp);
    // SAFETY: it only copies registers. The outputs are named so that none of them can be rbp.
    unsafe {
        core::arch::asm!(
            "lea rax, [rip]",
            "mov rcx, rsp",
            "mov rdx, rbp",
            out("rax") return_address,
            out("rcx") rsp,
            out("rdx") rbp,
            options(nomem, preserves_flags),
        );
    }
    unwind::Registers { return_address, rsp, rbp }
}
