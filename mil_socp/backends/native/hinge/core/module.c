/* The core as `CompiledPoint` calls it. _core.pyi describes the arguments. */
#include "core.h"

#define HANDLE "mil_socp core"

enum { SLOPES = 0, ROWS = 3, OFFSETS = 6, WEIGHTS, LEVELS, SIGNS, LINEAR, GRAM, PAIR, PLANE, ARRAYS };

/* The views keep the arrays alive for as long as the core reads them. */
typedef struct {
    Core core;
    Py_buffer views[ARRAYS];
    int held;
} Handle;

static void release(Handle *handle) {
    EACH(k, handle->held) PyBuffer_Release(handle->views + k);
    EACH(k, handle->core.block_count) PyMem_Free(handle->core.blocks[k]);
    PyMem_Free(handle);
}

static void destroy(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, HANDLE)); }

static Index count_in(const Py_buffer *view) { return view->len / view->itemsize; }

static int holds(const Py_buffer *view, Index count, size_t item) {
    return view->itemsize == (Index)item && count_in(view) == count;
}

static int rises(const Index *offsets, Index count) {
    EACH(k, count) if (offsets[k] > offsets[k + 1]) return 0;
    return offsets[0] == 0;
}

/* Takes three views: the values, and for compressed rows their columns and starts. */
static int read_matrix(Matrix *m, const Py_buffer *views, Index height, Index width) {
    *m = (Matrix){height, width, views[0].buf, views[1].buf, views[2].len ? views[2].buf : NULL};
    if (!m->starts) return holds(views, height * width, sizeof(double));
    if (!holds(views + 2, height + 1, sizeof(Index)) || !rises(m->starts, height)) return 0;
    Index count = m->starts[height];
    if (!holds(views, count, sizeof(double)) || !holds(views + 1, count, sizeof(int32_t))) return 0;
    int outside = 0;
    EACH(e, count) outside |= (uint32_t)m->columns[e] >= (uint32_t)width;
    return !outside;
}

static int read_arrays(Core *c, const Py_buffer *views) {
    c->terms = count_in(views + SIGNS), c->width = count_in(views + LINEAR);
    c->offsets = views[OFFSETS].buf;
    if (!holds(views + OFFSETS, c->terms + 1, sizeof(Index)) || !rises(c->offsets, c->terms)) return 0;
    c->tails = c->offsets[c->terms], c->size = c->terms + c->tails;
    c->pooled = c->top > 0, c->soft = c->tau > 0;
    c->length = c->terms + c->size + (c->pooled ? c->tails : 0);
    c->lines = c->pooled ? c->length : c->terms;
    c->cones = c->pooled ? c->length : 2 * c->terms;
    c->capped = c->loss != SQUARED;
    c->weights = views[WEIGHTS].buf, c->levels = views[LEVELS].buf, c->signs = views[SIGNS].buf;
    c->linear = views[LINEAR].buf, c->gram = views[GRAM].buf, c->plane = views[PLANE].buf;
    c->slack = views[PAIR].buf;
    Index counts[] = {c->terms, c->terms, c->terms, c->width,
                      c->form == BY_ROWS ? c->size * c->size : 0, 2 * c->length, c->width + 1};
    EACH(k, COUNT(counts)) if (!holds(views + WEIGHTS + k, counts[k], sizeof(double))) return 0;
    c->dual = c->slack + c->length;
    EACH(i, c->terms) if (height_of(c, i) && (double)height_of(c, i) <= c->top) return 0;
    return c->terms && c->width && c->size < INT_MAX && c->width < INT_MAX && c->top >= 0 &&
           read_matrix(&c->slopes, views + SLOPES, c->terms, c->width) &&
           read_matrix(&c->rows, views + ROWS, c->tails, c->width) &&
           (c->form != BY_ITERATION || (c->slopes.starts && c->rows.starts));
}

static int read_routines(Blas *blas, PyObject **capsules) {
    void *slots[] = {&blas->dgemv, &blas->dtrsv, &blas->dsyrk, &blas->ssyrk, &blas->dpotrf};
    EACH(k, COUNT(slots)) {
        void *address = PyCapsule_GetPointer(capsules[k], PyCapsule_GetName(capsules[k]));
        if (!address) return 0;
        /* ISO C has no cast from an object pointer to a function pointer. */
        memcpy(slots[k], &address, sizeof address);
    }
    return 1;
}

static int set_up(Handle *handle, PyObject *arguments) {
    Core *c = &handle->core;
    PyObject *routines[5], *arrays;
    if (!PyArg_ParseTuple(arguments, "(OOOOO)O(dddidd)(ini)", routines, routines + 1, routines + 2,
                          routines + 3, routines + 4, &arrays, &c->lam, &c->linear_bias,
                          &c->constant, &c->loss, &c->top, &c->tau, &c->form, &c->patience,
                          &c->corrections) ||
        !read_routines(&c->blas, routines))
        return 0;
    for (; handle->held < ARRAYS; handle->held++) {
        PyObject *array = PyTuple_GetItem(arrays, handle->held);
        int flags = PyBUF_C_CONTIGUOUS | (handle->held >= PAIR ? PyBUF_WRITABLE : 0);
        if (!array || PyObject_GetBuffer(array, handle->views + handle->held, flags)) return 0;
    }
    if (!read_arrays(c, handle->views)) {
        PyErr_SetString(PyExc_ValueError, "The arrays' sizes or types disagree.");
        return 0;
    }
    prepare(c);
    if (c->out_of_memory) PyErr_NoMemory();
    return !c->out_of_memory;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Handle *handle = PyMem_Calloc(1, sizeof(Handle));
    if (!handle) return PyErr_NoMemory();
    PyObject *capsule = set_up(handle, arguments) ? PyCapsule_New(handle, HANDLE, destroy) : NULL;
    if (!capsule) release(handle);
    return capsule;
}

static PyObject *run(PyObject *capsule, int stepping) {
    Handle *handle = PyCapsule_GetPointer(capsule, HANDLE);
    if (!handle) return NULL;
    Core *c = &handle->core;
    int outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = stepping ? step(c) : measure(c, 0);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("idd", outcome, c->value, c->bound);
}

static PyObject *run_measure(PyObject *Py_UNUSED(module), PyObject *core) { return run(core, 0); }

static PyObject *run_step(PyObject *Py_UNUSED(module), PyObject *core) { return run(core, 1); }

static PyMethodDef methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"measure", run_measure, METH_O, NULL},
    {"step", run_step, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
