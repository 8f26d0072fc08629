"""Tells the user when a lower precision would change nothing."""

from __future__ import annotations

import warnings

from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.op_effects import MAY_WRITE
from tfcy._messages import list_names
from tfcy._run.precisions import FULL, LACKS_BFLOAT16
from tfcy.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tfcy.models.model import Model
from tfcy.models.signature import Signature
from tfcy.models.standalone.context import why_needs_session

_MAX_REASONS = 5


def check_model_is_lowered(model: Model) -> None:
    """Close a new model and raise, unless some signature runs in the precision it was asked for.

    If the CPU cannot run that precision, only warn, so that one program suits every machine.
    """
    asked = model._context.precision
    if asked == FULL:
        return
    if not _is_available(asked):
        message = f"{LACKS_BFLOAT16}, so the model runs in float32. 'int8' works on any CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return
    try:
        _find_lowered_signature(model)
    except BaseException:
        model.close()
        raise


def check_signature_is_lowered(signature: Signature) -> None:
    """Raise if the only signature that will be called is one that its precision does not change."""
    asked = signature._context.precision
    if asked != FULL and _is_available(asked) and (reason := _why_unchanged(signature)):
        raise InvalidArgumentError(
            f"precision={asked!r} would change nothing in signature {signature.name!r} with the "
            f"outputs {list_names(signature.outputs)}: {reason}"
        )


def _is_available(precision: str) -> bool:
    return Kernels(chosen_instruction_set(), precision).precision == precision


def _find_lowered_signature(model: Model) -> None:
    """Prepare signatures until one is lowered. Those that would load TensorFlow come last."""
    waiting = sorted(model.signatures.values(), key=lambda item: item is not model._default)
    names_by_reason: dict[str, list[str]] = {}
    for may_hand_over in (False, True):
        for signature in list(waiting):
            try:
                if not may_hand_over and why_needs_session(signature):
                    continue
                if not (reason := _why_unchanged(signature)):
                    return
            except (InvalidArgumentError, NotFoundError, UnimplementedError) as error:
                reason = f"it cannot run ({error})"
            waiting.remove(signature)
            names_by_reason.setdefault(reason, []).append(signature.name)
    reasons = [
        f"In signature {list_names(names)}, {reason}" for reason, names in names_by_reason.items()
    ]
    raise InvalidArgumentError(
        f"precision={model._context.precision!r} would change nothing in this model. "
        + (". ".join(reasons[:_MAX_REASONS]) or "It applies to signatures, and the model has none")
    )


def _why_unchanged(signature: Signature) -> str:
    context = signature._context
    if signature._effects & MAY_WRITE:
        # The model counts as changed once such a signature has a plan, so this one is not kept.
        had_changed = context.may_have_changed
        try:
            lowered = signature._make_plan().choice.lowered
        finally:
            if context.has_session:
                context.session._may_have_changed = had_changed
    else:
        lowered = signature._plan.choice.lowered
    return lowered.why_unchanged if lowered.precision == FULL else ""
