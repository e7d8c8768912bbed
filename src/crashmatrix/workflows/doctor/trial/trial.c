/* A module that crashes as it is imported, for `crashmatrix doctor`. */
#include <Python.h>

PyObject **volatile nowhere;

PyMODINIT_FUNC PyInit_trial(void)
{
    return *nowhere;
}
