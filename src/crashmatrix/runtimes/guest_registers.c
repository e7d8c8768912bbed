/* Loaded into the second run of an emulated crash. From outside, only the emulator's registers
   can be seen, so this writes the program's own to $HOME/registers-PID and lets it die.
   It is linked against no libc, and takes these functions from glibc or musl when loaded. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

static char prefix[512];
static char spare_stack[1 << 16];

/* The program's own handler may have caught a fault and raised it again. The registers at the
   fault are then in the large gap that the kernel left in the chain of frame pointers. */
static const mcontext_t *earlier_fault(const mcontext_t *machine)
{
    uint64_t *frame = (uint64_t *)machine->regs[29];
    if ((uintptr_t)frame - machine->sp > 1 << 16)
        return NULL;
    for (int depth = 0; depth < 16; depth++) {
        uint64_t *next = (uint64_t *)frame[0];
        if (next <= frame || next - frame > 2048)
            break;
        for (uint64_t *slot = frame; next - slot > 512; slot++) {
            const mcontext_t *saved = (mcontext_t *)slot;
            if (saved->regs[29] == next[0] && saved->regs[30] == next[1])
                return saved;
        }
        frame = next;
    }
    return NULL;
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    int raised_here = info->si_code <= 0 && info->si_pid == getpid();
    const mcontext_t *fault = raised_here && number != SIGABRT ? earlier_fault(machine) : NULL;
    uint64_t record[34] = {info->si_code > 0 ? (uintptr_t)info->si_addr : 0};
    if (fault) {
        machine = fault;
        record[0] = fault->fault_address;
    }
    for (int i = 0; i < 31; i++)
        record[1 + i] = machine->regs[i];
    record[32] = machine->sp;
    record[33] = machine->pc;

    char path[sizeof prefix + 16];
    snprintf(path, sizeof path, "%s%d", prefix, (int)getpid());
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file >= 0 && write(file, record, sizeof record) > 0)
        close(file);
    raise(number);
}

__attribute__((constructor)) static void install(void)
{
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
    const char *home = getenv("HOME");
    snprintf(prefix, sizeof prefix, "%s/registers-", home ? home : "");
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    struct sigaction action = {
        .sa_sigaction = on_crash,
        .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER,
    };
    for (unsigned i = 0; i < sizeof numbers / sizeof *numbers; i++)
        sigaction(numbers[i], &action, NULL);
}
