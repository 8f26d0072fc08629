"""Joins compiled programs to their weights, which programs share where they are equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from tfcy import dtypes
from tfcy._backends.executable import Executable
from tfcy._backends.variables import VariableStates
from tfcy._core.run_counter import RunGate
from tfcy._cpu.compiled import (
    Code,
    CompiledProgram,
    Computed,
    LargeConstant,
    Literal,
    Packing,
    Recipe,
    Table,
    Variable,
)
from tfcy._cpu.linked import LinkedProgram, ProgramRing
from tfcy._cpu.program import Kernels, Program, chosen_instruction_set
from tfcy._cpu.spilling import Spill, is_spilled
from tfcy._cpu.weights import Weight
from tfcy._ir.constant import Array, Constant
from tfcy._platform.cpus import usable_cpus
from tfcy._platform.locks import ForkSafeLock

_MIN_TABLE_SIZE = 1 << 14  # Copying fewer elements takes no longer than a run of TensorFlow.
MakeReader = Callable[[list[str], list[str]], Executable]
"""Takes the names of variables, and of those among them that are large and read in place, as
embedding tables are. Returns an executable that fetches all of them without a copy."""
_share: Callable[[Array], Array] | None = None


def share_weights_with(share: Callable[[Array], Array]) -> None:
    """From now on, replace each lasting weight of a model without a session by `share(weight)`.

    That returns an equal array, which may be read-only and lie in memory that processes share.
    """
    global _share
    _share = lambda array: array if array.dtype.hasobject else share(array)  # noqa: E731


def keep_in_memory(constant: Constant) -> None:
    """Make a constant that no program has linked hold its elements, wherever they came from."""
    array = _share(constant.read()) if _share else constant.read()
    constant.read = lambda: array


class Linker:
    """Links the programs of one model or session, for up to `threads` threads (0: all cores).

    With `make_reader`, another back end owns the variables. Programs then borrow their values, and
    follow the states in `variables`. Without it, variables are linked as constants, except for
    those in `state`, which the model's own runs write.
    """

    def __init__(
        self, threads: int, make_reader: MakeReader | None = None, precision: str = "float32"
    ) -> None:
        self.kernels, self._cores = Kernels(chosen_instruction_set(), precision), usable_cpus()
        self.threads = min(threads or self._cores, self._cores)
        self.gate = RunGate()
        self.ring = ProgramRing()
        self.variables = VariableStates(self.ring)
        self.state: dict[Hashable, Weight] = {}
        self._make_reader = make_reader
        self._weights: WeakValueDictionary[bytes, Weight] = WeakValueDictionary()
        self._programs: WeakSet[LinkedProgram] = WeakSet()
        self._lock = ForkSafeLock()

    @property
    def target(self) -> str:
        """What programs are compiled for, in words."""
        return f"for {self.kernels.name}, on up to {self.threads} thread(s)"

    def kernels_in(self, precision: str) -> Kernels:
        """One linker serves every precision, so that all programs follow the same variables."""
        own = self.kernels
        return own if precision == own.precision else Kernels(own.name, precision)

    def link(
        self,
        program: CompiledProgram,
        find_constant: Callable[[Hashable], Constant],
        values: Mapping[Hashable, Constant],
    ) -> LinkedProgram:
        """Make a program's weights. `values` has the tables, and the variables that are fixed."""

        def stored(recipe: Recipe) -> Constant | None:
            if isinstance(recipe.origin, LargeConstant):
                return find_constant(recipe.origin.key)
            if (
                isinstance(recipe.origin, Variable | Table)
                and recipe.origin.identity not in self.state
            ):
                return values.get(recipe.origin.identity)
            return None

        with self._lock:
            made = self._make_weights(program, stored)
            borrowed = {
                key: recipe.origin.name
                for key, recipe in program.recipes.items()
                if isinstance(recipe.origin, Variable) and not stored(recipe)
            }
            reader = None
            if borrowed and self._make_reader:
                in_place = borrowed.keys() & program.weights
                sizes = {borrowed[key]: math.prod(program.recipes[key].shape) for key in in_place}
                tables = [name for name, size in sizes.items() if size >= _MIN_TABLE_SIZE]
                reader = self._make_reader(list(borrowed.values()), tables)
            changing = [key for key in program.recipes if key in made and made[key].changes]
            linked = LinkedProgram(
                self._program(program.code),
                [made[key] for key in program.weights],
                [made[key] for key in borrowed],
                [made[key] for key in changing if key not in borrowed],
                reader,
                self.ring,
                self.gate,
                program.expected,
                program.reads_scattered_rows,
            )
            self._programs.add(linked)
        return linked

    def close(self) -> None:
        """Refuse new runs, wait for the current ones, and free the programs' memory."""
        self.gate.close()
        with self._lock:
            for program in self._programs:
                program.release()

    def _program(self, code: Code) -> Program:
        return Program(self.kernels, *code, self.threads, self._cores)

    def _make_weights(
        self, program: CompiledProgram, stored: Callable[[Recipe], Constant | None]
    ) -> dict[bytes, Weight]:
        """Return the weights that a program reads, and all that are needed to renew them."""
        recipes = program.recipes
        made = {key: found for key in recipes if (found := self._weights.get(key))}
        kept = set(program.weights)
        # Each variable that is borrowed must have a value, even if nothing uses it.
        variables = (key for key in recipes if isinstance(recipes[key].origin, Variable))
        kept.update(key for key in variables if not stored(recipes[key]))
        needed = set(kept)
        for key in reversed(recipes):
            if key in needed and (key not in made or made[key].changes):
                needed.update(_sources(recipes[key]))
        # A source is dropped after its last use, so only one unpacked matrix is held at a time.
        ordered = [key for key in recipes if key in needed]
        last_users = {source: key for key in ordered for source in _sources(recipes[key])}
        shared = _lasting(program, stored) if _share and not self._make_reader else ()
        spill = Spill()
        for key in ordered:
            recipe = recipes[key]
            if key not in made:
                share = _share if key in shared else None
                made[key] = self._weights[key] = self._make(recipe, stored(recipe), made, share)
            for source in _sources(recipe):
                if source in kept or source not in made or made[source].changes:
                    continue
                assert isinstance(recipe.origin, Computed)
                constant, packing = stored(recipes[source]), recipe.origin.packing
                if constant and packing:
                    constant.read = partial(_unpack, made[key], packing, self.kernels.panel_columns)
                elif constant and recipe.origin.is_lossy and not self._make_reader:
                    spill.move_out(constant)
                if last_users[source] == key:
                    del made[source]
        return {key: made[key] for key in ordered if key in made}

    def _make(
        self,
        recipe: Recipe,
        stored: Constant | None,
        made: dict[bytes, Weight],
        share: Callable[[Array], Array] | None,
    ) -> Weight:
        code, shape, origin = recipe
        if stored is not None:
            weight = Weight.constant(share(stored.read()) if share else stored.read())
            if not is_spilled(stored):
                stored.read = weight.read  # so that an unaligned original can be freed
            return weight
        if isinstance(origin, Literal):
            if isinstance(origin.data, list):
                return Weight.constant(np.array(origin.data, object))
            return Weight.constant(np.frombuffer(origin.data, dtypes._from_code(code)))
        if isinstance(origin, Variable):
            own = self.state.get(origin.identity)
            return own or Weight.variable(code, shape, self.variables, origin.identity)
        assert isinstance(origin, Computed)
        weight = Weight.computed(self._program(origin.code), [made[key] for key in origin.sources])
        return Weight.constant(share(weight.read())) if share and not weight.changes else weight


def _lasting(program: CompiledProgram, stored: Callable[[Recipe], Constant | None]) -> set[bytes]:
    """Return the weights that outlast linking: the program's, and those that hold stored values."""
    lasting = {key for key, recipe in program.recipes.items() if stored(recipe)}
    for key, (_, _, origin) in program.recipes.items():
        if isinstance(origin, Computed) and (origin.packing or origin.is_lossy):
            [source] = origin.sources
            if stored(program.recipes[source]):
                lasting.discard(source)
                lasting.add(key)
    return lasting.union(program.weights)


def _sources(recipe: Recipe) -> list[bytes]:
    return recipe.origin.sources if isinstance(recipe.origin, Computed) else []


def _unpack(weight: Weight, packing: Packing, panel: int) -> Array:
    """Undo the `pack` kernel and the views before it, so that no other copy need be kept."""
    *batch, depth, columns = packing.shape
    packed = weight.read()
    panels = np.split(packed, range(depth * panel, packed.shape[-1], depth * panel), -1)
    array = np.concatenate([part.reshape(*batch, depth, -1) for part in panels], -1)[..., :columns]
    for order, before in packing.views:
        array = array.reshape(before) if order is None else array.transpose(np.argsort(order))
    return np.ascontiguousarray(array).reshape(array.shape)
