"""A large product's piece, from copies that are laid out for the caches (Goto and van de Geijn, 2008).

A block of b stays in the second-level cache while every row of a passes it, six rows at a time in the first.
So a and the result are walked along their rows, which the CPU's own prefetching follows.
"""

from typing import NamedTuple

from fastsoftmax.kernels.micro.packing import FAR_LEAD, copy_block
from fastsoftmax.kernels.operands.matrices import Strided, moved
from fastsoftmax.kernels.runtime.compiler import Floats, inlined, outlined
from fastsoftmax.kernels.runtime.cpu import LINE_BYTES, VECTOR_BYTES
from fastsoftmax.kernels.simd.register_tiles import OUTER_LINES, add_panel, outer_vectors
from fastsoftmax.kernels.simd.vectors import (
    ceil_div,
    clear,
    itemsize,
    lanes,
    load,
    minimum,
    prefetch,
    round_up,
    store,
)

# A block of b has up to so many columns, each of so many bytes: half of the second-level cache.
BLOCK_COLUMNS, DEPTH_BYTES = 256 if VECTOR_BYTES == 64 else 128, 2048
# The rows of a that are copied together. If a is transposed, they are a few whole cache lines.
BAND_ROWS = 8 * OUTER_LINES


class Piece(NamedTuple):
    """out = start + a b, for operands where they lie."""

    a: Strided
    b: Strided
    start: Strided  # with contiguous rows. It may be out
    out: Floats
    pitch: int  # of out
    rows: int
    depth: int
    columns: int


@inlined
def _copy_pitch(like: Floats) -> int:
    """An odd number of cache lines spreads the rows over the cache's sets."""
    return (DEPTH_BYTES + LINE_BYTES) // itemsize(like)


@inlined
def panel_room(a: Strided, rows: int, columns: int) -> int:
    """The scratch elements for a piece. If a must be copied, it is kept for all the blocks of b."""
    copied = round_up(rows, BAND_ROWS) if a.across != 1 and columns > BLOCK_COLUMNS else BAND_ROWS
    return BLOCK_COLUMNS * DEPTH_BYTES // itemsize(a.data) + copied * _copy_pitch(a.data)


@inlined
def _pack_block(b: Strided, depth: int, columns: int, block: Floats) -> None:
    """Copy b into strips that are as wide as the register tile. The last is padded with zeros."""
    width, strip = lanes(block), outer_vectors(block) * lanes(block)
    if b.across != 1:
        clear(
            block + columns // strip * strip * depth,
            (round_up(columns, strip) - columns // strip * strip) * depth,
        )
        for c in range(0, columns, strip):
            count = minimum(strip, columns - c)
            copy_block(b.data + c * b.across, b.down, b.across, block + c * depth, strip, 1, depth, count)
        return
    for i in range(depth):
        line = b.data + i * b.down
        for c in range(0, columns, strip):
            for v in range(outer_vectors(block)):
                j = c + v * width
                prefetch(line + FAR_LEAD * b.down + j)
                store(block + c * depth + i * strip + v * width, load(line + j, columns - j))


@outlined
def _add_band(band: Piece) -> None:
    """For a packed b, and an a of whole register tiles."""
    a, (block, _, _), start, out, pitch, rows, depth, columns = band
    strip, line = outer_vectors(block) * lanes(block), LINE_BYTES // itemsize(block)
    for r in range(0, rows, OUTER_LINES):
        for c in range(0, columns, strip):
            tile = out + r * pitch + c
            for j in range(strip - 1, -1, -line):
                for i in range(OUTER_LINES):
                    prefetch(tile + i * pitch + j)
            add_panel(
                a.data + r * a.down,
                a.down,
                block + c * depth,
                depth,
                rows - r,
                columns - c,
                start.data + r * start.down + c,
                start.down,
                tile,
                pitch,
            )


@inlined
def _add_block(part: Piece, block: Floats, copies: Floats, kept: bool, copied: bool) -> None:
    """For one block of b. With `kept`, each band of a has a place of its own among the copies."""
    (a, b, start, out, pitch, rows, depth, columns), copy_pitch = part, _copy_pitch(block)
    _pack_block(b, depth, columns, block)
    for top in range(0, rows, BAND_ROWS):
        count, band = minimum(BAND_ROWS, rows - top), moved(a, top, 0)
        if a.across != 1 or count % OUTER_LINES:
            copy = copies + (top * copy_pitch if kept else 0)
            if not copied:
                clear(copy + count * copy_pitch, (round_up(count, OUTER_LINES) - count) * copy_pitch)
                copy_block(band.data, a.down, a.across, copy, copy_pitch, 1, count, depth)
            band = Strided(copy, copy_pitch, 1)
        packed = Strided(block, 0, 1)
        _add_band(Piece(band, packed, moved(start, top, 0), out + top * pitch, pitch, count, depth, columns))


@inlined
def _part(piece: Piece, j: int, depth: int, c: int, columns: int) -> Piece:
    a, b, start, out, pitch, rows, _, _ = piece
    start = Strided(out + c, pitch, 1) if j else moved(start, 0, c)
    depth, columns = minimum(depth, piece.depth - j), minimum(columns, piece.columns - c)
    return Piece(moved(a, 0, j), moved(b, j, c), start, out + c, pitch, rows, depth, columns)


@outlined
def add_by_panels(piece: Piece, room: Floats) -> None:
    """How the depth is cut, and so every bit, depends on its length alone."""
    strip, most = outer_vectors(room) * lanes(room), DEPTH_BYTES // itemsize(room)
    depth = ceil_div(piece.depth, ceil_div(piece.depth, most))
    columns = round_up(ceil_div(piece.columns, ceil_div(piece.columns, BLOCK_COLUMNS)), strip)
    kept = piece.a.across != 1 and piece.columns > BLOCK_COLUMNS
    for j in range(0, piece.depth, depth):
        for c in range(0, piece.columns, columns):
            _add_block(
                _part(piece, j, depth, c, columns), room, room + BLOCK_COLUMNS * most, kept, kept and c > 0
            )
