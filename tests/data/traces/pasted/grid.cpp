// A library that crashes in a known place, for the logs beside this file.
#include <cassert>
#include <csignal>
#include <execinfo.h>

namespace grid {
struct Table {
    int *cells = nullptr;
    int lookup(int row) const { return cells[row]; }
    int total(int rows) const { assert(rows > 0); return lookup(rows - 1); }
};
}

static void print_stack(int number) {
    void *frames[16];
    backtrace_symbols_fd(frames, backtrace(frames, 16), 2);
    signal(number, SIG_DFL);
    raise(number);
}

extern "C" void grid_handle_signals() { signal(SIGSEGV, print_stack); signal(SIGABRT, print_stack); }
extern "C" int grid_total(int rows) { return grid::Table().total(rows); }
