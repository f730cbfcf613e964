# The C API for Cython: `from outerbound cimport capi`. outerbound/outerbound.h documents each call.

cdef extern from "outerbound/outerbound.h" nogil:
    ctypedef enum ob_status:
        OB_OK
        OB_BAD_INPUT
        OB_OUT_OF_MEMORY
        OB_INTERNAL_ERROR

    ctypedef struct ob_error:
        char message[256]

    ctypedef struct ob_conv:
        int output_channels, input_channels, groups
        int[2] kernel, input, output, strides, pads, dilations
        int channels_last

    ctypedef struct ob_builder
    ctypedef struct ob_network
    ctypedef struct ob_bounder
    ctypedef struct ob_snapshot

    const char* ob_version()
    ob_status ob_builder_new(int inputs, ob_builder** builder, ob_error* error)
    void ob_builder_free(ob_builder* builder)
    ob_status ob_add_layer(ob_builder* builder, int size, const double* bias, const char* activation,
                           int parameter_count, const double* parameters, ob_error* error)
    ob_status ob_add_dense(ob_builder* builder, int source, const double* weights, ob_error* error)
    ob_status ob_add_sparse(ob_builder* builder, int source, const int* starts, const int* columns,
                            const double* weights, ob_error* error)
    ob_status ob_add_conv(ob_builder* builder, int source, const ob_conv* conv, const double* weights,
                          ob_error* error)
    ob_status ob_network_new(const ob_builder* builder, ob_network** network, ob_error* error)
    void ob_network_free(ob_network* network)
    int ob_layer_count(const ob_network* network)
    int ob_layer_size(const ob_network* network, int layer)
    ob_status ob_bounder_new(const ob_network* network, const char* method, int bits, int threads,
                             ob_bounder** bounder, ob_error* error)
    void ob_bounder_free(ob_bounder* bounder)
    ob_status ob_set_box(ob_bounder* bounder, const double* lower, const double* upper, ob_error* error)
    ob_status ob_set_ball(ob_bounder* bounder, const double* centre, double radius, double norm,
                          const double* clip_lower, const double* clip_upper, ob_error* error)
    ob_status ob_tighten(ob_bounder* bounder, int layer, int first, int count, const double* lower,
                         const double* upper, ob_error* error)
    ob_status ob_bound(ob_bounder* bounder, int count, const double* rows, bint refresh, double* lower,
                       double* slopes, double* intercepts, ob_error* error)
    ob_status ob_neuron_bounds(const ob_bounder* bounder, int layer, double* lower, double* upper,
                               ob_error* error)
    ob_status ob_snapshot_new(const ob_bounder* bounder, ob_snapshot** snapshot, ob_error* error)
    void ob_snapshot_free(ob_snapshot* snapshot)
    ob_status ob_save(const ob_bounder* bounder, ob_snapshot* snapshot, ob_error* error)
    ob_status ob_restore(ob_bounder* bounder, const ob_snapshot* snapshot, ob_error* error)
