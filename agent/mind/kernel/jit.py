"""Decorators that compile functions with Numba."""

from collections.abc import Callable
from copy import copy
from inspect import signature
from typing import Any, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.untyped_passes import ReconstructSSA

from agent.mind.kernel.cache import get_cache_directory
from agent.mind.kernel.unsigned import UnsignedIndices

Array = Any  # a NumPy array that Python passes to an entry point

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}


class _LinkOnly(JITCodeLibrary):  # type: ignore[misc]
    """A library that is optimized and compiled to machine code only as part of a calling entry point.

    Numba would do both for every kernel, each time with all of its callees linked in.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        codegen = copy(self.state.targetctx.codegen())
        codegen.set_env = lambda *_: None  # It writes into the machine code, and there is none.
        self.state.library = _LinkOnly(codegen, self.state.func_id.func_qualname)
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(UnsignedIndices, ReconstructSSA)
        pipeline.finalize()
        return [pipeline]


def kernel[F: Callable[..., Any]](function: F, **options: object) -> F:
    """Compile a function that only other kernels call, without reference counting.

    It must not allocate memory or use a negative index.
    """
    options |= {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher = numba.njit(pipeline_class=_LinkOnlyCompiler, **options)(function)
    scalars = [_SCALARS.get(parameter.annotation) for parameter in signature(function).parameters.values()]
    get_template = dispatcher.get_call_template

    def get_annotated_template(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        # By default Numba compiles a copy for each integer width and each constant that is passed.
        return get_template(tuple(s or arg for s, arg in zip(scalars, args, strict=True)), keywords)

    dispatcher.get_call_template = get_annotated_template
    return cast(F, dispatcher)


def reduction_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose sums may be reordered, and therefore vectorized."""
    return kernel(function, fastmath={"reassoc", "nsz"})


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that returns an array view, which without reference counting requires inlining."""
    return cast(F, numba.njit(inline="always")(function))


def entry_point[R](function: Callable[..., R], **options: object) -> Callable[..., R]:
    """Compile a function that Python calls, and cache it on disk if possible."""
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"} | options
    previous, directory = numba.config.CACHE_DIR, get_cache_directory()
    numba.config.CACHE_DIR = str(directory or "")
    try:
        # In its default directory, Numba would miss edits to the callees.
        return cast(Callable[..., R], numba.njit(cache=directory is not None, **options)(function))
    finally:
        numba.config.CACHE_DIR = previous


def live_entry_point[R](function: Callable[..., R]) -> Callable[..., R]:
    """Compile a per-event entry point. It allocates nothing, and is too short to benefit from releasing the GIL."""
    return entry_point(function, _nrt=False, nogil=False)


def specialize_entry_point[F: Callable[..., Any]](function: F, *example: object) -> F:
    """Return the machine code for the types of `example`. It checks no types, so other arguments crash it."""
    dispatcher: Any = function
    return cast(F, dispatcher.compile(tuple(map(numba.typeof, example))))
