/* treadle from C99, and from any language that can call it. docs/linking.md has an example.
 *
 * Zero-initialise every struct: zero is each field's default. The caller owns all tensors, and
 * chooses the stream and where scratch comes from. No function throws or exits. Threads may call
 * any function at any time, and may share a loss. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "treadle/base/export.h"

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

typedef enum treadle_status {
  TREADLE_OK = 0,
  TREADLE_INVALID_ARGUMENT = 1, /**< A tensor, a length or a label cannot be used. */
  TREADLE_INVALID_OPTION = 2,
  TREADLE_OUT_OF_MEMORY = 3, /**< The caller's allocator, or the heap, refused. */
  TREADLE_FAILED = 4         /**< Anything else, such as a missing GPU. */
} treadle_status;

TREADLE_API const char* treadle_version(void);

/** Why this thread's last failed call failed. It lasts until the thread's next failure. */
TREADLE_API const char* treadle_last_error(void);

enum treadle_dtype {
  TREADLE_FLOAT32 = 0,
  TREADLE_FLOAT64 = 1,
  TREADLE_FLOAT16 = 2,
  TREADLE_BFLOAT16 = 3,
  TREADLE_INT32 = 4,
  TREADLE_INT64 = 5
};

/** A tensor of rank 0 stands for an optional argument that is left out. */
typedef struct treadle_tensor {
  void* data;
  int32_t dtype; /**< A treadle_dtype. */
  int32_t rank;
  int64_t shape[4];
  const int64_t* strides; /**< `rank` of them, in elements. NULL is row-major. */
  int32_t on_host;        /**< Nonzero for labels, lengths or a seed in host memory beside a GPU. */
} treadle_tensor;

/** The size of a row-major tensor of this dtype and shape, or 0 if there can be none. */
TREADLE_API size_t treadle_tensor_bytes(const treadle_tensor* tensor);

/** Where a call runs. NULL, like all zeros, is the CPU with scratch from the heap. */
typedef struct treadle_context {
  int32_t cuda; /**< Nonzero runs on the GPU `device`, and the call only queues work. */
  int32_t device;
  void* stream;          /**< A cudaStream_t. */
  int32_t deterministic; /**< Nonzero makes the fused joint repeat bit for bit on a GPU. */
  /** Scratch: both or neither. A block is aligned to 64 bytes and usable on the stream; NULL
   * refuses. Every block is released before the call returns, perhaps with work on it still queued,
   * so reuse must follow stream order. */
  void* (*allocate)(void* pool, size_t bytes);
  void (*release)(void* pool, void* block, size_t bytes);
  void* pool;
} treadle_context;

/** An arc of a schema of your own. docs/custom-topologies.md says how schemas are scored. */
typedef struct treadle_arc {
  int32_t source;
  int32_t destination;
  int32_t unit;     /**< A token. -1 enters the final state, and -2 is an epsilon. */
  int32_t frame;    /**< In a temporal schema, the frame that it reads. */
  int32_t position; /**< In a unit schema, the position that it reads. */
  double weight;    /**< A log-probability. */
} treadle_arc;

/** In host memory. It starts in state 0, and its highest state is the only final one. */
typedef struct treadle_schema {
  int32_t states;
  int64_t arc_count;
  const treadle_arc* arcs;
} treadle_schema;

/** B utterances of up to T frames and U labels. Give one of `logits`, the joint and `am`. */
typedef struct treadle_batch {
  treadle_tensor logits; /**< [B, T, U + 1, V]; [B, T, V] for CTC; or packed rows, [rows, V]. */
  int32_t banded;        /**< Nonzero if `logits` is [B, T, R, V] and holds only the band. */
  int32_t max_frames;    /**< For packed rows, at least the longest T. 0 reads the lengths. */

  /** The logits weight * dropout(activation(encoder[t] + predictor[u])) + bias, never stored. */
  treadle_tensor encoder;   /**< [B, T, H] */
  treadle_tensor predictor; /**< [B, U + 1, H] */
  treadle_tensor weight;    /**< [V, H] */
  treadle_tensor bias;      /**< [V], optional. */
  const char* activation;   /**< "relu", "tanh" or "sigmoid". */
  double dropout;
  treadle_tensor seed; /**< With dropout: int64 [1], the same for forward and backward. */

  treadle_tensor targets;        /**< [B, U], int32 or int64 like the two that follow. */
  treadle_tensor logit_lengths;  /**< [B] */
  treadle_tensor target_lengths; /**< [B] */

  /** Optional, [B, T]: frame t keeps the positions from begin[t] up to end[t], exclusive. */
  treadle_tensor band_begin;
  treadle_tensor band_end; /**< Left out, it is `band_begin` + `band_width`. */
  int32_t band_width;      /**< At least the widest frame. */

  /** The simple loss, of the logits am[t] + lm[u], which are never formed. */
  treadle_tensor am;    /**< [B, T, V] */
  treadle_tensor lm;    /**< [B, U + 1, V] */
  double lm_only_scale; /**< The share of each score that comes from `lm` alone, */
  double am_only_scale; /**< and from `am` with the utterance's unigram. */

  /** Optional: B of each, in place of `targets` and `target_lengths`. Without temporal schemas,
   * the topology's is used. */
  const treadle_schema* unit_schemas;
  const treadle_schema* temporal_schemas;
} treadle_batch;

/** Row-major. All but `losses` are written only if their `data` is not NULL. */
typedef struct treadle_outputs {
  treadle_tensor losses;      /**< [B] */
  treadle_tensor saved;       /**< What the backward pass needs besides the batch. */
  treadle_tensor occupancies; /**< [B, T, U + 1, steps] */
  /** With schemas: float64 [the arcs of all B], each loss's derivative by its arcs' weights. */
  treadle_tensor unit_weight_gradient;
  treadle_tensor temporal_weight_gradient;
} treadle_outputs;

/** Each has the shape and dtype of its input. `logits` may be the logits themselves. Of the joint's
 * or the simple loss's, give one or more. */
typedef struct treadle_gradients {
  treadle_tensor logits;
  treadle_tensor encoder;
  treadle_tensor predictor;
  treadle_tensor weight;
  treadle_tensor bias;
  treadle_tensor am;
  treadle_tensor lm;
} treadle_gradients;

/** A loss with its options checked. It keeps nothing between calls. */
typedef struct treadle_loss treadle_loss;

/** `options` is a list of "name=value" that ends with NULL, such as {"blank=0", "topology=tdt",
 * "durations=0,1,2", NULL}. docs/options.md has the names. */
TREADLE_API treadle_status treadle_loss_create(const char* const* options, treadle_loss** loss);
TREADLE_API void treadle_loss_destroy(treadle_loss* loss);

/** The name of one of the topology's steps, or NULL if there is no such step. */
TREADLE_API const char* treadle_loss_step_name(const treadle_loss* loss, int32_t step);

/** Gives the outputs their dtypes and shapes, and sets their `data` to NULL. */
TREADLE_API treadle_status treadle_loss_shapes(const treadle_loss* loss,
                                               const treadle_context* context,
                                               const treadle_batch* batch,
                                               treadle_outputs* outputs);

/** An utterance with no path has the loss +inf. One whose lengths or labels are bad and on a GPU
 * has NaN, and a later call fails with the cause. Both have a zero gradient. */
TREADLE_API treadle_status treadle_loss_forward(const treadle_loss* loss,
                                                const treadle_context* context,
                                                const treadle_batch* batch,
                                                const treadle_outputs* outputs);

/** `upstream` is the gradient that reaches each loss, [B]. NULL is 1. */
TREADLE_API treadle_status treadle_loss_backward(const treadle_loss* loss,
                                                 const treadle_context* context,
                                                 const treadle_batch* batch,
                                                 const treadle_tensor* saved,
                                                 const treadle_tensor* upstream,
                                                 const treadle_gradients* gradients);

/** The simple loss that finds a band for `loss`, for pruned training (docs/pruning.md). */
TREADLE_API treadle_status treadle_loss_create_simple(const treadle_loss* loss,
                                                      treadle_loss** simple);

/* The next two choose a band. They read the batch's lengths, which waits for a GPU that holds them,
 * fill its `band_begin` and `band_end`, int32 [B, T] that you provide, and set its `band_width`. */

/** The `s_range` positions a frame that hold the most of the simple loss's `occupancies`. */
TREADLE_API treadle_status treadle_pruned_band(const treadle_loss* loss,
                                               const treadle_context* context,
                                               const treadle_tensor* occupancies, int32_t s_range,
                                               treadle_batch* batch);

/** Label u may be emitted from `left` frames before `alignment`[b, u] to `right` frames after. */
TREADLE_API treadle_status treadle_alignment_band(const treadle_context* context,
                                                  const treadle_tensor* alignment, int32_t left,
                                                  int32_t right, treadle_batch* batch);

/** Waits for the stream, and fails if work on the device has met a bad length or label. */
TREADLE_API treadle_status treadle_synchronize(const treadle_context* context);

typedef struct treadle_aligned_arc {
  int32_t step;     /**< For treadle_loss_step_name(). */
  int32_t frame;    /**< The frame that it leaves, */
  int32_t frames;   /**< and how many it consumes. */
  int32_t position; /**< How many labels lie before it. */
  int32_t unit;     /**< The label that it emits or skips, else the token that it reads, or -1. */
  int32_t advances; /**< Nonzero if it moves past a label, */
  int32_t emits;    /**< and nonzero if it does so by reading it, not by skipping it. */
  float confidence; /**< Its occupancy. */
} treadle_aligned_arc;

typedef struct treadle_alignment {
  double cost; /**< Minus the best path's score: +inf, with no arcs, if there is no path. */
  double loss;
  int64_t arc_count;
  const treadle_aligned_arc* arcs;
} treadle_alignment;

/** Waits for the device, and sets `*alignments` to the B best paths. treadle_free() them. */
TREADLE_API treadle_status treadle_align(const treadle_loss* loss, const treadle_context* context,
                                         const treadle_batch* batch,
                                         treadle_alignment** alignments);

/** docs/alignment.md describes the formats. */
typedef struct treadle_text_options {
  const char* format; /**< "tsv" or NULL, "jsonl", "ctm"; for one utterance "textgrid", "srt". */
  const char* tokens; /**< The contents of a token table's file, or NULL. */
  int32_t words;      /**< Nonzero gives a line per word in place of one per token. */
  double frame_shift; /**< Seconds per frame, or 0. */
} treadle_text_options;

/** Sets `*text` to the timed tokens or words of `count` alignments. treadle_free() it. `ids` names
 * the utterances; with NULL they are numbered. */
TREADLE_API treadle_status treadle_format_alignments(const treadle_alignment* alignments,
                                                     const char* const* ids, int64_t count,
                                                     const treadle_text_options* options,
                                                     char** text);

TREADLE_API void treadle_free(void* result);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */
