//! Everything that is tied to x86-64.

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
macro_rules! export {
    ($name:ident, $choose:path, $data:path) => {
        const _: () = $crate::arch::check_types($choose, &$data);

        // SAFETY: the body keeps the calling convention, as `trampoline` explains. Taking over the name is the aim.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "lea r10, [rip + {data}]",
                "lea r11, [rip + {choose}]",
                "jmp {trampoline}",
                data = sym $data,
                choose = sym $choose,
                trampoline = sym $crate::arch::trampoline,
            )
        }
    };
}

/// # Safety
/// Only for `export!`, which jumps here with the data in r10 and the chooser in r11, both free for scratch use.
// SAFETY: the six argument registers are restored, and seven words keep the stack aligned to 16 at the call.
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline() {
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, r10",
        "mov rsi, rsp",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call r11",
        "mov r11, rax",
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
    )
}

/// The registers of the function that this is inlined into. They describe its frame for as long as that lasts.
#[inline(always)]
pub fn registers() -> whyoom_core::unwind::Registers {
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
    whyoom_core::unwind::Registers { return_address, rsp, rbp }
}
