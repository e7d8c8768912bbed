/* A list of integers with one fault for each mode of `stress`. With SOUND, it has none. */
#include <Python.h>

#ifdef SOUND
#define IF_SOUND(...) __VA_ARGS__
#else
#define IF_SOUND(...)
#endif

typedef struct {
    PyObject_HEAD
    long *volatile items; /* NULL until __init__ has run */
    Py_ssize_t size;
    PyObject *label; /* of a Box */
} Crate;

static int is_ready(Crate *self) {
    IF_SOUND(if (!self->items) return PyErr_SetString(PyExc_ValueError, "not initialized"), 0;)
    return 1;
}

static int crate_init(Crate *self, PyObject *args, PyObject *keywords) {
    long first, *items;
    if (!PyArg_ParseTuple(args, "l", &first)) return -1;
    if (!(items = PyMem_Malloc(sizeof(long)))) return PyErr_NoMemory(), -1;
    PyMem_Free(self->items);
    self->items = items;
    self->items[0] = first;
    self->size = 1;
    return 0;
}

static PyObject *crate_first(Crate *self, PyObject *unused) {
    long first;
    if (!is_ready(self)) return NULL;
    IF_SOUND(Py_BEGIN_CRITICAL_SECTION(self);)
    first = self->items[0]; /* uninitialized */
    IF_SOUND(Py_END_CRITICAL_SECTION();)
    return PyLong_FromLong(first);
}

static PyObject *crate_bump(Crate *self, PyObject *unused) {
    if (!is_ready(self)) return NULL;
    IF_SOUND(Py_BEGIN_CRITICAL_SECTION(self);)
    long *items = self->items;
    items[0]++; /* threads */
    self->items = NULL;
    for (volatile int pause = 0; pause < 2000; pause++) {}
    self->items = items;
    IF_SOUND(Py_END_CRITICAL_SECTION();)
    Py_RETURN_NONE;
}

static void crate_dealloc(Crate *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyMem_Free(self->items);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyMethodDef crate_methods[] = {
    {"first", (PyCFunction)crate_first, METH_NOARGS},
    {"bump", (PyCFunction)crate_bump, METH_NOARGS},
    {NULL},
};
static PyType_Slot crate_slots[] = {
    {Py_tp_init, crate_init}, {Py_tp_dealloc, crate_dealloc}, {Py_tp_methods, crate_methods}, {0},
};
static PyType_Spec crate_spec = {"crate.Crate", sizeof(Crate), 0, Py_TPFLAGS_DEFAULT, crate_slots};

static int box_traverse(Crate *self, visitproc visit, void *arg) {
    IF_SOUND(if (self->label))
    if (PyObject_IS_GC(self->label) || Py_REFCNT(self->label)) Py_VISIT(self->label); /* gc */
    return 0;
}

static void box_dealloc(Crate *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->label);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyType_Slot box_slots[] = {{Py_tp_traverse, box_traverse}, {Py_tp_dealloc, box_dealloc}, {0}};
static PyType_Spec box_spec = {
    "crate.Box", sizeof(Crate), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, box_slots,
};

typedef struct { PyTypeObject *box; } State;

static PyObject *box(PyObject *module, PyObject *make_label) {
    PyTypeObject *type = ((State *)PyModule_GetState(module))->box;
    Crate *self = (Crate *)type->tp_alloc(type, 0);
    if (self && !(self->label = PyObject_CallFunction(make_label, "s", "box"))) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *zeros(PyObject *module, PyObject *unused) {
    volatile char *buffer = PyMem_Malloc(8);
    IF_SOUND(if (!buffer) return PyErr_NoMemory();)
    for (int i = 0; i < 8; i++) buffer[i] = 0; /* allocation */
    PyObject *result = PyBytes_FromStringAndSize((char *)buffer, 8);
    PyMem_Free((char *)buffer);
    return result;
}

static PyObject *ones(PyObject *module, PyObject *unused) {
    char *buffer = PyMem_Malloc(8); /* no exception */
    IF_SOUND(if (!buffer) PyErr_NoMemory();)
    if (!buffer) return NULL;
    PyObject *result = PyBytes_FromStringAndSize(memset(buffer, 1, 8), 8);
    PyMem_Free(buffer);
    return result;
}

/* Neither of these is a finding: one gives up on purpose, and one crashes with no stress. */
static PyObject *insist(PyObject *module, PyObject *unused) {
    void *buffer = PyMem_Malloc(8);
    if (!buffer) Py_FatalError("out of memory");
    PyMem_Free(buffer);
    Py_RETURN_NONE;
}

static PyObject *peek(PyObject *module, PyObject *address) {
    long *pointer = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(*(volatile long *)pointer);
}

static const char *volatile limit;

static PyObject *get_limit(PyObject *module, PyObject *unused) {
    /* A tail call: with the usual flags, this function is off the stack when it crashes. */
    return PyLong_FromString(limit, NULL, 10); /* lifecycle */
}

static void module_free(void *module) {
#ifndef SOUND
    limit = NULL;
#endif
    Py_CLEAR(((State *)PyModule_GetState(module))->box);
}

static int module_exec(PyObject *module) {
    State *state = PyModule_GetState(module);
    limit = "100";
    if (!(state->box = (PyTypeObject *)PyType_FromSpec(&box_spec))) return -1;
    return PyModule_Add(module, "Crate", PyType_FromSpec(&crate_spec));
}

static PyMethodDef functions[] = {
    {"box", box, METH_O},         {"zeros", zeros, METH_NOARGS}, {"ones", ones, METH_NOARGS},
    {"insist", insist, METH_NOARGS}, {"peek", peek, METH_O},     {"limit", get_limit, METH_NOARGS},
    {NULL},
};
static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, module_exec},
#ifdef SOUND
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "crate", NULL, sizeof(State), functions, slots, NULL, NULL, module_free,
};

PyMODINIT_FUNC PyInit_crate(void) { return PyModuleDef_Init(&definition); }
