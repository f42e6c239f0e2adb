"""The `%%floodmark` cell magic."""

import ast
import os
import shlex
import sys
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import display

from floodmark._command import Error
from floodmark._loading import Recording
from floodmark._recorder import record


@magics_class
class FloodmarkMagics(Magics):
    @magic_arguments()
    @argument("-o", "--output", metavar="PATH", help="Keep the recording in this file.")
    @argument("-f", "--force", action="store_true", help="Overwrite PATH.")
    @argument("-v", "--variable", metavar="NAME", help="Put the result in this variable.")
    @argument("-q", "--quiet", action="store_true", help="Do not show the result.")
    @cell_magic
    def floodmark(self, line: str, cell: str) -> object:
        """Runs the cell, and shows its findings, its peak and its memory over time."""
        __tracebackhide__ = True
        options = self._parse(line)
        statements, expression = _compile(self.shell, cell)
        path = options.output and os.path.expanduser(options.output)
        namespaces = self.shell.user_global_ns, self.shell.user_ns
        result = None
        try:
            with record(path, force=options.force) as result:
                exec(statements, *namespaces)
                return eval(expression, *namespaces)
        except Error as error:
            if result is None:
                raise UsageError(str(error)) from None
            raise
        finally:
            if result is not None and options.variable:
                self.shell.user_ns[options.variable] = result
            if result is not None and not options.quiet:
                _show(result)

    def _parse(self, line: str) -> Any:
        try:
            # IPython's own splitting would leave the quotes in a path.
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise UsageError(f"cannot read the options: {error}") from None
        options = self.floodmark.parser.parse_args(words)
        if options.variable is not None and not options.variable.isidentifier():
            raise UsageError(f"{options.variable!r} cannot be the name of a variable")
        return options


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType]:
    """The cell's statements, and the expression to display. `run_cell` would do this and more
    inside the recording."""
    __tracebackhide__ = True
    # Lines count from the magic's own, but IPython drops the blank ones at the start.
    skipped = 1 + cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * skipped + shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.displayhook.prompt_count)
    module = shell.transform_ast(shell.compile.ast_parse(source, file))
    value: ast.expr = ast.Constant(None)
    if module.body and isinstance(last := module.body[-1], ast.Expr):
        assert last.end_lineno is not None
        rest = source.split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :]
        if not rest.lstrip().startswith(b";"):
            value = module.body.pop().value
    expression = ast.fix_missing_locations(ast.Expression(value))
    return shell.compile(module, file, "exec"), shell.compile(expression, file, "eval")


def _show(result: Recording) -> None:
    """Never raises, since that would hide the cell's own exception."""
    try:
        _ = result.report
    except Error as error:
        print(f"floodmark has no result: {error}", file=sys.stderr)
    else:
        display(result)
