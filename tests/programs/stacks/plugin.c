// Built with two values of FRAME, it gives libraries whose call is at the same offset and whose rules differ.
__asm__(".text; .globl call_back; .type call_back, @function; call_back: .cfi_startproc;"
        "sub $" FRAME ", %rsp; .cfi_adjust_cfa_offset " FRAME "; call *%rdi;"
        "add $" FRAME ", %rsp; .cfi_adjust_cfa_offset -" FRAME "; ret; .cfi_endproc; .size call_back, . - call_back");
