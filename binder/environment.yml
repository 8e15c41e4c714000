# postBuild installs this checkout into it.
name: jbayes
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
