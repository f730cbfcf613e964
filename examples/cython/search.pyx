# cython: boundscheck=False, wraparound=False
"""Branch and bound on ReLUs, without the GIL."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY
from outerbound cimport capi

import numpy as np

cdef enum:
    MAX_DEPTH = 12


cdef class Search:
    cdef object capsule  # It owns the network.
    cdef const capi.ob_network* network
    cdef capi.ob_bounder* bounder
    cdef capi.ob_snapshot* parents[MAX_DEPTH]
    cdef capi.ob_error error
    cdef double[::1] lower, upper
    cdef readonly int nodes

    def __cinit__(self, capsule):
        self.capsule = capsule
        self.network = <const capi.ob_network*>PyCapsule_GetPointer(capsule, "ob_network")
        self.check(capi.ob_bounder_new(self.network, "crown", 32, 1, &self.bounder, &self.error))
        for depth in range(MAX_DEPTH):
            self.check(capi.ob_snapshot_new(self.bounder, &self.parents[depth], &self.error))
        widest = max([capi.ob_layer_size(self.network, k) for k in range(capi.ob_layer_count(self.network))])
        self.lower, self.upper = np.empty((2, widest))

    def __dealloc__(self):
        for depth in range(MAX_DEPTH):
            capi.ob_snapshot_free(self.parents[depth])
        capi.ob_bounder_free(self.bounder)

    def prove(self, const double[::1] lower, const double[::1] upper, const double[::1] row):
        """Whether row . output > 0 could be proved throughout the box."""
        cdef bint proved
        inputs = capi.ob_layer_size(self.network, 0)
        outputs = capi.ob_layer_size(self.network, capi.ob_layer_count(self.network) - 1)
        if (len(lower), len(upper), len(row)) != (inputs, inputs, outputs):
            raise ValueError("the box or the row does not fit the network")
        with nogil:
            self.check(capi.ob_set_box(self.bounder, &lower[0], &upper[0], &self.error))
            proved = self.branch(&row[0], 0)
        return proved

    cdef int branch(self, const double* row, int depth) except -1 nogil:
        cdef double bound
        cdef double[3] ends = [-INFINITY, 0, INFINITY]
        cdef int layer = 0, neuron = 0, side
        self.nodes += 1
        self.check(capi.ob_bound(self.bounder, 1, row, True, &bound, NULL, NULL, &self.error))
        if bound > 0:
            return True
        if depth == MAX_DEPTH or not self.choose(&layer, &neuron):
            return False
        self.check(capi.ob_save(self.bounder, self.parents[depth], &self.error))
        for side in range(2):
            self.check(capi.ob_restore(self.bounder, self.parents[depth], &self.error))
            self.check(capi.ob_tighten(self.bounder, layer, neuron, 1, &ends[side], &ends[side + 1], &self.error))
            if not self.branch(row, depth + 1):
                return False
        return True

    cdef int choose(self, int* layer, int* neuron) except -1 nogil:
        """Finds the hidden neuron that reaches furthest to both sides of zero, if any does."""
        cdef double best = 0, reach
        cdef int k, j
        for k in range(1, capi.ob_layer_count(self.network) - 1):
            self.check(capi.ob_neuron_bounds(self.bounder, k, &self.lower[0], &self.upper[0], &self.error))
            for j in range(capi.ob_layer_size(self.network, k)):
                reach = min(-self.lower[j], self.upper[j])
                if reach > best:
                    best, layer[0], neuron[0] = reach, k, j
        return best > 0

    cdef int check(self, capi.ob_status status) except -1 nogil:
        if status != capi.OB_OK:
            with gil:
                raise RuntimeError(self.error.message.decode())
        return 0
