#pragma once

#include <cstdint>

#include "codistill/compute/documents.hpp"
#include "codistill/core/tensor.hpp"

namespace codistill {

using Tokens = DeviceSpan<const std::int32_t>;

/// From texts[rows[r], length + 1] to inputs [rows, length] and the targets one further. A text that ends
/// early is padded with -1. Such a target stays -1, and such an input becomes 0.
void split_texts(Tokens texts, DeviceSpan<const Index> rows, Index length, DeviceSpan<std::int32_t> inputs,
                 DeviceSpan<std::int32_t> targets);

/// y[i] = table[tokens[i]], where `table` is [vocabulary, width].
void look_up_embeddings(Tokens tokens, ConstTypedSpan table, Index width, Floats y);

/// grad_table[tokens[i]] += grad_y[i], in the order of i. The row `padding` gets nothing.
void add_embedding_gradients(Tokens tokens, ConstFloats grad_y, Index width, Floats grad_table,
                             Index padding = -1);

/// y[token] = x[token] + table[its position], where `table` is [length, width].
void add_position_embeddings(const Documents& documents, ConstFloats x, ConstFloats table, Index width,
                             Floats y);

/// For packed documents: grad_table[position] += grad_y of each document at that position, in their order.
void add_position_gradients(const Documents& documents, ConstFloats grad_y, Index width, Floats grad_table);

/// log_p[i] = log softmax(logits[i])[targets[i]], or 0 where the target is -1.
void target_log_probabilities(ConstFloats logits, DeviceSpan<const std::int32_t> targets, Index width,
                              Floats log_p);

/// Writes the sum of -log_p.
void sum_negated(ConstFloats log_p, DeviceSpan<double> total);

}  // namespace codistill
