"""A graph as a standalone NumPyro program.

`program` states the lines, `summing` the discrete unknowns and `loops` the cycles of `=` lines.
`expressions` prints a node, and `distributions` a `Dist`, into a `source.Source`, which holds the
names and the data. `helpers/` has what NumPyro lacks, and `layout` copies it and wraps the lines.
"""

from jbayes.compiler.printer.binding import numpyro_model, site_values
from jbayes.compiler.printer.program import Program, print_program

__all__ = ["Program", "numpyro_model", "print_program", "site_values"]
