"""The Triton kernels of the fixtures, the demo and the comparison on a GPU."""

import triton
import triton.language as tl

# Triton 3.3 has only the experimental name.
make_tensor_descriptor = getattr(tl, "make_tensor_descriptor", None) or tl._experimental_make_tensor_descriptor


@triton.jit
def scale(source, result, bias, factor, count, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + index * stride, mask=index < count) * factor
    if bias is not None:
        values += tl.load(bias)
    tl.store(result + index, values, mask=index < count)


@triton.jit
def add_scalars(result, flag, small: tl.int8, large, huge, wide: tl.float64, pair):
    tl.store(result, small + large + huge.to(tl.int64) + wide + pair[0] + pair[1], mask=flag)


@triton.jit
def read_device_tile(source, result, row_count, column_count):
    tiles = make_tensor_descriptor(source, [row_count, column_count], [column_count, 1], [8, 16])
    index = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(result + tl.program_id(0) * 128 + index, tiles.load([tl.program_id(0) * 8, 0]))


@triton.jit
def read_host_tile(tiles, result, first_row):
    index = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(result + index, tiles.load([first_row, 0]))


@triton.jit
def read_mapped_tile(tensor_map, result):
    tl.store(result + tl.arange(0, 128), tl._experimental_descriptor_load(tensor_map, [0], [128], tl.float32))


@triton.jit
def softmax(source, result, column_count, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * column_count + column
    row = tl.load(source + index, mask=column < column_count, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(result + index, weights / tl.sum(weights, axis=0), mask=column < column_count)


@triton.jit
def matmul(a, b, c, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    row = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    column = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        inner = start + tl.arange(0, TILE_K)
        total = tl.dot(tl.load(a + row * k + inner[None, :]), tl.load(b + inner[:, None] * n + column), total)
    tl.store(c + row * n + column, total.to(tl.float16))


@triton.jit
def matmul_host_descriptors(a, b, c, k, TILE: tl.constexpr):
    row = tl.program_id(0) * TILE
    column = tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def matmul_device_descriptors(a, b, c, m, n, k, TILE: tl.constexpr):
    a_tiles = make_tensor_descriptor(a, [m, k], [k, 1], [TILE, TILE])
    b_tiles = make_tensor_descriptor(b, [k, n], [n, 1], [TILE, TILE])
    c_tiles = make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE])
    matmul_host_descriptors(a_tiles, b_tiles, c_tiles, k, TILE)


@triton.jit
def attention(queries, keys, values, result, score_factor, length, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Causal attention of one head and one tile of queries, with a running softmax."""
    head_offset = tl.program_id(1) * length * WIDTH
    feature = tl.arange(0, WIDTH)[None, :]
    query_index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    query_tile = tl.load(queries + head_offset + query_index[:, None] * WIDTH + feature)
    peak = tl.full((TILE,), -float("inf"), tl.float32)
    denominator = tl.zeros((TILE,), tl.float32)
    numerator = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        key_index = start + tl.arange(0, TILE)
        offsets = head_offset + key_index[:, None] * WIDTH + feature
        scores = tl.dot(query_tile, tl.trans(tl.load(keys + offsets))) * score_factor
        scores = tl.where(key_index[None, :] <= query_index[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        denominator = denominator * decay + tl.sum(weights, axis=1)
        numerator = tl.dot(weights.to(tl.float16), tl.load(values + offsets), numerator * decay[:, None])
        peak = new_peak
    output = (numerator / denominator[:, None]).to(tl.float16)
    tl.store(result + head_offset + query_index[:, None] * WIDTH + feature, output)
