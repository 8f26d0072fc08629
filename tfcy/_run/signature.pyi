from contextvars import ContextVar
from typing import Any

from typing_extensions import disjoint_base

from tfcy._run.plan import Plan

call_in_trace: ContextVar[Any]

@disjoint_base
class NamedPlan(Plan):
    @property
    def computed_defaults(self) -> frozenset[str]: ...
    def named(self, request: object) -> dict[str, Any]: ...
    def request(self, args: tuple[object, ...], inputs: dict[str, object]) -> object: ...

@disjoint_base
class SignatureBase:
    """The compiled part of `Signature`, which every call passes through."""

    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]:
        """Compute the outputs from the inputs. All but the briefest runs release the GIL.

        Parameters
        ----------
        *args : mapping, table or array-like
            At most one argument: a mapping of names to values, a table with columns for the
            inputs, or the value of the only required input.
        **inputs : array-like
            Inputs by name. Those that have a default may be left out.

        Returns
        -------
        dict
            The value of each output, in the order of `outputs`.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If an input is missing or unknown, or has the wrong dtype or shape.
        tfcy.errors.DeadlineExceededError
            If the run outlasts the model's timeout.
        tfcy.errors.FailedPreconditionError
            If the model is closed.
        tfcy.errors.NotFoundError
            If TensorFlow has no kernel for an op that an output needs.
        tfcy.errors.OpError
            If an op fails. The subclass is that of TensorFlow's status code.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"][:3]
        >>> signature(image=images)["digit"]
        array([2, 8, 2])
        >>> signature({"image": images})["digit"]
        array([2, 8, 2])
        >>> signature(images)["digit"]
        array([2, 8, 2])
        """
    async def run_async(self, /, *args: object, **inputs: object) -> dict[str, Any]:
        """Call the signature on a thread of the event loop's default executor.

        Cancelling the `await` does not stop the run. For many small concurrent requests, a
        `Batcher` is faster.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call.

        Returns
        -------
        dict
            The value of each output.

        Examples
        --------
        >>> import asyncio
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> async def classify(images):
        ...     outputs = await signature.run_async(image=images)
        ...     return outputs["digit"]
        >>> asyncio.run(classify(np.load("examples/digits/held_out.npz")["images"][:3]))
        array([2, 8, 2])
        """
    def run(self, inputs: object, out: object = None) -> dict[str, Any]:
        """Call the signature, and write the results into arrays that you provide.

        Parameters
        ----------
        inputs : mapping, table or array-like
            The inputs by name, or the value of the only required input.
        out : mapping of str to numpy.ndarray, or numpy.ndarray, optional
            An array for any of the outputs, with that output's dtype and shape. An array without
            a name is for the only output. If the model itself fails, they may be partly written.

        Returns
        -------
        dict
            Every output. For a name in `out`, the value is the array that you gave.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If an input or an array in `out` does not fit. No array has been changed then.
        tfcy.errors.OpError
            If the run fails, as for a call.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> digits = np.full(5, -1, np.int64)
        >>> outputs = signature.run({"image": images[:3]}, out={"digit": digits[:3]})
        >>> digits
        array([ 2,  8,  2, -1, -1])
        """
    @property
    def _plan(self) -> NamedPlan: ...
    @property
    def backend(self) -> str:
        """The back end that runs it: 'compiled', 'tensorflow', or 'mixed' for some of each."""
    def explain(self) -> str:
        """Describe which ops run on which back end, whether requests can be merged, and why.

        Returns
        -------
        str
            Several lines for a person to read.

        Examples
        --------
        >>> print(tfcy.load("examples/digits/model").default_signature.explain())
        All ... ops are covered, and are compiled into 5 step(s) for ...
          softmax: sequential/dense_1/Softmax
          ...
        Its rows are independent, so requests can be merged.
        """
    @property
    def executor(self) -> str:
        """The executor with which TensorFlow runs it, or would: 'single', 'inline' or 'pool'."""

@disjoint_base
class ModelBase:
    """The compiled part of `Model`, which passes a call on to the default signature."""

    _default: Any
    def __call__(self, /, *args: object, **inputs: object) -> dict[str, Any]:
        """Call the default signature.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call of a `Signature`.

        Returns
        -------
        dict
            The value of each output.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the model has no default signature, or the inputs do not fit it.
        tfcy.errors.OpError
            If the run fails, as for a call of a `Signature`.
        """
    async def run_async(self, /, *args: object, **inputs: object) -> dict[str, Any]:
        """Call the default signature on a thread of the event loop's default executor.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call of a `Signature`.

        Returns
        -------
        dict
            The value of each output.

        Examples
        --------
        >>> import asyncio
        >>> model = tfcy.load("examples/digits/model")
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> asyncio.run(model.run_async(image=images[:3]))["digit"]
        array([2, 8, 2])
        """
