/* A profiler's trace hook, reduced to one step up the stack. */
#include <Python.h>
#include <frameobject.h>

static int hook(PyObject *seen, PyFrameObject *frame, int what, PyObject *arg)
{
    PyFrameObject *back = PyFrame_GetBack(frame);
    Py_XDECREF(back);

    PyCodeObject *code = PyFrame_GetCode(frame);
    int status = PyList_Append(seen, code->co_name);
    Py_DECREF(code);
    return status;
}

/* Call a function under the hook; return the names of the frames that the hook saw. */
static PyObject *trace(PyObject *module, PyObject *function)
{
    PyObject *seen = PyList_New(0);
    if (seen == NULL)
        return NULL;
    PyEval_SetTrace(hook, seen);
    PyObject *result = PyObject_CallNoArgs(function);
    PyEval_SetTrace(NULL, NULL);
    if (result == NULL)
        Py_CLEAR(seen);
    Py_XDECREF(result);
    return seen;
}

/* What a traced Cython function does on entry: make a frame and hand it to the hook. */
static PyObject *announce_frame(PyObject *module, PyObject *unused)
{
    PyThreadState *thread = PyThreadState_Get();
    if (thread->c_tracefunc == NULL)
        Py_RETURN_NONE;
    PyCodeObject *code = PyCode_NewEmpty(__FILE__, "probe", __LINE__);
    if (code == NULL)
        return NULL;
    PyFrameObject *frame = PyFrame_New(thread, code, PyModule_GetDict(module), NULL);
    Py_DECREF(code);
    if (frame == NULL)
        return NULL;
    int status = thread->c_tracefunc(thread->c_traceobj, frame, PyTrace_CALL, NULL);
    Py_DECREF(frame);
    if (status < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"trace", trace, METH_O, NULL},
    {"announce_frame", announce_frame, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hook", NULL, 0, functions, slots};

PyMODINIT_FUNC PyInit_hook(void) { return PyModuleDef_Init(&definition); }
