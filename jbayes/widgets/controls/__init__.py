"""Controls that several views share, and the bases of views with a picker or with a form."""
