"""Spares Numba the work that kernels do not need, which is over half of a first run.

By itself it optimises every building block and turns it into machine code, with a wrapper for
Python, before it inlines and optimises it again. These classes override private methods.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

from fastrec.kernels.cpu.runtime.intrinsics import Builder, Context, Lowering, Values


class _KernelLibrary(JITCodeLibrary):
    """Optimised once. Numba's two earlier rounds serve to remove reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _BlockLibrary(_KernelLibrary):
    """Only ever linked into a kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


class Block:
    """A function that compiled code takes in whole. Python calls it through `dispatcher`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._compiled = functools.cache(self._compile)
        functools.update_wrapper(self, dispatcher.py_func)

    def __call__(self, *arguments: object) -> object:
        return self._dispatcher(*arguments)

    def _compile(self, arguments: tuple[types.Type, ...]) -> compiler.CompileResult:
        own, flags = self._dispatcher, compiler.Flags()
        own.targetdescr.options.parse_as_flags(flags, own.targetoptions)
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _BlockLibrary(own.targetctx.codegen(), own.py_func.__name__)
        contexts = own.typingctx, own.targetctx
        return compiler.compile_extra(*contexts, own.py_func, arguments, None, flags, {}, library)

    @functools.cached_property
    def _numba_type_(self) -> types.Type:
        @intrinsic
        def call(_: object, *arguments: types.Type) -> Lowering:
            result = self._compiled(tuple(map(types.unliteral, arguments)))

            def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
                context.add_linking_libs([result.library])
                values = cgutils.unpack_tuple(builder, args[0])
                return context.call_internal(builder, result.fndesc, result.signature, values)

            return result.signature.return_type(types.StarArgTuple(result.signature.args)), generate

        self._dispatcher.typingctx.refresh()
        self._call = call
        return self._dispatcher.typingctx.resolve_value_type(call)
