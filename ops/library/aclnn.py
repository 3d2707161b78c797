"""Makes any aclnn call from Python, on torch_npu's stream and task queue."""

import functools
import re
import reprlib
from collections.abc import Callable
from typing import Any

import torch

from ascend_ops.library import aclnn_kinds, launcher

# csrc/npu/abi.h has room for this many, plus the two arguments that end every call.
_MOST_ARGUMENTS = 126


class Aclnn:
    """One call of CANN's operator library. Declaring it builds and imports nothing.

    ::

        RMS_NORM = Aclnn("aclnnRmsNorm", "Tensor x, Tensor g, double eps, Tensor y, Tensor rstd")
        RMS_NORM(x, g, 1e-6, y, rstd)

    `arguments` are those of the call's ``GetWorkspaceSize`` function, without its last two, and at
    most 126. A symbol carries no signature, so copy the kinds from CANN's header: a ``double``
    declared for a ``float`` would corrupt the call.

    ========================  ===================  ==========================================
    Kind                      In C                 In Python
    ========================  ===================  ==========================================
    ``Tensor``                ``aclTensor*``       a tensor on the NPU, with any strides
    ``Tensor[]``              ``aclTensorList*``   a list of tensors; null if it is empty
    ``Scalar``                ``aclScalar*``       a bool, int, float or complex
    ``Scalar[]``              ``aclScalarList*``   a list of them
    ``int[]``                 ``aclIntArray*``     a list of integers, or a shape
    ``float[]``               ``aclFloatArray*``   a list of numbers
    ``bool[]``                ``aclBoolArray*``    a list of bools
    ``str``                   ``char*``            a string, passed as UTF-8
    ``dtype``                 ``aclDataType``      a ``torch.dtype``
    ``bool``                  ``bool``             a bool
    ``int8`` to ``int64``     ``int8_t``, ...      an integer in range; C's ``int`` is ``int32``
    ``uint8`` to ``uint64``   ``uint8_t``, ...     an integer in range
    ``float``, ``double``     the same             a number in range
    ========================  ===================  ==========================================

    A ``?`` after a pointer's kind, as in ``Tensor? bias``, lets None stand for null. A tensor is
    labelled ND unless its kind names a format, as in ``Tensor(NCHW) x`` or ``Tensor(NCL)[]? xs``:
    NC, NCL, NCHW, NHWC, HWCN, NCDHW or NDHWC. That is a label only, and moves no data.

    The caller allocates the outputs. All tensors must be on one NPU, and none may have a private
    format. Make the call inside an operator's route. The operator then ensures that, and handles
    autograd and ``torch.compile``.
    """

    def __init__(self, name: str, arguments: str) -> None:
        if not re.fullmatch(r"acl\w+(?<!GetWorkspaceSize)", name, re.ASCII):
            raise ValueError(f"Aclnn: name must be a call's, such as 'aclnnAdd', got {name!r}")
        self.name = name
        self._parameters = aclnn_kinds.parse(name, arguments)
        if (count := len(self._parameters)) > _MOST_ARGUMENTS:
            raise ValueError(f"{name}: at most {_MOST_ARGUMENTS} arguments, got {count}")

    def __repr__(self) -> str:
        return f"<Aclnn {self.name}({', '.join(self._names)})>"

    def __call__(self, /, *values: Any, **named: Any) -> None:
        """Checks the arguments, given in order or by name, and launches the call."""
        if named or len(values) != len(self._parameters):
            values = self._in_order(values, named)
        accepted = []
        for value, (name, kind, _) in zip(values, self._parameters, strict=True):
            try:
                accepted.append(kind.accept(value))
            except (TypeError, OverflowError) as fault:
                error = TypeError if isinstance(fault, TypeError) else ValueError
                got = "a tensor" if isinstance(value, torch.Tensor) else reprlib.repr(value)
                raise error(f"{self.name}: {name} must be {kind.expected}, got {got}") from None
        if isinstance(launch := self._launch, str):
            raise RuntimeError(f"{self.name} cannot run here: {launch}")
        launch(*accepted)

    def unavailable(self) -> str | None:
        """Returns why the call cannot run here, or None. The first use builds the launcher."""
        return launch if isinstance(launch := self._launch, str) else None

    @property
    def _names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters]

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = self._names
        rest = names[len(values) :]
        if len(values) > len(names) or named.keys() != set(rest):
            got = " and ".join([f"{len(values)} in order", *named])
            raise TypeError(f"{self.name}: takes {len(names)} arguments, {names}; got {got}")
        return *values, *(named[name] for name in rest)

    @functools.cached_property
    def _launch(self) -> Callable[..., None] | str:
        """The operator that makes the call, or a string that says why the call is unavailable."""
        if reason := launcher.load():
            return reason
        names, kinds, formats = zip(*self._parameters, strict=True)
        schema = ", ".join(f"{kind.schema} argument{i}" for i, kind in enumerate(kinds))
        operators = torch.ops.ascend_ops_npu
        try:
            name = operators.declare(self.name, schema, names, [k.passing for k in kinds], formats)
        except RuntimeError as error:  # this CANN lacks the call
            return str(error).splitlines()[0]
        launch: Callable[..., None] = getattr(operators, name).default
        return launch
