/* What the explorer cannot do in Python: note where a child crashes, and fail an allocation.
 *
 * The allocator forks. The child gets NULL, while the parent waits, notes how the child ended and
 * goes on with the memory. So no allocation has to be found again by its number. */
#define _GNU_SOURCE
#include <Python.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unwind.h>

#define MAX_LIBRARIES 512
#define CRASH_DEPTH 48
/* Code that is further from an allocation than this has called back into Python. */
#define ALLOCATION_DEPTH 12
/* A point is an allocation's native stack, hashed to one of so many slots. */
#define POINTS (1 << 20)

typedef struct {
    uintptr_t frames[CRASH_DEPTH];
    int size, limit, is_past_handler;
} Stack;

static struct { uintptr_t start, end; } libraries[MAX_LIBRARIES];
static int library_count, notes = -1, is_busy, has_failed;
static unsigned char *failures; /* shared by all tests */
static unsigned int most_failures; /* of one point */
static unsigned int times_reached[POINTS];
static long position, allocations_since, own_allocations;
static pthread_t main_thread;
static PyMemAllocatorEx usual[3];

static int library_of(uintptr_t address) {
    for (int i = 0; i < library_count; i++)
        if (libraries[i].start <= address && address < libraries[i].end) return i;
    return -1;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    Stack *stack = argument;
    int is_interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(context, &is_interrupted);
    stack->is_past_handler |= is_interrupted;
    if (stack->is_past_handler && address) stack->frames[stack->size++] = address - !is_interrupted;
    return stack->size < stack->limit ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Write one line of JSON. `fields` ends with the key of the stack. */
static void note(const char *fields, const Stack *stack) {
    char line[2048];
    int size = sprintf(line, "{%s: [", fields);
    for (int i = 0; i < stack->size; i++)
        size += sprintf(line + size, i ? ",%zu" : "%zu", (size_t)stack->frames[i]);
    size += sprintf(line + size, "]}\n");
    if (write(notes, line, size) < 0) _exit(1);
}

static void on_crash(int number) {
    Stack stack = {.limit = CRASH_DEPTH};
    _Unwind_Backtrace(add_frame, &stack);
    note("\"crash\"", &stack);
    raise(number);
}

static int fork_to_fail(size_t point, const Stack *stack) {
    char fields[200];
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        struct itimerval of_cpu = {.it_value = {0, 100000}};
        signal(SIGALRM, SIG_DFL);
        setitimer(ITIMER_VIRTUAL, &of_cpu, NULL);
        alarm(3);
        return has_failed = 1;
    }
    if (child < 0) return 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    failures[point]++;
    sprintf(fields, "\"signal\": %d, \"position\": %ld, \"number\": %ld, \"allocation\"",
            WIFSIGNALED(status) ? WTERMSIG(status) : 0, position, allocations_since - 1);
    note(fields, stack);
    return 0;
}

static int should_fail(void) {
    Stack stack = {.limit = ALLOCATION_DEPTH, .is_past_handler = 1};
    size_t point = 0;
    allocations_since++;
    _Unwind_Backtrace(add_frame, &stack);
    /* Offsets, so that a point is the same in every process. */
    for (int i = 0; i < stack.size; i++) {
        int library = library_of(stack.frames[i]);
        if (library >= 0) point = point * 1000003 + (stack.frames[i] - libraries[library].start) * 31 + i;
    }
    own_allocations += point != 0;
    if (!point || failures[point %= POINTS] >= most_failures) return 0;
    unsigned int times = ++times_reached[point];
    /* In one test a point fails its first few times, and then at each power of two. */
    return (times <= most_failures / 3 || !(times & (times - 1))) && fork_to_fail(point, &stack);
}

/* One allocator may call another, and that is still one allocation. */
#define ALLOCATE(call)                                                                  \
    PyMemAllocatorEx *next = context;                                                   \
    if (!position || has_failed || is_busy || !pthread_equal(pthread_self(), main_thread)) \
        return next->call;                                                              \
    is_busy = 1;                                                                        \
    void *memory = should_fail() ? NULL : next->call;                                   \
    is_busy = 0;                                                                        \
    return memory

static void *on_malloc(void *context, size_t size) { ALLOCATE(malloc(next->ctx, size)); }
static void *on_calloc(void *context, size_t count, size_t size) { ALLOCATE(calloc(next->ctx, count, size)); }
static void *on_realloc(void *context, void *old, size_t size) { ALLOCATE(realloc(next->ctx, old, size)); }
static void on_free(void *context, void *memory) {
    PyMemAllocatorEx *next = context;
    next->free(next->ctx, memory);
}

static PyObject *add_library(PyObject *module, PyObject *arguments) {
    unsigned long long start, end;
    if (!PyArg_ParseTuple(arguments, "KK", &start, &end)) return NULL;
    if (library_count < MAX_LIBRARIES) {
        libraries[library_count].start = start;
        libraries[library_count++].end = end;
    }
    Py_RETURN_NONE;
}

static PyObject *note_crashes(PyObject *module, PyObject *arguments) {
    static char room[1 << 17];
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
    stack_t other_stack = {.ss_sp = room, .ss_size = sizeof room};
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK | SA_RESETHAND};
    if (!PyArg_ParseTuple(arguments, "i", &notes)) return NULL;
    sigaltstack(&other_stack, NULL);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &action, NULL);
    Py_RETURN_NONE;
}

static PyObject *fail_allocations(PyObject *module, PyObject *arguments) {
    static Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "w*I", &view, &most_failures)) return NULL;
    failures = view.buf;
    main_thread = pthread_self();
    for (int domain = PYMEM_DOMAIN_RAW; domain <= PYMEM_DOMAIN_OBJ; domain++) {
        PyMemAllocatorEx hook = {&usual[domain], on_malloc, on_calloc, on_realloc, on_free};
        PyMem_GetAllocator(domain, &usual[domain]);
        PyMem_SetAllocator(domain, &hook);
    }
    Py_RETURN_NONE;
}

static PyObject *set_position(PyObject *module, PyObject *number) {
    position = PyLong_AsLong(number);
    allocations_since = 0;
    Py_RETURN_NONE;
}

static PyObject *get_has_failed(PyObject *module, PyObject *unused) { return PyBool_FromLong(has_failed); }

static PyObject *has_allocated(PyObject *module, PyObject *unused) { return PyBool_FromLong(own_allocations); }

static PyObject *defines(PyObject *module, PyObject *argument) {
    PyTypeObject *type = (PyTypeObject *)argument, *base = type->tp_base;
#define IS_OWN(slot) (type->slot != base->slot && library_of((uintptr_t)type->slot) >= 0)
    return PyBool_FromLong(base && (IS_OWN(tp_dealloc) || IS_OWN(tp_new) || IS_OWN(tp_init) ||
                                    IS_OWN(tp_methods) || IS_OWN(tp_getset) || IS_OWN(tp_iternext) ||
                                    library_of((uintptr_t)type) >= 0));
}

static PyMethodDef functions[] = {
    {"add_library", add_library, METH_VARARGS, "Take these addresses for the project's code."},
    {"note_crashes", note_crashes, METH_VARARGS, "Write a crash's stack to this descriptor."},
    {"fail_allocations", fail_allocations, METH_VARARGS, "Start, with a buffer of counts and a limit."},
    {"set_position", set_position, METH_O, "Number the running statement. At 0, nothing fails."},
    {"has_failed", get_has_failed, METH_NOARGS, "Tell whether this process has been given NULL."},
    {"has_allocated", has_allocated, METH_NOARGS, "Tell whether the project has allocated."},
    {"defines", defines, METH_O, "Tell whether the project's native code defines this type."},
    {NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "crashmatrix_probe", NULL, 0, functions, slots};

PyMODINIT_FUNC PyInit_crashmatrix_probe(void) { return PyModuleDef_Init(&definition); }
