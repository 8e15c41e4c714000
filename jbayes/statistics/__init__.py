"""Statistics of plain arrays of draws: R-hat, ESS and Pareto-smoothed importance sampling."""
