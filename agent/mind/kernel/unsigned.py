"""A compiler pass that makes array indices unsigned. This removes Numba's checks for negative indices."""

from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic


def _get_unsigned_type(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_get_unsigned_type(part) for part in index])
    return types.uintp if isinstance(index, types.Integer) else index


@intrinsic  # type: ignore[untyped-decorator]
def _cast_to_unsigned(_: Any, index: Any) -> Any:
    def generate_cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], index, signature.return_type)

    return _get_unsigned_type(index)(index), generate_cast


@register_pass(mutates_CFG=False, analysis_only=False)
class UnsignedIndices(FunctionPass):  # type: ignore[misc]
    _name = "unsigned_indices"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            body = []
            for statement in block.body:
                access = statement.value if isinstance(statement, ir.Assign) else statement
                if isinstance(access, ir.SetItem) or (isinstance(access, ir.Expr) and access.op == "getitem"):
                    location = statement.loc
                    function, index = (block.scope.redefine("$unsigned", location) for _ in range(2))
                    body.append(
                        ir.Assign(
                            ir.Global("_cast_to_unsigned", _cast_to_unsigned, location), function, location
                        )
                    )
                    body.append(
                        ir.Assign(ir.Expr.call(function, [access.index], (), location), index, location)
                    )
                    access.index = index
                body.append(statement)
            block.body = body
        return True
