#pragma once

#include <optional>

#include "memory/constant_bank.hpp"
#include "memory/resource.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

// These queue one transfer each. The caller has checked the ranges, and `stream` belongs to the destination's context.

void write_memory(const StreamScope& stream, const ResourcePointer& destination, std::size_t offset, ByteSpan value);
void fill_memory(const StreamScope& stream, const ResourcePointer& destination, ByteSpan pattern);
void copy_memory(const StreamScope& stream, const ResourcePointer& destination, const ResourcePointer& source);

/// The copy runs in the context of the destination, whose constants it may write, unless that is pinned memory. A
/// stream of the other context is ordered before and after it.
void copy_between_contexts(const ResourcePointer& destination, const ResourcePointer& source, StreamRef stream_ref);

/// Throws `invalid_argument` unless the sizes are equal and the ranges are identical or disjoint.
void check_copy(const Resource& destination, const Resource& source);

/// Returns the shortest prefix of `pattern`, found by repeated halving, whose repetition equals `pattern`.
ByteSpan find_shortest_period(ByteSpan pattern);

}  // namespace cumod::detail
