#include <Python.h>

static int *volatile nowhere;

static PyObject *crash(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(*nowhere);
}

static PyObject *answer(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(42);
}

static PyMethodDef methods[] = {
    {"crash", crash, METH_NOARGS, NULL},
    {"answer", answer, METH_NOARGS, NULL},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "boom", NULL, -1, methods};

PyMODINIT_FUNC PyInit_boom(void) { return PyModule_Create(&definition); }
