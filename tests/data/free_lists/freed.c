/* Reads an object after the last reference to it is gone. */
#include <Python.h>

static PyObject *read_freed(PyObject *self, PyObject *make) {
    PyObject *object = PyObject_CallObject(make, NULL);
    if (!object) return NULL;
    Py_DECREF(object);
    return PyBool_FromLong(Py_TYPE(object) != NULL);
}

/* For an object that the interpreter itself frees, while only its address is kept. */
static PyObject *read_at(PyObject *self, PyObject *address) {
    PyObject *object = PyLong_AsVoidPtr(address);
    return PyBool_FromLong(Py_TYPE(object) != NULL);
}

static PyMethodDef methods[] = {
    {"read_freed", read_freed, METH_O}, {"read_at", read_at, METH_O}, {NULL},
};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "freed", NULL, 0, methods};

PyMODINIT_FUNC PyInit_freed(void) {
    return PyModuleDef_Init(&module);
}
