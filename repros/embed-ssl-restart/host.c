/* Starts Python as often as its second argument says, and runs the first in it each time. */
#include <Python.h>

int main(int count, char **arguments)
{
    for (int left = atoi(arguments[2]); left > 0; left--) {
        Py_Initialize();
        if (PyRun_SimpleString(arguments[1]) < 0 || Py_FinalizeEx() < 0)
            return 1;
    }
    return 0;
}
