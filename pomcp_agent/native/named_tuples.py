"""NamedTuple states as users write them.

numba gives `State(0, 0)` and `State(table[i], 0.5)` types that it cannot merge, and lacks
`_replace`. Here every field is widened to 64 bits, and to float if it is annotated so.
"""

import inspect
from typing import Any

import numba
from numba.core import types
from numba.core.imputils import impl_ret_borrowed, lower_builtin, lower_getattr
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model


def _widened(container: Any, kinds: list[Any]) -> Any:
    fields = []
    for name, kind in zip(container._fields, map(types.unliteral, kinds), strict=True):
        hint = getattr(container, "__annotations__", {}).get(name)
        is_float = hint is float or getattr(hint, "__forward_arg__", None) == "float"
        if isinstance(kind, types.Float) or (is_float and isinstance(kind, types.Integer)):
            kind = types.float64
        elif isinstance(kind, types.Integer) and kind != types.uint64:
            kind = types.int64
        fields.append(kind)
    return types.BaseTuple.from_types(fields, container)


class _Builder(types.Callable):
    """A callable that takes one argument for each field and returns the NamedTuple."""

    def _signature(self, container: Any, form: inspect.Signature, args: Any, keywords: Any) -> Any:
        bound = form.bind(*args, **dict(keywords)).arguments
        given = [
            types.unliteral(bound[name]) if name in bound else numba.typeof(parameter.default)
            for name, parameter in form.parameters.items()
        ]
        return _widened(container, self._fields(given))(*given).replace(pysig=form)

    def _fields(self, given: list[Any]) -> list[Any]:
        return given

    def get_call_signatures(self) -> Any:
        return (), True


class _ConstructorType(_Builder, types.Opaque):
    def __init__(self, container: Any) -> None:
        self.container = container
        super().__init__(container.__name__)

    @property
    def key(self) -> Any:
        return self.container

    def get_call_type(self, context: Any, args: Any, keywords: Any) -> Any:
        return self._signature(self.container, inspect.signature(self.container), args, keywords)

    def get_impl_key(self, signature: Any) -> Any:
        return types.NamedTupleClass


register_model(_ConstructorType)(models.OpaqueModel)


class Constructor:
    """Stands for a NamedTuple class in compiled code."""

    def __init__(self, container: Any) -> None:
        self._numba_type_ = _ConstructorType(container)


class _ReplaceType(_Builder):
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        super().__init__(f"{owner}._replace")

    @property
    def key(self) -> Any:
        return self.owner

    def _fields(self, given: list[Any]) -> list[Any]:
        return [
            old if new == types.none else new for old, new in zip(self.owner, given, strict=True)
        ]

    def get_call_type(self, context: Any, args: Any, keywords: Any) -> Any:
        named = inspect.Parameter.POSITIONAL_OR_KEYWORD
        form = inspect.Signature(
            [inspect.Parameter(f, named, default=None) for f in self.owner.fields]
        )
        return self._signature(self.owner.instance_class, form, args, keywords).replace(
            recvr=self.owner
        )

    def get_impl_key(self, signature: Any) -> Any:
        return _ReplaceType


@register_model(_ReplaceType)
class _ReplaceModel(models.ProxyModel):
    def __init__(self, manager: Any, kind: _ReplaceType) -> None:
        super().__init__(manager, kind)
        self._proxied_model = manager.lookup(kind.owner)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = types.BaseNamedTuple

    def resolve__replace(self, owner: Any) -> Any:
        return _ReplaceType(owner)


@lower_getattr(types.BaseNamedTuple, "_replace")
def _bind_replace(context: Any, builder: Any, owner: Any, value: Any) -> Any:
    return impl_ret_borrowed(context, builder, owner, value)


@lower_builtin(_ReplaceType, types.VarArg(types.Any))
def _replace(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    values = []
    for index, kind in enumerate(signature.return_type):
        value, given = args[index + 1], signature.args[index + 1]
        if given == types.none:
            value, given = builder.extract_value(args[0], index), signature.args[0][index]
        values.append(context.cast(builder, value, given, kind))
    result = context.make_tuple(builder, signature.return_type, values)
    return impl_ret_borrowed(context, builder, signature.return_type, result)
