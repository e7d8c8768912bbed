/* Each function has a fault when it is given True, and is sound when it is given False. */
#include <Python.h>
#include <limits.h>
#include <pthread.h>

static PyObject *make(void) {
    return PyByteArray_FromStringAndSize("abc", 3);
}

static void drop(PyObject *object) {
    Py_DECREF(object);
}

static PyObject *use_after_free(PyObject *self, PyObject *faulty) {
    PyObject *object = make();
    if (faulty == Py_True) drop(object);
    Py_ssize_t size = Py_SIZE(object);
    if (faulty != Py_True) drop(object);
    return PyLong_FromSsize_t(size);
}

static PyObject *overflow(PyObject *self, PyObject *faulty) {
    char *buffer = PyMem_Malloc(10);
    buffer[faulty == Py_True ? 10 : 9] = 0;
    PyMem_Free(buffer);
    Py_RETURN_NONE;
}

static PyObject *double_free(PyObject *self, PyObject *faulty) {
    char *buffer = malloc(10);
    if (faulty == Py_True) free(buffer);
    free(buffer);
    Py_RETURN_NONE;
}

static PyObject *null(PyObject *self, PyObject *faulty) {
    int number = 0, *pointer = faulty == Py_True ? NULL : &number;
    return PyLong_FromLong(*pointer);
}

static PyObject *undefined(PyObject *self, PyObject *faulty) {
    int number = INT_MAX - (faulty != Py_True);
    return PyLong_FromLong(number + 1);
}

static PyObject *leak(PyObject *self, PyObject *faulty) {
    PyObject *list = PyList_New(0);
    if (faulty != Py_True) Py_DECREF(list);
    Py_RETURN_NONE;
}

static PyObject *lose_reference(PyObject *self, PyObject *faulty) {
    if (faulty == Py_True) Py_INCREF(self);
    Py_RETURN_NONE;
}

static PyObject *lose_buffer(PyObject *self, PyObject *faulty) {
    for (int count = 0; count < 10; count++) {
        char *buffer = malloc(1000);
        if (faulty != Py_True) free(buffer);
    }
    Py_RETURN_NONE;
}

static long counter;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *count(void *faulty) {
    if (faulty != Py_True) pthread_mutex_lock(&lock);
    counter++;
    if (faulty != Py_True) pthread_mutex_unlock(&lock);
    return NULL;
}

static PyObject *race(PyObject *self, PyObject *faulty) {
    pthread_t threads[8];
    for (int each = 0; each < 8; each++) pthread_create(&threads[each], NULL, count, faulty);
    for (int each = 0; each < 8; each++) pthread_join(threads[each], NULL);
    Py_RETURN_NONE;
}

#define METHOD(name) {#name, name, METH_O}
static PyMethodDef methods[] = {
    METHOD(use_after_free), METHOD(overflow), METHOD(double_free), METHOD(null), METHOD(undefined),
    METHOD(leak), METHOD(lose_reference), METHOD(lose_buffer), METHOD(race), {NULL},
};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "faulty", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit_faulty(void) {
    return PyModuleDef_Init(&module);
}
