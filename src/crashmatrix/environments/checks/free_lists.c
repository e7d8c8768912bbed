/* Turns CPython's free lists off, so that valgrind and AddressSanitizer see every object freed.
 *
 * CPython keeps dead tuples, lists, floats and the like for reuse, and has no switch for that.
 * This library is compiled for one interpreter and preloaded, so it acts before Python starts and
 * in child processes too. It is also loaded into programs that are not Python, so each of Python's
 * symbols is weak, and no macro that calls into Python may be used.
 */
#include <patchlevel.h>
#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

#if SINCE(11)
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <internal/pycore_interp.h>
#else
#include <Python.h>
#include <frameobject.h>
#endif

#pragma weak Py_GetVersion
#pragma weak PyType_Type
#pragma weak PyTuple_Type

#if SINCE(13)
#pragma weak PyThreadState_GetUnchecked
#ifdef Py_GIL_DISABLED
#define FREE_LISTS(thread) (((_PyThreadStateImpl *)(thread))->freelists)
#else
#define FREE_LISTS(thread) ((thread)->interp->object_state.freelists)
#endif
#endif

#if SINCE(14)
/* All free lists have one form, and a size of -1 turns one off for good. They belong to an
 * interpreter or a thread that does not exist yet, so the first tuple to die there does it. */

static destructor original_tuple_dealloc;

static void tuple_dealloc(PyObject *tuple) {
    PyThreadState *thread = PyThreadState_GetUnchecked();
    if (thread && FREE_LISTS(thread).lists.size >= 0) {
        struct _Py_freelist *lists = (struct _Py_freelist *)&FREE_LISTS(thread);
        for (size_t index = 0; index < sizeof FREE_LISTS(thread) / sizeof *lists; index++) {
            lists[index] = (struct _Py_freelist){.freelist = NULL, .size = -1};
        }
    }
    original_tuple_dealloc(tuple);
}

static void turn_off_free_lists(void) {
    original_tuple_dealloc = PyTuple_Type.tp_dealloc;
    PyTuple_Type.tp_dealloc = tuple_dealloc;
}

#else
/* Each type has a free list of its own making, so each gets another deallocator. */

#pragma weak PyList_Type
#pragma weak PyDict_Type
#pragma weak PyFloat_Type
#pragma weak PySlice_Type
#pragma weak PyContext_Type
#pragma weak _PyAsyncGenASend_Type
#pragma weak Py_DecRef
#pragma weak PyObject_Free
#pragma weak PyObject_GC_Del
#pragma weak PyObject_GC_UnTrack
#pragma weak PyObject_ClearWeakRefs
#pragma weak PyObject_CallFinalizerFromDealloc

#if SINCE(11)
#if !SINCE(13)
#pragma weak _PyThreadState_UncheckedGet
#endif

/* The interpreter's arithmetic frees floats without tp_dealloc, so their list is made to look
 * full. A full collection resets it, which is why this is called again and again. */
static void close_inner_lists(void) {
#if SINCE(13)
    PyThreadState *thread = PyThreadState_GetUnchecked();
    if (!thread) return;
    int *count = &FREE_LISTS(thread).floats.numfree;
    PyFloatObject **first = &FREE_LISTS(thread).floats.items;
    if (FREE_LISTS(thread).dictkeys.numfree == 0) FREE_LISTS(thread).dictkeys.numfree = -1;
#else
    PyThreadState *thread = _PyThreadState_UncheckedGet();
    if (!thread) return;
    int *count = &thread->interp->float_state.numfree;
    PyFloatObject **first = &thread->interp->float_state.free_list;
#endif
    while (*first) {
        PyObject *kept = (PyObject *)*first;
        *first = (PyFloatObject *)kept->ob_type;
        PyObject_Free(kept);
    }
    if (*count >= 0) *count = PyFloat_MAXFREELIST;
}
#else
static void close_inner_lists(void) {}
#endif

/* These four keep only objects of their exact type, so a dying object is given a subtype. */
static PyTypeObject tuple_subtype, list_subtype, dict_subtype, float_subtype;

static void dealloc_as(PyTypeObject *subtype, PyObject *object) {
    PyTypeObject *type = object->ob_type, *base = subtype->tp_base;
    close_inner_lists();
    if (type == base) {
        object->ob_type = subtype;
    } else if (type->tp_dealloc == base->tp_dealloc) {
        /* The guard against deep recursion works only for a type that has the original. */
        type->tp_dealloc = subtype->tp_dealloc;
    }
    subtype->tp_dealloc(object);
}

static void tuple_dealloc(PyObject *object) {
    if (((PyVarObject *)object)->ob_size == 0) {
        tuple_subtype.tp_dealloc(object); /* it may be the shared empty tuple */
    } else {
        dealloc_as(&tuple_subtype, object);
    }
}
static void list_dealloc(PyObject *object) { dealloc_as(&list_subtype, object); }
static void dict_dealloc(PyObject *object) { dealloc_as(&dict_subtype, object); }
static void float_dealloc(PyObject *object) { dealloc_as(&float_subtype, object); }

static void divert(PyTypeObject *type, PyTypeObject *subtype, destructor dealloc) {
    *subtype = *type;
    subtype->tp_base = type;
    if (!subtype->tp_free) subtype->tp_free = PyObject_Free; /* not inherited yet */
    type->tp_dealloc = dealloc;
}

/* Other types have no subtypes. They own just what they show the collector: a slice's three
 * bounds at most. */
typedef struct {
    PyObject *objects[3];
    int count;
} Owned;

static int add_owned(PyObject *object, void *argument) {
    Owned *owned = argument;
    owned->objects[owned->count++] = object;
    return 0;
}

static void plain_dealloc(PyObject *object) {
    PyTypeObject *type = object->ob_type;
    Owned owned = {.count = 0};
    if (type->tp_finalize && PyObject_CallFinalizerFromDealloc(object) < 0) return;
    PyObject_GC_UnTrack(object);
    if (type->tp_weaklistoffset) PyObject_ClearWeakRefs(object);
    type->tp_traverse(object, add_owned, &owned);
    PyObject_GC_Del(object);
    for (int index = 0; index < owned.count; index++) Py_DecRef(owned.objects[index]);
}

#if !SINCE(11)
#pragma weak PyFrame_Type
#pragma weak Py_IncRef

static destructor original_frame_dealloc;

/* A dead frame goes to its code object, and to the free list only if that has one already. */
static void frame_dealloc(PyObject *frame) {
    PyCodeObject *code = ((PyFrameObject *)frame)->f_code;
    Py_IncRef((PyObject *)code);
    original_frame_dealloc(frame);
    void *kept = code->co_zombieframe;
    code->co_zombieframe = NULL;
    if (kept) PyObject_GC_Del(kept);
    Py_DecRef((PyObject *)code);
}
#endif

#if !SINCE(9)
#pragma weak PyMethod_Type
#pragma weak PyCFunction_Type
#endif

static void turn_off_free_lists(void) {
    divert(&PyTuple_Type, &tuple_subtype, tuple_dealloc);
    divert(&PyList_Type, &list_subtype, list_dealloc);
    divert(&PyDict_Type, &dict_subtype, dict_dealloc);
    divert(&PyFloat_Type, &float_subtype, float_dealloc);
    PySlice_Type.tp_dealloc = plain_dealloc;
    PyContext_Type.tp_dealloc = plain_dealloc;
    _PyAsyncGenASend_Type.tp_dealloc = plain_dealloc;
#if !SINCE(9)
    PyMethod_Type.tp_dealloc = plain_dealloc;
    PyCFunction_Type.tp_dealloc = plain_dealloc;
#endif
#if !SINCE(11)
    original_frame_dealloc = PyFrame_Type.tp_dealloc;
    PyFrame_Type.tp_dealloc = frame_dealloc;
#endif
}
#endif

/* Only a debug build has this function. Its name here avoids a clash with Python's declaration. */
extern void only_in_debug_builds(void) __asm__("_Py_NegativeRefcount") __attribute__((weak));
#ifdef Py_REF_DEBUG
#define COMPILED_FOR_DEBUG 1
#else
#define COMPILED_FOR_DEBUG 0
#endif

/* A child process may be any program, or a Python whose structures are laid out differently. */
static int is_the_right_python(void) {
    return Py_GetVersion && &PyType_Type
        && strncmp(Py_GetVersion(), PY_VERSION " ", strlen(PY_VERSION " ")) == 0
        && PyType_Type.tp_basicsize == sizeof(PyHeapTypeObject)
        && (only_in_debug_builds != NULL) == COMPILED_FOR_DEBUG;
}

__attribute__((constructor)) static void start(void) {
    if (!is_the_right_python()) return;
    turn_off_free_lists();
    if (getenv("CRASHMATRIX_CONFIRM_FREE_LISTS")) puts("free lists are off");
}
