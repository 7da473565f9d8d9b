// Calls cudaMalloc under each kind of frame. It frees nothing, so that the report at exit has every stack.
#include <alloca.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <functional>
#include <string>

#include "../common.h"

#define FRAME __attribute__((noipa))
#define KEEP(pointer) asm volatile("" : : "r"(pointer) : "memory")

typedef void Callback();
typedef void Caller(Callback *);

// The second walk finds the rules in the cache.
FRAME void allocate() {
    for (int i = 0; i < 2; i++) {
        KEEP(&i);
        void *memory;
        OK(cudaMalloc(&memory, 4096));
    }
}

FRAME void with_alloca(Callback *next, size_t bytes) {
    void *room = alloca(bytes);
    next();
    KEEP(room);
}

FRAME void realigned(Callback *next) {
    alignas(128) char room[128];
    next();
    KEEP(room);
}

// With arguments on the stack too, gcc keeps the CFA in memory.
FRAME void realigned_with_alloca(Callback *next, size_t bytes, long, long, long, long, long on_stack) {
    alignas(128) char room[128];
    void *more = alloca(bytes);
    next();
    KEEP(room);
    KEEP(more);
    KEEP(on_stack);
}

FRAME void with_2_mib(Callback *next) {
    char room[2 * MIB];
    next();
    KEEP(room);
}

FRAME void recurse(int depth) {
    depth ? recurse(depth - 1) : allocate();
    KEEP(depth);
}

FRAME void in_catch(const std::function<void()> &next) {
    std::string destroyed(100, 'x');
    try {
        throw 1;
    } catch (int) {
        next();
    }
}

FRAME void mixed() {
    in_catch([] { with_alloca([] { realigned([] { recurse(30); }); }, 1000); });
    with_alloca([] { realigned_with_alloca([] { with_alloca(allocate, 9000); }, 300, 0, 0, 0, 0, 0); }, 50);
    int pair[2] = {};
    qsort(pair, 2, sizeof *pair, [](const void *, const void *) { return allocate(), 0; });
}

void ordinary() {
    mixed();
    with_2_mib(mixed);
}

void deep() { recurse(700); }

// The shim's first call must not be made on such a thread: in a debug build, starting up takes nearly all of its stack.
pthread_t start(Callback *work) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_t thread;
    OK(pthread_create(&thread, &small, [](void *work) -> void * { return ((Callback *)work)(), nullptr; }, (void *)work));
    return thread;
}

void small_threads() {
    allocate();
    pthread_t threads[8];
    for (auto &thread : threads) thread = start(mixed);
    for (auto &thread : threads) pthread_join(thread, nullptr);
}

void handler() {
    stack_t other = {malloc(MIB), 0, MIB};
    OK(sigaltstack(&other, nullptr));
    for (int flags : {0, (int)SA_ONSTACK}) {
        struct sigaction action = {};
        action.sa_handler = [](int) { mixed(); };
        action.sa_flags = flags;
        sigaction(SIGUSR1, &action, nullptr);
        with_alloca([] { raise(SIGUSR1); }, 100);
    }
}

void coroutine() {
    ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = {malloc(MIB), 0, MIB};
    away.uc_link = &home;
    makecontext(&away, mixed, 0);
    swapcontext(&home, &away);
    mixed();
}

void generated() {
    // push rax; call rdi; pop rax; ret
    const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    OK(mprotect(page, 4096, PROT_READ | PROT_EXEC));
    ((Caller *)page)(mixed);
}

// A function that saves a register, copies rsp to it, and calls its first argument.
#define BY_HAND(name, reg, before, after)                                                                \
    extern "C" void name(Callback *, void * = nullptr);                                                  \
    asm(".pushsection .text; .type " #name ", @function; " #name ": .cfi_startproc; push %" #reg ";"     \
        ".cfi_def_cfa_offset 16; .cfi_offset " #reg ", -16; mov %rsp, %" #reg ";" before "; call *%rdi;" \
        after "; pop %" #reg "; ret; .cfi_endproc; .size " #name ", . - " #name "; .popsection")

BY_HAND(by_rbx, rbx, ".cfi_def_cfa_register rbx", "");
BY_HAND(on_stack, rbp, ".cfi_def_cfa_register rbp; mov %rsi, %rsp", "mov %rbp, %rsp");
BY_HAND(too_far, rbp, ".cfi_def_cfa_offset 0x7ffffff0", "");
BY_HAND(in_place, rbp, ".cfi_def_cfa_offset 0", "");
BY_HAND(wild_rbp, rbp, "mov %rsi, %rbp; .cfi_def_cfa_register rbp", "");
BY_HAND(wild_return, rbp, "push %rsi; push %rsi", "add $16, %rsp");

void other_register() { by_rbx(mixed); }

void switched_stack() {
    // A thread's stack lies below the main one and above the executable's data.
    alignas(16) static char lower[MIB];
    alignas(16) char room[MIB];
    static char *higher;
    higher = room;
    allocate();
    pthread_join(start([] { on_stack(mixed, lower + MIB), on_stack(mixed, higher + MIB); }), nullptr);
}

void wrong_rules() {
    void *guard = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    too_far(allocate);
    in_place(allocate);
    for (void *wild : {guard, (void *)8, (void *)-64}) wild_rbp(allocate, wild), wild_return(allocate, wild);
}

void *library;

FRAME void load_and_call(const char *path) {
    static Caller *first;
    library = dlopen(path, RTLD_NOW);
    Caller *call_back = (Caller *)dlsym(library, "call_back");
    OK(first && first != call_back);
    (first = call_back)(allocate);
    KEEP(path);
}

// No call is new to the cache in the later rounds, so nothing but the dlclose can make it look again.
void reloaded() {
    for (int i = 0; i < 4; i++) {
        const char *path = i % 2 ? "./libb.so" : "./liba.so";
        KEEP(&i);
        load_and_call(path);
        dlclose(library);
    }
}

void reloaded_during_dlclose() {
    static int round;
    Callback *next = [] { pthread_join(start([] { load_and_call(round++ % 2 ? "./libb.so" : "./liba.so"); }), nullptr); };
    allocate();
    next();
    *(Callback **)dlsym(RTLD_DEFAULT, "inside_dlclose") = next;
    for (int i = 0; i < 3; i++) dlclose(library);
}

int main(int, char **argv) {
    SCENARIO(ordinary);
    SCENARIO(deep);
    SCENARIO(small_threads);
    SCENARIO(handler);
    SCENARIO(coroutine);
    SCENARIO(generated);
    SCENARIO(other_register);
    SCENARIO(switched_stack);
    SCENARIO(wrong_rules);
    SCENARIO(reloaded);
    SCENARIO(reloaded_during_dlclose);
    return 2;
}
