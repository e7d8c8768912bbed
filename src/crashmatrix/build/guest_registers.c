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

static void on_crash(int number, siginfo_t *info, void *context)
{
    const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    uint64_t record[34] = {info->si_code > 0 ? (uintptr_t)info->si_addr : 0};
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
