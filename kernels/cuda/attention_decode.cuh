// Attention for a few tokens, bound by memory bandwidth. One token is too little work to fill a
// GPU, so the cache is split between blocks, and a second kernel merges their results.
// With no tensor cores in it, this is also SM75's prefill.
#pragma once

#include "attention.cuh"

// Query heads of one KV head that share a block, and so share each load of the cache.
constexpr int DECODE_HEADS = 4;
// Positions that a reader loads before it updates its softmax.
constexpr int DECODE_BATCH = 4;
// Elements of a head that one lane holds.
constexpr int HEAD_SPAN = CHUNK_BYTES / Bf16::BYTES;

// One lane's part of the online softmax of one head.
struct RunningSoftmax {
  float largest = NO_SCORE;
  float sum = 0.0f;
  float output[HEAD_SPAN] = {};

  KT_INLINE void add(const float (&scores)[DECODE_BATCH], const float (&values)[DECODE_BATCH][HEAD_SPAN]) {
    const float before = largest;
#pragma unroll
    for (int i = 0; i < DECODE_BATCH; ++i) largest = fmaxf(largest, scores[i]);
    const float shrink = fast_exp2(before - largest);
    sum *= shrink;
#pragma unroll
    for (int j = 0; j < HEAD_SPAN; ++j) output[j] *= shrink;

#pragma unroll
    for (int i = 0; i < DECODE_BATCH; ++i) {
      const float weight = scores[i] == NO_SCORE ? 0.0f : fast_exp2(scores[i] - largest);
      sum += weight;
#pragma unroll
      for (int j = 0; j < HEAD_SPAN; ++j) output[j] += weight * values[i][j];
    }
  }
};

// Brings `count` partial results, `stride` floats apart and each laid out as `Attention::partial`,
// to a common maximum and adds them up, for one element of the head.
struct Merged {
  float largest = NO_SCORE;
  float sum = 0.0f;
  float output = 0.0f;

  KT_INLINE Merged(const float* partials, int count, int stride, int size, int element) {
    for (int i = 0; i < count; ++i) largest = fmaxf(largest, partials[i * stride + size]);
    for (int i = 0; i < count; ++i) {
      const float* partial = partials + i * stride;
      const float weight = fast_exp2(partial[size] - largest);
      sum += weight * partial[size + 1];
      output += weight * partial[element];
    }
  }
};

// Grid: tokens * splits, by kv_heads * ceil(heads / kv_heads / DECODE_HEADS).
template <int SIZE>
KT_INLINE void attention_decode(const Attention& a) {
  // A *reader* is the run of lanes that holds one position's key and value.
  constexpr int LANES = SIZE / HEAD_SPAN;
  constexpr int READERS = THREADS / LANES;
  __shared__ float results[DECODE_HEADS][READERS][SIZE + 2];

  const int token = blockIdx.x / a.splits, split = blockIdx.x % a.splits;
  const int shared_by = a.heads / a.kv_heads;
  const int kv_head = blockIdx.y % a.kv_heads;
  const int first_head = kv_head * shared_by + blockIdx.y / a.kv_heads * DECODE_HEADS;
  const int heads = min(DECODE_HEADS, (kv_head + 1) * shared_by - first_head);
  const int reader = threadIdx.x / LANES, part = threadIdx.x % LANES;

  float queries[DECODE_HEADS][HEAD_SPAN];
#pragma unroll
  for (int h = 0; h < DECODE_HEADS; ++h) {
    const size_t offset = a.query_offset(token, first_head + min(h, heads - 1));
    Bf16::unpack(load_chunk(a.queries + offset + part * CHUNK_BYTES), queries[h]);
  }

  RunningSoftmax softmax[DECODE_HEADS];
  const int end = min((split + 1) * a.split_keys, a.past + token + 1);
  // Every lane makes every turn, because the shuffles need the whole warp.
#pragma unroll 1
  for (int start = split * a.split_keys; start < end; start += READERS * DECODE_BATCH) {
    float keys[DECODE_BATCH][HEAD_SPAN], values[DECODE_BATCH][HEAD_SPAN];
#pragma unroll
    for (int i = 0; i < DECODE_BATCH; ++i) {
      const int position = min(start + i * READERS + reader, end - 1);
      const size_t offset = a.cache_offset(position, kv_head) + part * CHUNK_BYTES;
      Bf16::unpack(load_chunk(a.keys + offset), keys[i]);
      Bf16::unpack(load_chunk(a.values + offset), values[i]);
    }
#pragma unroll
    for (int h = 0; h < DECODE_HEADS; ++h) {
      float scores[DECODE_BATCH];
#pragma unroll
      for (int i = 0; i < DECODE_BATCH; ++i) {
        float dot = 0.0f;
#pragma unroll
        for (int j = 0; j < HEAD_SPAN; ++j) dot += queries[h][j] * keys[i][j];
        const float score = sum_across<LANES>(dot) * (a.scale * LOG2_E);
        scores[i] = start + i * READERS + reader < end ? score : NO_SCORE;
      }
      softmax[h].add(scores, values);
    }
  }

#pragma unroll
  for (int h = 0; h < DECODE_HEADS; ++h) {
    float* result = results[h][reader];
#pragma unroll
    for (int j = 0; j < HEAD_SPAN; ++j) result[part * HEAD_SPAN + j] = softmax[h].output[j];
    if (part == 0) {
      result[SIZE] = softmax[h].largest;
      result[SIZE + 1] = softmax[h].sum;
    }
  }
  __syncthreads();

#pragma unroll 1
  for (int i = threadIdx.x; i < heads * SIZE; i += THREADS) {
    const int h = i / SIZE, element = i % SIZE;
    const Merged merged(&results[h][0][0], READERS, SIZE + 2, SIZE, element);
    float* partial = a.partial(token, first_head + h, split);
    partial[element] = merged.output;
    if (element == 0) {
      partial[SIZE] = merged.largest;
      partial[SIZE + 1] = merged.sum;
    }
  }
}

// Grid: tokens by heads.
KT_INLINE void attention_merge(const Attention& a) {
  const int token = blockIdx.x, head = blockIdx.y, element = threadIdx.x;
  if (element >= a.size) return;
  const Merged merged(a.partial(token, head, 0), a.splits, a.size + 2, a.size, element);
  a.output[(size_t(token) * a.heads + head) * a.size + element] = merged.output / merged.sum;
}
