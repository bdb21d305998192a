"""Numbering the distinct rows of a matrix, in the order in which they are first seen."""

import numpy as np

from .jit import Array, in_place, inline


@inline
def _slot(slots: Array, known: Array, rows: Array, i: int, columns: Array) -> int:
    """Where row i stands in the hash table, or would."""
    code = np.uint64(0)
    for column in columns:
        code = (code ^ rows[i, column]) * np.uint64(0x9E3779B97F4A7C15)
        code ^= code >> np.uint64(32)
    mask = len(slots) - 1
    slot = np.int64((code * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(33)) & mask
    while slots[slot] >= 0:
        same = True
        for k in range(len(columns)):
            same &= known[slots[slot], k] == rows[i, columns[k]]
        if same:
            break
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@in_place
def _number(slots: Array, known: Array, size: int, rows: Array, columns: Array, adding: bool, ids: Array) -> int:
    for i in range(len(rows)):
        slot = _slot(slots, known, rows, i, columns)
        if slots[slot] < 0 and adding:
            for k in range(len(columns)):
                known[size, k] = rows[i, columns[k]]
            slots[slot] = size
            size += 1
        ids[i] = slots[slot]
    return size


class Interner:
    """Rows of floats are equal only bit for bit, so 0 is not −0. Only their `columns` count."""

    def __init__(self, columns: Array) -> None:
        self.columns = np.asarray(columns, np.int64)
        self.size = 0
        self._known = np.empty((0, len(columns)), np.uint64)
        self._slots = np.full(1, -1, np.int32)

    @property
    def rows(self) -> Array:
        return self._known[: self.size].view(np.float64)

    def _reserve(self, size: int) -> None:
        old, room = self._known[: self.size], 1 << size.bit_length()
        self._known = np.empty((room, len(self.columns)), np.uint64)
        self._slots = np.full(2 * room, -1, np.int32)
        _number(self._slots, self._known, 0, old, np.arange(len(self.columns)), True, np.empty(len(old), np.int32))

    def _look_up(self, rows: Array, adding: bool) -> Array:
        ids, bits = np.empty(len(rows), np.int32), np.ascontiguousarray(rows, np.float64).view(np.uint64)
        self.size = _number(self._slots, self._known, self.size, bits, self.columns, adding, ids)
        return ids

    def add(self, rows: Array) -> Array:
        """Each row's number. One that is new gets the next."""
        if self.size + len(rows) > len(self._known):
            self._reserve(self.size + len(rows))
        return self._look_up(rows, adding=True)

    def find(self, rows: Array) -> Array:
        """Each row's number, or −1."""
        return self._look_up(rows, adding=False)
