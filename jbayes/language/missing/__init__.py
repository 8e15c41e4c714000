"""Missing data: making sure that each gap has exactly one value, however many lines read it.

`imputation` is the builder's way in. `identity` recognises one column under several names,
`filling` puts a line's imputed values into a column, `differences` handles a gap that spoils
several entries, and `overlaps` refuses lines that observe the same entries.
"""
