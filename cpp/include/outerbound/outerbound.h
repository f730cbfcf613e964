/* outerbound's C API, for C99 and C++: rigorous bounds on a neural network over a region of inputs.
 *
 * Arrays are row-major doubles. They belong to the caller, and no call keeps a pointer to one.
 * A call that can fail returns a status, and on failure fills `error` unless that is null.
 * A network may be shared by any number of threads, and so may a snapshot that is only restored.
 * Any other handle serves one thread at a time. Handles may be freed in any order, and freeing null
 * does nothing. */
#ifndef OUTERBOUND_OUTERBOUND_H
#define OUTERBOUND_OUTERBOUND_H

#define OB_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ob_status {
  OB_OK = 0,
  OB_BAD_INPUT = 1, /* the call changed nothing */
  OB_OUT_OF_MEMORY = 2,
  OB_INTERNAL_ERROR = 3
} ob_status;

typedef struct ob_error {
  char message[256];
} ob_error;

OB_API const char* ob_version(void);

/* Networks. Layer 0 is the input. Each later layer computes z = bias + the sum of its terms and
 * x = activation(z), where a term is a linear map of an earlier layer's x. The last x is the output. */

typedef struct ob_builder ob_builder;
typedef struct ob_network ob_network;

OB_API ob_status ob_builder_new(int inputs, ob_builder** builder, ob_error* error);
OB_API void ob_builder_free(ob_builder* builder);

/* Appends a layer of `size` neurons. `activation` is "identity", "relu", "sigmoid", "tanh", "clip"
 * (whose parameters are its two ends) or "leaky_relu" (each neuron's slope below zero). */
OB_API ob_status ob_add_layer(ob_builder* builder, int size, const double* bias, const char* activation,
                              int parameter_count, const double* parameters, ob_error* error);

/* The next three add a term to the newest layer, which reads layer `source`. */

/* `weights` is (size, the source's size). */
OB_API ob_status ob_add_dense(ob_builder* builder, int source, const double* weights, ob_error* error);

/* A matrix in compressed rows, for shortcuts, scaling and average pooling. `starts` has size + 1 entries. */
OB_API ob_status ob_add_sparse(ob_builder* builder, int source, const int* starts, const int* columns,
                               const double* weights, ob_error* error);

/* A cross-correlation, as ONNX's Conv. Pairs are (height, width), and `pads` are the zeros above and to
 * the left. The result is ordered (height, width, channel); the source likewise if `channels_last`,
 * else (channel, height, width). */
typedef struct ob_conv {
  int output_channels, input_channels, groups;
  int kernel[2], input[2], output[2], strides[2], pads[2], dilations[2];
  int channels_last;
} ob_conv;

/* `weights` is (output channels, input channels / groups, kernel height, kernel width). */
OB_API ob_status ob_add_conv(ob_builder* builder, int source, const ob_conv* conv, const double* weights,
                             ob_error* error);

OB_API ob_status ob_network_new(const ob_builder* builder, ob_network** network, ob_error* error);
OB_API void ob_network_free(ob_network* network);
/* The number of layers with the input, and a layer's neurons. Both are 0 for what does not exist. */
OB_API int ob_layer_count(const ob_network* network);
OB_API int ob_layer_size(const ob_network* network, int layer);

/* Bounds. A bounder holds a region and what is known of every neuron on it. Of the calls below only
 * the two that end in _new allocate memory, unless they fail. */

typedef struct ob_bounder ob_bounder;
typedef struct ob_snapshot ob_snapshot;

/* `method` is "ibp", "crown-ibp", "wong-kolter", "crown" or "alpha-crown". `bits` is 32 or 64, the
 * precision of the arithmetic; the bounds hold in either. `threads` share the work of one call. */
OB_API ob_status ob_bounder_new(const ob_network* network, const char* method, int bits, int threads,
                                ob_bounder** bounder, ob_error* error);
OB_API void ob_bounder_free(ob_bounder* bounder);

/* Both forget all that was known. `norm` is at least 1 and may be INFINITY. The ends of the clipping
 * range have an entry per input, or are both null. */
OB_API ob_status ob_set_box(ob_bounder* bounder, const double* lower, const double* upper, ob_error* error);
OB_API ob_status ob_set_ball(ob_bounder* bounder, const double* centre, double radius, double norm,
                             const double* clip_lower, const double* clip_upper, ob_error* error);

/* Keeps only the inputs at which the z of neurons first, ..., first + count - 1 lie in the given ranges,
 * whose ends may be infinite. That fixes a ReLU, splits an input (layer 0), or hands over bounds. */
OB_API ob_status ob_tighten(ob_bounder* bounder, int layer, int first, int count, const double* lower,
                            const double* upper, ob_error* error);

/* Lower bounds of rows . output, with `rows` as (count, outputs); negate a row for an upper bound.
 * A bound is -INFINITY if nothing could be proved, and INFINITY if no input is left.
 *
 * The first call on a region bounds every layer. Later ones keep those bounds; with `refresh` they
 * bound again the layers after the first that was tightened, which is slower and tighter.
 *
 * `slopes` (count, inputs) and `intercepts` (count) are both null, or receive planes such that
 * row . output >= slopes . input + intercept at every input that is left. */
OB_API ob_status ob_bound(ob_bounder* bounder, int count, const double* rows, int refresh, double* lower,
                          double* slopes, double* intercepts, ob_error* error);

/* What is known of the z of each neuron in a layer. */
OB_API ob_status ob_neuron_bounds(const ob_bounder* bounder, int layer, double* lower, double* upper,
                                  ob_error* error);

/* A copy of the bounder's state, which fits every bounder of the same network, method and precision. */
OB_API ob_status ob_snapshot_new(const ob_bounder* bounder, ob_snapshot** snapshot, ob_error* error);
OB_API void ob_snapshot_free(ob_snapshot* snapshot);
OB_API ob_status ob_save(const ob_bounder* bounder, ob_snapshot* snapshot, ob_error* error);
OB_API ob_status ob_restore(ob_bounder* bounder, const ob_snapshot* snapshot, ob_error* error);

#ifdef __cplusplus
}
#endif

#endif
