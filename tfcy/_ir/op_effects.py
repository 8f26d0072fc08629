"""What an op may do besides computing its outputs from its inputs."""

from __future__ import annotations

import enum
import re
from typing import Any

from tfcy._ir.registry import registered_op


class Effect(enum.IntFlag):
    """The things that an op, or a run of many, may do besides computing its outputs."""

    NONE = 0
    KEEPS_INPUT = enum.auto()
    """It may hold on to an input's buffer after the run, or write into it."""
    STATE = enum.auto()
    """It uses a resource variable, a table or a random stream, which one session holds."""
    WRITES = enum.auto()
    """It is known to change a variable, a table or a file."""
    DRAWS = enum.auto()
    """It advances a random sequence that has a seed, so that later results depend on it."""
    UNKNOWN = enum.auto()
    """It is stateful in a way that tfcy does not know, so it may change anything."""
    REFERENCE = enum.auto()
    """It has reference edges, as TensorFlow 1 variables do."""
    SWITCH = enum.auto()
    """It is TensorFlow 1 control flow."""
    BRANCH = enum.auto()
    """It is a functional conditional."""
    UNBOUNDED = enum.auto()
    """It may compute for any length of time, as a loop does."""
    BLOCKS = enum.auto()
    """It may wait for another op or another run."""
    STASHES = enum.auto()
    """It passes tensors to other ops of the same run without an edge, as a stack does."""
    MAPPED = enum.auto()
    """Its output is a read-only mapping of a file."""


ASSUMED = Effect.UNKNOWN | Effect.KEEPS_INPUT | Effect.BLOCKS
"""What an op that tfcy does not know is taken to do."""
MAY_WRITE = Effect.WRITES | Effect.UNKNOWN
CHANGES = Effect.WRITES | Effect.DRAWS
"""The effects by which a run is known to change the results of later runs."""
MAY_CHANGE = CHANGES | Effect.UNKNOWN
"""Without these, a run may be repeated, reordered or left out, and no other run can tell."""
_RANDOM = Effect.STATE | Effect.DRAWS

# The first pattern that matches an op's whole name gives its effects. An op that no pattern
# matches has none if it is stateless, and those of ASSUMED otherwise.
_PATTERNS = [
    (Effect.NONE, "(Stateful)?PartitionedCall|Assert|Print(V2)?|CheckNumerics(V2)?|Timestamp"),
    (Effect.NONE, "Empty|DeepCopy|GuaranteeConst|DeviceIndex|StatelessRandomGetAlg"),
    (Effect.NONE, r"NonDeterministicInts|Xla(Reduce(Window)?|(SelectAnd)?Scatter|Variadic\w+)"),
    (Effect.NONE, "Restore(V2|Slice)?|LoadAndRemapMatrix"),
    (Effect.WRITES, "Save(V2|Slices)?|MergeV2Checkpoints|WriteFile"),
    (Effect.STATE, "VarHandleOp|ReadVariableOp|VarIsInitializedOp|VariableShape|DisableCopyOnRead"),
    (Effect.STATE, "ResourceGather(Nd)?|(Anonymous)?(Mutable)?HashTable(OfTensors)?(V2)?"),
    (Effect.STATE | Effect.KEEPS_INPUT, "(Anonymous)?MutableDenseHashTable(V2)?"),
    (Effect.STATE, "LookupTable(Find|Size|Export)(V2)?"),
    (Effect.STATE, r"Sentencepiece\w*Op|WordpieceTokenizeWithOffsets"),  # of TensorFlow Text
    (Effect.STATE | Effect.BLOCKS, "MutexV2|MutexLock|ConsumeMutexLock"),
    (_RANDOM, "Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle|Crop)"),
    (_RANDOM, "(Parameterized)?TruncatedNormal|Multinomial|SampleDistortedBoundingBox(V2)?"),
    (_RANDOM, "(All|(Log)?Uniform|FixedUnigram)CandidateSampler|Fractional(Avg|Max)Pool"),
    (_RANDOM, "CudnnRNN(V[23])?"),
    (Effect.STATE | Effect.WRITES, r"Stateful(Uniform\w*|\w+Normal(V2)?|RandomBinomial)"),
    (Effect.STATE | Effect.WRITES, "Assign(Add|Sub)VariableOp|DestroyResourceOp"),
    (Effect.STATE | Effect.WRITES, r"Resource((Sparse)?Apply\w+|Scatter\w+|StridedSliceAssign)"),
    (Effect.STATE | Effect.WRITES, "ResourceCountUpTo|Rng(ReadAnd)?Skip|LookupTableRemoveV2"),
    (Effect.STATE | Effect.WRITES | Effect.KEEPS_INPUT, "AssignVariableOp"),
    (Effect.STATE | Effect.WRITES | Effect.KEEPS_INPUT, "LookupTable(Import|Insert)(V2)?"),
    (Effect.STATE | Effect.WRITES | Effect.KEEPS_INPUT, "InitializeTable(FromTextFile)?(V2)?"),
    (Effect.KEEPS_INPUT | Effect.UNKNOWN, "Inplace(Add|Sub|Update)|_ParallelConcatUpdate"),
    (Effect.NONE, "Variable(V2)?|IsVariableInitialized|RefIdentity|(Destroy)?TemporaryVariable"),
    (Effect.WRITES, r"Assign(Add|Sub)|(Sparse)?Apply[A-Z]\w+|CountUpTo|StridedSliceAssign"),
    (Effect.WRITES, "Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)"),
    (Effect.WRITES | Effect.KEEPS_INPUT, "Assign"),
    (Effect.SWITCH, "(Ref)?(Switch|Merge)|_SwitchN|RefSelect|ControlTrigger"),
    (Effect.SWITCH | Effect.UNBOUNDED, "(Ref)?(Enter|Exit|NextIteration)|LoopCond"),
    # These live only as long as their run, and come with the loops of TensorFlow 1.
    (Effect.SWITCH | Effect.STASHES, r"TensorArray\w*|Stack(Push|Pop|Close)?(V2)?"),
    (Effect.BRANCH, "(Stateless)?(If|Case)"),
    (Effect.UNBOUNDED, "(Stateless)?While|For|MapDefun|SymbolicGradient|XlaCallModule"),
    (Effect.MAPPED, "ImmutableConst"),
    (Effect.BLOCKS | Effect.KEEPS_INPUT, "BatchFunction"),
    # These are registered as stateless, but are not.
    (ASSUMED, "Batch|Unbatch(Grad)?|PyFuncStateless"),
]
_RESOURCE = 20  # DT_RESOURCE
_known: dict[str, tuple[Any, Effect]] = {}  # the effects, after the OpDef that they came from
CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
LOOP_OPS = ("While", "StatelessWhile")
BRANCH_OPS = ("If", "StatelessIf", "Case", "StatelessCase")


def function_attrs(op_def: Any) -> tuple[str, ...]:
    return tuple(attr.name for attr in op_def.attr if attr.type in ("func", "list(func)"))


def effects_of(op_def: Any) -> Effect:
    """Return the effects of a registered op itself, without those of the functions it calls.

    A random op has `DRAWS` here, although one without a seed does not.
    """
    args = [*op_def.input_arg, *op_def.output_arg]
    references = Effect.REFERENCE if any(arg.is_ref for arg in args) else Effect.NONE
    for effects, pattern in _PATTERNS:
        if re.fullmatch(pattern, op_def.name):
            return effects | references
    uses_handles = references or any(arg.type == _RESOURCE for arg in args)
    if op_def.is_stateful or uses_handles or function_attrs(op_def):
        return ASSUMED | references
    return Effect.NONE


def effects_of_type(op_type: str) -> Effect:
    if (op_def := registered_op(op_type)) is None:
        return ASSUMED
    known = _known.get(op_type)
    if known is None or known[0] is not op_def:
        known = _known[op_type] = op_def, effects_of(op_def)
    return known[1]
