/* The error handling of cysignals, reduced to its jump. */
#include <Python.h>
#include <setjmp.h>
#include <signal.h>

static sigjmp_buf landing;

static void handler(int number) { siglongjmp(landing, 1); }

/* sig_on(), a library routine that calls back into Python, sig_off(). */
static PyObject *guarded(PyObject *module, PyObject *callback)
{
    signal(SIGUSR1, handler);
    if (sigsetjmp(landing, 1) != 0)
        return PyErr_Format(PyExc_ArithmeticError, "jumped");
    return PyObject_CallObject(callback, NULL);
}

static PyObject *fail_by_jump(PyObject *module, PyObject *unused)
{
    raise(SIGUSR1);
    Py_RETURN_NONE;
}

static PyObject *fail_by_return(PyObject *module, PyObject *unused)
{
    return PyErr_Format(PyExc_ArithmeticError, "returned NULL");
}

static PyMethodDef functions[] = {
    {"guarded", guarded, METH_O, NULL},
    {"fail_by_jump", fail_by_jump, METH_NOARGS, NULL},
    {"fail_by_return", fail_by_return, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "jump", NULL, 0, functions, slots};

PyMODINIT_FUNC PyInit_jump(void) { return PyModuleDef_Init(&definition); }
