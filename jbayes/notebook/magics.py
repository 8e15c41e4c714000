"""The magics `%%model`, `%%formula`, `%models` and `%compare`, over `jbayes.fit`."""

from __future__ import annotations

from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from jbayes.errors import ModelError
from jbayes.fit import Fit, prepare
from jbayes.formulas import formula
from jbayes.interface.base import BaseFit
from jbayes.notebook import flags
from jbayes.notebook.cells import Cells
from jbayes.notebook.completion import completions
from jbayes.notebook.environment import JaxEnvironment
from jbayes.options import checked_options
from jbayes.runtime.preload import Preloader
from jbayes.runtime.shell import headless, kernel

_WRITTEN = (
    "The line is in the model that the formula writes. `--edit` puts that in a cell to change."
)


@magics_class
class ModelMagics(Magics):
    """The magics of one shell."""

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.notebook = shell.user_ns
        self.preloader = Preloader()
        self.cells = Cells()
        self.environment = JaxEnvironment()
        self.usual_completions = shell.Completer.completions
        self.events = [
            ("pre_run_cell", self.preloader.pause),
            ("pre_run_cell", self.cells.begin),
            ("post_run_cell", self.cells.end),
            ("post_run_cell", self.preloader.resume),
        ]

    @cell_magic
    def model(self, line: str, cell: str) -> None:
        """Fit the model in this cell in the background, and bind NAME to the fit.

        %%model NAME [flags]

        """
        self._fit(line, flags.parse(line, self.notebook), self.cells.in_place(cell))

    @cell_magic
    def formula(self, line: str, cell: str) -> None:
        """Fit the model that the formula in this cell writes, and bind NAME to the fit.

        %%formula NAME [flags]

        """
        line, family, edit = flags.parse_formula(line)
        parsed = flags.parse(line, self.notebook, "formula")
        source = formula(self.cells.in_place(cell), parsed.data, family, scope=self.notebook)
        if edit:
            self.shell.set_next_input(f"%%model {line}\n{source.rstrip()}")  # type: ignore[union-attr]
            return
        try:
            self._fit(line, parsed, source)
        except ModelError as error:
            if error.span is None:
                raise
            remedy = f"{error.remedy}\n{_WRITTEN}".strip()
            raise ModelError(error.cause, remedy, error.span) from None

    model.__doc__ = f"{model.__doc__}{flags.usage({})}".replace("\n        ", "\n")
    formula.__doc__ = f"{formula.__doc__}{flags.usage(flags.FORMULA_FLAGS)}".replace(
        "\n        ", "\n"
    )

    def _fit(self, line: str, parsed: flags.MagicLine, source: str) -> None:
        from jbayes.interface.initial_values import with_initial_values
        from jbayes.language import build
        from jbayes.notebook.identity import identity

        options = checked_options(parsed.options)
        graph = build(source, parsed.data, self.notebook, prior=options.prior)
        name = parsed.name
        if name in parsed.read or name in (read.partition(".")[0] for read in graph.notebook):
            raise ModelError(
                f"The fit would replace `{name}`, which this cell reads.",
                f"Give the fit another name, such as `{name}_fit`.",
            )
        options = with_initial_values(options, graph)
        fit, asked = self.notebook.get(name), identity(graph, options)
        if not isinstance(fit, Fit) or fit._cell_identity != asked or fit.status == "failed":
            earlier, fit = fit, prepare(graph, options, name)
            fit._cell_identity, self.notebook[name] = asked, fit
            if isinstance(earlier, BaseFit):
                fit._replacing(earlier.stop())
            fit.resume()
        elif fit.snapshot.draws is None:
            fit.resume()
        fit.cell_line = f"%%model {line.strip()}\n"
        if fit._cache:
            fit._cache.renew()
        self._show(name, fit, options.quiet, options.wait)

    def _show(self, name: str, fit: Fit, quiet: bool, wait: bool) -> None:
        self.cells.close(name)
        if headless():
            fit.wait()
        if kernel() and not quiet:
            self.cells.show(name, fit)
        if wait:
            fit.wait()
        if not (kernel() or quiet):
            print(repr(fit))

    @line_magic
    def models(self, line: str) -> Any:
        """List the notebook's fits with their state."""
        import pandas as pd

        columns = ["fit", "status", "method", "chains", "draws", "seconds", "seed"]
        rows = [(name, *_state(fit)) for name, fit in self._fits().items()]
        return pd.DataFrame(rows, columns=columns).set_index("fit")

    @line_magic
    def compare(self, line: str) -> Any:
        """Compare fits of the same observations: the named ones, or else all that have a score.

        %compare [NAME ...] [--by loo|waic|dic|evidence] [--var NAME]
        """
        from jbayes.notebook.comparing import show_comparison

        names, options = flags.parse_comparison(line)
        named = {name: flags.look_up(name, self.notebook) for name in names}
        return show_comparison(named or self._fits(), bool(named), options)

    def _fits(self) -> dict[str, BaseFit]:
        """The notebook's fits, less those that only its output history holds."""
        return {
            name: value
            for name, value in self.notebook.items()
            if isinstance(value, BaseFit) and not name.startswith("_")
        }


def _state(fit: BaseFit) -> tuple[Any, ...]:
    snapshot = fit.snapshot
    size = (0, 0) if snapshot.draws is None else snapshot.draws.x.shape[:2]
    return snapshot.status, fit.options.method, *size, round(snapshot.seconds, 1), fit.seed


def load(shell: InteractiveShell) -> None:
    """Give the shell the magics and their completion, and load the libraries when it is idle."""
    magics = ModelMagics(shell)
    shell.register_magics(magics)
    for event, callback in magics.events:
        shell.events.register(event, callback)
    shell.Completer.completions = partial(completions, magics.usual_completions)  # type: ignore[method-assign]
    magics.environment.follow()


def unload(shell: Any) -> None:
    """Undo `load`. Runs go on."""
    magics = shell.magics_manager.registry.pop(ModelMagics.__name__)
    for event, callback in magics.events:
        shell.events.unregister(event, callback)
    shell.Completer.completions = magics.usual_completions
    magics.environment.stop()
    for kind, names in magics.magics.items():
        for name in names:
            del shell.magics_manager.magics[kind][name]
