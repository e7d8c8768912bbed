#include <Python.h>
#include <assert.h>
#include <pthread.h>
#include <sys/mman.h>

static int read_through(volatile int *pointer) { return *pointer; }

static PyObject *null_read(PyObject *module, PyObject *unused)
{
    return PyLong_FromLong(read_through(NULL));
}

static void read_null_at_exit(void) { read_through(NULL); }

static PyObject *null_read_at_exit(PyObject *module, PyObject *unused)
{
    Py_AtExit(read_null_at_exit);
    Py_RETURN_NONE;
}

static void *read_null_in_thread(void *unused) { return (void *)(long)read_through(NULL); }

static PyObject *null_read_in_thread(PyObject *module, PyObject *unused)
{
    pthread_t thread;
    pthread_create(&thread, NULL, read_null_in_thread, NULL);
    pthread_join(thread, NULL);
    Py_RETURN_NONE;
}

static PyObject *null_call(PyObject *module, PyObject *unused)
{
    void (*volatile function)(void) = NULL;
    function();
    Py_RETURN_NONE;
}

static PyObject *null_strlen(PyObject *module, PyObject *unused)
{
    const char *volatile text = NULL;
    return PyLong_FromSize_t(strlen(text));
}

static PyObject *failed_assert(PyObject *module, PyObject *unused)
{
    int answer = 41;
    assert(answer == 42 && (answer > 0));
    Py_RETURN_NONE;
}

static PyObject *fatal_error(PyObject *module, PyObject *unused) { Py_FatalError("the sky fell"); }

static long ping(long depth);
static long pong(long depth) { return ping(depth + 1) + 1; }
static long ping(long depth) { return depth < 0 ? 0 : pong(depth + 1) + 1; }

static PyObject *overflow(PyObject *module, PyObject *unused) { return PyLong_FromLong(ping(0)); }

/* QEMU guards the stack with one page. A wider frame jumps it, into whatever lies below. */
#ifdef __aarch64__
#define WIDTH 4000
#else
#define WIDTH 40000
#endif

/* Its first access is above the stack pointer, which has already left the stack. */
static long wide(long depth)
{
    volatile char buffer[WIDTH];
    buffer[WIDTH / 2] = 1;
    return depth < 0 ? 0 : wide(depth + 1) + buffer[WIDTH / 2];
}

static PyObject *wide_overflow(PyObject *module, PyObject *unused) { return PyLong_FromLong(wide(0)); }

static PyObject *overrun(PyObject *module, PyObject *unused)
{
#ifdef __aarch64__
    /* QEMU has no guard above the stack, and may hang if its own memory there is overwritten.
       So a read-only page stands for the stack's end. */
    char buffer[3 << 16];
    size_t page = getpagesize();
    mprotect((void *)(((size_t)buffer + 2 * page) & -page), page, PROT_READ);
#else
    char buffer[16];
#endif
    /* Registers, since the loop overwrites whatever else is in the frame. */
    for (register volatile char *next = buffer;; next++)
        *next = ' ';
}

#define FUNCTION(name) {#name, name, METH_NOARGS, NULL}
static PyMethodDef functions[] = {
    FUNCTION(null_read), FUNCTION(null_read_at_exit), FUNCTION(null_read_in_thread),
    FUNCTION(null_call), FUNCTION(null_strlen),       FUNCTION(failed_assert),
    FUNCTION(fatal_error), FUNCTION(overflow),        FUNCTION(overrun),
    FUNCTION(wide_overflow), {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "faults", NULL, -1, functions};

PyMODINIT_FUNC PyInit_faults(void) { return PyModule_Create(&definition); }
