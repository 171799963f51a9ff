"""Compiles a function only as far as LLVM instructions, for the kernels that inline it.

numba would optimise each helper and make machine code for it, then do both again in every caller.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """The kernel's own optimisation covers it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class FragmentCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx
        self.state.library = _Library(context.codegen(), "fragment")
        # The executable is only the key that callers find the function by: any unique builtin.
        self.state.targetctx = context.subtarget(get_executable=lambda *_: object().__sizeof__)
